"""The resources that a slice reserves."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ryu_dcbns.model.embedding import Embedding, Tree
from ryu_dcbns.model.spec import SliceSpec, VirtualLink

VLAN_IDS = range(1, 4095)


class ResourceVector(NamedTuple):
    """Amounts by resource id. A link's forward direction leaves the node whose id sorts first."""

    cpu: Mapping[str, float] = {}
    forward_mbps: Mapping[str, float] = {}
    reverse_mbps: Mapping[str, float] = {}
    # VLAN tags, by link.
    tags: Mapping[str, float] = {}
    # The links of hosts, by switch port.
    host_send_mbps: Mapping[Any, float] = {}
    host_receive_mbps: Mapping[Any, float] = {}
    # The full rates of statistical slices, by link. They have no capacity: admission bounds their forecast load.
    statistical_forward_mbps: Mapping[str, float] = {}
    statistical_reverse_mbps: Mapping[str, float] = {}

    def to_statistical(self) -> ResourceVector:
        """Return the same resources with their link bandwidth booked, and not reserved."""
        cpu, forward, reverse, tags, host_send, host_receive, _, _ = self
        return ResourceVector(cpu, {}, {}, tags, host_send, host_receive, forward, reverse)

    def to_hard(self, share: float) -> ResourceVector:
        """Return the same resources with `share` of their booked link bandwidth reserved, and none booked."""
        cpu, forward, reverse, tags, host_send, host_receive, *booked = self
        if any(booked):
            forward, reverse = ({link: share * mbps for link, mbps in rates.items()} for rates in booked)
        return ResourceVector(cpu, forward, reverse, tags, host_send, host_receive)


def compute_resources(spec: SliceSpec, embedding: Embedding) -> ResourceVector:
    """Return the CPU, link bandwidth and VLAN tags that `embedding` takes. A link pays for each crossing."""
    node_mapping, backups = embedding.node_mapping, embedding.backups
    forward: dict[str, float] = {}
    reverse: dict[str, float] = {}
    tags: dict[str, float] = {}
    for index, route in (*enumerate(embedding.link_mapping), *backups.items()):
        nodes, links, virtual_link = route.nodes, route.links, spec.links[index]
        if not links:
            continue
        _, send_mbps, receive_mbps = virtual_link.members[0]
        hose_rates = _compute_hose_rates(virtual_link, route, node_mapping) if type(route) is Tree else None
        # A protected primary route has a second tag, for packets that a cut turns back.
        tag_count = 2 if index in backups and route is not backups[index] else 1
        if tag_count == 2:
            # Those packets cross it against their own direction.
            send_mbps = receive_mbps = max(send_mbps, receive_mbps)
        for hop, link in enumerate(links):
            tail = hop
            if hose_rates:
                tail, send_mbps, receive_mbps = hose_rates[hop]
            along, against = (forward, reverse) if nodes[tail] < nodes[hop + 1] else (reverse, forward)
            along[link] = along.get(link, 0.0) + send_mbps
            against[link] = against.get(link, 0.0) + receive_mbps
            tags[link] = tags.get(link, 0) + tag_count
    cpu = {node_mapping[node_id]: cores for node_id, cores in spec.functions.items()}
    return ResourceVector(cpu, forward, reverse, tags)


def _compute_hose_rates(
    link: VirtualLink, tree: Tree, node_mapping: Mapping[str, str]
) -> list[tuple[int, float, float]]:
    """For each link of `tree`, return its parent's index and the most traffic that can go down it and up it.

    That is the lesser of what the members on one side may send and what their peers on the other may receive.
    """
    send_mbps, receive_mbps = [0.0] * len(tree.nodes), [0.0] * len(tree.nodes)
    for member in link.members:
        index = tree.nodes.index(node_mapping[member.node_id])
        send_mbps[index] += member.send_mbps
        receive_mbps[index] += member.receive_mbps
    for child in range(len(tree.links), 0, -1):
        send_mbps[tree.parent_indices[child - 1]] += send_mbps[child]
        receive_mbps[tree.parent_indices[child - 1]] += receive_mbps[child]
    rates = []
    for child, parent in enumerate(tree.parent_indices, 1):
        peers_send, peers_receive = send_mbps[0] - send_mbps[child], receive_mbps[0] - receive_mbps[child]
        if link.has_hub:
            _, peers_send, peers_receive = link.members[0]
        rates.append((parent, min(peers_send, receive_mbps[child]), min(send_mbps[child], peers_receive)))
    return rates


def compute_increment(added: Iterable[ResourceVector], removed: Iterable[ResourceVector] = ()) -> ResourceVector:
    """Return the positive part of the sum of `added` minus the sum of `removed`."""
    totals: list[dict[Any, float]] = [{} for _ in ResourceVector._fields]
    for sign, vectors in ((1, added), (-1, removed)):
        for vector in vectors:
            for total, amounts in zip(totals, vector, strict=True):
                for key, amount in amounts.items():
                    total[key] = total.get(key, 0.0) + sign * amount
    return ResourceVector(*({key: amount for key, amount in total.items() if amount > 0} for total in totals))
