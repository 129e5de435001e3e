"""ARP, fragments, ICMP errors and metering at a slice's ingress, on real Open vSwitch."""

import contextlib
import json
import os
import random
import re
import socket
import sys
import time

import pytest

from benchmarks.controller_outage import count_outage_packets
from benchmarks.packets import build_icmp_error, build_udp_packet
from mininet_topos.lab import Lab
from mininet_topos.shaping import build_redirect
from ryu_dcbns.client import Client, build_slice_path
from ryu_dcbns.model.network import Network
from ryu_dcbns.openflow.pipeline.slice_meters import BURST_DURATION_S

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]

GTP_PORT, OTHER_PORT, CLOSED_PORT = 2152, 5000, 9
RECEIVE_TIMEOUT_S = 10
UDP_FRAME_HEADER_BYTES, VLAN_TAG_BYTES = 42, 4
# Linux socket options that Python does not name.
SO_NO_CHECK, IP_MTU = 11, 14
SEND_RAW_ICMP = "import socket, sys; socket.socket(2, 3, 1).sendto(bytes.fromhex(sys.argv[1]), (sys.argv[2], 0))"


@pytest.fixture(scope="module")
def line_lab():
    """s1 - s2 - s3, whose second link has 1 Mbit/s. h1 is on s1, h2 and h3 on s2, and h4 on s3."""
    network = {
        "nodes": [{"id": f"s{number}", "tier": "access", "cpu": 0} for number in (1, 2, 3)],
        "edges": [
            {"source": "s1", "target": "s2", "bandwidth_mbps": 100},
            {"source": "s2", "target": "s3", "bandwidth_mbps": 1},
        ],
        "hosts": [
            {"id": f"h{number}", "node": node, "ip": f"10.0.0.{number}"}
            for number, node in enumerate(("s1", "s2", "s2", "s3"), 1)
        ],
    }
    with Lab(Network.parse(network)) as lab:
        yield lab


@pytest.fixture
def lab(line_lab):
    line_lab.wait_ready()
    yield line_lab
    log = line_lab.controller.read_log()
    # An audit repairs a rule every time if the switch reports it in another encoding.
    assert not re.search("Traceback|restoring|lacks Nicira", log), log
    client = Client(line_lab.api_url)
    for slice_ in client.get("/v1/slices")["slices"]:
        client.delete(build_slice_path(slice_["id"]))


@pytest.fixture
def open_socket(lab):
    with contextlib.ExitStack() as stack:

        def open_bound_socket(host, port):
            udp_socket = stack.enter_context(lab.create_udp_socket(host))
            udp_socket.bind((lab.get_host(host).ip, port))
            udp_socket.settimeout(RECEIVE_TIMEOUT_S)
            return udp_socket

        yield open_bound_socket


def create_slice(lab, source="h1", destination="h2", mbps=20, **fields):
    request = {"type": "embb", "source": source, "destination": destination, "bandwidth_mbps": mbps}
    return Client(lab.api_url).post("/v1/slices", request | fields)["address"]


def get_meter_counts(lab, node, kbps):
    """Return the packets and bytes that have reached the meter whose rate is `kbps`."""
    (meter_id,) = re.findall(rf"meter=(\d+)\b[^=]*=\s*type=drop rate={kbps} ", lab.run_ofctl("dump-meters", node))
    statistics = lab.run_ofctl("meter-stats", node, f"meter={meter_id}")
    return tuple(map(int, re.search(r"packet_in_count:(\d+) byte_in_count:(\d+)", statistics).groups()))


def receive_pending(receiver):
    datagrams = []
    with contextlib.suppress(BlockingIOError):
        receiver.setblocking(False)
        while True:
            datagrams.append(receiver.recv(2**16))
    return datagrams


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("match", [None, {"protocol": "udp", "destination_port": GTP_PORT}], ids=["all", "by_port"])
def test_fragmented_udp_arrives_intact_in_both_directions(lab, open_socket, has_checksum, match):
    address = create_slice(lab, match=match)
    sockets = [open_socket(host, GTP_PORT) for host in ("h1", "h2")]
    generator = random.Random(0)
    payloads = [generator.randbytes(3000) for _ in range(50)]
    payloads += [bytes(3000), b"\xff" * 3000, generator.randbytes(1473), generator.randbytes(40_000)]
    for sender, receiver in (sockets, sockets[::-1]):
        sender.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, not has_checksum)
        for payload in payloads:
            sender.sendto(payload, (address, GTP_PORT))
            assert receiver.recvfrom(2**16) == (payload, (address, GTP_PORT))


@pytest.mark.parametrize("is_direct", [True, False])
def test_each_fragmented_flow_is_metered_by_the_slice_that_matches_its_port(lab, open_socket, is_direct):
    addresses = [
        create_slice(lab, mbps=mbps, match={"protocol": "udp", "destination_port": port})
        for port, mbps in ((GTP_PORT, 2), (OTHER_PORT, 3))
    ]
    sender = open_socket("h1", 0)
    unmatched_port = OTHER_PORT + 1
    flows = [(addresses[0], GTP_PORT, 5), (addresses[1], OTHER_PORT, 7), (addresses[0], unmatched_port, 3)]
    for address, port, datagram_count in flows:
        receiver = open_socket("h2", port)
        for _ in range(datagram_count):
            sender.sendto(payload := os.urandom(1508), (lab.get_host("h2").ip if is_direct else address, port))
            assert receiver.recv(2**16) == payload
    assert [get_meter_counts(lab, "s1", kbps)[0] for kbps in (2000, 3000)] == [2 * 5, 2 * 7]


def test_a_fragmented_flow_above_the_rate_is_capped_and_recovers(lab, open_socket):
    slice_mbps, offered_mbps, payload = 2, 5, os.urandom(1508)
    create_slice(lab, mbps=slice_mbps, match={"protocol": "udp", "destination_port": GTP_PORT})
    sender, receiver = open_socket("h1", GTP_PORT), open_socket("h2", GTP_PORT)
    sender.connect((lab.get_host("h2").ip, GTP_PORT))
    received, started_at = [], time.monotonic()
    for index in range(800):
        time.sleep(max(0, started_at + index * len(payload) * 8e-6 / offered_mbps - time.monotonic()))
        sender.send(payload)
        received += receive_pending(receiver)
    allowed_mbit = slice_mbps * (time.monotonic() - started_at + BURST_DURATION_S)
    assert set(received) == {payload}
    assert slice_mbps * BURST_DURATION_S < len(received) * len(payload) * 8e-6 <= allowed_mbit
    time.sleep(BURST_DURATION_S)
    receive_pending(receiver)
    receiver.settimeout(RECEIVE_TIMEOUT_S)
    sender.send(payload[::-1])
    assert receiver.recv(2**16) == payload[::-1]


@pytest.mark.parametrize("host", ["h1", "h2"])
def test_a_closed_port_at_the_slice_address_refuses_the_connection(lab, open_socket, host):
    sender = open_socket(host, 0)
    sender.connect((create_slice(lab), CLOSED_PORT))
    sender.send(b"request")
    with pytest.raises(ConnectionRefusedError):
        sender.recv(1)


def test_traceroute_reaches_the_slice_address_in_one_hop(lab):
    address = create_slice(lab)
    command = ["traceroute", "-n", "-q1", "-N1", "-m2", f"-w{RECEIVE_TIMEOUT_S}", address]
    hops = lab.run("h1", command).stdout.splitlines()[1:]
    assert [hop.split()[:2] for hop in hops] == [["1", address]]


def test_fragmentation_needed_lowers_the_path_mtu_to_the_slice_address(lab, open_socket):
    address, mtu = create_slice(lab), 1300
    sender = open_socket("h1", OTHER_PORT)
    sender.connect((address, GTP_PORT))
    quoted_packet = build_udp_packet(address, lab.get_host("h2").ip, (OTHER_PORT, GTP_PORT), bytes(1400))
    message = build_icmp_error(3, 4, quoted_packet[:100], mtu=mtu)
    lab.run("h2", [sys.executable, "-Sc", SEND_RAW_ICMP, message.hex(), address])
    with pytest.raises(OSError, match="Message too long"):
        sender.recv(1)
    assert sender.getsockopt(socket.IPPROTO_IP, IP_MTU) == mtu


@pytest.mark.parametrize("frame_bytes", [UDP_FRAME_HEADER_BYTES, 60, 1514])
def test_the_meter_counts_the_vlan_tag(lab, open_socket, frame_bytes):
    if lab.description.datapath != "netdev":
        pytest.skip("the kernel datapath keeps the tag outside the frame, for meters and links alike")
    address = create_slice(lab, mbps=7)
    receiver = open_socket("h2", GTP_PORT)
    open_socket("h1", 0).sendto(bytes(frame_bytes - UDP_FRAME_HEADER_BYTES), (address, GTP_PORT))
    receiver.recv(2**16)
    assert get_meter_counts(lab, "s1", 7000) == (1, frame_bytes + VLAN_TAG_BYTES)


def test_small_frames_do_not_overflow_the_single_queue_of_a_fully_booked_link(lab, open_socket):
    # The queue of Mininet's TCLink, in place of the lab's queue for each slice.
    port = next(end.device for end in lab.get_link("s2-s3").ends if end.node == "s2")
    device = "fifo"
    for command in (
        f"ip link add name {device} up type ifb",
        f"tc qdisc add dev {device} root handle 1: htb default 1",
        f"tc class add dev {device} parent 1: classid 1:1 htb rate 1mbit burst 15k cburst 15k",
        f"tc qdisc add dev {device} parent 1:1 pfifo limit 1000",
        f"tc {build_redirect(port, device, precedence=1)}",
    ):
        lab.run(None, command.split())
    large_address, small_address = create_slice(lab, "h2", "h4", 0.9), create_slice(lab, "h3", "h4", 0.1)
    large_sender, small_sender = open_socket("h2", 0), open_socket("h3", 0)
    open_socket("h4", GTP_PORT)
    payload, started_at = bytes(60 - UDP_FRAME_HEADER_BYTES), time.monotonic()
    # For 6 s, the small slice sends 95% of its rate and the large one 127%.
    for index in range(1110):
        time.sleep(max(0, started_at + index / 185 - time.monotonic()))
        small_sender.sendto(payload, (small_address, GTP_PORT))
        for _ in range(12):
            large_sender.sendto(payload, (large_address, GTP_PORT))
    root_qdisc = json.loads(lab.run(None, ["tc", "-s", "-j", "qdisc", "show", "dev", device]).stdout)[0]
    assert root_qdisc["overlimits"] > 0
    assert root_qdisc["drops"] == 0


def test_no_packet_is_lost_with_a_dead_controller_and_empty_arp_caches(lab):
    try:
        counts = count_outage_packets(lab, duration_s=1, flush_interval_s=0.3)
    finally:
        lab.controller.restart()
    assert counts.received == counts.sent > 0
