"""The calendar, draining and a tenant's view."""

import re
from datetime import datetime, timedelta

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed").expect
pytestmark = pytest.mark.lab


def test_a_rejection_offers_the_earliest_start_and_the_calendar_shows_it(page, fill_form, create_slice, api):
    start = datetime.now().astimezone().replace(microsecond=0) + timedelta(days=1)
    fields = {"destination": "t1", "max_links": 1, "bandwidth_mbps": 30, "lifetime_s": 3600}
    create_slice("first", start_at=start.isoformat(), **fields)
    page.keyboard.press("n")
    fill_form(fields | {"id": "second", "cpu": "", "start_at": f"{start:%Y-%m-%dT%H:%M}"})
    page.get_by_role("button", name="Create").click()
    page.get_by_role("button", name="Use a start at").click()
    page.keyboard.press("Enter")
    expect(page.locator("#detail-status")).to_contain_text("scheduled")
    assert datetime.fromisoformat(api.get("/v1/slices/second")["start_at"]) == start + timedelta(hours=1)

    page.get_by_label("Calendar").check()
    rows = page.locator("#calendar-rows button")
    expect(rows).to_have_text(["first 30 Mbit/s", "second 30 Mbit/s"])
    first, second = (bar.bounding_box() for bar in rows.locator("i").all())
    assert second["x"] == pytest.approx(first["x"] + first["width"], abs=2)
    rows.first.press("Enter")
    expect(page.locator("#detail-title")).to_have_text("first")
    page.get_by_label("Time span").select_option("Next hour")
    expect(page.locator("#calendar-note")).to_contain_text("2 later slices")


def test_a_link_is_drained_after_a_dry_run(page, map_view, create_slice, api):
    link = create_slice("movable", source="h4", destination="t4")["route_links"][0]
    create_slice("pinned", source="h4", destination=link.partition("-")[2], max_links=1, bandwidth_mbps=15)
    map_view.wait_for_names("edge.load2", [link])
    # The arrow keys visit lossy links first, and an earlier test may have left one.
    for _ in range(3):
        page.locator("#map").press("ArrowRight")
        page.keyboard.press("Enter")
        if link in page.locator("#resource").inner_text():
            break
    expect(page.locator("#resource-properties")).to_contain_text(re.compile("Booked25 Mbit/s.*Forecast25 Mbit/s"))
    page.locator("#resource").get_by_role("button", name="Dry run").click()
    expect(page.locator("#drain-result")).to_contain_text(re.compile("1 slice would move.*pinned"))
    assert link in api.get("/v1/slices/movable")["route_links"]
    page.get_by_role("button", name="Drain", exact=True).click()
    try:
        map_view.wait_for_names("edge.drained", [link])
        expect(page.locator("#slice-rows [role=option]")).to_have_text([re.compile("pinned")])
        expect(page.locator("#resource-history")).to_contain_text(re.compile("drained.*operator"))
        page.get_by_role("button", name="Undrain").click()
        map_view.wait_for_names("edge.drained", [])
    finally:
        api.patch(f"/v1/links/{link}", {"drained": False})


def test_a_tenant_sees_only_its_slices_and_its_quota(page, map_view, lab, create_slice, tenant_token):
    create_slice("operators-secret")
    create_slice("camera", tenant="acme")
    expect(page.locator("#tenant")).to_contain_text("Operator")
    expect(page.locator("#events")).to_contain_text("operators-secret")
    page.goto(f"{lab.api_url}/#token={tenant_token}")
    expect(page.locator("#tenant")).to_contain_text(re.compile("Tenant acme.*10 / 30 Mbit/s", re.DOTALL))
    expect(page.locator("#slice-rows [role=option]")).to_have_text([re.compile("acme:camera")])
    expect(page.locator("#events")).to_contain_text("acme:camera")
    assert "operators-secret" not in page.content()
    page.locator("#map-empty").wait_for(state="hidden")
    map_view.click_element("node a1")
    expect(page.locator("#resource-title")).to_have_text("Switch a1")
    expect(page.locator("#drain")).to_be_hidden()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#token-dialog")).to_be_visible()
