"""Random requests and changes of every kind, for nodes a to f with the users ha, hb, hc and the servers sc, se, sf."""

from ryu_dcbns.model.request import SliceChange, SliceRequest

HOSTS = ("ha", "hb", "hc", "se", "sf")
TENANTS = (None, None, "red", "blue")


class RequestGenerator:
    """`ports` has the (node, port) pairs for VLAN endpoints. Slices that overlap can be told apart by their DSCP."""

    def __init__(self, rng, link_ids, ports, *, has_statistical=True):
        self._rng, self._link_ids, self._ports, self._count = rng, link_ids, ports, 0
        self._has_statistical = has_statistical

    def draw_request(self, wall_time, slice_ids):
        rng = self._rng
        self._count += 1
        shapes = {self._draw_chain: 5, self._draw_graph: 2, self._draw_multipoint: 1, self._draw_hand_off: 2}
        fields = {
            "id": f"r{self._count}",
            "type": rng.randint(1, 3),
            "max_rtt_ms": rng.choice([None, None, 6, 12]),
            "lifetime_s": rng.choice([None, rng.randint(1, 30)]),
            "priority": rng.randint(0, 2),
            "preempt": rng.random() < 0.3,
            "protected": rng.random() < 0.25,
            "tenant": rng.choice(TENANTS),
        } | rng.choices(list(shapes), list(shapes.values()))[0]()
        if rng.random() < 0.1 and self._has_statistical:
            fields |= {"availability": 0.99, "protected": False}
        if rng.random() < 0.2:
            fields["start_at"] = int(wall_time) + rng.randint(1, 20)
        if rng.random() < 0.1:
            fields["avoid"] = [rng.choice([*self._link_ids, "d"])]
        elif rng.random() < 0.1 and "source" in fields:
            fields["via"] = rng.sample("abcdef", rng.randint(1, 2))
        if rng.random() < 0.1 and slice_ids:
            fields["disjoint_from"] = rng.choice(slice_ids)
        return SliceRequest.parse(fields)

    def draw_change(self, slice_, wall_time):
        rng, request = self._rng, slice_.request
        rate = {"bandwidth_mbps": rng.randint(1, 60)}
        if request.links:
            rate = {"links": [link.model_dump() | rate for link in request.links][:: rng.choice([1, -1])]}
        changes = [rate, rate, {"protected": rng.random() < 0.5}, {"lifetime_s": rng.choice([40, 500])}]
        changes += [{"avoid": [rng.choice(self._link_ids)]}, *[{"cpu": 2}] * request.is_chain]
        changes += [{"start_at": int(wall_time) + rng.randint(1, 20)}] * 2 * (slice_.state == "scheduled")
        return SliceChange.parse(rng.choice(changes))

    def _draw_rates(self):
        rng = self._rng
        reverse_mbps = rng.randint(1, 40) if rng.random() < 0.25 else None
        return {"bandwidth_mbps": round(rng.uniform(0.1, 40), 1), "reverse_bandwidth_mbps": reverse_mbps}

    def _draw_chain(self):
        rng = self._rng
        destination = rng.choice([None, "hc", "se", "sf"])
        cpu = [rng.randint(0, 4) for _ in range(rng.randint(destination is None, 3))]
        fields = {"source": rng.choice(["ha", "hb", "sc"]), "destination": destination, "cpu": cpu}
        if cpu and rng.random() < 0.25:
            fields |= {"functions": ["counter"] * len(cpu), "cpu": [cores or 1 for cores in cpu]}
        return fields | self._draw_rates() | {"direct": rng.random() < 0.3}

    def _draw_graph(self):
        rng = self._rng
        one, other, third = rng.sample(HOSTS, 3)
        nodes = [{"id": host, "endpoint": host} for host in (one, other, third)]
        nodes.append({"id": "middle", "cpu": rng.randint(1, 4), "function": rng.choice([None, "counter"])})
        ends = [(one, "middle"), rng.sample([other, "middle"], 2), (third, rng.choice([one, other]))]
        links = [{"source": source, "target": target} | self._draw_rates() for source, target in ends]
        return {"nodes": nodes, "links": links, "direct": rng.random() < 0.3}

    def _draw_multipoint(self):
        rng = self._rng
        return {
            "endpoints": rng.sample(HOSTS, rng.randint(2, 4)),
            "connectivity": rng.choice(["any-to-any", "hub-and-spoke"]),
            "bandwidth_mbps": rng.randint(1, 15),
            "match": {"dscp": rng.randint(1, 6)},
            "protected": False,
        }

    def _draw_hand_off(self):
        rng = self._rng
        if rng.random() < 0.5:
            ends = [
                {"node": node, "port": port, "vlan": rng.randint(5, 8)} for node, port in rng.sample(self._ports, 2)
            ]
            match = None
        else:
            ends = rng.sample(HOSTS, 2)
            prefix = rng.choice(["172.16.0.0/16", "172.16.1.0/24", "fd00:1::/64"])
            match = {"source_prefix": prefix, "destination_prefix": "fd00:2::/64" if ":" in prefix else None}
        return {"source": ends[0], "destination": ends[1], "match": match} | self._draw_rates()
