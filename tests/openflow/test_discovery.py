import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.openflow.discovery.probes import is_probe
from ryu_dcbns.openflow.pipeline import tables
from ryu_dcbns.openflow.protocol import frames, messages
from ryu_dcbns.openflow.protocol.entries import CONTROLLER, Rule, build_drop_meter, encode_match
from ryu_dcbns.openflow.protocol.replies import PacketIn
from tests.support.harness import build_network
from tests.support.invariants import check_invariants

LOOPED_LINKS = "a-b a-b b-c c-a c-d"


def list_links(harness):
    return sorted(harness.dataplane.get_snapshot().switch_topology.link_ports)


def test_loops_and_parallel_links_are_discovered_without_a_network_file(make_harness):
    switch_topology = (
        make_harness(LOOPED_LINKS, use_network_file=False, mbps=7).dataplane.get_snapshot().switch_topology
    )
    assert sorted(switch_topology.link_ports) == ["a:1-b:1", "a:2-b:2", "a:3-c:2", "b:3-c:1", "c:3-d:1"]
    assert set(switch_topology.topology.bandwidth_mbps) == {100}
    assert switch_topology.assumed_link_fields["a:1-b:1"] == ["bandwidth_mbps", "delay_ms"]
    assert switch_topology.assumed_node_fields["a"] == ["tier", "cpu"]


def test_a_node_matches_by_dpid_before_name(make_harness):
    harness = make_harness("a-b")
    harness.crash()
    nodes = [{"id": "Paris", "dpid": 1, "cpu": 3}, {"id": "b", "cpu": 4}]
    harness.configured_network = Network.parse(
        {"nodes": nodes, "edges": [{"source": "b", "target": "Paris", "bandwidth_mbps": 9}]}
    )
    harness.start()
    topology = harness.dataplane.get_snapshot().switch_topology.topology
    assert (topology.node_ids, list(topology.cpu), list(topology.bandwidth_mbps)) == (["Paris", "b"], [3, 4], [9])


def test_parallel_link_gets_the_lowest_bandwidth_while_the_other_is_undiscovered(make_harness):
    harness = make_harness("a-b:10 a-b:90")
    harness.crash()
    harness.links["a-b"].set_state(False)
    harness.start()
    assert list(harness.dataplane.get_snapshot().switch_topology.topology.bandwidth_mbps) == [10]


def test_every_host_reaches_every_other_exactly_once_before_and_after_a_link_failure(make_harness):
    harness = make_harness(LOOPED_LINKS, hosts="abcd", servers="a", use_network_file=False)
    for failed_link in (None, "a-b", "c-a"):
        if failed_link:
            harness.links[failed_link].set_state(False)
            harness.run_until_idle()
        for sender in harness.hosts:
            for receiver in harness.hosts.keys() - {sender}:
                ((host, packet),) = harness.send_best_effort(sender, receiver)
                assert host.name == receiver
                assert len(packet.meters) == len(packet.path)


def test_a_broadcast_reaches_each_host_once_without_crossing_a_link(make_harness):
    harness = make_harness(LOOPED_LINKS, hosts="abd")
    sender = harness.hosts["ha"]
    harness.inject_frame(sender, sender.build_udp_frame("10.255.255.255", frames.BROADCAST_MAC))
    harness.run_until_idle()
    assert {name: [packet.path for packet in host.received] for name, host in harness.hosts.items()} == {
        "ha": [],
        "hb": [[]],
        "hd": [[]],
    }


def test_hosts_with_static_arp_do_not_lose_their_first_packet(make_harness):
    harness = make_harness(LOOPED_LINKS, hosts="ad", use_network_file=False)
    sender, receiver = harness.hosts.values()
    harness.inject_frame(sender, sender.build_udp_frame(receiver.ip, receiver.mac))
    harness.run_until_idle()
    assert len(receiver.received) == 1


def test_silent_hosts_are_found_by_address_by_node_and_as_servers(make_harness):
    for source, destination in (("10.0.0.1", "10.0.0.2"), ("a", "b"), ("02:00:00:00:00:01", None)):
        harness = make_harness("a-b b-c", hosts="ab", use_network_file=False)
        assert harness.dataplane.get_snapshot().hosts == {}
        assert harness.create_slice(source, destination, cpu=1).destination.ip == "10.0.0.2"


def test_best_effort_gets_the_unreserved_bandwidth(make_harness):
    harness = make_harness("a-b:20", hosts="ab")
    assert harness.send_best_effort("ha", "hb")[0][1].meters == [19_000]
    slice_ = harness.create_slice("ha", "hb", 12, direct=False)
    assert harness.send_best_effort("hb", "ha")[0][1].meters == [7_000]
    harness.update_slice(slice_.id, bandwidth_mbps=20)
    assert harness.send_best_effort("ha", "hb")[0][1].meters == [tables.MIN_BEST_EFFORT_KBPS]
    harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    assert harness.send_best_effort("ha", "hb")[0][1].meters == [19_000]


@given(capacity_mbps=st.floats(1, 1e5), reserved_share=st.floats(0, 1))
def test_best_effort_and_slices_never_fill_a_link(capacity_mbps, reserved_share):
    kbps = tables.compute_best_effort_kbps(capacity_mbps, capacity_mbps * reserved_share * 1000)
    assert (
        kbps == tables.MIN_BEST_EFFORT_KBPS or kbps / 1000 + capacity_mbps * reserved_share <= capacity_mbps * 0.950001
    )


def test_a_host_cannot_enter_a_slice_by_forging_tags_or_addresses(make_harness):
    harness = make_harness("a-b b-c", hosts="ac", servers="ab")
    slice_, source, destination = harness.create_slice("ha", "hc"), harness.hosts["ha"], harness.hosts["hc"]
    for intruder in (harness.hosts["sa"], harness.hosts["sb"]):
        untagged = intruder.build_udp_frame(destination.ip, destination.mac)
        forged_frames = [
            untagged[:12] + b"\x81\x00" + hop.tag.to_bytes(2) + untagged[12:] for hop in slice_.list_hops()
        ]
        forged_frames += [
            source.build_udp_frame(destination.ip, destination.mac),
            source.build_udp_frame(slice_.address, frames.CONTROLLER_MAC),
        ]
        forged_frames += [
            intruder.build_udp_frame(destination.ip, destination.mac, source_ip=ip)
            for ip in (source.ip, slice_.address, "10.0.0.77")
        ]
        forged_frames += [
            intruder.build_udp_frame(slice_.address, frames.CONTROLLER_MAC),
            source.build_arp_request(destination.ip),
        ]
        for frame in forged_frames:
            harness.inject_frame(intruder, frame)
            harness.advance_clock(1.5)
            assert not destination.received
    assert harness.get_slice(slice_) == slice_


def test_an_address_moves_only_once_its_owner_stops_answering_arp(make_harness):
    harness = make_harness("a-b b-c", hosts="ac", use_network_file=False)
    slice_, owner = harness.create_slice("10.0.0.1", "10.0.0.2"), harness.hosts["ha"]
    claimant = harness.add_host("claimant", "b", owner.ip)
    for answers, node in ((True, "a"), (False, "b")):
        owner.is_responding = answers
        claimant.send(claimant.build_arp_request("10.0.0.2"))
        harness.advance_clock(3)
        assert harness.get_slice(slice_).source.node == node


def test_an_address_is_bound_only_on_its_configured_node(make_harness):
    harness = make_harness("a-b b-c", hosts="ac")
    harness.hosts["ha"].switch.set_port(harness.hosts["ha"].port, False)
    harness.add_host("claimant", "b", "10.0.0.1").send(harness.hosts["claimant"].build_arp_request("10.0.0.2"))
    harness.run_until_idle()
    with pytest.raises(InvalidInputError, match="did not answer on node a"):
        harness.create_slice("ha", "hc")


def test_a_host_cannot_forge_a_link(make_harness):
    harness = make_harness("a-b b-c", hosts="ac", use_network_file=False)
    first, second = harness.hosts.values()
    real_links = list_links(harness)
    harness.advance_clock(0.5)
    recorded_probes = [bytes(host.received[-1].frame) for host in (first, second)]
    assert all(map(is_probe, recorded_probes))
    harness.advance_clock(1.5)
    forged_probes = [frame[:11] + bytes([frame[11] ^ 1]) + frame[12:] for frame in recorded_probes]
    for from_first, from_second in (recorded_probes, forged_probes):
        second.send(from_first)
        first.send(from_second)
        harness.run_until_idle()
        assert list_links(harness) == real_links
    # Fresh probes, relayed by hosts that are already bound.
    harness.advance_clock(0.35)
    fresh_probes = [bytes(host.received[-1].frame) for host in (first, second)]
    first.send(first.build_arp_request(second.ip))
    second.send(fresh_probes[0])
    first.send(fresh_probes[1])
    harness.run_until_idle()
    assert list_links(harness) == real_links


def test_a_link_that_loses_some_probes_stays_up(make_harness):
    harness = make_harness("a-b")
    for loss in [1, 1, 1, 0] * 20:
        harness.links["a-b"].loss = loss
        harness.advance_clock(0.35)
    assert not harness.get_events("link_down")
    assert harness.dataplane.get_link_health("a-b").loss == pytest.approx(0.75, abs=0.05)


def test_a_stalled_controller_loses_no_link(make_harness):
    harness = make_harness(LOOPED_LINKS)
    for _ in range(10):
        harness.advance_clock(30, step=30)
    assert not harness.get_events("link_down")


def test_measured_delay_is_used_if_none_is_configured(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    harness.links["a-b"].delay_s = 0.02
    harness.advance_clock(3, step=0.005)
    switch_topology = harness.dataplane.get_snapshot().switch_topology
    assert switch_topology.topology.delay_ms[0] == pytest.approx(20, abs=0.2)
    assert switch_topology.assumed_link_fields["a:1-b:1"] == ["bandwidth_mbps"]


def test_a_switch_without_meters_is_reported_and_carries_no_slice(make_harness):
    harness = make_harness("a-b b-c a-d d-c", hosts="ac")
    harness.disconnect("b")
    harness.switches["b"].max_meters = 0
    harness.connect("b")
    harness.advance_clock(1)
    assert [
        (each.name, "no meters" in each.problem) for each in harness.dataplane.list_switches() if not each.usable
    ] == [("b", True)]
    assert "b" not in harness.create_slice("ha", "hc").placement.route


def test_audit_repairs_only_changed_entries_and_keeps_those_of_other_apps(make_harness):
    harness = make_harness("a-b", hosts="ab")
    harness.create_slice("ha", "hb")
    switch, channel = harness.switches["a"], harness.connections["a"].channel
    foreign_entries = [Rule(0, 5, encode_match(in_port=9), b"", 0x1234), build_drop_meter(7, 1, 1)]
    channel.send(messages.build_add_message(entry, exists=False) for entry in foreign_entries)
    harness.advance_clock(2)
    expected_flows = set(switch.flows)
    tag_flow = next(
        flow for flow in switch.flows.values() if flow.table == tables.TAG_SWITCHING_TABLE and flow.priority > 1
    )
    tag_flow.instructions = b""
    del switch.flows[next(key for key in switch.flows if key[0] == tables.CLASSIFIER_TABLE and key[1] > 1)]
    switch.changes = 0
    harness.advance_clock(2)
    assert switch.changes == 2
    harness.disconnect("a")
    harness.connect("a")
    harness.advance_clock(20)
    assert set(switch.flows) == expected_flows
    assert 7 in switch.meters
    check_invariants(harness)


def test_closing_an_old_connection_does_not_detach_the_new_one(make_harness):
    harness = make_harness("a-b")
    old_channel = harness.connections["a"].channel
    harness.connect("a")
    harness.dataplane.detach(harness.switches["a"].dpid, old_channel)
    harness.advance_clock(0.1)
    assert list_links(harness) == ["a-b"]


def test_fuzzed_packet_ins_raise_no_exception_and_change_no_slice(make_harness):
    harness = make_harness(build_network("a-b", hosts="ab", servers="a"))
    slice_, host = harness.create_slice("ha", "hb"), harness.hosts["sa"]
    seeds = [
        host.build_arp_request("10.0.0.2"),
        host.build_arp_request(slice_.address),
        host.build_udp_frame("10.0.0.2", harness.hosts["hb"].mac)[:60],
    ]
    seeds += [harness.dataplane._probes.build_port_probes(1, [1])[0][1][-60:]]
    seeds += [frames.build_arp_reply(host.ip, host.mac, "0.0.0.0", "0e:dd:00:00:00:01")]
    seeds += [
        host.build_arp_request("10.0.0.2", source_ip="0.0.0.0"),
        host.build_arp_request("10.0.0.9", source_ip="10.0.0.1"),
    ]
    seeds += [host.build_udp_frame("255.255.255.255", frames.BROADCAST_MAC, ports=(68, 67), source_ip="0.0.0.0")[:60]]

    @settings(max_examples=1500)
    @given(
        frame=st.sampled_from(seeds) | st.binary(max_size=80),
        edits=st.dictionaries(st.integers(0, 59), st.integers(0, 255), max_size=4),
        length=st.integers(0, 200),
        port=st.sampled_from([host.port, host.port, 0, 99, CONTROLLER]),
        table=st.sampled_from(tables.TABLES),
    )
    def inject_packet_in(frame, edits, length, port, table):
        mutated = bytes(edits.get(index, byte) for index, byte in enumerate(frame))[:length]
        harness.dataplane.channel_listener.handle_packet_in(
            harness.connections["a"].channel, PacketIn(table, 0, port, mutated)
        )
        harness.advance_clock(random.Random(length).random() / 20)

    inject_packet_in()
    assert harness.get_slice(slice_) == slice_
    check_invariants(harness)


@pytest.mark.parametrize("use_network_file", [True, False])
def test_nodes_and_links_that_are_down_stay_in_the_snapshot(make_harness, use_network_file):
    def list_down_elements():
        harness.advance_clock(1)
        switch_topology = harness.dataplane.get_snapshot().switch_topology
        assert all(node.tier for node in switch_topology.down_nodes)
        edges = sorted("".join(sorted((edge.source, edge.target))) for edge in switch_topology.down_edges)
        return [node.id for node in switch_topology.down_nodes], edges

    harness = make_harness("a-b b-c c-d", use_network_file=use_network_file)
    assert list_down_elements() == ([], [])
    harness.links["a-b"].set_state(False)
    assert list_down_elements() == ([], ["ab"])
    harness.disconnect("c")
    harness.disconnect("d")
    assert list_down_elements() == (["c", "d"], ["ab", "bc", "cd"])
    harness.links["a-b"].set_state(True)
    harness.connect("c")
    harness.connect("d")
    assert list_down_elements() == ([], [])
