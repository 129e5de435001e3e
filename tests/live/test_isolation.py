import os
import socket
import sys
import time

import pytest

from benchmarks.scenarios import (
    build_bottleneck_network,
    create_slice,
    delete_all_slices,
    fetch_slice,
    measure_loss_under_flood,
)
from mininet_topos.lab import Lab
from mininet_topos.traffic import iperf, run_ping
from ryu_dcbns.client import Client

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]

SEND_FRAMES_SCRIPT = """
import socket, sys
packet_socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
packet_socket.bind((next(name for _, name in socket.if_nameindex() if "eth" in name), 0))
for frame in sys.argv[1:] * 50:
    packet_socket.send(bytes.fromhex(frame))
"""


@pytest.fixture(scope="module")
def bottleneck_lab():
    with Lab(build_bottleneck_network()) as lab:
        lab.wait_ready()
        yield lab


@pytest.mark.parametrize("first_hop", [True, False])
def test_slice_loss_beside_floods_is_at_most_0_1_percent(bottleneck_lab, first_hop):
    assert (
        measure_loss_under_flood(bottleneck_lab, Client(bottleneck_lab.api_url), first_hop=first_hop, seconds=5) <= 0.1
    )


def test_bursts_at_the_hosts_line_rate_lose_nothing(bottleneck_lab):
    client = Client(bottleneck_lab.api_url)
    address = create_slice(client, "h4", "h7", 19)["address"]
    result = iperf(bottleneck_lab, "h4", "h7", address, udp_mbps=12, seconds=1, extra=["--bitrate", "12M/500"])
    delete_all_slices(client)
    assert (result.packets >= 500, result.lost_packets) == (True, 0)


def test_forged_tags_and_addresses_reach_no_slice(bottleneck_lab):
    lab, client = bottleneck_lab, Client(bottleneck_lab.api_url)
    slice_ = create_slice(client, "h1", "h7", 5)

    def count_slice_packets():
        time.sleep(1.2)
        rules = [line for node in ("s1", "s2", "s3") for line in lab.run_ofctl("dump-flows", node).splitlines()]
        slice_rules = [line for line in rules if "cookie=0xdcb5" in line and "cookie=0xdcb5000000000000" not in line]
        return sum(int(line.split("n_packets=")[1].split(",")[0]) for line in slice_rules), slice_rules

    initial_count, rules = count_slice_packets()
    tags = {int(line.split("dl_vlan=")[1].split()[0]) for line in rules if "dl_vlan=" in line}
    owner, destination = lab.get_host("h1"), lab.get_host("h7")
    for intruder in ("h2", "h4"):
        frames = [
            (destination.mac + mac).replace(":", "")
            + tag
            + "08004500001c0000000040110000"
            + (socket.inet_aton(owner.ip) + socket.inet_aton(destination_ip)).hex()
            + "00" * 26
            for mac in (owner.mac, lab.get_host(intruder).mac)
            for tag in ("", *(f"8100{tag:04x}" for tag in tags))
            for destination_ip in (destination.ip, slice_["address"])
        ]
        lab.run(intruder, [sys.executable, "-c", SEND_FRAMES_SCRIPT, *frames])
        assert run_ping(lab, intruder, slice_["address"], wait_s=0.2).received == 0
    # Only the controller's own probes, four hops' worth each second; any one forgery would add fifty.
    assert count_slice_packets()[0] - initial_count < 40
    assert run_ping(lab, "h1", slice_["address"]).received == 3
    assert fetch_slice(client, slice_)["route"] == slice_["route"]
