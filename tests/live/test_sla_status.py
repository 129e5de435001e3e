"""The SLA status on plain Mininet, whose queues the controller cannot configure and whose rates it is not told."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.bare_machine import MininetPrompt, create_bare_machine, start_controller, wait_for_links
from benchmarks.scenarios import create_slice, delete_all_slices, fetch_history, fetch_slice, wait_until
from mininet_topos.traffic import IperfSession

pytestmark = pytest.mark.lab
SCRIPT = Path(__file__).parents[1] / "support/shaped_mininet.py"
# Generous, since detection slows down on a busy machine.
TIMEOUT_S = 60


class ShapedNetwork:
    """h1 and h2 on s1, 10 Mbit/s to s2 with h3, h4 and h6, 2 Mbit/s to s3 with h5. The link of h6 has 10 Mbit/s."""

    def __init__(self, machine):
        self.machine, self.client = machine, start_controller(machine)
        self.mininet = MininetPrompt(machine, (sys.executable, SCRIPT))
        self.cleanup = contextlib.ExitStack()
        wait_for_links(self.client, 2)

    def create_slice(self, source, destination, mbps, **fields):
        return create_slice(self.client, f"10.0.0.{source[1]}", f"10.0.0.{destination[1]}", mbps, **fields)

    def start_ping(self, host, slice_, interval_s):
        command = ["ping", "-q", "-i", interval_s, "-w", 2 * TIMEOUT_S, slice_["address"]]
        process = self.mininet.popen(host, command, stdout=subprocess.DEVNULL)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)

    def start_iperf(self, *arguments, **options):
        self.cleanup.callback(IperfSession(self.mininet, *arguments, seconds=TIMEOUT_S, **options).stop)

    def wait_for_status(self, slice_, status, evidence=""):
        def find_health():
            health = fetch_slice(self.client, slice_)["promise"]
            return health["status"] == status and evidence in health["evidence"] and health

        try:
            return wait_until(find_health, TIMEOUT_S, 0.1)
        except TimeoutError as error:
            error.add_note(str(self.client.get("/v1/slices")))
            raise

    def get_history(self, slice_):
        return [sample["promise"] for sample in fetch_history(self.client, slice_)]

    def read_log(self):
        return self.machine.get_path("controller.log").read_text()


@pytest.fixture(scope="module")
def shaped_network():
    if os.geteuid() != 0:
        pytest.skip("Mininet needs root")
    with create_bare_machine() as machine:
        yield ShapedNetwork(machine)


@pytest.fixture
def network(shaped_network):
    with shaped_network.cleanup:
        yield shaped_network
    delete_all_slices(shaped_network.client)
    assert "Traceback" not in shaped_network.read_log()


def test_a_host_that_filters_ping_is_met_and_a_host_without_its_address_is_violated(network):
    slices = {host: network.create_slice(host, "h4", 1, max_rtt_ms=2) for host in ("h1", "h3")}
    network.mininet.run_command("h4 sysctl -w net.ipv4.icmp_echo_ignore_all=1")
    neighbours = network.mininet.run_command("h4 ip neigh")
    for host, slice_ in slices.items():
        network.start_ping(host, slice_, 0.5)
    for slice_ in slices.values():
        wait_until(lambda slice_=slice_: len(network.get_history(slice_)) >= 3)
        network.wait_for_status(slice_, "met")
        assert "violated" not in [health["status"] for health in network.get_history(slice_)]
        assert {health["forward"]["loss"] for health in network.get_history(slice_)} == {0}
    assert network.mininet.run_command("h4 ip neigh") == neighbours

    network.mininet.run_command("h4 ip address flush dev h4-eth0")
    network.cleanup.callback(network.mininet.run_command, "h4 ip address add 10.0.0.4/8 dev h4-eth0")
    for slice_ in slices.values():
        assert network.wait_for_status(slice_, "violated", "10.0.0.4 does not answer")["blamed_links"] == []


def test_loss_on_the_receivers_own_link_is_a_violation(network):
    # Both hosts are on one switch, so no hop counter can show the loss.
    slice_ = network.create_slice("h3", "h6", 6)
    network.start_iperf("h3", "h6", slice_["address"], udp_mbps=5)
    network.wait_for_status(slice_, "met")
    network.start_iperf("h4", "h6", "10.0.0.6", udp_mbps=30)
    network.wait_for_status(slice_, "violated", "sent through the slice")


def test_bursts_that_overflow_the_receive_buffer_are_a_violation(network):
    slice_ = network.create_slice("h3", "h4", 40)
    network.start_iperf("h3", "h4", slice_["address"], udp_mbps=30, extra=["--bitrate", "30M/500"])
    assert network.wait_for_status(slice_, "violated", "before its first rule")["forward"]["loss"] > 0.01
    assert "met" not in [health["status"] for health in network.get_history(slice_)]


def test_delay_from_a_neighbours_tcp_flows_is_a_violation(network):
    slice_ = network.create_slice("h1", "h3", 1.25, type="urllc", max_rtt_ms=10)
    neighbour = network.create_slice("h2", "h4", 8.75, type="urllc")
    network.start_ping("h1", slice_, 0.02)
    network.wait_for_status(slice_, "met")
    network.start_iperf("h2", "h4", neighbour["address"], extra=["--parallel", 4])
    network.wait_for_status(slice_, "violated", "of round trips exceed max_rtt_ms 10")


def test_an_overloaded_link_stays_up_and_its_slice_is_violated(network):
    slice_ = network.create_slice("h3", "h5", 10)
    network.start_iperf("h3", "h5", slice_["address"], udp_mbps=8)
    assert network.wait_for_status(slice_, "violated", "most on link")["blamed_links"] == slice_["route_links"]
    first_index = len(network.get_history(slice_))
    time.sleep(5)
    assert {health["status"] for health in network.get_history(slice_)[first_index:]} == {"violated"}
    assert "link_down" not in network.read_log()
