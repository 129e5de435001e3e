"""Seeded random histories in the simulated driver: no instant and no quota is overbooked, and bookings hold."""

import random
from contextlib import suppress

import pytest

from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.tenant import Quota
from ryu_dcbns.slicing import events
from tests.support.random_requests import RequestGenerator
from tests.support.reservations import check_capacity, check_path_constraints, check_quotas
from tests.support.simulated import SimulatedHarness

STEP_COUNT = 300
LINKS = "a-b:50 b-c:100 c-d:50 d-e:100 e-f:50 f-a:100 a-d:50 b-e:30 c-f:100"
QUOTAS = {"red": Quota(bandwidth_mbps=90, cpu=12, slices=4), "blue": Quota(bandwidth_mbps=50, cpu=30, slices=9)}


def create_slice(harness, request):
    """A request displaces only lower priorities, and its suggested start fits."""
    before = harness.slices
    try:
        harness.run_command(events.CreateSlices([request]))
    except AdmissionRejectedError as error:
        if start_at := error.rejection.would_fit.get("start_at"):
            later = SliceRequest.parse(request.model_dump() | {"start_at": start_at})
            assert harness.run_command(events.CreateSlices([later])).plans[0].slice.state == "scheduled"
    for old in before.values():
        if old.embedding and not (request.preempt and old.request.priority < request.priority):
            assert harness.slices[old.id].embedding


@pytest.mark.parametrize("seed", range(3))
def test_invariants_hold_after_every_step(seed):
    rng, harness = random.Random(seed), SimulatedHarness(LINKS, "shortest", hosts="abc", servers="cef")
    harness.controller.dispatch_event(events.QuotasChanged(QUOTAS))
    links = harness.network.edge_ids
    generator = RequestGenerator(rng, links, [(node, 9) for node in "abef"])
    for _ in range(STEP_COUNT):
        slices, action = list(harness.slices.values()), rng.random()
        with suppress(DcbnsError):
            if action < 0.5 or not slices:
                create_slice(harness, generator.draw_request(harness.now, list(harness.slices)))
            elif action < 0.65:
                slice_ = rng.choice(slices)
                harness.run_command(events.UpdateSlice(slice_.id, generator.draw_change(slice_, harness.now)))
            elif action < 0.8:
                harness.run_command(events.DeleteSlice(rng.choice(slices).id))
            elif action < 0.9:
                harness.toggle_element(rng.choice(sorted(harness.down_names) or [*links, "d"]))
            else:
                drained = sorted(harness.manager.drained_links | harness.manager.drained_nodes)
                name = rng.choice(drained or [*links, "d", "e"])
                result = harness.set_drained(name, not drained)
                assert not any(harness.slices[each].embedding.uses_any({name}, {name}) for each in result.moved_ids)
        harness.advance_clock(rng.choice([0, 0.5, 2]))
        check_capacity(harness.manager, harness.network)
        check_path_constraints(harness.manager)
        check_quotas(harness.manager, QUOTAS, harness.now)
        assert all(each.starts_at > harness.now for each in harness.slices.values() if each.state == "scheduled")
    assert {event.kind for event in harness.events} >= {"started", "preempted", "moved", "drained", "expired"}
