import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

# The name components that `promtool check metrics` rejects.
ABBREVIATED_UNITS = {"s", "ms", "us", "ns", "sec", "b", "kb", "mb", "gb", "tb", "pb", "m", "h", "d"}
NON_BASE_UNIT = re.compile(r"(pico|nano|micro|milli|kilo|mega|giga)(seconds|bytes|bits)|minutes|hours|days|bits")
METRIC_TYPES = {"counter", "gauge", "histogram", "summary"}
RESERVED_SUFFIXES = ("_total", "_count", "_sum", "_bucket")


@pytest.fixture
def families(api, harness):
    for link in harness.links.values():
        link.delay_s = 0.002
    request = {"id": "one", "type": "embb", "source": "ha", "destination": "hc", "bandwidth_mbps": 10}
    api.post("/v1/slices", json=request)
    for _ in range(300):
        harness.send_through_slice(harness.slices["one"], count=5)
        harness.advance_clock(0.01, step=0.002)
    return {family.name: family for family in text_string_to_metric_families(api.get("/metrics").text)}


def test_metric_names_follow_prometheus_conventions(families):
    assert len(families) >= 15
    for name, family in families.items():
        assert family.documentation
        assert re.fullmatch("[a-z_]+", name)
        assert not set(name.split("_")) & (ABBREVIATED_UNITS | METRIC_TYPES), name
        assert not any(map(NON_BASE_UNIT.fullmatch, name.split("_"))), name
        assert all(sample.name.endswith(RESERVED_SUFFIXES) == (family.type == "counter") for sample in family.samples)


def test_delays_are_exported_in_seconds(families, api):
    [rtt] = families["dcbns_slice_rtt_seconds"].samples
    assert rtt.value * 1000 == pytest.approx(api.get("/v1/slices/one").json["promise"]["rtt_ms"])
    delays = {sample.labels["link"]: sample.value for sample in families["dcbns_link_measured_delay_seconds"].samples}
    expected = {edge["id"]: edge["measured_delay_ms"] / 1000 for edge in api.get("/v1/network").json["edges"]}
    assert delays == pytest.approx(expected)
    assert rtt.value > 0


def test_each_connection_has_its_own_metrics(api, harness):
    api.post("/v1/slices", json={"id": "one", "type": "embb", "endpoints": ["ha", "hc"], "bandwidth_mbps": 10})
    for _ in range(10):
        sender, receiver = harness.hosts["ha"], harness.hosts["hc"]
        sender.send(sender.build_udp_frame(receiver.ip, receiver.mac), 250)
        harness.advance_clock(0.5, step=0.5)
    families = {family.name: family for family in text_string_to_metric_families(api.get("/metrics").text)}
    rates = {
        tuple(sample.labels[name] for name in ("slice", "source", "target", "direction")): sample.value
        for sample in families["dcbns_connection_rate_mbps"].samples
    }
    assert rates == pytest.approx({("one", "ha", "hc", "forward"): 4, ("one", "ha", "hc", "reverse"): 0})
