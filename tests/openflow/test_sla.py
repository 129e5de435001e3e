"""The SLA status as a function of counters and probe results, without switches."""

import random

import pytest

from ryu_dcbns.openflow.discovery.control_latency import ControlLatency
from ryu_dcbns.openflow.protocol.entries import build_drop_meter
from ryu_dcbns.openflow.protocol.replies import MeterStats
from ryu_dcbns.openflow.telemetry.counters import Count, Reading
from ryu_dcbns.openflow.telemetry.delay import DelayEstimator, RouteDelay, RttSample
from ryu_dcbns.openflow.telemetry.delivery import DeliveryCheck
from ryu_dcbns.openflow.telemetry.ingress_loss import IngressLossCheck
from ryu_dcbns.openflow.telemetry.loss import LossEstimator
from ryu_dcbns.openflow.telemetry.overload import OverloadCheck
from ryu_dcbns.openflow.telemetry.policer import PolicerCheck
from ryu_dcbns.openflow.telemetry.sla import DirectionChecks, evaluate_sla

ROUTE = RouteDelay(planned_ms=2, bound_ms=5, baseline_ms=1)
SLOW_ROUTE = ROUTE._replace(slow_links=("x",))
PROBES_PER_S = 5


def simulate_polls(
    duration_s,
    *,
    packets_per_s=1000,
    frame_bytes=1014,
    pass_share=1.0,
    meter_kbps=None,
    losses=(0, 0),
    get_counter_ages=lambda: (0, 0, 0),
    transform_last_hop=lambda count: count,
    is_probe_lost=lambda now: False,
    get_rtt_samples=lambda now: [],
    route=ROUTE,
    max_loss=0.01,
):
    """Return the health after each poll of a constant flow over two links.

    `get_counter_ages` returns the age of the ingress counter and of each hop's. `losses` spare the probes.
    """
    forward, reverse = (
        DirectionChecks(
            "sender",
            LossEstimator(links, max_loss),
            PolicerCheck(),
            IngressLossCheck(max_loss, 1),
            OverloadCheck(),
            DeliveryCheck(host, 0.5, max_loss),
        )
        for links, host in ((("first", "second"), "server"), ((), "client"))
    )
    meter_kbps = meter_kbps or packets_per_s * pass_share * frame_bytes * 8 / 1000
    meter = build_drop_meter(1, meter_kbps, max(0.35 * meter_kbps, 50))
    delay, results = DelayEstimator(), []

    def count_frames(packets):
        return Count(round(packets), round(packets) * frame_bytes)

    for now in range(1, duration_s + 1):
        ingress_age, *hop_ages = get_counter_ages()
        shares = (pass_share * (1 - losses[0]), pass_share * (1 - losses[0]) * (1 - losses[1]))
        traffic = [
            count_frames((now - age) * packets_per_s * share) for age, share in zip(hop_ages, shares, strict=True)
        ]
        traffic[-1] = transform_last_hop(traffic[-1])
        probe_counts = [round((now - age) * PROBES_PER_S) for age in hop_ages]
        reading = Reading(
            now,
            MeterStats(*count_frames(now * packets_per_s), *count_frames(now * packets_per_s * (1 - pass_share))),
            count_frames((now - ingress_age) * packets_per_s),
            now * PROBES_PER_S,
            tuple(
                count.add_count(Count(probes, 60 * probes)) for count, probes in zip(traffic, probe_counts, strict=True)
            ),
        )
        forward.loss.add_reading(reading)
        forward.policer.add_reading(reading, meter)
        for checks in (forward, reverse):
            for sequence in range(now * PROBES_PER_S, (now + 1) * PROBES_PER_S):
                checks.delivery.record_probe(sequence)
                if checks is reverse or not is_probe_lost(now):
                    checks.delivery.record_reply(sequence)
            checks.delivery.record_poll(now, now)
        delay.add_samples(get_rtt_samples(now), route)
        results.append(evaluate_sla([forward, reverse], delay, route))
    return results


def get_statuses(results):
    return [health.status for health in results]


def merge_segments(segment_count, header_bytes):
    def transform(count):
        buffer_count = round(count.packets / segment_count)
        return Count(buffer_count, count.octets - (count.packets - buffer_count) * header_bytes)

    return transform


@pytest.mark.parametrize(("losses", "link"), [((0.05, 0), "first"), ((0, 0.05), "second")])
@pytest.mark.parametrize("pass_share", [1, 1 / 3])
def test_loss_is_located_after_three_intervals(losses, link, pass_share):
    results = simulate_polls(4, losses=losses, pass_share=pass_share)
    assert get_statuses(results) == ["idle", "met", "met", "violated"]
    assert results[-1].blamed_links == (link,)
    assert results[-1].forward.loss == pytest.approx(0.05, abs=0.003)


def test_loss_within_the_tolerance_is_reported_without_a_violation():
    health = simulate_polls(15, losses=(0, 0.006))[-1]
    assert (health.status, health.forward.lossy_link) == ("met", None)
    assert [hop.loss for hop in health.forward.hops] == pytest.approx([0, 0.006], abs=0.0005)


def test_a_sender_above_its_rate_is_no_violation():
    health = simulate_polls(6, pass_share=0.25)[-1]
    assert (health.status, health.forward.rate_mbps, health.forward.over_rate_mbps) == ("met", 2, 6)


@pytest.mark.parametrize("packets_per_s", [1, 10, 60, 1000, 50_000])
@pytest.mark.parametrize("pass_share", [1, 0.5])
def test_counter_skew_causes_neither_a_violation_nor_a_loss_value(packets_per_s, pass_share):
    rng = random.Random(1)

    def get_counter_ages():
        age = rng.uniform(0, 0.5)
        if age < 0.05:
            return [age + 0.5 * (rng.random() < 0.3) for _ in range(3)]
        return [age + rng.uniform(0, 0.002) for _ in range(3)]

    results = simulate_polls(
        2000, packets_per_s=packets_per_s, pass_share=pass_share, get_counter_ages=get_counter_ages
    )
    assert set(get_statuses(results[3:])) == {"met"}
    assert {hop.loss for health in results for hop in health.forward.hops} == {0}


def test_partial_loss_of_a_slow_sender_is_evaluated_on_enough_packets():
    assert get_statuses(simulate_polls(17, losses=(0, 0.2), packets_per_s=10)).index("violated") == 12


def test_a_link_that_passes_only_probes_is_blamed_after_a_few_packets():
    results = simulate_polls(4, losses=(0, 1), packets_per_s=1)
    assert (results[-1].status, results[-1].blamed_links, results[-1].forward.loss) == ("violated", ("second",), 1)


@pytest.mark.parametrize("segment_count", [1.02, 1 / (1 - 0.278), 4, 44])
@pytest.mark.parametrize(("frame_bytes", "header_bytes"), [(1514, 66), (1514, 42), (1514, 116), (166, 66), (60, 42)])
def test_gro_merged_buffers_are_not_loss(segment_count, frame_bytes, header_bytes):
    results = simulate_polls(
        15, frame_bytes=frame_bytes, transform_last_hop=merge_segments(segment_count, header_bytes)
    )
    assert {(health.status, health.forward.loss) for health in results[1:]} == {("met", 0)}


@pytest.mark.parametrize("segment_count", [1.4, 20, 1 / 6])
def test_loss_is_detected_on_a_link_that_merges_or_segments_buffers(segment_count):
    frame_bytes = 1514 if segment_count > 1 else 66 + 6 * 1448
    transform = merge_segments(segment_count, 66)
    for loss, expected_links in ((0, ()), (0.1, ("second",))):
        health = simulate_polls(6, frame_bytes=frame_bytes, losses=(0, loss), transform_last_hop=transform)[-1]
        assert health.blamed_links == expected_links


def test_a_meter_that_drops_everything_within_the_rate_is_never_met():
    results = simulate_polls(6, packets_per_s=1, frame_bytes=9600, pass_share=0, meter_kbps=200)
    assert get_statuses(results) == ["idle", "idle", *["violated"] * 4]
    assert (results[-1].forward.loss, results[-1].blamed_links) == (1, ())
    assert "meter drops 100%" in results[-1].evidence


def test_a_meter_that_drops_part_of_the_traffic_far_below_the_rate_is_a_violation():
    assert simulate_polls(6, packets_per_s=10, pass_share=0.5, meter_kbps=2000)[-1].status == "violated"


def test_an_endpoint_that_never_answers_is_never_met():
    assert get_statuses(simulate_polls(4, is_probe_lost=lambda now: True)) == [
        "idle",
        "violated",
        "violated",
        "violated",
    ]


def test_an_outage_beyond_the_last_switch_is_reported_and_cleared():
    statuses = get_statuses(simulate_polls(30, is_probe_lost=lambda now: 10 <= now < 20))
    assert statuses[1:] == ["met"] * 9 + ["violated"] * 12 + ["met"] * 8


@pytest.mark.parametrize(("loss", "max_detection_s"), [(0.65, 6), (0.2, 20), (0.08, 60)])
def test_partial_loss_beyond_the_last_switch_is_a_violation(loss, max_detection_s):
    rng = random.Random(2)
    results = simulate_polls(120, is_probe_lost=lambda now: rng.random() < loss)[max_detection_s:]
    assert get_statuses(results).count("violated") >= 0.9 * len(results)
    assert {health.blamed_links for health in results} == {()}


def test_probe_loss_within_the_tolerance_is_no_violation():
    rng = random.Random(3)
    assert "violated" not in get_statuses(simulate_polls(3000, is_probe_lost=lambda now: rng.random() < 0.003))


@pytest.mark.parametrize(
    ("rtts_ms", "route", "expected_status"),
    [
        ([9, 9, 9], ROUTE._replace(baseline_ms=9), "met"),
        ([1, 50, 50, 1], SLOW_ROUTE, "met"),
        ([1, 3.9, 3.9, 3.9], SLOW_ROUTE, "met"),
        ([1, 4.1, 4.1, 4.1], SLOW_ROUTE, "violated"),
        ([20, 20, 20], SLOW_ROUTE, "violated"),
        ([1, 8, 8, 8], SLOW_ROUTE._replace(common_increase_ms=6), "met"),
        ([1, 8, 8, 8], SLOW_ROUTE._replace(bound_ms=None), "met"),
        ([1] + [8] * 9, ROUTE, "met"),
        ([1] + [8] * 10, ROUTE, "violated"),
        ([1] + [8] * 10, SLOW_ROUTE._replace(stall_margin_ms=10), "met"),
    ],
)
def test_a_sustained_delay_increase_is_a_violation(rtts_ms, route, expected_status):
    results = simulate_polls(len(rtts_ms), get_rtt_samples=lambda now: [RttSample(rtts_ms[now - 1], None)], route=route)
    assert results[-1].status == expected_status


@pytest.mark.parametrize(
    ("late_share", "route", "expected_status"),
    [
        (0.35, ROUTE, "violated"),
        (0.01, ROUTE, "met"),
        (0.35, ROUTE._replace(stall_margin_ms=60), "met"),
        (0.35, ROUTE._replace(bound_ms=100), "met"),
    ],
)
def test_bursts_of_late_round_trips_are_a_violation_unless_the_control_channel_explains_them(
    late_share, route, expected_status
):
    rng = random.Random(4)

    def get_rtt_samples(now):
        return [RttSample(50, 50) if rng.random() < late_share else RttSample(1, 1) for _ in range(PROBES_PER_S)]

    assert set(get_statuses(simulate_polls(100, get_rtt_samples=get_rtt_samples, route=route)[12:])) == {
        expected_status
    }


@pytest.mark.parametrize(("rtts_ms", "expected_ms"), [([20] * 10, 0), ([20] * 9 + [200], 0), ([1] + [6] * 9, 6)])
def test_only_a_varying_control_channel_widens_the_delay_margin(rtts_ms, expected_ms):
    latency = ControlLatency()
    for sent_at, rtt_ms in enumerate(rtts_ms):
        latency.add_sample(1, sent_at, rtt_ms)
    assert latency.estimate_stall_ms(1) == expected_ms
