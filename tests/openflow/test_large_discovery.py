"""Above 100 links, those that carry no slice are probed round-robin."""

import pytest

from ryu_dcbns.openflow.discovery.links import (
    DETECT_MULTIPLIER,
    MIN_ROUND_INTERVAL_S,
    SMALL_NETWORK_MAX_LINKS,
    SWEEP_ROUNDS,
)

NODE_COUNT = 36
RING = " ".join(f"n{node}-n{(node + step) % NODE_COUNT}" for node in range(NODE_COUNT) for step in (1, 2, 3))
SWEEP_INTERVAL_S = SWEEP_ROUNDS * MIN_ROUND_INTERVAL_S
DETECTION_TIME_S = (DETECT_MULTIPLIER + 2) * MIN_ROUND_INTERVAL_S


@pytest.fixture
def harness(make_harness):
    harness = make_harness(RING, hosts=("n0", "n9"))
    assert len(harness.links) > SMALL_NETWORK_MAX_LINKS
    harness.advance_clock(2)
    return harness


def get_up_links(harness):
    return set(harness.dataplane.get_snapshot().switch_topology.link_ports)


def test_every_link_is_measured_immediately_and_then_probed_once_per_sweep(harness):
    assert all(harness.dataplane.get_link_health(link).measured_delay_ms is not None for link in harness.links)
    links = harness.dataplane._discovery.links.discovered_links
    initial_counts = [len(link.arrival_counts) for link in links]
    harness.advance_clock(3 * SWEEP_INTERVAL_S)
    assert {len(link.arrival_counts) - count for link, count in zip(links, initial_counts, strict=True)} <= {5, 6, 7}
    assert get_up_links(harness) == set(harness.links)
    assert not harness.get_events("link_down")


def test_a_silent_failure_under_a_slice_is_detected_without_waiting_for_the_sweep(harness):
    slice_ = harness.create_slice("hn0", "hn9")
    for _ in range(4):
        link = harness.get_slice(slice_).list_hops()[1].link
        harness.links[link].loss = 1
        harness.advance_clock(DETECTION_TIME_S)
        assert link not in get_up_links(harness)
        assert harness.send_through_slice(harness.get_slice(slice_))


def test_an_idle_link_failure_and_recovery_are_detected_within_a_sweep(harness):
    for link in ("n20-n21", "n25-n28", "n35-n1"):
        harness.links[link].loss = 1
        harness.advance_clock(SWEEP_INTERVAL_S + DETECTION_TIME_S)
        assert get_up_links(harness) == harness.links.keys() - {link}
        harness.links[link].loss = 0
        harness.advance_clock(SWEEP_INTERVAL_S)
        assert get_up_links(harness) == set(harness.links)


def test_an_idle_link_that_loses_some_probes_stays_up(harness):
    for loss in [1, 1, 1, 0] * 12:
        harness.links["n20-n21"].loss = loss
        harness.advance_clock(MIN_ROUND_INTERVAL_S)
    assert not harness.get_events("link_down")


def test_an_unresponsive_switch_is_excluded_until_it_responds(harness):
    harness.connections["n20"].is_blocked = True
    harness.advance_clock(SWEEP_INTERVAL_S + DETECTION_TIME_S)
    assert [switch.name for switch in harness.dataplane.list_switches() if switch.problem] == ["n20"]
    harness.connections["n20"].is_blocked = False
    harness.advance_clock(MIN_ROUND_INTERVAL_S)
    assert get_up_links(harness) == set(harness.links)


def test_only_a_large_network_gets_a_wakeup_barrier(harness, make_harness):
    for tested_harness, expected_count in ((harness, 1), (make_harness("a-b"), 0)):
        tested_harness.dataplane.send_wakeup_barrier()
        assert sum(len(connection.inbox) for connection in tested_harness.connections.values()) == expected_count
        assert tested_harness.run_until_idle()
