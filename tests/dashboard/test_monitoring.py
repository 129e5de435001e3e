"""The dashboard's display of a running lab."""

import re
from functools import partial

import pytest

from mininet_topos.traffic import IperfSession

expect = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed").expect
pytestmark = pytest.mark.lab


def test_tiers_and_loads_are_drawn(page, map_view, lab, create_slice):
    for tier in ("access", "transport", "core"):
        assert map_view.get_names(f"node.{tier}") == {node.id for node in lab.network.nodes if node.tier == tier}
    assert map_view.get_names("edge.load0") == set(lab.network.edge_ids)
    [link] = create_slice("heavy", destination="t1", max_links=1, bandwidth_mbps=36)["route_links"]
    map_view.wait_for_names("edge.load3", [link])
    page.locator("#map").press("ArrowRight")
    expect(page.locator("#map-caption")).to_contain_text(f"Link {link}: 36 of 40 Mbit/s booked")
    page.get_by_label("Measured").first.check()
    map_view.wait_for_names("edge.load3", [])


def test_selection_highlights_route_backup_and_vnfs(page, map_view, create_slice, api):
    slice_ = create_slice("surgery", cpu=[1], protected=True)
    page.get_by_role("option", name="surgery").click()
    map_view.wait_for_names("edge.route", slice_["route_links"])
    assert map_view.get_names("node.function") == set(slice_["function_nodes"])
    assert (
        map_view.get_names("edge.backup")
        == {link for segment in slice_["backup"] for link in segment["route_links"]}
        != set()
    )
    candidates = api.get("/v1/slices/surgery/decision")["candidates"]
    rows = page.locator("#candidates tbody tr")
    expect(rows).to_have_count(len(candidates))
    chosen = next(candidate for candidate in candidates if candidate["chosen"])
    expect(rows.first).to_contain_text(f"{chosen['score']:.3f} ± {chosen['uncertainty']:.3f}")
    rows.last.focus()
    assert map_view.get_names("node.route") == set(re.findall(r"[atc]\d", rows.last.locator(".path").inner_text()))
    assert not map_view.get_names("edge.backup")
    expect(page.locator("#learning-chart canvas")).to_be_visible()
    page.keyboard.press("Escape")
    map_view.wait_for_names(".route", [])


def test_down_link_and_degraded_slice_are_shown_until_recovery(page, map_view, lab, create_slice):
    create_slice("no-detour", source="h5", destination="t5", max_links=1)
    create_slice("unaffected")
    page.get_by_role("option", name="no-detour").click()
    lab.cut("a5-t5")
    try:
        map_view.wait_for_names("edge.down", ["a5-t5"])
        expect(page.locator("#events")).to_contain_text("link a5-t5 is down")
        expect(page.locator("#detail-status")).to_contain_text("degraded")
        expect(page.locator("#sla-detail")).to_contain_text("a5-t5")
        expect(page.locator("#candidates")).to_contain_text("Why its last route")
        expect(page.locator("#sla-counts")).to_contain_text("1 violated")
        page.locator("#status-filter").select_option("violated")
        expect(page.locator("#slice-rows [role=option]")).to_have_text([re.compile("no-detour")])
        # A dashboard that did not see the failure draws it too.
        page.reload()
        map_view.wait_for_names("edge.down", ["a5-t5"])
        map_view.click_element("link a5-t5")
        expect(page.locator("#resource-status")).to_contain_text("down")
        expect(page.locator("#slice-rows [role=option]")).to_have_text([re.compile("no-detour")])
        page.get_by_role("option", name="no-detour").click()
        page.locator("#status-filter").select_option("violated")
    finally:
        lab.restore_link("a5-t5")
    map_view.wait_for_names("edge.down", [])
    map_view.wait_for_names("edge.route", ["a5-t5"])
    expect(page.locator("#slice-list")).to_contain_text("No slice matches")


def test_failover_shows_the_current_route_and_its_reason(page, map_view, lab, create_slice, api):
    link = create_slice("surgery", protected=True)["route_links"][1]
    page.get_by_role("option", name="surgery").click()
    expect(page.locator("#candidates tr.chosen")).to_have_count(1)
    dead_route = page.locator("#candidates tr.chosen .path").inner_text()
    lab.cut(link)
    try:
        expect(page.locator("#properties")).to_contain_text(f"link {link} is down")
        expect(page.locator("#slice-history")).to_contain_text(link)
        expect(page.locator("#candidates tr.chosen", has_text=dead_route)).to_have_count(0)
        expect(page.locator("#properties")).to_contain_text(" \u203a ".join(api.get("/v1/slices/surgery")["route"]))
        assert link not in map_view.get_names("edge.route")
    finally:
        lab.restore_link(link)


def test_search_matches_resources_and_statuses_exactly(page, map_view, create_slice):
    create_slice("near", destination="srv1", source="h2", avoid=["t1"])
    create_slice("net1", source="h5", destination="srv19", avoid=["t1", "a1"])
    create_slice("guarded", destination="t1", protected=True)
    backup_link = create_slice("far", source="h7", protected=True, avoid=["t1"])["backup"][0]["route_links"][0]
    names = page.locator("#slice-rows [role=option] > :first-child")
    expect(names).to_have_count(4)
    for query, expected in {
        "t1": ["guarded"],
        "a1-t1": ["guarded"],
        "T1-A1": ["guarded"],
        "srv1": ["near"],
        backup_link: ["far"],
        "idle": ["far", "guarded", "net1", "near"],
        "idle ne": ["net1", "near"],
        "met": [],
    }.items():
        page.locator("#search").fill(query)
        expect(names).to_have_text(expected)
    map_view.click_element("node a5")
    expect(names).to_have_text(["net1"])
    expect(page.locator("#resource-properties")).to_contain_text("user h5")
    page.keyboard.press("Escape")
    expect(names).to_have_count(4)


def test_overlay_follows_pan_and_zoom(page, map_view, create_slice):
    route = create_slice("video")["route"]
    page.get_by_role("option", name="video").click()
    map_view.wait_for_names("node.route", route)
    script = "(maps) => maps.map((map) => map._cyreg.cy.getElementById('node a1').renderedPosition())"
    get_positions = partial(page.locator("#map, #map-overlay").evaluate_all, script)
    before, _ = get_positions()
    frame = page.locator("#map").bounding_box()
    page.mouse.move(frame["x"] + before["x"], frame["y"] + before["y"])
    expect(page.locator("#map-caption")).to_contain_text("Switch a1")
    page.mouse.down()
    page.mouse.move(frame["x"] + 300, frame["y"] + 200, steps=4)
    page.mouse.up()
    dragged, _ = get_positions()
    page.locator("#map").press("+")
    on_map, on_overlay = get_positions()
    assert before != dragged != on_map == on_overlay
    page.get_by_role("button", name="Fit").click()
    assert get_positions() == [before, before]


def test_traffic_is_charted_and_a_lossy_link_is_marked_and_avoided(page, map_view, lab, create_slice, api):
    slice_ = create_slice("video", source="h7", destination="c1")
    lossy = slice_["route_links"][1]
    flow = IperfSession(lab, "h7", slice_["server_name"], slice_["address"], seconds=40, udp_mbps=6)
    try:
        row = page.get_by_role("option", name="video")
        row.click()
        expect(row).to_contain_text(re.compile(r"(5\.[5-9]|6(\.\d)?) / 10✓ met"))
        expect(page.locator("#sla-counts")).to_contain_text("1 met")
        for metric in ("Loss", "RTT", "Mbit/s"):
            page.locator("#chart-metric").get_by_label(metric).check()
            expect(page.locator("#slice-chart canvas")).to_be_visible()
        expect(page.locator("#properties")).to_contain_text(re.compile(r"Mbit/s, RTT [\d.]+ ms, 0% lost"))
        page.locator("#chart-metric").get_by_label("Loss").check()
        plot = page.locator("#slice-chart .u-over")
        plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 5})
        expect(page.locator("#slice-chart .readout")).to_contain_text("forward 0%")
        assert max(each["promise"]["forward"]["loss"] for each in api.get("/v1/slices/video/history")["samples"]) == 0
        lab.set_loss(lossy, 20)
        expect(page.locator("#events")).to_contain_text("video moved")
        map_view.wait_for_names("edge.lossy", [lossy])
        map_view.wait_for_names("edge.route", api.get("/v1/slices/video")["route_links"])
        assert lossy not in map_view.get_names("edge.route")
    finally:
        flow.stop()
        lab.restore_link(lossy)


def test_long_list_is_virtualized_and_updated_incrementally(page, api, create_slice):
    defaults = {"type": "mmtc", "source": "h2", "cpu": 0.001, "bandwidth_mbps": 0.01}
    api.post("/v1/batches", {"requests": [defaults | {"id": f"meter-{number}"} for number in range(200)]})
    expect(page.locator("#slice-count")).to_have_text("200")
    assert page.get_by_role("option", name="meter").count() < 30
    page.locator("#slice-list").press("End")
    oldest = api.get("/v1/slices")["slices"][0]["id"]
    expect(page.locator("#slice-list [aria-selected=true]")).to_contain_text(oldest)
    expect(page.locator("#slice-list [aria-selected=true]")).to_be_in_viewport()
    page.keyboard.press("/")
    page.keyboard.type("METER-19")
    expect(page.locator("#slice-count")).to_have_text("11 of 200")
    page.reload()
    expect(page.locator("#slice-count")).to_contain_text("200")
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    create_slice("late")
    api.delete("/v1/slices/meter-5")
    api.delete("/v1/slices/meter-6")
    expect(page.locator("#slice-count")).to_contain_text("199")
    assert [url.rpartition("/v1/")[2] for url in request_urls if "/v1/slices" in url] == ["slices/late"]


def test_every_panel_fits_common_viewports(page, create_slice):
    create_slice("a-very-long-name-" * 3)
    page.locator("#slice-list").get_by_role("option").click()
    # A 1366x768 screen, less the browser's own bars.
    for width, height in ((1366, 650), (1920, 1080)):
        page.set_viewport_size({"width": width, "height": height})
        for panel in ("#app-header", "#map", "#legend", "#slice-chart", "#delete", "#events", "#learning-chart"):
            expect(page.locator(panel)).to_be_in_viewport(ratio=0.99)
        size = page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
        assert size == [width, height]


def test_a_narrow_window_is_usable(page, create_slice):
    create_slice("row", source="h3", destination="h6", via=["t4", "t5"], bandwidth_mbps=5)
    page.set_viewport_size({"width": 400, "height": 700})
    page.get_by_role("option", name="row").click()
    expect(page.locator("#slice-history")).to_contain_text("created")
    find_overflows = """() => [...document.querySelectorAll("html, header, .scroll, #slice-columns > *, .fields")]
        .filter((element) => element.scrollWidth > element.clientWidth + 1).map((element) => element.outerHTML)"""
    assert page.evaluate(find_overflows) == []
    # Each item says whether one load label overlaps a switch.
    check_labels = """([map, overlay]) => overlay._cyreg.cy.nodes(".load").map((tag) =>
        map._cyreg.cy.nodes(".access, .transport, .core").some((node) => {
            const [label, box, margin] = [tag.boundingBox(), node.boundingBox({includeLabels: false}), 6];
            return Math.min(label.x2 - box.x1, box.x2 - label.x1, label.y2 - box.y1, box.y2 - label.y1) > margin;
        }))"""
    page.wait_for_function("() => document.querySelector('#map-overlay')._cyreg.cy.nodes('.load').length")
    assert set(page.locator("#map, #map-overlay").evaluate_all(check_labels)) == {False}
    page.evaluate("scrollTo(0, 0)")
    page.locator("#map").hover()
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 0")
    assert page.locator("#map").evaluate("(map) => map._cyreg.cy.zoom()") == 1
    page.get_by_role("button", name="New slice").click()
    expect(page.locator("#form [name=type]")).to_be_in_viewport()
    assert page.evaluate(find_overflows) == []
