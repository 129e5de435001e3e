"""Multipoint slices, graphs with running functions, and IETF documents in the dashboard."""

import re
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed").expect
pytestmark = pytest.mark.lab


def test_a_multipoint_slice_has_a_status_for_each_site(page, map_view, fill_form, api):
    page.keyboard.press("n")
    fill_form({"shape": "multipoint", "id": "factory", "endpoints": "h1, h3, h6", "bandwidth_mbps": 5})
    page.keyboard.press("Enter")
    expect(page.locator("#connections tbody tr")).to_have_text(
        [re.compile(f"from {site}.*idle") for site in ("h1", "h3", "h6")]
    )
    map_view.wait_for_names("edge.route", api.get("/v1/slices/factory")["link_ids"][0])
    assert map_view.get_names("node.endpoint") == {"h1", "h3", "h6"}


def test_a_graph_is_created_by_keyboard_and_its_function_is_shown(page, map_view, fill_form, api):
    keyboard = page.keyboard
    keyboard.press("n")
    fill_form({"shape": "graph", "id": "edge"})
    page.get_by_label("Endpoint", exact=True).first.focus()
    # Tab passes each row's controls and its remove button, and reaches the button that adds a row.
    for key in "h1\t\t\t\t\th5\t\t\t\t\nfw\t\t0.5\tcounter\t\t\t\tfw\t4\t\t\t\t\t\nfw\tb\t4\t\t\tprotocol=udp\n":
        keyboard.press({"\t": "Tab", "\n": "Enter"}.get(key, key))
    expect(page.locator("#functions")).to_contain_text("running")
    created = api.get("/v1/slices/edge")
    assert [(link["source"], link["target"]) for link in created["links"]] == [("a", "fw"), ("fw", "b")]
    expect(page.locator("#connections")).to_contain_text(created["connections"][0]["address"])
    assert map_view.get_names("node.function") == {created["node_mapping"]["fw"]}
    assert map_view.get_names("node.vnf") == {"counter"}
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the output of counter").click()
    assert "packets" in Path(download.value.path()).read_text()

    page.get_by_role("button", name="Resize").click()
    for control in page.locator("#graph-links [data-field=bandwidth_mbps]").all():
        control.fill("6")
    keyboard.press("Enter")
    expect(page.locator("#connections")).to_contain_text("6 Mbit/s")


def test_an_ietf_document_is_read_from_a_file(page, fill_form):
    page.keyboard.press("n")
    fill_form({"shape": "document"})
    page.locator("#document-file").set_input_files(Path(__file__).parents[2] / "examples" / "ietf-slice.json")
    expect(page.locator("#form [name=document]")).to_have_value(re.compile("robot-arm"))
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#detail-title")).to_have_text("robot-arm")
