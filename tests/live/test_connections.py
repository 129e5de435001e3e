"""VLAN and prefix hand-off, graphs and multipoint slices on real Open vSwitch."""

import contextlib
import os
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from benchmarks.frame_sockets import MARKER, Flow, FrameSockets
from benchmarks.packets import build_frame, build_udp_packet, replace_vlan
from benchmarks.scenarios import delete_all_slices, wait_until
from mininet_topos.lab import Lab
from mininet_topos.traffic import find_unreachable_pairs
from ryu_dcbns.client import Client, build_slice_path
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.qos import VLAN_PCP_BY_TYPE
from ryu_dcbns.openflow.pipeline.installer import DRAIN_DELAY_S

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]

EMBB_PCP, URLLC_PCP = VLAN_PCP_BY_TYPE["embb"], VLAN_PCP_BY_TYPE["urllc"]
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"
EXPERIMENTAL_ETHERTYPE = 0x88B6
GTP_PORT = 2152
LINK_MBPS = 20
# Empties the bucket of a meter that gets twice its rate.
WARM_UP_S = 0.5


@pytest.fixture(scope="module")
def ring_lab():
    """The ring s1, s2, s3, s4. Each sN has hN, s1 also h5 and h7, and s3 also h6."""
    network = {
        "nodes": [{"id": f"s{number}", "tier": "access", "cpu": 1} for number in (1, 2, 3, 4)],
        "edges": [
            {"source": f"s{number}", "target": f"s{number % 4 + 1}", "bandwidth_mbps": LINK_MBPS}
            for number in (1, 2, 3, 4)
        ],
        "hosts": [
            {"id": f"h{number}", "node": f"s{node}", "ip": f"10.0.0.{number}"}
            for number, node in enumerate((1, 2, 3, 4, 1, 3, 1), 1)
        ],
    }
    with Lab(Network.parse(network)) as lab:
        yield lab


@pytest.fixture
def lab(ring_lab):
    ring_lab.wait_ready()
    yield ring_lab
    delete_all_slices(Client(ring_lab.api_url))
    log = ring_lab.controller.read_log()
    # An audit repairs a rule every time if the switch reports it in another encoding.
    assert not re.search("Traceback|restoring|lacks Nicira", log), log


@pytest.fixture
def sockets(lab):
    with contextlib.closing(FrameSockets(lab)) as frame_sockets:
        yield frame_sockets


def create_slice(lab, **fields):
    return Client(lab.api_url).post("/v1/slices", {"type": "embb"} | fields)


def build_vlan_endpoint(lab, host, vlan):
    port = lab.get_host(host).port
    return {"node": port.node, "port": port.number, "vlan": vlan}


def create_vlan_slice(lab, source, destination, **fields):
    ends = {"source": build_vlan_endpoint(lab, *source), "destination": build_vlan_endpoint(lab, *destination)}
    return create_slice(lab, **{"bandwidth_mbps": 2} | ends | fields)


def build_station_mac(number):
    return f"02:00:00:00:aa:{number:02x}"


def build_tagged_frame(*vlans, source=1, destination=2, payload_bytes=1500):
    destination_mac = build_station_mac(destination) if destination else BROADCAST_MAC
    payload = MARKER.rjust(payload_bytes, b"\0")
    return build_frame(
        build_station_mac(source), destination_mac, payload, ethertype=EXPERIMENTAL_ETHERTYPE, vlans=vlans
    )


def build_udp_frame(lab, sender, receiver, source_ip=None, destination_ip=None, *, vlans=(), dscp=0):
    """A checksum is left out, so that a frame is the same after address translation."""
    sender, receiver = lab.get_host(sender), lab.get_host(receiver)
    addresses = source_ip or sender.ip, destination_ip or receiver.ip
    packet = build_udp_packet(*addresses, (9, 9), MARKER.rjust(1400, b"\0"), has_checksum=False, dscp=dscp)
    return build_frame(sender.mac, receiver.mac, packet, vlans=vlans)


def measure_flows(sockets, flows, seconds=1.0):
    """Return the Mbit/s of each (host, frame) that arrives once the meters' buckets are empty."""
    sockets.send_flows(flows, WARM_UP_S)
    _, received = sockets.send_flows(flows, seconds)
    sockets.drain_frames()
    return Counter({key: 8e-6 * len(key[1]) * count / seconds for key, count in received.items()})


def sum_by_host(rates_mbps):
    totals = Counter()
    for (host, _), mbps in rates_mbps.items():
        totals[host] += mbps
    return totals


def test_a_vlan_slice_carries_any_frame_of_its_vlan_and_no_other(lab, sockets):
    create_vlan_slice(lab, ("h1", 100), ("h3", 200))
    create_vlan_slice(lab, ("h1", 101), ("h2", 100), functions=["counter"], cpu=0.5)
    create_vlan_slice(lab, ("h1", 102), ("h1", 103))
    create_vlan_slice(lab, ("h1", 100), ("h3", 200), type="urllc", match={"dscp": 46})
    marked_ipv4, marked_ipv6 = (
        build_udp_frame(lab, "h1", "h3", *addresses, vlans=[100], dscp=46)
        for addresses in (("192.168.0.1", "192.168.0.2"), ("fd00::1", "fd00::2"))
    )
    routes = [
        ("h1", build_tagged_frame(100), "h3", 200, EMBB_PCP),
        ("h1", build_tagged_frame(100, destination=None), "h3", 200, EMBB_PCP),
        ("h1", build_tagged_frame(100, 101, payload_bytes=1496), "h3", 200, EMBB_PCP),
        ("h1", build_udp_frame(lab, "h1", "h2", vlans=[100]), "h3", 200, EMBB_PCP),
        ("h1", marked_ipv4, "h3", 200, URLLC_PCP),
        ("h1", marked_ipv6, "h3", 200, URLLC_PCP),
        ("h3", build_tagged_frame(200), "h1", 100, EMBB_PCP),
        ("h1", build_tagged_frame(101), "h2", 100, EMBB_PCP),
        ("h2", build_tagged_frame(100), "h1", 101, EMBB_PCP),
        ("h2", build_tagged_frame(100, 102, payload_bytes=1496), "h1", 101, EMBB_PCP),
        ("h1", build_tagged_frame(102), "h1", 103, EMBB_PCP),
    ]
    link_tags = {int(tag) for tag in re.findall(r"dl_vlan=(\d+)", lab.run_ofctl("dump-flows", "s2", "table=2"))}
    foreign_frames = [
        (host, build_tagged_frame(vlan))
        for host, vlans in (("h1", {200, 99}), ("h2", {101, 200} | link_tags - {100}), ("h3", {100}), ("h5", {100}))
        for vlan in vlans
    ]
    expected = sorted((receiver, replace_vlan(frame, vlan, pcp)) for _, frame, receiver, vlan, pcp in routes)
    assert sockets.send_frames(*(route[:2] for route in routes), *foreign_frames) == expected


def test_each_direction_site_and_virtual_link_gets_its_own_rate(lab, sockets):
    create_vlan_slice(lab, ("h1", 100), ("h3", 200), bandwidth_mbps=2, reverse_bandwidth_mbps=1)
    nodes = [{"id": host, "endpoint": host} for host in ("h4", "h5", "h6")]
    links = [
        {"source": "h5", "target": "h4", "bandwidth_mbps": 1.5},
        {"source": "h5", "target": "h6", "bandwidth_mbps": 2.5},
    ]
    graph = create_slice(lab, nodes=nodes, links=links)
    create_slice(lab, endpoints=["h1", "h2", "h3", "h4"], bandwidth_mbps=3)
    flows = [
        Flow("h1", build_tagged_frame(100), 4),
        Flow("h3", build_tagged_frame(200), 2),
        Flow("h5", build_udp_frame(lab, "h5", "h4"), 3),
        Flow("h5", build_udp_frame(lab, "h5", "h6", destination_ip=graph["connections"][1]["address"]), 5),
        # Each keeps to its own rate, but together they exceed that of the receiver.
        *(Flow(host, build_udp_frame(lab, host, "h2"), 2.9) for host in ("h1", "h3", "h4")),
    ]
    expected_mbps = {"h3": 2, "h1": 1, "h4": 1.5, "h6": 2.5, "h2": 3}
    assert sum_by_host(measure_flows(sockets, flows)) == pytest.approx(expected_mbps, rel=0.1)


def test_spokes_reach_only_their_hub(lab, sockets):
    hosts = ["h2", "h1", "h5", "h7", "h3"]
    assert not find_unreachable_pairs(lab, [("h1", "10.0.0.3"), ("h1", "10.0.0.5")])
    create_slice(lab, endpoints=hosts, connectivity="hub-and-spoke", bandwidth_mbps=2)
    frames = {pair: build_udp_frame(lab, *pair) for pair in permutations(hosts, 2)}
    expected = sorted((pair[1], frame) for pair, frame in frames.items() if "h2" in pair)
    assert sockets.send_frames(*((sender, frame) for (sender, _), frame in frames.items())) == expected


@pytest.mark.parametrize("connectivity", ["any-to-any", "hub-and-spoke"])
def test_vlan_sites_form_a_learning_bridge(lab, sockets, connectivity):
    sites = dict(enumerate([("h2", 10), ("h1", 11), ("h1", 12), ("h3", 13)], 1))
    endpoints = [build_vlan_endpoint(lab, *site) for site in sites.values()]
    slice_ = create_slice(lab, endpoints=endpoints, connectivity=connectivity, bandwidth_mbps=3)
    pairs = [pair for pair in permutations(sites, 2) if connectivity == "any-to-any" or 1 in pair]

    def build_site_frame(source, destination):
        return sites[source][0], build_tagged_frame(sites[source][1], source=source, destination=destination)

    def build_delivery(source, destination, site):
        return sites[site][0], replace_vlan(build_site_frame(source, destination)[1], sites[site][1], EMBB_PCP)

    received = sockets.send_frames(*(build_site_frame(source, None) for source in sites))
    assert received == sorted(build_delivery(source, None, site) for source, site in pairs)
    received = sockets.send_frames(*(build_site_frame(*pair) for pair in permutations(sites, 2)))
    # Whatever a spoke sends goes to the hub.
    receivers = {pair: pair[1] if pair in pairs else 1 for pair in permutations(sites, 2)}
    assert received == sorted(build_delivery(*pair, site) for pair, site in receivers.items())
    if connectivity == "any-to-any":
        flows = [Flow(*build_site_frame(source, 1), 2.9) for source in (2, 3, 4)]
        assert sum_by_host(measure_flows(sockets, flows)) == pytest.approx({"h2": 3}, rel=0.1)

    assert "table=7" in lab.run_ofctl("dump-flows", "s2")
    Client(lab.api_url).delete(build_slice_path(slice_["id"]))
    assert "table=7" not in lab.run_ofctl("dump-flows", "s2")


def test_prefixes_behind_routers_resolve_their_next_hop_and_cannot_be_spoofed(lab, sockets):
    for host, own, peer in (("h1", 1, 3), ("h3", 3, 1)):
        script = f"""
            sysctl -qw net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.all.disable_ipv6=0
            ip address add fd00::{own}/64 dev eth0 nodad
            ip address add fd00:{own}::1/128 dev lo nodad
            ip address add 172.16.{own}.1/32 dev lo
            ip route add fd00:{peer}::/48 via fd00::{peer} src fd00:{own}::1
            ip route add 172.16.{peer}.0/24 via 10.0.0.{peer} src 172.16.{own}.1
        """
        lab.run(host, ["sh", "-ec", script])
    for prefix in ("172.16.{}.0/24", "fd00:{}::/48"):
        match = {"source_prefix": prefix.format(1), "destination_prefix": prefix.format(3)}
        create_slice(lab, source="h1", destination="h3", bandwidth_mbps=2, match=match)
    assert not find_unreachable_pairs(lab, [("h1", "172.16.3.1"), ("h1", "fd00:3::1")])

    valid_frame = build_udp_frame(lab, "h1", "h3", "172.16.1.9", "172.16.3.9")
    spoofed_frame = build_udp_frame(lab, "h5", "h3", "172.16.1.9", "172.16.3.9")
    assert sockets.send_frames(("h1", valid_frame), ("h5", spoofed_frame), ("h5", valid_frame)) == [("h3", valid_frame)]
    flows = [Flow("h1", valid_frame, 4), Flow("h3", build_udp_frame(lab, "h3", "h1", "fd00:3::9", "fd00:1::9"), 4)]
    assert sum_by_host(measure_flows(sockets, flows)) == pytest.approx({"h3": 2, "h1": 2}, rel=0.1)

    match = {"source_prefix": "172.16.1.0/24", "destination_prefix": "172.16.3.0/24", "protocol": "udp"}
    create_slice(lab, source="h1", destination="h3", bandwidth_mbps=0.777, match=match | {"destination_port": GTP_PORT})
    with lab.create_udp_socket("h1") as sender, lab.create_udp_socket("h3") as receiver:
        receiver.bind(("172.16.3.1", GTP_PORT))
        receiver.settimeout(2)
        sender.sendto(datagram := os.urandom(4000), receiver.getsockname())
        assert receiver.recv(2 * len(datagram)) == datagram
    (meter,) = re.findall(r"meter=(\d+)[^=]+=\s*type=drop rate=777 ", lab.run_ofctl("dump-meters", "s1"))
    byte_count = re.search(r"byte_in_count:(\d+)", lab.run_ofctl("meter-stats", "s1", f"meter={meter}"))[1]
    assert int(byte_count) > len(datagram)


def test_every_kind_of_slice_survives_a_controller_crash_a_drain_and_a_cut(lab, sockets):
    client = Client(lab.api_url)
    create_vlan_slice(lab, ("h1", 100), ("h2", 200))
    create_vlan_slice(lab, ("h1", 101), ("h2", 201), match={"destination_prefix": "172.16.0.0/16"}, availability=0.99)
    create_slice(lab, source="h7", destination="h2", bandwidth_mbps=1, match={"source_prefix": "fd00:7::/48"})
    create_slice(lab, endpoints=["h1", "h2", "h5", "h7"], bandwidth_mbps=2)
    endpoints = [build_vlan_endpoint(lab, host, 10) for host in ("h1", "h2", "h5")]
    create_slice(lab, endpoints=endpoints, connectivity="hub-and-spoke", bandwidth_mbps=2)
    nodes = [{"id": host, "endpoint": host} for host in ("h1", "h2", "h6")]
    match = {"source_prefix": "172.16.0.0/16"}
    links = [{"source": "h1", "target": host, "bandwidth_mbps": 2, "match": match} for host in ("h2", "h6")]
    create_slice(lab, nodes=nodes, links=links)
    frames = [
        ("h1", build_tagged_frame(100)),
        ("h1", build_udp_frame(lab, "h1", "h2", None, "172.16.0.1", vlans=[101])),
        ("h7", build_udp_frame(lab, "h7", "h2", "fd00:7::1", "fd00:2::1")),
        ("h5", build_udp_frame(lab, "h5", "h2")),
        ("h2", build_tagged_frame(10, source=3)),
        ("h1", build_udp_frame(lab, "h1", "h2", "172.16.0.1")),
    ]
    flows = [Flow(host, frame, 0.5) for host, frame in frames]

    def count_lost_frames(event):
        """Send until `event` has returned."""
        sent_count, received = 0, Counter()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(event)
            while not (future.done() and sent_count):
                sent_counts, batch = sockets.send_flows(flows, 0.2)
                sent_count, received = sent_count + sum(sent_counts), received + batch
            future.result()
        received += sockets.drain_frames()
        assert len(received) == len(flows)
        return sent_count - received.total()

    def restart_controller():
        lab.controller.kill()
        for host in ("h2", "h5", "h7"):
            lab.run(host, ["ip", "neigh", "flush", "all"])
        assert not find_unreachable_pairs(lab, [("h5", "10.0.0.2"), ("h5", "10.0.0.7")])
        lab.controller.start()
        lab.wait_ready()

    assert count_lost_frames(restart_controller) == 0

    def wait_for_moves(count):
        def has_moved():
            return all(
                (each["moves"], each["state"]) == (count, "active") for each in client.get("/v1/slices")["slices"]
            )

        wait_until(has_moved)

    def drain_link():
        client.patch("/v1/links/s1-s2", {"drained": True})
        wait_for_moves(1)
        time.sleep(2 * DRAIN_DELAY_S)

    assert count_lost_frames(drain_link) == 0
    lab.cut("s2-s3")
    client.patch("/v1/links/s1-s2", {"drained": False})
    wait_for_moves(2)
    assert count_lost_frames(lambda: None) == 0
    lab.restore_link("s2-s3")
