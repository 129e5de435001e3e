"""Graph and multipoint requests through HTTP and `dcbns slice create`."""

import json

import pytest
import schemathesis
from schemathesis.specs.openapi.checks import response_schema_conformance

from ryu_dcbns.api.openapi import build_openapi_document

GRAPH = {
    "type": "embb",
    "nodes": [{"id": "left", "endpoint": "ha"}, {"id": "right", "endpoint": "10.0.0.2"}, {"id": "upf", "cpu": 3}],
    "links": [
        {"source": "left", "target": "upf", "bandwidth_mbps": 10, "reverse_bandwidth_mbps": 2, "max_rtt_ms": 0},
        {"source": "upf", "target": "right", "bandwidth_mbps": 5},
    ],
    "protected": True,
}
MULTIPOINT = {"type": "mmtc", "endpoints": ["sb", "ha", "hc"], "connectivity": "hub-and-spoke", "bandwidth_mbps": 4}
DRY_RUN_PATH = "/v1/slices?dry_run=true"


@pytest.fixture
def harness(make_harness):
    return make_harness("a-b b-c a-d d-c", hosts="ac", servers="ab", policy="dcb")


def test_a_graph_dry_run_returns_its_embedding(api, harness):
    plan = api.post(DRY_RUN_PATH, json=GRAPH).json
    assert (plan["state"], plan["node_mapping"]) == ("planned", {"left": "a", "right": "c", "upf": "a"})
    assert plan["link_mapping"] in ([["a"], ["a", "b", "c"]], [["a"], ["a", "d", "c"]])
    assert sorted(plan["link_ids"][1] + plan["backup_link_ids"][1]) == ["a-b", "a-d", "b-c", "d-c"]
    assert sum(candidate["chosen"] for candidate in plan["candidates"]) == 1
    assert harness.controller.manager.ledger.is_empty


@pytest.mark.parametrize("body", [GRAPH, MULTIPOINT])
def test_plans_and_slices_conform_to_the_openapi_document(make_wsgi, body):
    schema = schemathesis.openapi.from_dict(build_openapi_document())
    schema.app = wsgi = make_wsgi()
    for dry_run, expected_status in (("true", 200), ("false", 201)):
        case = schema["/v1/slices"]["POST"].Case(body=body, query={"dry_run": dry_run})
        response = case.call(app=wsgi)
        assert response.status_code == expected_status
        case.validate_response(response, checks=[response_schema_conformance])


def test_a_rejected_dry_run_says_what_would_fit(api):
    response = api.post(DRY_RUN_PATH, json=MULTIPOINT | {"bandwidth_mbps": 150})
    assert (response.status_code, response.json["constraint"]) == (409, "bandwidth_mbps")
    assert api.post(DRY_RUN_PATH, json=MULTIPOINT | response.json["would_fit"]).status_code == 200


def test_an_undiscovered_endpoint_is_looked_up(api, harness):
    harness.add_host("new", "d", "10.9.0.7")
    harness.advance_clock(1)
    assert "10.9.0.7" not in harness.controller.manager.snapshot.hosts
    plan = api.post(DRY_RUN_PATH, json=MULTIPOINT | {"endpoints": ["ha", "hc", "10.9.0.7"]}).json
    assert plan["node_mapping"]["10.9.0.7"] == "d"


@pytest.mark.parametrize(
    ("body", "expected_rows"),
    [
        (GRAPH, ["upf - 3 a", "right 10.0.0.2 - c", "left - upf 10 / 2 0 a -"]),
        (MULTIPOINT, ["connectivity hub-and-spoke", "sb sb - b", "sb, ha, hc 4 - b > a, b > c -"]),
    ],
)
def test_the_command_prints_the_embedding_and_reads_its_own_json(run_cli, tmp_path, body, expected_rows):
    (tmp_path / "request.json").write_text(json.dumps(body))
    output = run_cli("slice create --file request.json --dry-run").stdout
    assert {" ".join(line.split()) for line in output.splitlines()} >= set(expected_rows)
    (tmp_path / "plan.json").write_text(run_cli("slice create --file request.json --dry-run --json").stdout)
    assert run_cli("slice create --file plan.json --dry-run").stdout == output
