"""Drains, path constraints, and the return to a better route."""

import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import InvalidInputError, NotFoundError
from ryu_dcbns.slicing import events
from ryu_dcbns.slicing.reversion import MIN_WAIT_TO_RESTORE_S
from tests.support.simulated import SimulatedHarness

# Routes of 1, 2 and 3 links from a to b.
THREE_ROUTES = "a-b a-c c-b a-d d-e e-b"


def test_a_dry_run_predicts_a_drain_and_changes_nothing():
    harness = SimulatedHarness("a-b:200 a-c c-b", policy="shortest")
    low, high = (harness.create_slice("a", "b", 60, priority=priority) for priority in (0, 1))
    planned = harness.set_drained("a-b", dry_run=True)
    assert (planned.moved_ids, list(planned.stranded)) == ([high.id], [low.id])
    assert (harness.get_route(high), harness.manager.drained_links) == ("ab", set())
    assert harness.set_drained("a-b") == planned
    assert (harness.get_route(high), harness.get_route(low), harness.slices[low.id].state) == ("acb", "ab", "active")
    with pytest.raises(AdmissionRejectedError, match="link a-b is drained"):
        harness.create_slice("a", "b", 60)
    harness.update_slice(high.id, bandwidth_mbps=40)
    harness.advance_clock(2)
    assert harness.get_route(low) == "acb"
    harness.set_drained("a-b", False)
    assert (harness.get_route(high), harness.get_route(low)) == ("ab", "ab")
    assert harness.list_messages("moved")[0] == "link a-b is drained; now on a > c > b"


def test_a_drained_node_loses_its_functions_but_not_its_endpoints():
    harness = SimulatedHarness("a-c c-b a-d d-b", policy="shortest")
    chain = harness.create_slice("a", "b", functions=["firewall"] * 3, avoid="d")
    harness.update_slice(chain.id, avoid=None)
    local, booking = harness.create_slice("c", "b"), harness.create_slice("a", "b", start_s=100, avoid="a-d")
    harness.update_slice(booking.id, avoid=None)
    result = harness.set_drained("c")
    assert (result.moved_ids, list(result.stranded)) == ([chain.id, booking.id], [local.id])
    assert (harness.get_route(chain), harness.get_route(booking)) == ("adb", "adb")
    with pytest.raises(AdmissionRejectedError, match="node c, which is drained"):
        harness.create_slice("c", "b")


def test_unknown_names_are_refused_with_a_hint():
    harness = SimulatedHarness(THREE_ROUTES)
    with pytest.raises(NotFoundError, match="did you mean 'a-b'"):
        harness.set_drained("b-a")
    for fields, message in (
        ({"via": "z"}, "via: there is no node 'z'"),
        ({"avoid": ["b-c"]}, "did you mean 'c-b'"),
        ({"avoid": "a"}, "endpoint source is on node a"),
        ({"disjoint_from": "x"}, "there is no slice 'x'"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            harness.create_slice("a", "b", **fields)


def test_via_holds_in_order_through_failures_and_on_backups():
    harness = SimulatedHarness(THREE_ROUTES + " c-d")
    slice_ = harness.create_slice("a", "b", via=["d", "c"])
    assert harness.get_route(slice_) == "adcb"
    protected = harness.create_slice("a", "b", via="d", protected=True)
    assert all("d" in route.nodes for route in protected.embedding.routes) and protected.embedding.backups
    harness.toggle_element("c-d")
    assert harness.get_route(slice_) == "adacb"
    harness.toggle_element("d")
    assert harness.slices[slice_.id].state == "degraded"


@pytest.mark.parametrize(
    ("fields", "constraint"),
    [({"via": "e", "max_links": 2}, "via"), ({"avoid": ["a-b", "c"], "max_links": 2}, "avoid")],
)
def test_a_rejection_names_the_path_constraint(fields, constraint):
    with pytest.raises(AdmissionRejectedError) as error:
        SimulatedHarness(THREE_ROUTES).create_slice("a", "b", **fields)
    assert error.value.rejection.constraint == constraint


def test_disjoint_from_binds_both_slices():
    harness = SimulatedHarness(THREE_ROUTES, policy="shortest")
    first = harness.create_slice("a", "b")
    second = harness.create_slice("a", "b", disjoint_from=first.id)
    harness.toggle_element("a-b")
    assert (harness.get_route(first), harness.get_route(second)) == ("adeb", "acb")
    harness.toggle_element("c-b")
    assert harness.slices[second.id].state == "degraded"
    harness.run_command(events.DeleteSlice(first.id))
    harness.advance_clock(2)
    assert harness.get_route(second) == "adeb"


def test_a_change_of_avoid_moves_the_slice():
    harness = SimulatedHarness(THREE_ROUTES, policy="shortest")
    slice_ = harness.update_slice(harness.create_slice("a", "b").id, avoid=["a-b", "c"])
    assert harness.get_route(slice_) == "adeb"


def test_a_slice_returns_after_a_wait_that_doubles_with_each_flap():
    harness = SimulatedHarness(THREE_ROUTES, policy="shortest")
    slice_ = harness.create_slice("a", "b")
    for wait_s in (MIN_WAIT_TO_RESTORE_S, 2 * MIN_WAIT_TO_RESTORE_S, 4 * MIN_WAIT_TO_RESTORE_S):
        harness.toggle_element("a-b")
        harness.toggle_element("a-b")
        harness.advance_clock(wait_s - 0.1)
        assert harness.get_route(slice_) == "acb"
        harness.advance_clock(0.1)
        assert harness.get_route(slice_) == "ab"
    assert harness.list_messages("moved")[-1] == "link a-b is repaired, and a better route is available; now on a > b"


def test_a_slice_does_not_return_to_an_equal_route():
    harness = SimulatedHarness("a-c c-b a-d d-b")
    slice_ = harness.create_slice("a", "b")
    for _ in range(2):
        harness.toggle_element(slice_.placement.route_links[0])
    harness.advance_clock(60)
    assert harness.slices[slice_.id].moves == 1


def test_every_packet_arrives_during_a_drain_and_a_return(make_harness):
    harness = make_harness("a-b b-c a-d d-e e-c", hosts="ac", policy="shortest")
    slice_ = harness.create_slice("ha", "hc")
    for is_drained, expected_path in ((True, ["a-d", "d-e", "e-c"]), (False, ["a-b", "b-c"])):
        task = harness.spawn_task(harness.controller.runner.run_command, events.SetDrained("node", "b", is_drained))
        for _ in range(100):
            harness.run_until_idle(rounds=1)
            assert harness.send_through_slice(slice_) and harness.send_through_slice(slice_, reply=True)
        assert task.dead and harness.send_through_slice(slice_).path == expected_path
        harness.advance_clock(1)
