"""The lifecycle under blocking policies, exceptions, partial failures and clock steps."""

import gc
import weakref

import eventlet
import pytest

from ryu_dcbns.agent.policy import Policy
from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.slicing.move_runner import MAX_HOLD_DOWN_S
from ryu_dcbns.slicing.states import ACTIVE, REMOVED, TRANSITIONS, IllegalTransitionError, SliceState
from tests.support.invariants import check_invariants

SQUARE = "a-b b-c a-d d-c"


def build_request(**fields):
    return SliceRequest.parse({"type": "embb", "source": "ha", "destination": "hc", "bandwidth_mbps": 10} | fields)


class YieldingPolicy(Policy):
    """Lets every other task run in the middle of a decision, as a call to a model server does."""

    def choose(self, offer):
        for _ in range(20):
            eventlet.sleep(0)
        return 0


class DecliningPolicy(Policy):
    def choose(self, offer):
        return None if offer.request.preempt else 0


def test_a_blocking_policy_admits_one_of_three_overlapping_requests(make_harness):
    harness = make_harness(SQUARE, hosts="ac", policy=YieldingPolicy())
    tasks = [harness.spawn_task(harness.submit_request, build_request()) for _ in range(3)]
    assert [isinstance(harness.wait_for_task(task), AdmissionRejectedError) for task in tasks] == [False, True, True]
    check_invariants(harness)


def test_a_blocking_policy_causes_no_false_rejection_and_leaves_no_rule(make_harness):
    harness = make_harness(SQUARE, hosts="ac", policy=YieldingPolicy())
    deleted = harness.create_slice("ha", "hc", 20, direct=False)
    harness.links[deleted.placement.route_links[0]].set_state(False)
    tasks = [
        harness.spawn_task(harness.submit_request, build_request(bandwidth_mbps=20, direct=False)) for _ in range(4)
    ]
    tasks.append(harness.spawn_task(harness.controller.delete_slice, deleted.id))
    assert not any(isinstance(harness.wait_for_task(task), Exception) for task in tasks)
    harness.advance_clock(0.5)
    assert (len(harness.slices), harness.send_through_slice(deleted)) == (4, None)
    check_invariants(harness)


def test_a_protected_slice_leaves_a_lossy_link_once_and_later_regains_its_backup(make_harness):
    harness = make_harness(SQUARE, hosts="ac", policy="priced")
    slice_ = harness.create_slice("ha", "hc", protected=True)
    lossy_link = slice_.placement.route_links[0]
    harness.links[lossy_link].loss = 0.2
    for _ in range(round(MAX_HOLD_DOWN_S) + 30):
        harness.send_through_slice(slice_, count=500)
        harness.advance_clock(1, step=1)
    moved = harness.get_slice(slice_)
    assert (moved.moves, len(harness.get_events("violated"))) == (1, 1)
    assert lossy_link not in moved.placement.route_links
    assert moved.placement.backup


def test_excluded_links_survive_a_restart(make_harness):
    harness = make_harness(SQUARE, hosts="ac", policy="priced")
    slice_ = harness.create_slice("ha", "hc", protected=True)
    harness.links[slice_.placement.route_links[0]].loss = 0.2
    for _ in range(10):
        harness.send_through_slice(slice_, count=500)
        harness.advance_clock(1)
    moved = harness.get_slice(slice_)
    harness.crash()
    harness.start()
    harness.advance_clock(20)
    assert moved.excluded_links == {slice_.placement.route_links[0]}
    assert harness.get_slice(slice_) == moved


@pytest.mark.parametrize(("part", "method"), [("engine", "decide"), ("dataplane", "install")])
def test_an_exception_in_one_move_stops_no_other_and_is_retried(make_harness, monkeypatch, caplog, part, method):
    harness = make_harness("a-c a-b b-c", hosts="ac", policy="shortest")
    slices = [harness.create_slice("ha", "hc", direct=False) for _ in range(4)]
    owner, calls = getattr(harness.controller, part), []
    original = getattr(owner, method)

    def fail_second_call(*arguments, **options):
        calls.append(None)
        if len(calls) == 2:
            raise ZeroDivisionError
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, fail_second_call)
    harness.links["a-c"].set_state(False)
    harness.advance_clock(2)
    assert [harness.get_slice(each).placement.route for each in slices] == [("a", "b", "c")] * 4
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]
    caplog.clear()
    for each in slices:
        harness.run_to_completion(harness.controller.delete_slice, each.id)
    assert harness.controller.manager.ledger.is_empty


def test_a_store_failure_leaves_none_of_a_documents_slices(make_harness):
    harness = make_harness(SQUARE, hosts="ac")
    trigger = (
        "CREATE TEMP TRIGGER fail BEFORE INSERT ON slices WHEN new.id = 'second' BEGIN SELECT raise(FAIL, 'no'); END"
    )
    harness.store._db.execute(trigger)
    requests = [build_request(id=name, direct=False) for name in ("first", "second", "third")]
    with pytest.raises(UnavailableError):
        harness.run_to_completion(harness.controller.create_slices, requests)
    assert (harness.slices, harness.store.load_slices(), harness.get_events("created")) == ({}, [], [])
    check_invariants(harness)


@pytest.mark.parametrize("fields", [{"bandwidth_mbps": 60, "direct": False}, {"direct": True}])
def test_a_dry_run_rejects_slices_that_fit_only_apart(make_harness, fields):
    harness = make_harness("a-c", hosts="ac")
    assert harness.run_to_completion(harness.plan_slice, build_request(**fields)).slice.embedding
    with pytest.raises(AdmissionRejectedError):
        harness.run_to_completion(lambda: harness.controller.create_slices([build_request(**fields)] * 2, dry_run=True))
    assert harness.create_slice("ha", "hc", 100).state == "active"


@pytest.mark.parametrize(("priority", "mbps"), [(0, 10), (5, 10), (5, 100)])
def test_preemption_never_overrides_a_decline(make_harness, priority, mbps):
    harness = make_harness("a-c", hosts="ac", policy=DecliningPolicy())
    bystander = harness.create_slice("ha", "hc", 50, direct=False)
    with pytest.raises(AdmissionRejectedError):
        harness.create_slice("ha", "hc", mbps, priority=priority, preempt=True)
    assert list(harness.slices.values()) == [bystander]


def test_a_slice_that_may_preempt_does_so_after_a_failure(make_harness):
    harness = make_harness("a-c a-b b-c", hosts="ac", policy="shortest")
    urgent = harness.create_slice("ha", "hc", 100, priority=9, preempt=True, direct=False)
    victim = harness.create_slice("ha", "hc", 100, direct=False)
    harness.links["a-c"].set_state(False)
    harness.advance_clock(0.5)
    assert harness.get_slice(urgent).placement.route == ("a", "b", "c")
    assert f"preempted by slice {urgent.id}" in harness.get_slice(victim).reason
    check_invariants(harness)


def test_replaced_topologies_are_freed_and_decisions_still_explained(make_harness):
    harness = make_harness("a-c a-b b-c c-d", hosts="ac", policy="dcb")
    manager, topologies = harness.controller.manager, []
    for number in range(50):
        harness.create_slice("ha", "hc", 1, direct=False)
        topologies.append(weakref.ref(manager.ledger.topology))
        harness.links["c-d"].set_state(bool(number % 2))
        harness.advance_clock(0.4)
    gc.collect()
    assert sum(reference() is not None for reference in topologies) <= 2
    for entry in manager.table.entries.values():
        assert [each.route for each in entry.decision.explain() if each.chosen] == [list(entry.slice.placement.route)]


@pytest.mark.parametrize(("mbps", "max_searches", "victim_count"), [(101, 2, 0), (50, 10, 100)])
def test_preemption_searches_few_of_many_priorities(make_harness, monkeypatch, mbps, max_searches, victim_count):
    harness = make_harness("a-c", hosts="ac", policy="shortest")
    requests = [build_request(bandwidth_mbps=0.5, priority=number, direct=False) for number in range(200)]
    harness.run_to_completion(harness.controller.create_batch, requests)
    engine, searches = harness.controller.engine, []
    decide = engine.decide
    monkeypatch.setattr(
        engine, "decide", lambda *a, **k: searches.append(a[1].request.bandwidth_mbps) or decide(*a, **k)
    )
    harness.wait_for_task(
        harness.spawn_task(harness.submit_request, build_request(bandwidth_mbps=mbps, priority=999, preempt=True))
    )
    assert searches.count(mbps) <= max_searches
    victims = [each.request.priority for each in harness.slices.values() if each.state == "degraded"]
    assert victims == list(range(victim_count))


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_expiry_and_recovery_ignore_a_step_of_the_wall_clock(make_harness, step_s):
    harness = make_harness("a-c", hosts="ac")
    expiring = harness.create_slice("ha", "hc", 100, lifetime_s=10, direct=False)
    urgent = harness.create_slice("ha", "hc", 100, priority=1, preempt=True, lifetime_s=5, direct=False)
    harness.advance_clock(1)
    harness.wall_offset_s = step_s
    harness.advance_clock(3)
    assert harness.get_slice(urgent).created_at == pytest.approx(urgent.created_at + step_s)
    harness.advance_clock(3)
    assert [(each.id, each.state) for each in harness.slices.values()] == [(expiring.id, "active")]
    harness.crash()
    harness.start()
    harness.advance_clock(2)
    assert list(harness.slices) == [expiring.id]
    harness.advance_clock(1.5)
    assert not harness.slices


def test_a_live_request_may_not_have_an_arrival_time(make_harness):
    harness = make_harness("a-c", hosts="ac")
    with pytest.raises(InvalidInputError, match=r"arrival_s.*lifetime_s"):
        harness.create_slice("ha", "hc", arrival_s=60)
    assert not harness.slices


def test_an_update_event_says_what_changed(make_harness):
    harness = make_harness("a-c", hosts="ac")
    harness.update_slice(
        harness.create_slice("ha", "hc", max_rtt_ms=9).id, bandwidth_mbps=20, max_rtt_ms=None, priority=0
    )
    assert harness.get_events("resized")[0].message == "bandwidth_mbps from 10 to 20, max_rtt_ms from 9 to none"


def test_every_state_leads_to_removal_and_an_illegal_transition_is_named(make_harness):
    leading = {REMOVED}
    for _ in SliceState:
        leading |= {state for state, targets in TRANSITIONS.items() if targets & leading}
    assert leading == set(SliceState)
    harness = make_harness("a-c", hosts="ac")
    table = harness.controller.manager.table
    entry = table.get_entry(harness.create_slice("ha", "hc", id="one").id)
    with pytest.raises(IllegalTransitionError, match="slice one cannot go from ACTIVE to REMOVED"):
        table.set_state(entry, REMOVED)
    assert entry.state is ACTIVE
