import json
import time
from collections import Counter
from statistics import median

import pytest

from mininet_topos.streams import RateStep, Stream
from mininet_topos.traffic import FRAME_BYTES
from ryu_dcbns.emulation.flows import Flow, list_flows, list_usage_shares
from ryu_dcbns.emulation.replay import build_schedule
from ryu_dcbns.emulation.scaling import prepare_inputs, scale_inputs
from ryu_dcbns.formats import load_network
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest


@pytest.mark.lab
def test_with_learning_frozen_the_controller_decides_as_the_simulator_does(root, dcbns, tmp_path):
    trace = tmp_path / "trace.jsonl"
    dcbns("trace", trace, "--network", "demo", "--count", 80, "--load", 0.5, "--seed", 5)
    inputs = ["--network", "demo", "--requests", trace, "--no-learning", "--json"]
    report = json.loads(dcbns("replay", *inputs, "--seconds", 8, "--total-mbps", 10))
    assert report["same_decisions"] == 80
    assert report["measured"] == report["simulated"]
    assert 0.2 < report["measured"]["acceptance"] < 0.9, "the trace should have rejections as well"
    assert report["unscaled"]["acceptance"] == json.loads(dcbns("simulate", *inputs))["acceptance"]
    shares = [row["delivered_mbps"] / row["promised_mbps"] for row in report["slices"] if row["sent_packets"]]
    assert len(shares) > 15
    assert median(shares) == pytest.approx(1, abs=0.05)


def test_every_endpoint_resolves_to_a_distinct_host_on_its_node():
    ends = [("c1", None), ("a1", "a1"), ("srv3", "10.0.0.2")]
    requests = [
        SliceRequest(type="embb", source=source, destination=target, cpu=[1], bandwidth_mbps=1)
        for source, target in ends
    ]
    network, prepared = prepare_inputs(load_network("demo"), requests)
    assert [(request.source, request.destination) for request in prepared] == [
        ("h9", None),
        ("h1", "h10"),
        ("srv3", "h2"),
    ]
    assert [(host.id, host.node) for host in network.hosts[-2:]] == [("h9", "c1"), ("h10", "a1")]


def test_a_request_without_a_source_is_reported():
    with pytest.raises(InvalidInputError, match="request r0 has no source"):
        prepare_inputs(load_network("demo"), [SliceRequest(type="embb", cpu=[1], bandwidth_mbps=1)])


def test_the_schedule_deletes_before_a_simultaneous_arrival_and_ends_on_time():
    times = [(0.1, 0.2), (0.3, 1e-9), (0.3, None), (0.4, 100)]
    requests = [
        SliceRequest(type="embb", cpu=[1], bandwidth_mbps=1, arrival_s=arrival_s, lifetime_s=lifetime_s)
        for arrival_s, lifetime_s in times
    ]
    schedule = build_schedule(requests, time_scale=10, duration_s=6)
    calls = [f"{'DELETE' if call.is_delete else 'POST'} {call.request_index}" for call in schedule]
    assert calls == ["POST 0", "DELETE 0", "POST 1", "DELETE 1", "POST 2", "POST 3", "DELETE 2", "DELETE 3"]
    assert [call.time_s for call in schedule] == pytest.approx([1, 3, 3, 3, 3, 4, 6, 6])


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"source": {"node": "a1", "port": 1, "vlan": 5}}, "a VLAN endpoint"), ({"start_at": 100}, "start_at")],
)
def test_a_request_that_cannot_be_replayed_is_reported(fields, message):
    chain = {"type": "embb", "source": "a1", "destination": "a2", "bandwidth_mbps": 1, "lifetime_s": 5}
    with pytest.raises(InvalidInputError, match=f"request r0 has {message}"):
        prepare_inputs(load_network("demo"), [SliceRequest.parse(chain | fields)])


def test_scaling_keeps_each_usage_sample_at_its_share_and_time():
    fields = {"type": "embb", "source": "a1", "destination": "a2", "bandwidth_mbps": 8, "availability": 0.9}
    request = SliceRequest.parse(fields | {"arrival_s": 115, "lifetime_s": 30, "usage_mbps": [2, 0, 4]})
    network, prepared = prepare_inputs(load_network("demo"), [request])
    assert list_usage_shares(prepared[0]) == [(5, 0.25), (20, 0), (30, 0.5)]
    _, [scaled] = scale_inputs(network, prepared, bandwidth_factor=0.5, time_factor=2)
    assert list_usage_shares(scaled) == [(10, 0.25), (20, 0.25), (30, 0.25), (40, 0), (50, 0), (60, 0.5)]


def test_a_stream_sends_the_integral_of_its_rate_steps():
    start = time.monotonic()
    steps = [RateStep(start + 1, 0), RateStep(start + 2, 1.2144), RateStep(start + 3, 0)]
    stream = Stream(None, None, 12.144, start + 4, steps, FRAME_BYTES)
    stream.next_send_time, frame_counts = start, Counter()
    while stream.next_send_time < stream.stop_time:
        frame_counts[int(stream.next_send_time - start)] += 1
        stream.schedule_next_frame()
    assert frame_counts == pytest.approx({0: 1000, 2: 100}, abs=2)


def test_each_connection_and_site_has_a_flow():
    nodes = [{"id": "a", "endpoint": "a1"}, {"id": "f", "cpu": 1, "function": "counter"}, {"id": "b", "cpu": 1}]
    links = [{"source": "a", "target": "f", "bandwidth_mbps": 3}, {"source": "f", "target": "b", "bandwidth_mbps": 2}]
    assert list_flows(SliceRequest.parse({"type": "embb", "nodes": nodes, "links": links})) == [Flow("a", "b", 2, 0)]
    sites = {"type": "embb", "endpoints": ["x", "y", "z"], "bandwidth_mbps": 4}
    assert list_flows(SliceRequest.parse(sites)) == [Flow("x", "y", 4), Flow("y", "z", 4), Flow("z", "x", 4)]
    hub_flows = list_flows(SliceRequest.parse(sites | {"connectivity": "hub-and-spoke"}))
    assert hub_flows == [Flow("y", "x", 2), Flow("z", "x", 2)]
