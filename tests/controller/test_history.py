"""Stored events and drains: queries, retention and restarts."""

import pytest
from falcon.testing import TestClient

from ryu_dcbns.api.server import build_app


@pytest.fixture
def harness(make_harness):
    return make_harness("a-c a-b b-c c-e", hosts="ace", policy="shortest")


def call_api(harness, method, path, body=None):
    app = build_app(harness.controller, harness.settings)
    client = TestClient(
        lambda environ, respond: harness.run_to_completion(app, environ, respond), headers={"Host": "localhost"}
    )
    return client.simulate_request(method, path, json=body)


def list_events(harness, query):
    return call_api(harness, "GET", f"/v1/history?{query}").json["events"]


def restart(harness):
    harness.advance_clock(0.1)
    harness.crash()
    harness.start()
    harness.advance_clock(15)


def test_reason_and_actor_of_each_change_outlast_the_slice_and_a_restart(harness):
    harness.create_slice("ha", "hc", id="video")
    harness.links["a-c"].set_state(False)
    harness.advance_clock(1)
    call_api(harness, "DELETE", "/v1/slices/video")
    restart(harness)
    created, moved, deleted = events = list_events(harness, "subject=video")
    expected = [("created", "operator"), ("moved", "controller"), ("deleted", "operator")]
    assert [(event["kind"], event["actor"]) for event in events] == expected
    assert "a-c" in moved["message"]
    assert list_events(harness, "kind=moved") == [moved]
    assert list_events(harness, "subject=video&limit=2") == [moved, deleted]
    assert list_events(harness, f"subject=video&before={moved['number']}") == [created]
    assert list_events(harness, f"subject=video&since={deleted['at']}") == [deleted]
    assert list_events(harness, "subject=' OR 1=1 --") == []
    for query in ("limit=1001", f"before={2**63}", "since=nan", "subject=%00"):
        assert call_api(harness, "GET", f"/v1/history?{query}").status_code == 422


def test_events_are_deleted_by_age_and_by_count(harness, monkeypatch):
    def list_stored_subjects():
        harness.advance_clock(61, step=31)
        return [row[0] for row in harness.store.run_query("SELECT subject FROM events WHERE kind = 'note'")]

    monkeypatch.setattr("ryu_dcbns.controller.event_log.MAX_STORED_EVENTS", 5)
    event_log = harness.controller.event_log
    for subject in "abcdefgh":
        event_log.add_event("note", subject, "")
    assert list_stored_subjects() == list("defgh")
    harness.wall_offset_s = 29 * 86_400
    event_log.add_event("note", "i", "")
    assert list_stored_subjects() == list("efghi")
    harness.wall_offset_s = 31 * 86_400
    assert list_stored_subjects() == ["i"]


def test_drain_lists_moved_and_stranded_slices_and_outlasts_a_restart(harness):
    harness.create_slice("ha", "he", id="video")
    plan = call_api(harness, "PATCH", "/v1/links/c-e?dry_run=true", {"drained": True}).json
    assert [item["id"] for item in plan["stranded"]] == ["video"]
    assert call_api(harness, "PATCH", "/v1/links/a-c", {"drained": True}).json["moved"] == ["video"]
    assert call_api(harness, "PATCH", "/v1/nodes/a/b", {"drained": True}).status_code == 404
    restart(harness)
    assert harness.controller.manager.drained_links == {"a-c"}
    assert harness.create_slice("ha", "hc").placement.route == ("a", "b", "c")
    assert [event["actor"] for event in list_events(harness, "kind=drained")] == ["operator"]
    call_api(harness, "PATCH", "/v1/links/a-c", {"drained": False})
    restart(harness)
    assert not harness.controller.manager.drained_links


def test_drain_that_cannot_be_stored_changes_nothing(harness):
    slice_ = harness.create_slice("ha", "hc")
    harness.advance_clock(0.1)
    harness.store.run_query("PRAGMA query_only = ON")
    assert call_api(harness, "PATCH", "/v1/links/a-c", {"drained": True}).status_code == 503
    assert (harness.get_slice(slice_), set(harness.controller.manager.drained_links)) == (slice_, set())
    assert call_api(harness, "DELETE", f"/v1/slices/{slice_.id}").status_code == 503
    assert [call_api(harness, "GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    harness.store.run_query("PRAGMA query_only = OFF")
    assert call_api(harness, "GET", "/readyz").status_code == 200
