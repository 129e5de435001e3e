"""One lab and one Chromium process, shared by the dashboard tests."""

import json
import os
from types import SimpleNamespace

import pytest

from mininet_topos.lab import Lab, ManagedController
from ryu_dcbns.client import Client, build_slice_path
from ryu_dcbns.model.tenant import hash_token

# Contains the characters that query-string decoding would alter.
TOKEN = "lecture+hall&7"
TENANT_TOKEN = "token-of-acme"


@pytest.fixture(scope="package")
def browser():
    pytest.importorskip("playwright", reason="the dev extra is not installed")
    from tests.support.browser import CHROMIUM_PATH, launch_chromium

    if CHROMIUM_PATH is None:
        pytest.skip("Chromium is not on PATH")
    with launch_chromium() as running:
        yield running


@pytest.fixture(scope="package")
def lab(browser, tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("a lab needs root")
    tenants_path = tmp_path_factory.mktemp("tenants") / "tenants.json"
    tenant = {"name": "acme", "token_sha256": hash_token(TENANT_TOKEN), "quota": {"bandwidth_mbps": 30}}
    tenants_path.write_text(json.dumps({"tenants": [tenant]}))
    with Lab("demo", ManagedController(env={"DCBNS_API_TOKEN": TOKEN, "DCBNS_TENANTS": str(tenants_path)})) as running:
        running.wait_ready()
        yield running


@pytest.fixture
def token():
    return TOKEN


@pytest.fixture
def tenant_token():
    return TENANT_TOKEN


@pytest.fixture
def api(lab):
    # An earlier test may have cut a link or stopped the controller.
    lab.wait_ready()
    yield Client(lab.api_url, TOKEN)
    # A new connection, in case this test restarted the controller.
    client = Client(lab.api_url, TOKEN)
    for slice_ in client.get("/v1/slices")["slices"]:
        client.delete(build_slice_path(slice_["id"]))


@pytest.fixture
def create_slice(api):
    def post_slice(name, **fields):
        defaults = {"type": "embb", "source": "h1", "destination": "c3", "bandwidth_mbps": 10, "direct": False}
        return api.post("/v1/slices", {"id": name} | defaults | fields)

    return post_slice


@pytest.fixture(scope="package")
def context(browser):
    """Shared for its cache. The token is in a tab's session storage, so no test sees another's."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(15_000)
        yield context


@pytest.fixture
def blank_page(context, lab, api):
    """A page that fails the test on a script error, a CSP violation or a request to another origin."""
    from playwright.sync_api import expect

    expect.set_options(timeout=15_000)
    errors = []
    with context.new_page() as blank_page:
        blank_page.on("pageerror", lambda error: errors.append(error.stack))
        blank_page.on(
            "console", lambda line: line.text.startswith("Failed to load resource") or errors.append(line.text)
        )
        blank_page.on("request", lambda request: request.url.startswith(lab.api_url) or errors.append(request.url))
        yield blank_page
    assert not errors


@pytest.fixture
def page(blank_page, lab):
    blank_page.goto(f"{lab.api_url}/#token={TOKEN}")
    blank_page.locator("#map-empty").wait_for(state="hidden")
    return blank_page


@pytest.fixture
def map_view(page):
    """Reads the names of map elements by selector, through the `_cyreg` that Cytoscape sets on its container."""

    def get_names(selector):
        script = "(maps, selector) => maps.flatMap((map) => map._cyreg.cy.$(selector).map((item) => item.data('name')))"
        return set(page.locator("#map, #map-overlay").evaluate_all(script, selector))

    def wait_for_names(selector, expected):
        for _ in range(150):
            if get_names(selector) == set(expected):
                return
            page.wait_for_timeout(100)
        assert get_names(selector) == set(expected)

    def click_element(element_id):
        script = """(map, id) => {
            const element = map._cyreg.cy.getElementById(id);
            return element.isEdge() ? element.renderedMidpoint() : element.renderedPosition();
        }"""
        position = page.locator("#map").evaluate(script, element_id)
        page.locator("#map").click(position=position)

    return SimpleNamespace(get_names=get_names, wait_for_names=wait_for_names, click_element=click_element)


@pytest.fixture
def fill_form(page):
    """Sets the form's controls by name, opening the sections that hold them."""

    def fill_controls(values):
        for name, value in values.items():
            control = page.locator(f'#form [name="{name}"]')
            if control.evaluate(
                "(control) => (control.closest('details')?.setAttribute('open', ''), !!control.options)"
            ):
                control.select_option(value)
            elif isinstance(value, bool):
                control.set_checked(value)
            else:
                control.fill(str(value))

    return fill_controls
