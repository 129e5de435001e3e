"""A lab network, and one slice of each kind on it with a flow of frames that it must carry."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.frame_sockets import MARKER
from benchmarks.packets import build_frame, build_udp_packet
from benchmarks.scenarios import Document
from mininet_topos.lab import Lab
from ryu_dcbns.model.network import Network

LINK_MBPS, SLICE_MBPS, REVERSE_MBPS = 25, 1.0, 0.5
SWITCH_COUNT = 8
# Longer than an ICMP error can quote, so a receiver's reply does not end with the marker.
PAYLOAD_BYTES = 600
# Hosts `a1` to `a6` are on s1, `b1` to `b6` on s3, and `cN` on sN.
PAIR_COUNT = 6
FLOOD_SENDERS, FLOOD_RECEIVERS = ("f1", "f2"), ("g1", "g2")


class Delivery(NamedTuple):
    host: str
    # 0 for an untagged frame.
    vlan: int = 0


class Case(NamedTuple):
    """`frame`, sent by `sender`, must arrive at `deliveries` and nowhere else. It ends with `name` and `MARKER`."""

    name: str
    request: Document | None
    sender: str
    frame: bytes
    deliveries: tuple[Delivery, ...]
    mbps: float = SLICE_MBPS


def build_ring_network() -> Network:
    numbers = range(1, SWITCH_COUNT + 1)
    pairs = range(1, PAIR_COUNT + 1)
    node_by_host = (
        dict.fromkeys([*(f"a{number}" for number in pairs), *FLOOD_SENDERS], "s1")
        | dict.fromkeys([*(f"b{number}" for number in pairs), *FLOOD_RECEIVERS], "s3")
        | {f"c{number}": f"s{number}" for number in numbers}
    )
    return Network.parse(
        {
            "nodes": [{"id": f"s{number}", "tier": "core", "cpu": 8} for number in numbers],
            "edges": [
                {"source": f"s{number}", "target": f"s{number % SWITCH_COUNT + 1}", "bandwidth_mbps": LINK_MBPS}
                for number in numbers
            ],
            "hosts": [
                {"id": host, "node": node, "ip": f"10.0.0.{number}"}
                for number, (host, node) in enumerate(node_by_host.items(), 1)
            ],
        }
    )


def get_case_name(frame: bytes) -> str:
    return frame.removesuffix(MARKER).rpartition(b"\0")[2].decode()


def get_vlan_id(frame: bytes) -> int:
    return int.from_bytes(frame[14:16]) & 0xFFF if frame[12:14] == b"\x81\x00" else 0


def build_case(
    lab: Lab,
    name: str,
    request: Document | None,
    sender: str,
    receiver: str,
    *,
    addresses: tuple[str, str] | None = None,
    vlan: int = 0,
    dscp: int = 0,
    deliveries: tuple[Delivery, ...] | None = None,
    mbps: float = SLICE_MBPS,
) -> Case:
    source, destination = lab.get_host(sender), lab.get_host(receiver)
    payload = (name.encode() + MARKER).rjust(PAYLOAD_BYTES, b"\0")
    packet = build_udp_packet(*addresses or (source.ip, destination.ip), (9, 9), payload, dscp=dscp)
    frame = build_frame(source.mac, destination.mac, packet, vlans=[vlan] if vlan else [])
    if request is not None:
        request = {"type": "embb"} | ({} if "links" in request else {"bandwidth_mbps": mbps}) | request
    return Case(name, request, sender, frame, (Delivery(receiver),) if deliveries is None else deliveries, mbps)


def iterate_carried_cases(lab: Lab) -> Iterator[Case]:
    """Every flow crosses from s1 to s3, or back."""

    def build_vlan(host: str, vlan: int) -> Document:
        port = lab.get_host(host).port
        return {"node": port.node, "port": port.number, "vlan": vlan}

    def build_prefix_request(prefix: str) -> Document:
        match = {"source_prefix": prefix.format(1), "destination_prefix": prefix.format(3)}
        return {"source": "a2", "destination": "b2", "match": match}

    pair = {"source": "a1", "destination": "b1"}
    yield build_case(lab, "Two hosts, uplink", pair | {"reverse_bandwidth_mbps": REVERSE_MBPS}, "a1", "b1")
    yield build_case(lab, "Two hosts, downlink", None, "b1", "a1", mbps=REVERSE_MBPS)
    yield build_case(lab, "DSCP, inside that slice", pair | {"match": {"dscp": 46}}, "a1", "b1", dscp=46)
    request: Document = {"source": build_vlan("a2", 100), "destination": build_vlan("b2", 200)}
    yield build_case(lab, "VLAN", request, "a2", "b2", vlan=100, deliveries=(Delivery("b2", 200),))
    for name, prefix, address in (("IPv4", "172.16.{}.0/24", "172.16.{}.9"), ("IPv6", "fd00:{}::/48", "fd00:{}::9")):
        addresses = address.format(1), address.format(3)
        yield build_case(lab, f"{name} prefix", build_prefix_request(prefix), "a2", "b2", addresses=addresses)
    yield build_case(lab, "Any-to-any", {"endpoints": ["a3", "b3", "c3"]}, "a3", "b3")
    request = {"endpoints": ["b4", "a4", "c1"], "connectivity": "hub-and-spoke"}
    yield build_case(lab, "Hub-and-spoke", request, "a4", "b4")
    # No site has sent from the destination MAC address, so the frame is flooded.
    request = {"endpoints": [build_vlan("a3", 10), build_vlan("b3", 11), build_vlan("b4", 12)]}
    deliveries = Delivery("b3", 11), Delivery("b4", 12)
    yield build_case(lab, "Any-to-any between VLANs", request, "a3", "b3", vlan=10, deliveries=deliveries)
    request = {
        "nodes": [{"id": host, "endpoint": host} for host in ("a5", "b5", "c1")],
        "links": [{"source": "a5", "target": host, "bandwidth_mbps": SLICE_MBPS} for host in ("b5", "c1")],
    }
    yield build_case(lab, "Graph", request, "a5", "b5")
    request = {"source": "a6", "destination": "b6", "functions": ["firewall", "counter"]}
    yield build_case(lab, "Chain of two functions", request, "a6", "b6")


def iterate_foreign_cases(lab: Lab) -> Iterator[Case]:
    """Frames that belong to no slice of `iterate_carried_cases`, and must arrive nowhere."""
    for sender, vlan in (
        ("a2", 200),
        ("a2", 10),
        ("b2", 100),
        ("a1", 100),
        ("a3", 11),
        *(("c2", n) for n in range(1, 9)),
    ):
        yield build_case(lab, f"VLAN {vlan} at {sender}", None, sender, "b2", vlan=vlan, deliveries=())
    addresses = "172.16.1.9", "172.16.3.9"
    yield build_case(lab, "A prefix at another port", None, "a1", "b2", addresses=addresses, deliveries=())
    yield build_case(lab, "Spoke to spoke", None, "a4", "c1", deliveries=())
