"""Resuming `/v1/events` with `Last-Event-ID`."""

import json

import falcon.testing
import pytest

from ryu_dcbns.api.stream import EventStream


def read_created(harness, last_event_id):
    """Return the id of each `created` event in the stream's backlog, by slice id."""
    request, response = falcon.testing.create_req(headers={"Last-Event-ID": last_event_id}), falcon.Response()
    EventStream(harness.controller).on_get(request, response)
    assert next(response.stream).startswith(b"event: measured")
    messages = [message.split("\n") for message in next(response.stream).decode().strip().split("\n\n")]
    return {
        json.loads(data.removeprefix("data: "))["subject"]: event_id.removeprefix("id: ")
        for event_id, kind, data in messages
        if kind == "event: created"
    }


def create_slices(harness, *slice_ids):
    for slice_id in slice_ids:
        harness.create_slice("ha", "hc", 1, id=slice_id, direct=False)


@pytest.mark.parametrize("clock_step_s", [0, -600])
@pytest.mark.parametrize("is_stored", [True, False])
def test_resuming_after_a_restart_skips_no_event(harness, is_stored, clock_step_s):
    create_slices(harness, "first", "seen")
    last_event_id = read_created(harness, "0")["seen"]
    create_slices(harness, "missed")
    harness.advance_clock(0.02)
    if not is_stored:
        harness.store.commit_statements([("DELETE FROM events", [()])])
    harness.crash()
    harness.wall_offset_s = clock_step_s
    harness.start()
    harness.advance_clock(15)
    create_slices(harness, "a", "b", "c", "d")
    assert list(read_created(harness, last_event_id)) == ["missed"] * is_stored + ["a", "b", "c", "d"]
