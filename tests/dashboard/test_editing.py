"""Creating, resizing and deleting through the dashboard."""

import pytest

from ryu_dcbns.client import build_slice_path
from ryu_dcbns.formats.profiles import PROFILES
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.request import SliceRequest

expect = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed").expect
pytestmark = pytest.mark.lab


def get_field(page, name):
    return page.locator(f"#form [name={name}]")


def test_create_resize_and_delete_by_keyboard(page, api):
    keyboard = page.keyboard
    keyboard.press("n")
    keyboard.press("ArrowDown")
    keyboard.press("Tab")
    keyboard.type("robots\n")
    expect(page.locator("#detail-title")).to_have_text("robots")
    expect(page.locator("#slice-list")).to_be_focused()
    created, profile = api.get("/v1/slices/robots"), PROFILES["urllc"]
    assert (created["type"], created["bandwidth_mbps"], created["max_rtt_ms"]) == ("urllc", *profile[1:3])

    keyboard.press("r")
    api.patch("/v1/slices/robots", {"priority": 3})
    keyboard.type("7.5\n")
    expect(page.get_by_role("option", name="robots")).to_contain_text("0 / 7.5")
    assert api.get("/v1/slices/robots").items() >= {"bandwidth_mbps": 7.5, "priority": 3}.items()

    keyboard.press("Delete")
    keyboard.press("Enter")
    expect(page.locator("#delete-dialog")).to_be_hidden()
    assert len(api.get("/v1/slices")["slices"]) == 1
    for key in ("Delete", "Tab", "Enter"):
        keyboard.press(key)
    expect(page.locator("#slice-list")).to_contain_text("No slices yet")
    assert api.get("/v1/slices")["slices"] == []


def test_rejection_is_explained_and_its_suggestion_is_admitted(page, map_view, api):
    page.get_by_role("button", name="New slice").click()
    get_field(page, "destination").fill("nowhere")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#form-result")).to_contain_text("nowhere")
    get_field(page, "destination").fill("c3")
    get_field(page, "bandwidth_mbps").fill("500")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#form-result")).to_contain_text("Rejected")
    assert map_view.get_names("edge.blocked")
    page.get_by_role("button", name="Use 40 Mbit/s").click()
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator("#form-result")).to_contain_text("Would be admitted")
    assert {"a1", "c3"} <= map_view.get_names("node.route")
    assert api.get("/v1/slices")["slices"] == []
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#properties")).to_contain_text("40 Mbit/s")


def test_a_suggestion_of_cores_shrinks_only_the_largest_vnf(page, fill_form, api):
    page.keyboard.press("n")
    fill_form({"cpu": "1000 2", "destination": "c3"})
    page.keyboard.press("Enter")
    page.get_by_role("button", name="cores per VNF").click()
    first, second = map(float, get_field(page, "cpu").input_value().split())
    assert first < 1000
    assert second == 2
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_be_visible()
    assert api.get("/v1/slices")["slices"][0]["cpu"] == [first, 2]


def test_the_form_has_every_field_and_advice_names_its_controls(page, fill_form, create_slice, api):
    names = page.locator("#form [name]").evaluate_all("(controls) => controls.map((control) => control.name)")
    fields = {*SliceRequest.model_fields, *(f"match.{name}" for name in TrafficMatch.model_fields)}
    # A graph's nodes and links are rows, and the last two are fields of traces.
    assert fields - set(names) == {"match", "nodes", "links", "arrival_s", "usage_mbps"}
    create_slice("first", direct=True)
    page.keyboard.press("n")
    fill_form({"id": "second", "destination": "c3", "bandwidth_mbps": 3})
    page.keyboard.press("Enter")
    expect(page.locator("#form-result")).to_contain_text("“Traffic match”")
    expect(page.locator("#form-result")).to_contain_text("clear “Carry traffic between")
    fill_form({"match.protocol": "udp", "match.destination_port": 2152, "reverse_bandwidth_mbps": 1})
    fill_form({"max_loss": 0.1, "availability": 99.9, "via": "t2", "avoid": "c2, t1-c1"})
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#properties")).to_contain_text("99.9% requested")
    created = api.get("/v1/slices/second")
    assert [created[name] for name in ("max_loss", "availability", "via", "avoid", "reverse_bandwidth_mbps")] == [
        *(0.001, 0.999, ["t2"], ["c2", "t1-c1"], 1)
    ]
    assert created["match"]["destination_port"] == 2152


def test_typed_values_are_kept(page, fill_form, create_slice):
    create_slice("other")
    page.keyboard.press("n")
    fill_form({"id": "draft", "bandwidth_mbps": 7})
    fill_form({"type": "urllc"})
    expect(get_field(page, "max_rtt_ms")).to_have_value("10")
    page.get_by_role("option", name="other").click()
    expect(get_field(page, "bandwidth_mbps")).to_be_visible()
    for key in ("Escape", "r", "Escape", "n"):
        page.keyboard.press(key)
    for name, value in {"id": "draft", "bandwidth_mbps": "7", "type": "urllc"}.items():
        expect(get_field(page, name)).to_have_value(value)
    page.get_by_role("button", name="Reset").click()
    expect(get_field(page, "id")).to_have_value("")


@pytest.mark.parametrize("name", ['<b id="mine">R&D "lab" #1? 50%', "__proto__"])
def test_slice_id_is_rendered_as_text(page, api, create_slice, name):
    create_slice(name)
    page.locator("#events").get_by_role("button", name=name).wait_for()
    page.locator("#slice-list").get_by_role("option", name=name).click()
    expect(page.locator("#detail-title")).to_have_text(name)
    expect(page.locator("#candidates")).to_contain_text("Why this route")
    page.get_by_role("button", name="Resize").click()
    get_field(page, "cpu").fill("0.5, 1")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#properties")).to_contain_text("0.5 cores")
    assert api.get(build_slice_path(name))["cpu"] == [0.5, 1]
    assert page.locator("#mine").count() == 0
