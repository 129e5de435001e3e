"""Bookings: `start_at`, and capacity over time."""

import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest, format_time
from ryu_dcbns.simulation.simulator import simulate
from tests.support.fake_switch import ofp
from tests.support.harness import build_network
from tests.support.invariants import check_invariants
from tests.support.simulated import START_TIME, SimulatedHarness

DETOUR = "a-b a-c c-b"


def get_rejection(function, *arguments, **fields):
    with pytest.raises(AdmissionRejectedError) as error:
        function(*arguments, **fields)
    return error.value.rejection


def test_a_booking_keeps_its_capacity_only_during_its_window():
    harness = SimulatedHarness("a-b")
    booking = harness.create_slice("a", "b", 80, start_s=100, lifetime_s=50)
    assert (booking.state, harness.manager.ledger.is_empty) == ("scheduled", True)
    before = harness.create_slice("a", "b", 100, lifetime_s=100)
    after = harness.create_slice("a", "b", 100, start_s=150, lifetime_s=10)
    assert get_rejection(harness.update_slice, before.id, lifetime_s=101).constraint == "bandwidth_mbps"
    assert (
        get_rejection(harness.create_slice, "a", "b", 21, start_s=120, lifetime_s=1).would_fit["bandwidth_mbps"] == 20
    )
    harness.advance_clock(100)
    assert {each.id: each.state for each in harness.slices.values()} == {booking.id: "active", after.id: "scheduled"}
    harness.advance_clock(50)
    assert {each.id: each.state for each in harness.slices.values()} == {after.id: "active"}


@pytest.mark.parametrize(("lifetime_s", "expected_start_s"), [(10, 100), (20, 130), (21, 170), (None, 170)])
def test_a_rejection_gives_the_first_gap_that_is_long_enough(lifetime_s, expected_start_s):
    harness = SimulatedHarness("a-b")
    for start_s, length_s in ((None, 100), (110, 20), (150, 20)):
        harness.create_slice("a", "b", 60, start_s=start_s, lifetime_s=length_s)
    rejection = get_rejection(harness.create_slice, "a", "b", 60, lifetime_s=lifetime_s)
    assert rejection.would_fit["start_at"] == format_time(START_TIME + expected_start_s)
    assert harness.create_slice("a", "b", 60, lifetime_s=lifetime_s, start_at=rejection.would_fit["start_at"])


def test_a_request_that_never_fits_gets_no_start_time():
    harness = SimulatedHarness("a-b")
    harness.create_slice("a", "b", 60, lifetime_s=10)
    assert "start_at" not in get_rejection(harness.create_slice, "a", "b", 101).would_fit


def test_two_hosts_can_be_booked_for_different_times_only():
    harness = SimulatedHarness("a-b", hosts="ab")
    first = harness.create_slice("ha", "hb", start_s=100, lifetime_s=50)
    harness.create_slice("hb", "ha", start_s=150, lifetime_s=50)
    rejection = get_rejection(harness.create_slice, "ha", "hb", start_s=120, lifetime_s=5)
    assert (rejection.constraint, rejection.would_fit) == ("direct", {"start_at": format_time(START_TIME + 200)})
    assert get_rejection(harness.update_slice, first.id, lifetime_s=51).constraint == "direct"


def test_only_a_higher_priority_displaces_a_booking():
    harness = SimulatedHarness("a-b")
    early, late = (harness.create_slice("a", "b", 80, start_s=start_s, lifetime_s=50) for start_s in (100, 200))
    get_rejection(harness.create_slice, "a", "b", 80, preempt=True)
    urgent = harness.create_slice("a", "b", 80, lifetime_s=120, priority=1, preempt=True)
    assert [harness.slices[each.id].state for each in (early, late)] == ["degraded", "scheduled"]
    harness.update_slice(urgent.id, lifetime_s=100)
    harness.advance_clock(2)
    assert harness.slices[early.id].state == "scheduled"


def test_a_booking_does_not_stop_a_running_slice():
    harness = SimulatedHarness("a-b")
    harness.create_slice("a", "b", 80)
    get_rejection(harness.create_slice, "a", "b", 80, start_s=100, priority=1, preempt=True)


def test_a_booking_is_rerouted_or_else_keeps_its_reservation():
    harness = SimulatedHarness(DETOUR)
    booking = harness.create_slice("a", "b", 80, start_s=100)
    harness.toggle_element("a-b")
    assert harness.get_route(booking) == "acb"
    harness.toggle_element("c-b")
    assert "c-b is down" in harness.slices[booking.id].reason
    get_rejection(harness.create_slice, "a", "c", 80)
    harness.toggle_element("c-b")
    assert (harness.slices[booking.id].state, harness.slices[booking.id].reason) == ("scheduled", None)


def test_a_booking_whose_route_is_down_at_its_start_is_degraded_until_the_repair():
    harness = SimulatedHarness("a-b")
    booking = harness.create_slice("a", "b", start_s=10)
    harness.toggle_element("a-b")
    harness.advance_clock(10)
    assert harness.slices[booking.id].state == "degraded"
    harness.toggle_element("a-b")
    assert harness.slices[booking.id].state == "active"


def test_the_lowest_priority_gives_way_when_a_link_shrinks():
    harness = SimulatedHarness("a-b")
    bookings = [harness.create_slice("a", "b", 30, start_s=100, priority=priority) for priority in (1, 0, 2)]
    harness.set_capacity("a-b", 70)
    assert [harness.slices[each.id].state for each in bookings] == ["scheduled", "degraded", "scheduled"]


def test_a_failed_slice_holds_booked_capacity_until_the_booking_starts():
    harness = SimulatedHarness(DETOUR)
    running, booking = harness.create_slice("a", "b", 80), harness.create_slice("a", "c", 80, start_s=1000, max_links=1)
    harness.toggle_element("a-b")
    harness.advance_clock(998)
    assert harness.get_route(running) == "acb"
    harness.advance_clock(2)
    assert [harness.slices[each.id].state for each in (running, booking)] == ["degraded", "active"]


def test_a_booking_can_be_moved_in_time_until_it_starts():
    harness = SimulatedHarness("a-b")
    booking = harness.create_slice("a", "b", start_s=100, lifetime_s=50)
    harness.update_slice(booking.id, start_at=START_TIME + 200)
    harness.advance_clock(150)
    assert harness.slices[booking.id].state == "scheduled"
    started = harness.update_slice(booking.id, start_at=None)
    assert (started.state, started.expires_at) == ("active", START_TIME + 200)
    with pytest.raises(InvalidInputError, match="once the slice has started"):
        harness.update_slice(booking.id, start_at=START_TIME + 300)
    with pytest.raises(InvalidInputError, match="has passed"):
        harness.create_slice("a", "b", start_s=1)


def test_a_trace_books_on_the_clock_of_its_arrivals():
    common = {"type": "embb", "source": "a", "destination": "b", "bandwidth_mbps": 80, "lifetime_s": 10}
    times = [{"arrival_s": 0, "start_at": 50}, {"arrival_s": 40}, {"arrival_s": 55}, {"arrival_s": 60}]
    report = simulate(build_network("a-b"), [SliceRequest.parse(common | each) for each in times])
    assert [record.accepted for record in report.records] == [True, True, False, True]


def test_a_booking_survives_a_restart_and_a_switch_error(make_harness):
    harness = make_harness("a-b b-c", hosts="ac")
    first = harness.create_slice("ha", "hc", 80, lifetime_s=20)
    booking = harness.create_slice("ha", "hc", 90, start_at=first.expires_at, lifetime_s=5)
    harness.crash()
    harness.start()
    harness.advance_clock(15)
    assert harness.get_slice(booking).state == "scheduled" and not harness.send_through_slice(booking)
    harness.switches["c"].reject_next = ofp.OFPT_FLOW_MOD
    harness.advance_clock(8)
    assert [each.state for each in harness.slices.values()] == ["active"]
    assert harness.send_through_slice(booking, direct=True).meters == [90_000]
    harness.advance_clock(7)
    assert not harness.slices
    check_invariants(harness)
