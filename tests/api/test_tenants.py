"""Tenants: isolation on every route and event kind, permissions, quotas, and the tenants file."""

import json
import re
from pathlib import Path

import falcon.testing
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from ryu_dcbns.api.middleware import CALLER_KEY
from ryu_dcbns.api.openapi import build_openapi_document
from ryu_dcbns.api.routes import OPERATIONS
from ryu_dcbns.api.server import build_app
from ryu_dcbns.api.stream import EventStream
from ryu_dcbns.cli import tenant as tenant_cli
from ryu_dcbns.controller.event_log import NETWORK_EVENT_KINDS
from ryu_dcbns.controller.reload import reload_files
from ryu_dcbns.formats.tenants import load_tenants
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.tenant import HIDDEN_SLICE, hash_token
from ryu_dcbns.settings import Settings

QUOTA = {"bandwidth_mbps": 30, "cpu": 4, "slices": 4}
TENANTS = {
    "victim": {"endpoints": ["ha", "hc", "he"], "max_priority": 1},
    "other": {"endpoints": ["ha", "hc"], "max_priority": 5, "may_preempt": True},
    "small": {"quota": QUOTA},
}
REQUEST = {"type": "embb", "source": "ha", "destination": "hc", "bandwidth_mbps": 10}


def write_tenants(path, tenants):
    records = [{"name": name, "token_sha256": hash_token(f"{name}-token")} | fields for name, fields in tenants.items()]
    path.write_text(json.dumps({"tenants": records}))


@pytest.fixture
def harness(make_harness, tmp_path):
    harness = make_harness("a-c:20 a-b:20 b-c:20 c-e", hosts="ace", servers="b", policy="shortest")
    write_tenants(tmp_path / "tenants.json", TENANTS)
    harness.crash()
    harness.settings = Settings(tenants=str(tmp_path / "tenants.json"), api_token="operator-token")
    harness.start()
    harness.advance_clock(1)
    return harness


@pytest.fixture
def log_in(harness):
    def create_client(name):
        app = build_app(harness.controller, harness.settings)
        return falcon.testing.TestClient(
            lambda environ, respond: harness.run_to_completion(app, environ, respond),
            headers={"Authorization": f"Bearer {name}-token"},
        )

    return create_client


def open_stream(harness, tenant):
    request, response = falcon.testing.create_req(headers={"Last-Event-ID": "0"}), falcon.Response()
    request.env[CALLER_KEY] = harness.controller.tenants.by_name[tenant]
    EventStream(harness.controller).on_get(request, response)
    return response.stream


def read_stream(harness, tenant):
    stream = open_stream(harness, tenant)
    return (next(stream) + next(stream)).decode()


def send_traffic(harness, slice_id, seconds=3):
    for _ in range(4 * seconds):
        harness.send_through_slice(harness.slices[slice_id], count=250)
        harness.advance_clock(0.25, step=0.25)


def assert_no_leak(text, *secrets):
    assert not [secret for secret in ("victim", "classified", *secrets) if secret in text], text


def test_no_route_shows_or_changes_another_tenants_slice(harness, log_in):
    victim, other = log_in("victim"), log_in("other")
    named = victim.post("/v1/slices", json=REQUEST | {"id": "classified", "destination": "he"}).json
    unnamed = victim.post("/v1/slices", json=REQUEST).json
    send_traffic(harness, named["id"])
    secrets = (unnamed["id"], named["address"], unnamed["address"], named["server"])
    before = dict(harness.slices)
    request = REQUEST | {"bandwidth_mbps": 1}
    bodies = {"SliceRequest": request, "Batch": {"requests": [request]}, "SliceChange": {"priority": 1}}
    operations = {(operation.method, operation.path): operation for operation in OPERATIONS}
    for path, methods in build_openapi_document()["paths"].items():
        for method in map(str.upper, methods.keys() if path != "/v1/events" else ()):
            operation = operations.get((method, path))
            body = bodies.get(operation.body.__name__, {"drained": True}) if operation and operation.body else None
            for path_id in (named["id"], unnamed["id"], "classified") if "{id}" in path else ("",):
                url = re.sub(r"{\w+}", "function0", path.replace("{id}", path_id))
                response = other.simulate_request(method, url, json=body)
                assert_no_leak(response.text.replace(repr(path_id), "") if path_id else response.text, *secrets)
                if operation and operation.is_operator_only:
                    assert response.status_code == 403
                elif path_id:
                    assert (response.status_code, response.json) == (404, {"error": f"there is no slice {path_id!r}"})
                else:
                    assert response.status_code in (200, 409)
                if path not in ("/healthz", "/readyz"):
                    assert log_in("nobody").simulate_request(method, url, json=body).status_code == 401
    for subject in (named["id"], unnamed["id"]):
        assert other.get("/v1/history", params={"subject": subject}).json["events"] == []
    assert_no_leak(read_stream(harness, "other"), *secrets)
    assert harness.slices == before
    for text in (victim.get("/metrics").text, victim.get("/v1/slices").text, read_stream(harness, "victim")):
        assert named["id"] in text
    assert len(log_in("operator").get("/v1/slices").json["slices"]) == 2


def test_every_event_kind_reaches_only_its_owner(harness, log_in):
    victim, other, operator = log_in("victim"), log_in("other"), log_in("operator")
    fields = REQUEST | {"direct": False}
    victim.post("/v1/slices", json=fields | {"id": "classified-refused", "bandwidth_mbps": 1000})
    victim.post("/v1/slices", json=fields | {"id": "classified-brief", "lifetime_s": 1, "bandwidth_mbps": 1})
    start_at = harness.now + 2
    victim.post("/v1/slices", json=fields | {"id": "classified-later", "start_at": start_at, "lifetime_s": 1})
    harness.advance_clock(4)
    slice_id = victim.post("/v1/slices", json=fields | {"id": "classified", "destination": "he"}).json["id"]
    victim.patch(f"/v1/slices/{slice_id}", json={"bandwidth_mbps": 15})
    for is_drained in (True, False):
        assert operator.patch("/v1/links/a-c", json={"drained": is_drained}).status_code == 200
    for loss in (0.2, 0.0):
        harness.links["c-e"].loss = loss
        send_traffic(harness, slice_id, 8)
    for is_up in (False, True):
        harness.links["c-e"].set_state(is_up)
        harness.advance_clock(3)
    for _ in range(2):
        other.post("/v1/slices", json=fields | {"bandwidth_mbps": 20, "priority": 5, "preempt": True})
    victim.delete(f"/v1/slices/{slice_id}")
    harness.disconnect("e")
    reload_files(harness.controller)
    harness.advance_clock(1)

    def list_events(client):
        return client.get("/v1/history?limit=1000").json["events"]

    events, own_events = list_events(operator), list_events(victim)
    kinds = {"created", "refused", "resized", "deleted", "expired", "preempted", "moved", "move_failed", "degraded"}
    kinds |= {"recovered", "violated", "met", "reloaded", *NETWORK_EVENT_KINDS}
    assert {event["kind"] for event in events} >= kinds
    expected = [event for event in events if "classified" in event["subject"] or event["kind"] in NETWORK_EVENT_KINDS]
    assert [event["number"] for event in own_events] == [event["number"] for event in expected]
    assert {event["actor"] for event in own_events} <= {"victim", "operator", "controller", "another tenant"}
    for text in (json.dumps(list_events(other)), read_stream(harness, "other"), other.get("/metrics").text):
        assert_no_leak(text, "reloaded", "preempted")
    for text in (json.dumps(own_events), read_stream(harness, "victim")):
        assert not any(secret in text for secret in ('"other"', *harness.slices))


def test_rejections_and_dry_runs_name_no_foreign_slice(harness, log_in):
    victim, other = log_in("victim"), log_in("other")
    first = victim.post("/v1/slices", json=REQUEST | {"id": "classified", "bandwidth_mbps": 20}).json
    second = victim.post("/v1/slices", json=REQUEST | {"direct": False, "bandwidth_mbps": 20}).json
    overlap = other.post("/v1/slices", json=REQUEST)
    assert overlap.status_code == 409
    assert_no_leak(overlap.text, first["address"])
    plan = other.post("/v1/slices?dry_run=true", json=REQUEST | {"direct": False, "priority": 5, "preempt": True})
    assert plan.json["would_evict"] == [HIDDEN_SLICE]
    answers = {
        other.post("/v1/slices", json=REQUEST | {"direct": False, "disjoint_from": name}).text.replace(name, "")
        for name in (first["id"], second["id"], "absent")
    }
    assert len(answers) == 1 and "error" in answers.pop()


def test_tenants_ids_never_collide(harness, log_in):
    victim, other, request = log_in("victim"), log_in("other"), REQUEST | {"direct": False, "bandwidth_mbps": 1}
    generated_id = victim.post("/v1/slices", json=request).json["id"]
    assert victim.post("/v1/slices", json=request | {"id": "video"}).json["id"] == "victim:video"
    for name in ("video", "victim:video", generated_id):
        response = other.post("/v1/slices", json=request | {"id": name})
        assert (response.status_code, response.json["id"], response.json["tenant"]) == (201, f"other:{name}", "other")
    assert victim.post("/v1/slices", json=request | {"id": "video"}).status_code == 200
    assert [event["actor"] for event in victim.get("/v1/history?subject=video").json["events"]] == ["victim"]
    assert victim.delete("/v1/slices/video").status_code == 204
    assert other.get("/v1/slices/other:video").status_code == 200
    assert victim.post("/v1/slices", json=request | {"id": "x" * 200}).status_code == 422
    operator = log_in("operator")
    assert operator.post("/v1/slices", json=request | {"id": "victim:trap"}).status_code == 422
    assert operator.post("/v1/slices", json=request | {"tenant": "victm"}).status_code == 422
    assert operator.post("/v1/slices", json=request | {"id": "gift", "tenant": "victim"}).status_code == 201
    assert victim.get("/v1/slices/gift").status_code == 200


def test_permissions_hold_for_every_way_to_request(harness, log_in):
    victim, other = log_in("victim"), log_in("other")
    nodes = [{"id": "x", "endpoint": "ha"}, {"id": "y", "endpoint": "he"}]
    graph = {"type": "embb", "nodes": nodes, "links": [{"source": "x", "target": "y", "bandwidth_mbps": 1}]}
    for client, request in (
        (victim, REQUEST | {"priority": 2}),
        (victim, REQUEST | {"preempt": True}),
        (victim, REQUEST | {"tenant": "other"}),
        (other, REQUEST | {"destination": None, "cpu": 1}),
        *((other, REQUEST | {"destination": name}) for name in ("he", "e", harness.hosts["he"].ip, "absent")),
        (other, REQUEST | {"source": {"node": "a", "port": 3, "vlan": 5}}),
        (other, {"type": "embb", "endpoints": ["ha", "hc", "he"], "bandwidth_mbps": 1}),
        (other, graph),
        (other, graph | {"nodes": [nodes[0], {"id": "y", "cpu": 1}]}),
    ):
        for path in ("/v1/slices", "/v1/slices?dry_run=true"):
            assert client.post(path, json=request).status_code == 403, request
        assert client.post("/v1/batches", json={"requests": [request]}).json["results"][0]["status"] == 403
    assert not harness.slices
    slice_id = victim.post("/v1/slices", json=REQUEST | {"source": harness.hosts["ha"].ip, "priority": 1}).json["id"]
    for change in ({"priority": 2}, {"preempt": True}):
        assert victim.patch(f"/v1/slices/{slice_id}", json=change).status_code == 403


def test_no_quota_is_overbooked_at_any_instant(harness, log_in):
    client, statuses = log_in("small"), set()
    amounts = st.fixed_dictionaries({"bandwidth_mbps": st.integers(1, 14), "cpu": st.integers(1, 3)})
    windows = st.fixed_dictionaries({}, optional={"delay_s": st.integers(1, 6), "lifetime_s": st.integers(1, 6)})
    commands = st.tuples(st.sampled_from(["POST", "POST", "PATCH", "DELETE"]), st.integers(0, 6), amounts, windows)
    app = build_app(harness.controller, harness.settings)
    concurrent_client = falcon.testing.TestClient(app, headers={"Authorization": "Bearer small-token"})

    def send_command(method, index, amounts, window):
        if method != "POST":
            return concurrent_client.simulate_request(method, f"/v1/slices/{index}", json=amounts)
        times = {"start_at": harness.now + window["delay_s"]} if "delay_s" in window else {}
        fields = {"id": str(index), "source": "hc", "destination": "he", "lifetime_s": window.get("lifetime_s")}
        return concurrent_client.post("/v1/slices", json=REQUEST | amounts | times | fields | {"direct": False})

    @settings(max_examples=40)
    @given(st.lists(commands, min_size=2, max_size=6))
    def run_concurrent_commands(batch):
        for task in [harness.spawn_task(send_command, *command) for command in batch]:
            response = harness.wait_for_task(task)
            statuses.add(response.json["constraint"] if response.status_code == 409 else response.status_code)
        slices = harness.slices.values()
        for instant in (max(harness.now, each.starts_at) for each in slices):
            requests = [each.request for each in slices if each.starts_at <= instant < (each.expires_at or 1e18)]
            assert len(requests) <= QUOTA["slices"]
            assert sum(request.bandwidth_mbps for request in requests) <= QUOTA["bandwidth_mbps"]
            assert sum(request.total_cpu for request in requests) <= QUOTA["cpu"]
        harness.advance_clock(0.7)

    run_concurrent_commands()
    assert statuses >= {200, 201, 204, "quota"}
    assert [tenant["quota"] for tenant in client.get("/v1/tenants").json["tenants"]] == [QUOTA]


def test_reload_applies_a_valid_file_and_keeps_the_old_one_otherwise(harness, log_in):
    path, stream = Path(harness.settings.tenants), open_stream(harness, "victim")
    path.write_text('{"tenants": [\n{"name": "victim", "token": "plain"}]}')
    reload_files(harness.controller)
    assert "line 2" in harness.get_events("reload_failed")[0].message
    assert log_in("victim").get("/v1/slices").status_code == 200 and next(stream)
    write_tenants(path, {"new": {"quota": {"slices": 0}}})
    harness.run_to_completion(reload_files, harness.controller)
    assert log_in("victim").get("/v1/slices").status_code == 401
    assert len(list(stream)) <= 1
    assert log_in("new").post("/v1/slices", json=REQUEST).json["constraint"] == "quota"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("new.yaml", None),
        ("new.json", None),
        ("empty.yaml", "# keep me\ntenants: []"),
        ("windows.yaml", f"\ufeff# keep me\r\ntenants:\r\n- name: old\r\n  token_sha256: {'a' * 64}"),
    ],
)
def test_tenant_add_stores_only_the_hash_and_keeps_the_file(tmp_path, name, text):
    path = tmp_path / name
    if text:
        path.write_text(text, newline="")
    arguments = ["add", "acme", "--file", str(path), "--bandwidth", "50", "--endpoint", "10.0.0.0/30"]
    token = CliRunner().invoke(tenant_cli.command, arguments).stdout.strip()
    tenant = load_tenants(path)[-1]
    assert (tenant.token_sha256, tenant.quota.bandwidth_mbps) == (hash_token(token), 50)
    assert tenant.allows_name("10.0.0.3") and not tenant.allows_name("10.0.0.4")
    assert token not in path.read_text() and ("keep me" in path.read_text()) == bool(text)
    assert isinstance(CliRunner().invoke(tenant_cli.command, arguments).exception, InvalidInputError)
