"""Invariants of an idle `ControllerHarness`, checked against the state of its fake switches."""

from ipaddress import ip_network
from itertools import permutations

from benchmarks.packets import build_frame, build_udp_packet
from ryu_dcbns.model.embedding import Tree
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC
from ryu_dcbns.openflow.protocol.ownership import (
    COOKIE,
    COOKIE_MASK,
    GROUP_IDS,
    GROUPS_PER_ALLOCATION,
    METER_IDS,
    MeterIds,
)
from ryu_dcbns.slicing.states import RESTORED, UNPLACED, UNREACHABLE
from tests.support.reservations import check_capacity, check_path_constraints

SLICE_METER_IDS = MeterIds.from_meter_count(METER_IDS.stop).slices


def check_reservations(harness):
    check_capacity(harness.controller.manager, harness.physical_network)
    check_path_constraints(harness.controller.manager)


def send_through_connection(harness, connection, sender_index, receiver_index, is_direct):
    """Send a datagram that its match selects, check the headers that arrive, and return the packet or `None`."""
    sender, receiver = (harness.get_host_at(connection.ends[index]) for index in (sender_index, receiver_index))
    match = connection.match and (connection.match.reversed() if sender_index else connection.match)
    source_ip, destination_ip = sender.ip, receiver.ip if is_direct else connection.address
    if match and match.ip_version:
        # The last address, which a longer prefix at the start of this one does not cover.
        source_ip = str(ip_network(match.source_prefix or source_ip)[-1])
        destination_ip = str(ip_network(match.destination_prefix or destination_ip)[-1])
    ports = ((match and match.source_port) or 1000, (match and match.destination_port) or 2000)
    datagram = build_udp_packet(source_ip, destination_ip, ports, b"", dscp=(match and match.dscp) or 0)
    vlans = filter(None, [connection.ends[sender_index].vlan])
    frame = build_frame(sender.mac, receiver.mac if is_direct else CONTROLLER_MAC, datagram, vlans=vlans)
    arrivals = harness.inject_frame(sender, frame)
    if not arrivals:
        return None
    ((host, packet),) = arrivals
    fields = packet.parse_fields()
    assert (host, fields["eth_dst"]) == (receiver, receiver.mac)
    assert fields["vlan_vid"] & 0xFFF == connection.ends[receiver_index].vlan
    if not is_direct:
        assert (fields["ipv4_src"], fields["ipv4_dst"]) == (connection.address, receiver.ip)
    return packet


def list_expected_links(slice_, connection, sender_index, receiver_index):
    embedding, node = slice_.embedding, connection.ends[sender_index].node
    routes = [embedding.link_mapping[index] for index in connection.link_indices]
    if routes and isinstance(routes[0], Tree):
        return sorted(routes[0].find_links(node, connection.ends[receiver_index].node))
    links = []
    for route in routes[:: -1 if sender_index else 1]:
        step = (-1 if sender_index else 1) if slice_.request.is_chain else 1 if route.nodes[0] == node else -1
        links, node = links + list(route.links[::step]), route.nodes[::step][-1]
    return links


def check_packets_follow_routes(harness, slices=None):
    for slice_ in harness.slices.values() if slices is None else slices:
        for connection in slice_.list_connections() if slice_.state == "active" else ():
            is_tree, match = len(connection.ends) > 2, connection.match
            has_address = not (is_tree or connection.ends[0].vlan or (match and match.ip_version))
            for indices in permutations(range(len(connection.ends)), 2):
                if (connection.has_hub and 0 not in indices) or (
                    is_tree and _is_overridden(harness, connection, indices)
                ):
                    continue
                for is_direct in [False] * has_address + [True] * connection.is_direct:
                    packet = send_through_connection(harness, connection, *indices, is_direct)
                    assert packet, f"slice {slice_.id} drops its packets"
                    path = sorted(packet.path) if is_tree else packet.path
                    assert path == list_expected_links(slice_, connection, *indices), slice_.id
                    expected_kbps = round(connection.members[indices[0]].send_mbps * 1000)
                    has_more_meters = is_tree or slice_.request.availability < 1
                    assert (packet.meters[:1] if has_more_meters else packet.meters) == [expected_kbps], slice_.id


def _is_overridden(harness, tree, indices):
    """Between equal matches, a connection of two ends takes precedence over a tree."""
    ends = {tree.ends[index].ip for index in indices}
    slices = [each for each in harness.slices.values() if each.allocation]
    others = (connection for each in slices for connection in each.list_connections())
    return any(each.match == tree.match and {end.ip for end in each.ends} == ends for each in others)


def find_orphaned_entries(harness):
    """Return the slice flows, groups and meters on connected switches that belong to no slice."""
    connections = [
        each for slice_ in harness.slices.values() if slice_.allocation for each in slice_.list_connections()
    ]
    allocation_numbers = {each.labels.number for each in connections}
    meters = {meter for each in connections for meter in each.list_meters()}
    orphaned_entries = []
    for connection in harness.connections.values():
        switch = connection.switch
        cookies = {flow.cookie ^ COOKIE for flow in switch.flows.values() if flow.cookie & COOKIE_MASK == COOKIE}
        cookies |= {(group - GROUP_IDS.start) // GROUPS_PER_ALLOCATION for group in switch.groups if group in GROUP_IDS}
        orphaned_entries += [(switch.name, "allocation", number) for number in cookies - allocation_numbers - {0}]
        orphaned_entries += [
            (switch.name, "meter", meter_id)
            for meter_id in switch.meters
            if meter_id in SLICE_METER_IDS and (switch.dpid, meter_id) not in meters
        ]
    return orphaned_entries


def check_degraded_slices(harness):
    """An unplaced slice holds no reservation and no rules. An unreachable slice keeps both."""
    for slice_ in harness.slices.values():
        entry = harness.controller.manager.table.get_entry(slice_.id)
        assert (slice_.state == "degraded") == (entry.state in (UNPLACED, UNREACHABLE)) or entry.state is RESTORED
        if entry.state is UNPLACED:
            assert (slice_.embedding, slice_.allocation, entry.resources) == (None, None, ResourceVector())
            # A disconnected switch cannot be told to delete its rules.
            for connection in slice_.list_connections() if not slice_.request.endpoints else ():
                for index, end in enumerate(connection.ends):
                    if end.node in harness.connections and not end.vlan and not connection.match:
                        packet = send_through_connection(harness, connection, index, 1 - index, False)
                        assert not packet, f"unplaced slice {slice_.id} forwards"
        elif entry.state is UNREACHABLE:
            assert entry.resources == slice_.compute_resources() != ResourceVector()
            for connection in slice_.list_connections():
                routes = [slice_.embedding.link_mapping[index] for index in connection.link_indices]
                for node in harness.connections.keys() & {node for route in routes for node in route.nodes}:
                    cookies = {flow.cookie for flow in harness.switches[node].flows.values()}
                    assert COOKIE | connection.labels.number in cookies, f"slice {slice_.id} has no rules on {node}"


def check_invariants(harness):
    check_reservations(harness)
    check_packets_follow_routes(harness)
    check_degraded_slices(harness)
    assert find_orphaned_entries(harness) == []
