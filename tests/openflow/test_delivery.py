"""The end-to-end check and congested links, with the whole controller on fake switches."""

import itertools
import random

import pytest

from ryu_dcbns.openflow.discovery.links import DETECT_MULTIPLIER, MIN_ROUND_INTERVAL_S
from ryu_dcbns.openflow.discovery.probes import is_probe

STEP_S = 0.25
ROUTES = pytest.mark.parametrize(("destination", "link_count"), [("hc", 2), ("sa", 0)])


@pytest.fixture
def harness(make_harness):
    return make_harness("a-b b-c", hosts="ac", servers="a")


def run_traffic(harness, slice_, duration_s, packets_per_step=100):
    """Return the slice's health after each step."""
    results = []
    for _ in range(round(duration_s / STEP_S)):
        harness.send_through_slice(slice_, count=packets_per_step)
        harness.advance_clock(STEP_S, step=STEP_S)
        results.append(harness.controller.manager.sla.get_health(harness.get_slice(slice_)))
    return results


def filter_egress(switch, is_forwarded):
    """Make `switch` drop each frame for which `is_forwarded(port, frame)` is false."""
    transmit = switch.transmit
    switch.transmit = lambda port, packet, count: (
        is_forwarded(port, bytes(packet.frame)) and transmit(port, packet, count)
    )


@ROUTES
@pytest.mark.parametrize("packets_per_step", [1, 100])
@pytest.mark.parametrize("fault", ["dead", "readdressed", "blackholed"])
def test_a_slice_that_delivers_nothing_is_violated(harness, destination, link_count, packets_per_step, fault):
    slice_, host = harness.create_slice("ha", destination), harness.hosts[destination]
    assert len(slice_.list_hops()) == link_count
    assert run_traffic(harness, slice_, 3, packets_per_step)[-1].status == "met"
    is_faulty = True
    match fault:
        case "dead":
            host.is_responding = False
        case "readdressed":
            slice_ip, host.ip = host.ip, "10.0.0.99"
            harness.get_host_by_ip = {slice_ip: host, slice_.source.ip: harness.hosts["ha"]}.get
        case "blackholed":
            filter_egress(host.switch, lambda port, frame: not is_faulty or port != host.port)
    results = run_traffic(harness, slice_, 6, packets_per_step)[round(3.5 / STEP_S) :]
    assert {(health.status, health.blamed_links, health.forward.loss) for health in results} == {("violated", (), 1)}
    assert not any(health.conclusive for health in results)
    assert results[-1].evidence == f"{destination} does not answer ARP probes sent through the slice"
    is_faulty, host.is_responding, host.ip = False, True, slice_.destination.ip
    assert run_traffic(harness, slice_, 6, packets_per_step)[-1].status == "met"


@ROUTES
def test_a_slice_to_a_dead_host_is_never_met(harness, destination, link_count):
    slice_ = harness.create_slice("ha", destination)
    harness.hosts[destination].is_responding = False
    statuses = [health.status for health in run_traffic(harness, slice_, 6)]
    assert "met" not in statuses
    assert statuses[-1] == "violated"


def test_an_old_probe_reply_does_not_confirm_a_slice_among_many_idle_ones(harness):
    slices = [harness.create_slice("ha", "hc", 0.1, direct=False) for _ in range(60)]
    harness.advance_clock(22)
    harness.hosts["hc"].is_responding = False
    harness.advance_clock(4)
    statuses = [health.status for health in run_traffic(harness, slices[10], 7, packets_per_step=1)]
    assert "met" not in statuses
    assert statuses[-1] == "violated"


def test_partial_loss_on_the_receivers_link_is_a_violation(harness):
    slice_, host, pattern = harness.create_slice("ha", "hc"), harness.hosts["hc"], itertools.cycle([True, False, False])
    filter_egress(host.switch, lambda port, frame: port != host.port or next(pattern))
    health = run_traffic(harness, slice_, 10)[-1]
    assert (health.status, health.blamed_links) == ("violated", ())
    assert health.forward.loss > 0.3


@ROUTES
def test_probes_are_not_slice_traffic_and_only_arp_reaches_hosts(harness, destination, link_count):
    slice_, host, frames = harness.create_slice("ha", destination), harness.hosts[destination], []
    filter_egress(host.switch, lambda port, frame: port != host.port or not frames.append(frame))
    harness.advance_clock(10)
    assert harness.controller.manager.sla.get_health(harness.get_slice(slice_)).status == "idle"
    # An unspecified sender address keeps the probes out of the host's ARP cache.
    assert {(frame[12:14], frame[28:32]) for frame in frames} == {(b"\x08\x06", bytes(4))}
    run_traffic(harness, slice_, 5)
    harness.advance_clock(1.5)
    health = harness.controller.manager.sla.get_health(harness.get_slice(slice_))
    # One probe may be in flight while the counters are read.
    assert [hop.packets for hop in health.forward.hops] == pytest.approx([2000] * link_count, abs=1)
    assert (health.reverse.rate_mbps, [hop.packets for hop in health.reverse.hops]) == (0, [0] * link_count)


def test_the_status_is_withdrawn_while_a_switch_returns_no_counters(harness):
    slice_, switch = harness.create_slice("ha", "hc"), harness.switches["b"]
    assert run_traffic(harness, slice_, 5)[-1].status == "met"
    channel = harness.connections[switch.name].channel
    channel.send_request = lambda request, on_part, on_done=None: None
    health = run_traffic(harness, slice_, 4.5)[-1]
    assert (health.status, health.conclusive) == ("violated", False)
    assert "no counters from switch b" in health.evidence
    del channel.send_request
    assert run_traffic(harness, slice_, 12)[-1].status == "met"


def test_a_stalled_control_channel_causes_no_violation(harness):
    slice_ = harness.create_slice("ha", "hc", max_rtt_ms=10)
    for _ in range(5):
        run_traffic(harness, slice_, 3)
        for is_stalled in (True, False):
            for connection in harness.connections.values():
                connection.is_blocked = is_stalled
            run_traffic(harness, slice_, 1.25)
    assert not harness.get_events("violated")


def test_delay_in_bursts_is_a_violation(harness):
    slice_, link = harness.create_slice("ha", "hc", max_rtt_ms=10), harness.links["b-c"]
    for delay_s in [0, 0, 0.1] * 16:
        link.delay_s = delay_s
        health = run_traffic(harness, slice_, STEP_S)[-1]
    assert (health.status, health.rtt_ms) == ("violated", 0)
    assert "of round trips exceed max_rtt_ms 10" in health.evidence


def test_a_congested_link_stays_up_although_it_drops_every_probe(harness):
    slice_ = harness.create_slice("ha", "hc")
    for switch, link_port in harness.links["b-c"].ends:
        filter_egress(switch, lambda port, frame, link_port=link_port: port != link_port or not is_probe(frame))
    harness.links["b-c"].loss = 0.6
    health = run_traffic(harness, slice_, 10)[-1]
    assert not harness.get_events("link_down")
    assert (health.status, health.blamed_links) == ("violated", ("b-c",))


def test_a_link_stays_up_while_retransmitted_probes_arrive(harness):
    (switch, link_port), _ = harness.links["b-c"].ends
    pattern = itertools.cycle([False] * 19 + [True])
    filter_egress(switch, lambda port, frame: port != link_port or next(pattern))
    harness.advance_clock(6, step=0.02)
    assert not harness.get_events("link_down")


@pytest.mark.parametrize("failed_end_count", [1, 2])
def test_a_silent_failure_under_traffic_is_detected_within_the_detection_time(harness, failed_end_count):
    slice_ = harness.create_slice("ha", "hc")
    run_traffic(harness, slice_, 2)
    # With one end, only the direction that carries no traffic fails.
    for switch, link_port in harness.links["b-c"].ends[::-1][:failed_end_count]:
        filter_egress(switch, lambda port, frame, link_port=link_port: port != link_port)
    for _ in range(DETECT_MULTIPLIER + 1):
        harness.send_through_slice(slice_, count=100)
        harness.advance_clock(MIN_ROUND_INTERVAL_S + 1e-3, step=1)
    assert [event.subject for event in harness.get_events("link_down")] == ["b-c"]


@pytest.fixture
def protected_harness(make_harness):
    harness = make_harness("a-b a-c c-b", hosts="ab")
    harness.slice = harness.create_slice("ha", "hb", protected=True)
    harness.advance_clock(0.2, step=0.02)
    return harness


@pytest.mark.parametrize("failed_end_count", [1, 2])
def test_a_protected_slice_leaves_a_silently_failed_link_within_200_ms(protected_harness, failed_end_count):
    harness = protected_harness
    for switch, link_port in harness.links["a-b"].ends[:failed_end_count]:
        filter_egress(switch, lambda port, frame, link_port=link_port: port != link_port)
    harness.advance_clock(0.2, step=0.02)
    assert harness.send_through_slice(harness.slice).path == ["a-c", "c-b"]


@pytest.mark.parametrize("cause", ["congestion", "random_loss", "stall"])
def test_fast_detection_raises_no_false_alarm(protected_harness, cause):
    harness, rng = protected_harness, random.Random(0)
    loss = {"congestion": 1, "random_loss": 0.5, "stall": 0}[cause]
    for switch, link_port in harness.links["a-b"].ends:
        filter_egress(
            switch,
            lambda port, frame, link_port=link_port: port != link_port or not is_probe(frame) or rng.random() >= loss,
        )
    for step in range(150):
        harness.connections["b"].is_blocked = cause == "stall" and step % 50 < 40
        if cause == "congestion":
            harness.send_through_slice(harness.slice)
        harness.advance_clock(0.02, step=0.02)
    assert not harness.get_events("link_down")
