"""Graphs, multipoint slices, hand-off and the statistical meter, on fake switches."""

import random
from collections import Counter
from itertools import permutations, product

import pytest
from os_ken.ofproto import ofproto_v1_3 as ofp

from benchmarks.packets import build_frame, build_ip_packet, build_udp_packet, replace_vlan
from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.qos import VLAN_PCP_BY_TYPE
from ryu_dcbns.openflow.protocol.entries import Rule, normalize_match
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC, PROBE_SINK_MAC, build_arp_reply
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from tests.support.invariants import find_orphaned_entries
from tests.support.site_networks import build_site_network

RING = "a-b b-c c-d d-a"


@pytest.fixture(autouse=True)
def check_field_order(monkeypatch):
    """An audit takes a rule whose fields are in another order for a stale one, and deletes it."""
    set_desired_entries = FlowReconciler.set_desired_entries

    def set_checked_entries(reconciler, owner, entries):
        matches = [entry.match for each in entries.values() for entry in each if isinstance(entry, Rule)]
        assert matches == [normalize_match(match) for match in matches]
        set_desired_entries(reconciler, owner, entries)

    monkeypatch.setattr(FlowReconciler, "set_desired_entries", set_checked_entries)


def send_datagram(harness, sender, receiver, source_ip=None, destination_ip=None, *, port=9, dscp=0, vlans=()):
    """Return the packet that `receiver` gets, if any. No other host may get one."""
    sender, receiver = harness.hosts[sender], harness.hosts[receiver]
    packet = build_udp_packet(source_ip or sender.ip, destination_ip or receiver.ip, (9, port), b"", dscp=dscp)
    arrivals = harness.inject_frame(sender, build_frame(sender.mac, receiver.mac, packet, vlans=vlans))
    assert [host for host, _ in arrivals] in ([], [receiver])
    return arrivals[0][1] if arrivals else None


def build_vlan_endpoint(harness, host, vlan):
    return {"node": harness.hosts[host].switch.name, "port": harness.hosts[host].port, "vlan": vlan}


def build_star_graph(center, leaves, **link_fields):
    nodes = [{"id": host, "endpoint": host} for host in (center, *leaves)]
    links = [{"source": center, "target": leaf, "bandwidth_mbps": 3} | link_fields for leaf in leaves]
    return {"nodes": nodes, "links": links}


def count_entries(switch):
    return len(switch.flows) + len(switch.meters)


def test_a_cut_replaces_only_the_connections_that_crossed_it(make_harness):
    harness = make_harness(RING, hosts="abd")
    graph = harness.submit_fields(**build_star_graph("ha", ["hb", "hd"], reverse_bandwidth_mbps=1))
    harness.links["a-b"].set_state(False)
    harness.advance_clock(1)
    moved, unmoved = harness.get_slice(graph).list_connections()
    assert unmoved.labels == graph.allocation[1]
    assert moved.labels.number != graph.allocation[0].number
    assert moved.labels.meter_ids == graph.allocation[0].meter_ids
    for connection, leaf, links in ((moved, "hb", ["d-a", "c-d", "b-c"]), (unmoved, "hd", ["d-a"])):
        for address in (None, connection.address):
            forward = send_datagram(harness, "ha", leaf, destination_ip=address)
            reverse = send_datagram(harness, leaf, "ha", destination_ip=address)
            assert (forward.path, forward.meters, reverse.path, reverse.meters) == (links, [3000], links[::-1], [1000])
    assert not find_orphaned_entries(harness)


@pytest.mark.parametrize("message_type", [ofp.OFPT_FLOW_MOD, ofp.OFPT_METER_MOD])
@pytest.mark.parametrize(
    "fields", [build_star_graph("ha", ["hb", "hd"]), {"endpoints": ["ha", "hb", "hd"], "bandwidth_mbps": 1}]
)
def test_a_slice_that_one_switch_rejects_leaves_no_entry(make_harness, fields, message_type):
    harness = make_harness(RING, hosts="abd")
    entry_counts = [count_entries(switch) for switch in harness.switches.values()]
    harness.switches["d"].reject_next = message_type
    with pytest.raises(UnavailableError, match="switch d"):
        harness.submit_fields(**fields)
    harness.advance_clock(0.1)
    assert [count_entries(switch) for switch in harness.switches.values()] == entry_counts


@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_senders_can_exceed_the_reservations_of_a_tree(make_harness, seed):
    rng, nodes, has_hub = random.Random(seed), "abcdefg", seed % 3 == 0
    links = " ".join(f"{rng.choice(nodes[:index])}-{nodes[index]}" for index in range(1, len(nodes)))
    harness = make_harness(links, hosts=rng.sample(nodes, 3), servers=rng.sample(nodes, 3))
    sites = rng.sample(sorted(harness.hosts), 5)
    connectivity = "hub-and-spoke" if has_hub else "any-to-any"
    slice_ = harness.submit_fields(endpoints=sites, connectivity=connectivity, bandwidth_mbps=7)
    (connection,) = slice_.list_connections()
    switches = {switch.dpid: switch for switch in harness.switches.values()}
    meters = {(dpid, meter_id): switches[dpid].meters[meter_id] for dpid, meter_id in connection.list_meters()}
    assert {meter.kbps for meter in meters.values()} == {7000}

    # By link and direction, or by receiver: the senders, and the last meter that each packet passed before it.
    senders, last_meters = {}, {}
    for sender, receiver in permutations(sites, 2):
        counts = {key: meter.counts[0] for key, meter in meters.items()}
        packet = send_datagram(harness, sender, receiver)
        if has_hub and sites[0] not in (sender, receiver):
            assert packet is None
            continue
        passed = [key for key, meter in meters.items() if meter.counts[0] > counts[key]]
        switch, last_meter = harness.hosts[sender].switch, None
        for link in (*packet.path, receiver):
            last_meter = next((key for key in reversed(passed) if key[0] == switch.dpid), last_meter)
            senders.setdefault((link, switch), set()).add(sender)
            last_meters.setdefault((link, switch), set()).add(last_meter)
            if link != receiver:
                switch = next(end for end, _ in harness.links[link].ends if end is not switch)
    reserved_mbps = slice_.compute_resources().forward_mbps | dict.fromkeys(sites, 7)
    for (link, switch), keys in last_meters.items():
        assert 7 * min(len(keys), len(senders[link, switch])) <= reserved_mbps[link]


@pytest.mark.parametrize("connectivity", ["any-to-any", "hub-and-spoke"])
@pytest.mark.parametrize("nodes", ["abcdefghijklmnop", "ab" * 8])
def test_the_entries_on_a_switch_grow_linearly_with_the_sites(make_harness, nodes, connectivity):
    harness = make_harness(build_site_network(" ".join(f"x-{node}" for node in sorted(set(nodes))), nodes))
    base_counts, entry_counts = {name: count_entries(switch) for name, switch in harness.switches.items()}, []
    for site_count in (8, 12, 16):
        slice_ = harness.submit_fields(
            endpoints=list(harness.hosts)[:site_count], connectivity=connectivity, bandwidth_mbps=1
        )
        entry_counts.append([count_entries(harness.switches[name]) - base_counts[name] for name in "xab"])
        harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    for small, medium, large in zip(*entry_counts, strict=True):
        assert 0 <= large - medium == medium - small


@pytest.mark.parametrize("bit_count", [1, 64])
def test_hosts_on_one_switch_use_only_the_slices_that_they_are_in(make_harness, monkeypatch, bit_count):
    monkeypatch.setattr("ryu_dcbns.openflow.pipeline.labels.GROUP_BITS", range(bit_count))
    harness = make_harness(build_site_network(RING, "aaaaab"))
    # By DSCP, which is also the rate.
    sites = {1: ["h0", "h1", "h2", "h5"], 2: ["h1", "h2", "h3", "h5"], 3: ["h5", "h0", "h3", "h4"]}
    for sender, receiver in permutations(harness.hosts, 2):
        assert harness.send_best_effort(sender, receiver)
    slices = {
        dscp: harness.submit_fields(
            endpoints=hosts,
            connectivity="hub-and-spoke" if dscp == 3 else "any-to-any",
            bandwidth_mbps=dscp,
            match={"dscp": dscp},
        )
        for dscp, hosts in sites.items()
    }

    def check_pairs():
        for dscp, pair in product((1, 2, 3), permutations(harness.hosts, 2)):
            packet = send_datagram(harness, *pair, dscp=dscp)
            is_member = {*pair} <= {*sites.get(dscp, ())}
            if is_member and dscp == 3 and "h5" not in pair:
                assert packet is None
            else:
                assert (packet.meters[:1] == [1000 * dscp]) == is_member
        for sender, receiver in (map(harness.hosts.get, pair) for pair in permutations(sites[2], 2)):
            ((host, reply),) = harness.inject_frame(sender, sender.build_arp_request(receiver.ip))
            assert (host, reply.frame) == (sender, build_arp_reply(receiver.ip, receiver.mac, sender.ip, sender.mac))

    check_pairs()
    harness.crash()
    harness.start()
    harness.links["a-b"].set_state(False)
    harness.advance_clock(15)
    harness.run_to_completion(harness.controller.delete_slice, slices[1].id)
    del sites[1]
    for sender, receiver in permutations(harness.hosts, 2):
        assert harness.send_best_effort(sender, receiver)
    check_pairs()
    assert not find_orphaned_entries(harness)


def test_a_slice_between_two_spokes_overrides_their_isolation(make_harness):
    harness = make_harness(RING, hosts="abc")
    assert harness.send_best_effort("hb", "hc")
    hub_slice = harness.submit_fields(endpoints=["ha", "hb", "hc"], connectivity="hub-and-spoke", bandwidth_mbps=1)
    assert not harness.send_best_effort("hb", "hc")
    harness.create_slice("hb", "hc", 2, match={"dscp": 46})
    assert send_datagram(harness, "hb", "hc", dscp=46).meters == [2000]
    assert not send_datagram(harness, "hb", "hc")
    harness.run_to_completion(harness.controller.delete_slice, hub_slice.id)
    assert harness.send_best_effort("hb", "hc")


@pytest.mark.parametrize("is_vlan", [False, True])
@pytest.mark.parametrize(
    ("wide", "narrow", "peer"),
    [("172.16.0.0/16", "172.16.1.0/24", "192.168.0.0/24"), ("fd00::/16", "fd00:1::/32", "fd01::/64")],
)
def test_the_most_specific_slice_carries_a_packet(make_harness, is_vlan, wide, narrow, peer):
    harness = make_harness("a-b b-c", hosts="ac")
    ends = [build_vlan_endpoint(harness, host, 7) if is_vlan else host for host in ("ha", "hc")]
    matches = [
        {"source_prefix": wide},
        {"source_prefix": narrow},
        {"source_prefix": narrow, "protocol": "udp", "destination_port": 2152},
        {"source_prefix": narrow, "protocol": "udp", "destination_port": 2152, "dscp": 46},
    ]
    for index in (2, 0, 3, 1):
        harness.create_slice(*ends, index + 1, match=matches[index] | {"destination_prefix": peer})
    wide_ip, narrow_ip, peer_ip = (prefix.partition("/")[0] for prefix in (wide, narrow, peer))
    cases = [(wide_ip, 2152, 46), (narrow_ip, 9, 46), (narrow_ip, 2152, 0), (narrow_ip, 2152, 46)]
    for mbps, (source_ip, port, dscp) in enumerate(cases, 1):
        packet = send_datagram(harness, "ha", "hc", source_ip, peer_ip, port=port, dscp=dscp, vlans=[7] * is_vlan)
        assert packet.meters == [1000 * mbps]
    assert send_datagram(harness, "hc", "ha", peer_ip, wide_ip, vlans=[7] * is_vlan).meters == [1000]
    assert not send_datagram(harness, "ha", "hc", peer_ip, wide_ip, vlans=[7] * is_vlan)


def test_a_prefix_permits_only_its_own_router_and_destination(make_harness):
    harness = make_harness("a-b b-c", hosts="abc")
    for sender, receiver in permutations(harness.hosts, 2):
        assert harness.send_best_effort(sender, receiver)
    match = {"source_prefix": "172.16.0.0/16", "destination_prefix": "10.0.0.0/24", "dscp": 46}
    slice_ = harness.create_slice("ha", "hc", match=match)
    assert send_datagram(harness, "ha", "hc", "172.16.0.1", dscp=46).meters == [10_000]
    assert send_datagram(harness, "ha", "hc", "172.16.0.1").meters == [85_000, 85_000]
    assert not send_datagram(harness, "ha", "hc", "172.16.0.1", "10.0.1.1", dscp=46)
    assert not send_datagram(harness, "ha", "hc", "172.17.0.1")
    assert not send_datagram(harness, "ha", "hb", "172.16.0.1")
    assert not send_datagram(harness, "hb", "hc", "172.16.0.1")
    harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    assert not send_datagram(harness, "ha", "hc", "172.16.0.1")


def test_a_vlan_slice_with_a_match_also_carries_neighbor_resolution(make_harness):
    harness = make_harness("a-b", hosts="ab")
    sender, receiver = harness.hosts.values()
    receiver.is_responding = False
    ends = build_vlan_endpoint(harness, "ha", 7), build_vlan_endpoint(harness, "hb", 8)
    slices = [harness.create_slice(*ends, match={"dscp": dscp}) for dscp in (10, 46)]
    solicitation = build_ip_packet("fd00::1", "ff02::1:ff00:2", 58, bytes([135]) + bytes(23))
    frames = [
        build_frame(sender.mac, receiver.mac, sender.build_arp_request("192.168.0.1")[14:], ethertype=0x806, vlans=[7]),
        build_frame(sender.mac, "33:33:ff:00:00:02", solicitation, vlans=[7]),
    ]
    for slice_ in reversed(slices):
        for frame in frames:
            ((_, packet),) = harness.inject_frame(sender, frame)
            assert packet.frame == replace_vlan(frame, 8, VLAN_PCP_BY_TYPE["embb"])
        harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    assert not harness.inject_frame(sender, frames[0])


def test_a_vlan_cannot_send_probes_to_the_controller(make_harness):
    harness = make_harness("a-b", hosts="ab")
    harness.create_slice(build_vlan_endpoint(harness, "ha", 7), build_vlan_endpoint(harness, "hb", 8))
    frame = build_frame(CONTROLLER_MAC, PROBE_SINK_MAC, bytes(50), ethertype=0x806, vlans=[7])
    assert not harness.inject_frame(harness.hosts["ha"], frame)
    assert not any(switch.outbox for switch in harness.switches.values())


def test_a_bridge_between_vlans_is_rejected_on_a_switch_that_cannot_learn(make_harness):
    harness = make_harness("a-b b-c", hosts="abc")
    with pytest.raises(AdmissionRejectedError, match="switch a lacks Open vSwitch's MAC learning"):
        harness.submit_fields(
            endpoints=[build_vlan_endpoint(harness, host, 7) for host in harness.hosts], bandwidth_mbps=1
        )
    assert not any(flow.cookie != COOKIE for switch in harness.switches.values() for flow in switch.flows.values())


def test_best_effort_gets_what_each_direction_leaves(make_harness):
    harness = make_harness("a-b", hosts="ab")
    harness.create_slice("ha", "hb", 60, reverse_bandwidth_mbps=10, direct=False)
    rates_kbps = [harness.send_best_effort(*pair)[0][1].meters for pair in (("ha", "hb"), ("hb", "ha"))]
    assert rates_kbps == [[35_000], [85_000]]


def test_statistical_slices_share_one_meter_for_what_hard_slices_leave(make_harness):
    harness = make_harness("a-b b-c:50", hosts="abc")
    statistical = harness.create_slice("ha", "hc", 10, availability=0.99, direct=False)
    harness.submit_fields(endpoints=["ha", "hb", "hc"], bandwidth_mbps=5, availability=0.99)
    hard = harness.create_slice("hb", "hc", 20, reverse_bandwidth_mbps=10, direct=False)
    assert harness.send_through_slice(hard).meters == [20_000]
    assert harness.send_through_slice(statistical).meters == [10_000, 95_000, 27_500]
    assert harness.send_through_slice(statistical, reply=True).meters == [10_000, 37_500, 95_000]
    assert send_datagram(harness, "hb", "hc").meters == [5000, 5000, 27_500]

    harness.crash()
    harness.start()
    harness.advance_clock(15)
    harness.run_to_completion(harness.controller.delete_slice, hard.id)
    assert harness.send_through_slice(statistical).meters == [10_000, 95_000, 47_500]
    for slice_id in harness.slices:
        harness.run_to_completion(harness.controller.delete_slice, slice_id)
    tables = Counter(flow.table for switch in harness.switches.values() for flow in switch.flows.values())
    assert max(tables) == 4
