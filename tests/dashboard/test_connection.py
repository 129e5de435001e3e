"""Token authentication, and loss of the connection to the controller."""

import signal

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="the dev extra is not installed").expect
pytestmark = pytest.mark.lab


def test_token_prompt_repeats_until_valid_and_token_leaves_the_url(blank_page, lab, token):
    blank_page.goto(lab.api_url)
    expect(blank_page.locator("#map-empty")).to_have_text("Waiting for the controller…")
    blank_page.get_by_label("DCBNS_API_TOKEN").fill("not-the-tökén")
    blank_page.keyboard.press("Enter")
    expect(blank_page.locator("#token-error")).to_contain_text("rejected")
    blank_page.get_by_label("DCBNS_API_TOKEN").fill(f"{token} ")
    blank_page.keyboard.press("Enter")
    expect(blank_page.locator("#network-size")).to_contain_text("20 switches")
    blank_page.reload()
    expect(blank_page.locator("#connection")).to_contain_text("Live")
    blank_page.goto(f"{lab.api_url}/#token={token}")
    expect(blank_page).to_have_url(f"{lab.api_url}/")


def test_hung_controller_is_reported(page, lab):
    lab.controller.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("unreachable")
    finally:
        lab.controller.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_dashboard_reconnects_after_a_restart(page, map_view, lab, api, create_slice):
    create_slice("kept")
    page.get_by_role("option", name="kept").click()
    lab.controller.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("unreachable")
    finally:
        lab.controller.start()
        lab.wait_ready()
    expect(page.get_by_role("alert")).to_be_hidden()
    create_slice("after")
    expect(page.locator("#slice-count")).to_have_text("2")
    expect(page.locator("#events")).to_contain_text("after created")
    expect(page.locator("#events li", has_text="kept created")).to_have_count(1)
    expect(page.locator("#detail")).to_be_visible()
    map_view.wait_for_names("edge.route", api.get("/v1/slices/kept")["route_links"])
