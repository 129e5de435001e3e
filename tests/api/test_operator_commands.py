"""`dcbns network show`, `drain` and `undrain`, and `dcbns events`, calling the WSGI application in-process."""

import json
import re

from ryu_dcbns.cli import events

CREATE = "slice create --type embb --source ha --no-direct --bandwidth 5"


def test_a_down_link_is_listed(run_cli, harness):
    harness.links["a-b"].set_state(False)
    harness.advance_clock(3)
    assert re.search(r"^a-b .* down$", run_cli("network show").stdout, re.MULTILINE)


def test_drain_moves_slices_and_names_those_without_another_route(run_cli, api):
    run_cli(f"{CREATE} --id movable --destination sb")
    run_cli(f"{CREATE} --id pinned --destination sb --max-links 1")
    result = run_cli("network drain b-a --dry-run")
    assert result.exit_code == 1
    assert re.search(r"movable +would move\npinned +no other route", result.stdout)
    assert api.get("/v1/slices/movable").json["route_links"] == ["a-b"]
    run_cli("slice delete pinned")
    assert run_cli("network drain a-b").exit_code == 0
    assert re.search(r"^a-b .* drained$", run_cli("network show").stdout, re.MULTILINE)
    assert re.search(r"moved +\w+ +.*a-b", run_cli("slice show movable").stdout)
    assert run_cli("network undrain a-b").exit_code == 0
    assert "drained" not in run_cli("network show").stdout
    assert "no link or switch 'a-z'" in run_cli("network drain a-z").output


def test_events_are_filtered_and_paged(run_cli, monkeypatch):
    monkeypatch.setattr(events, "PAGE_SIZE", 2)
    for name in "vwxyz":
        run_cli(f"{CREATE} --id {name} --destination hc")
    run_cli("slice delete w")
    listed = json.loads(run_cli("events --kind created --limit 3 --json").stdout)["events"]
    assert [event["subject"] for event in listed] == ["x", "y", "z"]
    assert re.findall(r"(\w+) +w +operator", run_cli("events w").stdout) == ["created", "deleted"]
    assert run_cli("events --since 2099-01-01").stdout == "No events.\n"
