"""Routers, DHCP, hosts that move, address pool reachability and host links, on fake switches."""

from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from itertools import islice
from types import SimpleNamespace

import pytest

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.decision import AdmissionRejectedError
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.view import UnusedAddresses
from ryu_dcbns.openflow.discovery.host_monitor import SLICE_ENDPOINT_LIMITS, HostMonitor
from ryu_dcbns.openflow.discovery.hosts import HostBinding, HostTable
from ryu_dcbns.openflow.pipeline import source_validation
from ryu_dcbns.openflow.protocol import frames
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.timers import Timers
from tests.support.harness import build_network


def add_host(harness, node, address, gateway=None):
    interface = IPv4Interface(address)
    host = harness.add_host(f"{node} {address}", node, str(interface.ip))
    host.subnet, host.gateway = interface.network, gateway
    return host


def announce_hosts(harness, *hosts):
    for host in hosts:
        host.send(host.build_arp_request(host.ip))
        harness.run_until_idle()


def is_delivered(harness, sender, frame, receiver, timeout_s=0):
    """Return whether `receiver` gets the UDP datagram, with the controller's help."""
    harness.inject_frame(sender, frame)
    harness.advance_clock(timeout_s)
    return any(bytes(packet.frame[12:]) == frame[12:] for packet in receiver.received)


def get_host_node(harness, ip):
    return harness.dataplane.get_snapshot().hosts[ip].node


@pytest.fixture
def routed(make_harness):
    """A router joins 10.1.0.0/24 on switch a and 10.2.0.0/24 on switch b."""
    harness = make_harness("a-b", use_network_file=False)
    legs = add_host(harness, "a", "10.1.0.1/24"), add_host(harness, "b", "10.2.0.1/24")
    left, right = add_host(harness, "a", "10.1.0.2/24", legs[0]), add_host(harness, "b", "10.2.0.2/24", legs[1])
    for leg, other_leg, host in ((*legs, left), (*legs[::-1], right)):
        leg.is_router, leg.other_interfaces, leg.neighbors = True, [other_leg], {host.ip: host.mac}
    announce_hosts(harness, left, right, *legs)
    return SimpleNamespace(harness=harness, legs=legs, left=left, right=right)


def test_router_forwards_the_first_packet_and_then_needs_no_controller(routed):
    for sender, receiver in ((routed.left, routed.right), (routed.right, routed.left)):
        frame = sender.build_udp_frame(receiver.ip, sender.gateway.mac)
        assert is_delivered(routed.harness, sender, frame, receiver)
        assert [host for host, _ in routed.harness.inject_frame(sender, frame)] == [receiver]


def test_router_forwards_when_firewalls_drop_route_probes(routed):
    for host in routed.harness.hosts.values():
        host.drops_tcp = True
    frame = routed.left.build_udp_frame(routed.right.ip, routed.left.gateway.mac)
    results = [is_delivered(routed.harness, routed.left, frame, routed.right, 0.3) for _ in range(2)]
    assert results[-1]


def test_router_forwards_for_a_source_behind_it(routed):
    leg, receiver = routed.legs[1], routed.right
    assert is_delivered(
        routed.harness, leg, leg.build_udp_frame(receiver.ip, receiver.mac, source_ip="192.0.2.1"), receiver
    )


@pytest.mark.parametrize("drops_tcp", [False, True])
def test_host_that_forwards_cannot_use_the_routers_permits(routed, drops_tcp):
    harness, left, right = routed.harness, routed.left, routed.right
    intruder = add_host(harness, "b", "10.2.0.66/24", routed.legs[1])
    intruder.is_router, intruder.neighbors = True, {right.ip: right.mac}
    announce_hosts(harness, intruder)
    left.drops_tcp = right.drops_tcp = drops_tcp
    for source_ip in (left.ip, "192.0.2.1", "10.2.0.77", "10.200.0.1", "0.0.0.0"):
        forged = intruder.build_udp_frame(right.ip, right.mac, ports=(6, 6), source_ip=source_ip)
        for _ in range(3):
            assert not is_delivered(harness, intruder, forged, right, 0.3)
            left.send(left.build_udp_frame(right.ip, left.gateway.mac))


def test_router_cannot_forge_a_source_that_does_not_route_through_it(routed):
    harness, leg, right = routed.harness, routed.legs[1], routed.right
    neighbor = add_host(harness, "b", "10.2.0.3/24", leg)
    neighbor.neighbors = {right.ip: right.mac}
    # It may use the address only until its owner is discovered.
    forged = leg.build_udp_frame(right.ip, right.mac, source_ip="192.0.2.1")
    assert is_delivered(harness, leg, forged, right)
    assert is_delivered(harness, leg, leg.build_udp_frame(right.ip, right.mac, source_ip=neighbor.ip), right)
    announce_hosts(harness, neighbor)
    assert not is_delivered(harness, leg, leg.build_udp_frame(right.ip, right.mac, source_ip=neighbor.ip), right, 2)


def test_permits_of_a_port_are_bounded(routed, monkeypatch):
    monkeypatch.setattr(source_validation, "MAX_PERMITS_PER_PORT", 3)
    leg, right = routed.legs[1], routed.right
    rule_counts = []
    for index in range(1, 8):
        assert is_delivered(
            routed.harness, leg, leg.build_udp_frame(right.ip, right.mac, source_ip=f"192.0.2.{index}"), right
        )
        rule_counts.append(len(leg.switch.flows))
    assert len(set(rule_counts[2:])) == 1


def test_address_bound_to_the_wrong_interface_moves_to_its_own_subnet(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    legs = add_host(harness, "a", "10.1.0.1/24"), add_host(harness, "b", "10.2.0.1/24")
    left, right = add_host(harness, "a", "10.1.0.2/24"), add_host(harness, "b", "10.2.0.2/24")
    for leg, other_leg, host in ((*legs, left), (*legs[::-1], right)):
        leg.other_interfaces, leg.neighbors = [other_leg], {host.ip: host.mac}
    legs[1].send(legs[1].build_arp_request(legs[0].ip, source_ip=legs[0].ip))
    harness.run_until_idle()
    assert get_host_node(harness, legs[0].ip) == "b"
    left.neighbors[legs[0].ip] = legs[1].mac
    for leg, peer in ((legs[0], left), (legs[1], right)):
        leg.send(leg.build_arp_request(peer.ip, source_ip=legs[0].ip))
        harness.advance_clock(1)
        assert get_host_node(harness, legs[0].ip) == "a"
    assert left.neighbors[legs[0].ip] == legs[0].mac


def test_switch_answers_arp_for_the_gateway(routed):
    left = routed.left
    ((receiver, packet),) = routed.harness.inject_frame(left, left.build_arp_request(left.gateway.ip))
    assert (receiver, frames.parse_frame(bytes(packet.frame)).source_mac) == (left, left.gateway.mac)


def test_dhcp_reaches_a_silent_server_and_back(make_harness):
    harness = make_harness("a-b b-c c-a", hosts="ac", use_network_file=False)
    client, server = harness.hosts.values()
    request = client.build_udp_frame("255.255.255.255", frames.BROADCAST_MAC, ports=(68, 67), source_ip="0.0.0.0")
    assert is_delivered(harness, client, request, server)
    assert is_delivered(harness, server, server.build_udp_frame("10.0.0.50", client.mac, ports=(67, 68)), client)
    assert not is_delivered(harness, client, request[:36] + b"\0\x35" + request[38:], server)


def test_broadcast_that_returns_over_an_undiscovered_link_is_not_relayed_again(make_harness):
    harness = make_harness("a-b", hosts="ab", servers="b", use_network_file=False)
    client, server, loop = harness.hosts.values()
    request = client.build_udp_frame("255.255.255.255", frames.BROADCAST_MAC, ports=(68, 67), source_ip="0.0.0.0")
    assert is_delivered(harness, client, request, server)
    assert not is_delivered(harness, loop, request, server)


@pytest.mark.parametrize("change", ["mac", "address", "address after port down"])
@pytest.mark.parametrize("has_slice", [True, False])
def test_silent_host_is_reachable_within_5_s_of_a_change(make_harness, change, has_slice):
    harness = make_harness("a-b b-c", hosts="ac", use_network_file=False)
    user, server = harness.hosts.values()
    spare = harness.add_host("spare", "b", "10.0.0.99")
    slice_ = harness.create_slice(user.ip, server.ip) if has_slice else None
    assert has_slice or harness.send_best_effort("ha", "hc")
    user.neighbors[server.ip] = server.mac
    harness.advance_clock(2)
    if change == "mac":
        server.mac, receiver = "02:00:00:00:00:99", server
    else:
        server.switch.set_port(server.port, change == "address")
        server.ip, spare.ip, receiver = "10.0.0.98", server.ip, spare
    harness.advance_clock(4.9, step=0.1)
    assert user.neighbors[receiver.ip] == receiver.mac
    assert is_delivered(harness, user, user.build_udp_frame(receiver.ip, receiver.mac), receiver)
    if slice_:
        assert harness.send_through_slice(harness.get_slice(slice_)).parse_fields()["eth_dst"] == receiver.mac


def test_polls_and_searches_of_thousands_of_hosts_stay_within_the_rate_limit(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    timers, polled_ips, searched_ips = Timers(lambda: clock.now), [], []
    hosts = HostTable(FlowReconciler(timers), lambda: False, lambda switch_port: None)
    for index in range(3000):
        mac = "02:00:" + index.to_bytes(4).hex(":")
        hosts.learn_host(HostBinding(str(IPv4Address("10.0.0.1") + index), mac, SwitchPort(1, index + 1)))
    monkeypatch.setattr(hosts, "send_arp_probe", lambda ip, switch_port: polled_ips.append(ip))
    switch_count, duration_s = 100, 10
    search = SimpleNamespace(probe_edge_ports=lambda ip: searched_ips.append(ip) or switch_count)
    HostMonitor(timers, hosts, search, lambda binding: True, SLICE_ENDPOINT_LIMITS)
    for step in range(duration_s * 100):
        clock.now = step / 100
        timers.run_due_callbacks()
    max_message_count = duration_s * SLICE_ENDPOINT_LIMITS.max_messages_per_s
    assert set(polled_ips) == hosts.binding_by_ip.keys()
    assert len(polled_ips) <= max_message_count
    assert 0 < len(searched_ips) * switch_count <= max_message_count


@pytest.mark.parametrize("address", ["10.0.0.1/24", "10.0.0.127/24", "172.16.9.9/16", "10.0.0.21/28", "10.0.0.6/30"])
def test_host_without_a_route_to_the_pool_gets_the_addresses_of_its_subnet(make_harness, address):
    harness = make_harness("a-b", use_network_file=False)
    host = add_host(harness, "a", address)
    announce_hosts(harness, host)
    harness.run_to_completion(harness.dataplane.wait_for_route_probes, [host.ip])
    on_link_addresses = harness.dataplane.get_snapshot().on_link_addresses[host.ip]
    assert set(on_link_addresses) == set(map(int, host.subnet.hosts())) - {int(IPv4Address(host.ip))}


def test_on_link_addresses_exclude_silent_hosts_and_follow_route_changes(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    host, silent = add_host(harness, "a", "10.0.0.1/24"), add_host(harness, "b", "10.0.0.253/24")
    announce_hosts(harness, host)
    harness.run_to_completion(harness.dataplane.wait_for_route_probes, [host.ip])
    first = next(iter(harness.dataplane.get_snapshot().on_link_addresses[host.ip]))
    assert str(IPv4Address(first)) == "10.0.0.252"
    for gateway, duration_s in ((silent, 3), (None, 32)):
        host.gateway = gateway
        harness.advance_clock(duration_s)
        assert (host.ip in harness.dataplane.get_snapshot().on_link_addresses) == (gateway is None)


def test_slice_gets_an_on_link_address_that_no_host_can_take(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    source, destination = add_host(harness, "a", "10.0.0.1/24"), add_host(harness, "b", "10.0.0.2/24")
    slice_ = harness.create_slice(source.ip, destination.ip)
    assert slice_.address == "10.0.0.253"
    intruder = add_host(harness, "b", f"{slice_.address}/24")
    for is_link_up in (False, True):
        harness.links["a-b"].set_state(is_link_up)
        harness.advance_clock(2)
        announce_hosts(harness, intruder)
        assert slice_.address not in harness.dataplane.get_snapshot().hosts
    assert not is_delivered(harness, intruder, intruder.build_udp_frame(source.ip, source.mac), source, 2)
    harness.inject_frame(source, source.build_arp_request(slice_.address))
    harness.run_until_idle()
    assert {frames.parse_frame(bytes(each.frame)).source_mac for each in source.received} == {frames.CONTROLLER_MAC}
    assert harness.send_through_slice(harness.get_slice(slice_))
    harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    announce_hosts(harness, intruder)
    assert get_host_node(harness, slice_.address) == "b"


def test_slice_between_subnets_without_routes_is_rejected_with_the_cause(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    source, destination = add_host(harness, "a", "10.1.0.1/24"), add_host(harness, "b", "10.2.0.1/24")
    with pytest.raises(AdmissionRejectedError, match="route to the address pool"):
        harness.create_slice(source.ip, destination.ip, direct=False)


def test_host_that_answers_no_probe_is_assumed_to_reach_the_pool(make_harness):
    harness = make_harness("a-b", use_network_file=False)
    host = add_host(harness, "a", "10.0.0.1/24")
    host.drops_tcp = True
    announce_hosts(harness, host)
    harness.run_to_completion(harness.dataplane.wait_for_route_probes, [host.ip])
    assert not harness.dataplane.has_pending_route_probes()
    assert harness.dataplane.get_snapshot().on_link_addresses == {}


def test_unused_addresses_offer_the_conventional_gateway_address_last():
    addresses = UnusedAddresses(IPv4Network("0.0.0.8/29"), frozenset({1, 12}))
    assert (list(addresses), len(addresses)) == ([13, 11, 10, 9, 14], 5)
    assert [number for number in range(20) if number in addresses] == [9, 10, 11, 13, 14]
    assert list(islice(UnusedAddresses(IPv4Network("0.0.0.0/8"), frozenset()), 1)) == [2**24 - 3]


def test_best_effort_on_a_host_link_gets_the_unreserved_rate(make_harness):
    document = build_network("a-b", hosts="ab").model_dump(exclude_none=True)
    document["hosts"][1]["bandwidth_mbps"] = 10
    harness = make_harness(Network.parse(document))
    narrow = harness.hosts["hb"]
    assert harness.dataplane.get_snapshot().host_link_mbps == {(narrow.switch.dpid, narrow.port): 10}

    def get_meter_rates():
        return [harness.send_best_effort(*ends)[0][1].meters for ends in (("ha", "hb"), ("hb", "ha"))]

    assert get_meter_rates() == [[95_000, 9_500], [9_500, 95_000]]
    slice_ = harness.create_slice("ha", "hb", 5, direct=False)
    assert get_meter_rates() == [[90_000, 4_500], [4_500, 90_000]]
    assert len(harness.send_through_slice(slice_).meters) == 1
    for is_up in (False, True):
        narrow.switch.set_port(narrow.port, is_up)
        harness.advance_clock(1.5)
    harness.run_to_completion(harness.controller.delete_slice, slice_.id)
    assert get_meter_rates() == [[95_000, 9_500], [9_500, 95_000]]


def test_unmatched_traffic_to_a_slice_address_is_metered_on_the_host_link(make_harness):
    document = build_network("a-b", hosts="ab").model_dump(exclude_none=True)
    document["hosts"][0]["bandwidth_mbps"] = 10
    harness = make_harness(Network.parse(document))
    slice_ = harness.create_slice("ha", "hb", 5, match={"protocol": "tcp"})
    assert harness.send_best_effort("ha", "hb")
    assert harness.send_through_slice(slice_).meters == [4_500, 90_000]


def test_host_link_is_booked_like_any_link(make_harness):
    document = build_network("a-b b-c", hosts="a", servers="bc").model_dump(exclude_none=True)
    document["hosts"][1]["bandwidth_mbps"] = 10
    harness = make_harness(Network.parse(document))
    assert harness.create_slice("ha", mbps=6, cpu=1).destination.name == "sb"
    with pytest.raises(AdmissionRejectedError, match="sb"):
        harness.create_slice("ha", "sb", 6, direct=False)
    assert harness.create_slice("ha", mbps=6, cpu=1).destination.name == "sc"


def test_other_apps_receive_only_the_frame_that_binds_a_host(make_harness):
    harness = make_harness("a-b", hosts="a", use_network_file=False)
    host, channel = harness.hosts["ha"], harness.connections["a"].channel
    is_consumed = []
    for _ in range(2):
        host.send(host.build_arp_request(host.ip))
        is_consumed.append(channel.handle_message(host.switch.outbox.pop()))
    assert is_consumed == [False, True]


def test_batch_of_100_waits_for_an_undiscovered_host(make_harness):
    harness = make_harness("a-b", hosts="ab", use_network_file=False)

    request = {"type": "embb", "source": "10.0.0.1", "destination": "10.0.0.2", "bandwidth_mbps": 0.1, "direct": False}
    results = harness.run_to_completion(harness.controller.create_batch, [SliceRequest.parse(request)] * 100)
    assert [result for result in results if isinstance(result, Exception)] == []
    assert len(harness.slices) == 100
