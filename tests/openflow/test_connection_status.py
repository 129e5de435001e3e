"""The SLA status of each kind of connection, with the whole controller on fake switches."""

import pytest

from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.slicing.events import FunctionFaultReported
from tests.openflow.test_delivery import filter_egress

STEP_S = 0.5
STAR = "a-x b-x c-x"


def create_slice(harness, **fields):
    return harness.run_to_completion(harness.submit_request, SliceRequest.parse({"type": "embb"} | fields)).slice


def build_sender(harness, source, target, count=250):
    sender, receiver = harness.hosts[source], harness.hosts[target]
    return lambda: sender.send(sender.build_udp_frame(receiver.ip, receiver.mac), count)


def run_traffic(harness, slice_, duration_s, *senders):
    """Return the slice's health after each step."""
    results = []
    for _ in range(round(duration_s / STEP_S)):
        for send in senders:
            send()
        harness.advance_clock(STEP_S, step=STEP_S)
        results.append(harness.controller.manager.sla.get_health(harness.get_slice(slice_)))
    return results


def get_statuses(health):
    return {(connection.source, connection.target): connection.status for connection in health.connections}


def set_one_way_loss(harness, link, sending_node, loss):
    switch, link_port = next(end for end in harness.links[link].ends if end[0].name == sending_node)
    transmit = switch.transmit
    switch.transmit = lambda port, packet, count: transmit(
        port, packet, round(count * (1 - loss)) if port == link_port else count
    )


def test_a_graph_moves_only_its_faulty_connection(make_harness):
    harness = make_harness("a-b a-c b-d d-a", hosts="abc")
    slice_ = create_slice(
        harness,
        nodes=[{"id": name, "endpoint": f"h{name}"} for name in "abc"],
        links=[{"source": "a", "target": target, "bandwidth_mbps": 10} for target in "bc"],
    )
    senders = build_sender(harness, "ha", "hb"), build_sender(harness, "ha", "hc", 125)
    health = run_traffic(harness, slice_, 4, senders[0])[-1]
    assert (health.status, get_statuses(health)) == ("met", {("a", "b"): "met", ("a", "c"): "idle"})
    health = run_traffic(harness, slice_, 5, *senders)[-1]
    assert [each.forward.rate_mbps for each in health.connections] == pytest.approx([4, 2], rel=0.01)
    harness.links["a-b"].loss = 0.1
    results = run_traffic(harness, slice_, 10, *senders)
    [violated, *_] = [
        sample.promise
        for sample in harness.controller.manager.sla.get_history(slice_.id)
        if sample.promise.blamed_links
    ]
    assert get_statuses(violated) == {("a", "b"): "violated", ("a", "c"): "met"}
    assert violated.evidence == "a to b: 10.0% of packets lost, most on link a-b"
    moved = harness.get_slice(slice_)
    assert [path.links for path in moved.embedding.link_mapping] == [("d-a", "b-d"), ("a-c",)]
    assert moved.allocation[1] == slice_.allocation[1]
    assert set(get_statuses(results[-1]).values()) == {"met"}


@pytest.mark.parametrize("connectivity", ["any-to-any", "hub-and-spoke"])
def test_each_site_reports_what_it_sends_and_receives(make_harness, connectivity):
    harness = make_harness(STAR, hosts="abc")
    slice_ = create_slice(harness, endpoints=["ha", "hb", "hc"], connectivity=connectivity, bandwidth_mbps=10)
    senders = build_sender(harness, "hb", "ha"), build_sender(harness, "hc", "ha", 125)
    health = run_traffic(harness, slice_, 6, *senders)[-1]
    assert get_statuses(health) == {("ha", None): "idle", ("hb", None): "met", ("hc", None): "met"}
    rates = [rate for each in health.connections for rate in (each.forward.rate_mbps, each.reverse.rate_mbps)]
    assert rates == pytest.approx([0, 6, 4, 0, 2, 0], abs=0.03)
    set_one_way_loss(harness, "c-x", "c", 0.08)
    health = run_traffic(harness, slice_, 5, *senders)[-1]
    assert get_statuses(health) == {("ha", None): "idle", ("hb", None): "met", ("hc", None): "violated"}
    assert (health.status, health.blamed_links) == ("violated", ("c-x",))
    assert health.forward.loss == pytest.approx(0.08, abs=0.01)


def test_what_a_sites_own_meter_drops_is_not_loss(make_harness):
    def drop_half_in_meter():
        meter.counts[2:] = meter.counts[0] // 2, meter.counts[1] // 2

    harness = make_harness(STAR, hosts="abc")
    slice_ = create_slice(harness, endpoints=["ha", "hb", "hc"], bandwidth_mbps=2)
    meter = harness.switches["a"].meters[slice_.allocation[0].meter_ids[0]]
    # As on Open vSwitch, the switch's later rules still count the dropped packets.
    switch, transmit = harness.switches["a"], harness.switches["a"].transmit
    switch.transmit = lambda port, packet, count: transmit(port, packet, (count + 1) // 2)
    results = run_traffic(harness, slice_, 10, build_sender(harness, "ha", "hb"), drop_half_in_meter)[4:]
    assert {(health.status, health.forward.loss) for health in results} == {("met", 0)}
    set_one_way_loss(harness, "a-x", "a", 0.2)
    health = run_traffic(harness, slice_, 5, build_sender(harness, "ha", "hb"), drop_half_in_meter)[-1]
    assert health.blamed_links == ("a-x",)


@pytest.mark.parametrize("site_count", [3, 6])
def test_a_multipoint_slice_with_a_dead_site_is_never_met(make_harness, site_count):
    nodes = "abcdef"[:site_count]
    harness = make_harness(" ".join(f"{node}-x" for node in nodes), hosts=nodes)
    slice_ = create_slice(harness, endpoints=[f"h{node}" for node in nodes], bandwidth_mbps=10)
    harness.hosts["hc"].is_responding = False
    results = run_traffic(harness, slice_, 6, build_sender(harness, "hb", "hc"))
    assert "met" not in {health.status for health in results}
    assert results[-1].evidence == "from hb: hc does not answer ARP probes sent through the slice"


@pytest.mark.parametrize("far_node", ["a", "c"])
def test_a_vlan_slice_is_probed_without_a_frame_leaving_the_network(make_harness, far_node):
    harness = make_harness("a-b b-c")
    near, far = (harness.add_host(name, node, "10.0.0.1") for name, node in (("near", "a"), ("far", far_node)))
    harness.advance_clock(1)
    source, destination = (
        {"node": host.switch.name, "port": host.port, "vlan": vlan} for host, vlan in ((near, 10), (far, 20))
    )
    slice_ = create_slice(harness, source=source, destination=destination, bandwidth_mbps=10)
    frame, tagged_frames = near.build_udp_frame(far.ip, far.mac), set()
    frame = frame[:12] + b"\x81\x00\x00\x0a" + frame[12:]
    filter_egress(
        far.switch, lambda port, data: port != far.port or (data[12:14] == b"\x81\x00" and tagged_frames.add(data[16:]))
    )
    health = run_traffic(harness, slice_, 6, lambda: near.send(frame, 250))[-1]
    assert (health.status, health.forward.rate_mbps) == ("met", pytest.approx(4, rel=0.01))
    assert tagged_frames == {frame[16:]}
    if far_node == "c":
        # Only the direction without traffic fails, and only for tagged frames, so nothing but the probes can show it.
        filter_egress(harness.switches["c"], lambda port, data: data[12:14] != b"\x81\x00" or port == far.port)
        health = run_traffic(harness, slice_, 5, lambda: near.send(frame, 250))[-1]
        assert health.evidence == f"100% of probes sent through the slice to a:{near.port}.10 are lost"


@pytest.mark.parametrize(
    ("max_loss", "loss", "expected"),
    [(0.01, 0.004, "met"), (0.001, 0.004, "violated"), (0, 0, "met"), (0.1, 0.05, "met"), (0.1, 0.2, "violated")],
)
def test_max_loss_is_the_bound(make_harness, max_loss, loss, expected):
    harness = make_harness("a-b", hosts="ab")
    slice_ = harness.create_slice("ha", "hb", max_loss=max_loss)
    harness.links["a-b"].loss = loss
    assert run_traffic(harness, slice_, 14, build_sender(harness, "ha", "hb"))[-1].status == expected


@pytest.mark.parametrize("other_count", [0, 250])
@pytest.mark.parametrize(("lost_count", "mbps", "expected"), [(0, 10, "met"), (500, 10, "violated"), (500, 4, "met")])
def test_frames_dropped_before_the_first_rule_are_loss_unless_above_the_rate(
    make_harness, other_count, lost_count, mbps, expected
):
    harness = make_harness("a-b b-c", hosts="abc")
    slice_, host = harness.create_slice("ha", "hb", mbps), harness.hosts["ha"]
    harness.send_best_effort("ha", "hc")
    harness.advance_clock(2)
    results = run_traffic(
        harness,
        slice_,
        6,
        build_sender(harness, "ha", "hb"),
        build_sender(harness, "ha", "hc", other_count),
        lambda: host.switch.rx_packets.update({host.port: lost_count}),
    )
    assert results[-1].status == expected
    if expected == "violated":
        assert "met" not in {health.status for health in results}
        assert "frames from ha before its first rule" in results[-1].evidence
        assert results[-1].forward.loss == pytest.approx(500 / (750 + other_count), abs=0.02)


def test_drops_by_the_aggregate_meter_are_a_violation_that_blames_no_link(make_harness):
    harness = make_harness("a-b", hosts="ab")
    slice_, switch = harness.create_slice("ha", "hb", availability=0.99), harness.switches["a"]
    send = build_sender(harness, "ha", "hb")
    assert run_traffic(harness, slice_, 4, send)[-1].status == "met"
    meter = switch.meters[harness.dataplane._discovery.ports.get_statistical_meter(slice_.list_hops()[0].tail)]

    def drop_in_meter():
        meter.counts[2] += 50

    harness.links["a-b"].loss = 0.2
    results = run_traffic(harness, slice_, 6, send, drop_in_meter)[3:]
    assert {(health.status, health.blamed_links, health.conclusive) for health in results} == {("violated", (), False)}
    assert results[-1].evidence.endswith("of packets dropped: statistical slices overload link a-b")
    assert results[-1].forward.loss == pytest.approx(0.2, abs=0.01)


def test_a_function_fault_is_a_violation_with_or_without_traffic(make_harness):
    harness = make_harness("a-b", hosts="ab")
    slice_, send = harness.create_slice("ha", "hb"), build_sender(harness, "ha", "hb")
    dispatch_event = harness.controller.runner.dispatch_event
    dispatch_event(FunctionFaultReported(slice_.id, "function0 has exited"))
    results = run_traffic(harness, slice_, 2) + run_traffic(harness, slice_, 4, send)
    assert {(health.status, health.evidence) for health in results} == {("violated", "function0 has exited")}
    dispatch_event(FunctionFaultReported(slice_.id, None))
    assert run_traffic(harness, slice_, STEP_S, send)[-1].status == "met"
    assert [len(harness.get_events(kind)) for kind in ("violated", "met")] == [1, 1]
