"""Builds the rules and meters that forward a multipoint connection's packets along its tree.

Each link of the tree has one tag. An arrival rule puts the connection's number in the metadata, and the site table
forwards by that number and the destination MAC address, so a switch has one rule for each link and each site.

Together, the other sites may send a site more than its rate. Wherever their flows merge, a meter cuts the sum back to
that rate. No link then carries more than its hose reservation, and traffic to other sites is unaffected.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType, build_slice_meter
from ryu_dcbns.openflow.pipeline.slice_rules import (
    HOP_PRIORITY,
    ConnectionEntries,
    build_arrival_match,
    encode_delivery,
    encode_hop_forwarding,
    encode_tagging,
)
from ryu_dcbns.openflow.pipeline.tables import SITE_TABLE, TAG_SWITCHING_TABLE
from ryu_dcbns.openflow.protocol.entries import (
    MATCH_ANY_VLAN,
    Entry,
    Rule,
    apply_actions,
    encode_field,
    encode_goto_table,
    encode_meter_instruction,
    write_metadata,
)
from ryu_dcbns.openflow.protocol.ownership import COOKIE

# A packet never leaves a tree's switch by the link that it came from.
NO_PORT = 0


class SiteRoute(NamedTuple):
    """How one switch forwards to the end at `end_index`: over `hop`, or without one to the end's own port."""

    dpid: int
    end_index: int
    hop: Hop | None
    meter_id: int | None
    # Of its rule in the site table.
    match: bytes


def list_site_routes(connection: Connection) -> list[SiteRoute]:
    assert connection.labels
    meter_ids = {(dpid, end_index): meter_id for dpid, end_index, meter_id in connection.labels.receive_meters}
    number_match = encode_field("metadata", connection.labels.number)
    matches = [number_match + encode_field("eth_dst", end.mac) + MATCH_ANY_VLAN for end in connection.ends]
    return [
        SiteRoute(dpid, end_index, hop, meter_ids.get((dpid, end_index)), matches[end_index])
        for dpid, end_index, hop, _ in iterate_site_hops(connection, connection.labels.hops)
    ]


def list_merge_points(connection: Connection, hops: Sequence[Hop]) -> list[tuple[int, int]]:
    """Return each datapath id and end index for which several senders' flows to that end meet on that switch."""
    return [(dpid, end_index) for dpid, end_index, _, is_merge in iterate_site_hops(connection, hops) if is_merge]


def compute_hose_kbps(connection: Connection) -> list[tuple[Hop, int]]:
    """Return the most that the meters let each hop carry, in either direction. All ends have the same rate."""
    assert connection.labels
    hops, kbps = connection.labels.hops, round(connection.members[0].send_mbps * 1000)
    end_counts = Counter(end.switch_port.dpid for end in connection.ends)
    for hop in reversed(hops):
        end_counts[hop.tail.dpid] += end_counts[hop.head.dpid]
    counts = (end_counts[hop.head.dpid] for hop in hops)
    return [
        (hop, kbps if connection.has_hub else kbps * min(count, len(connection.ends) - count))
        for hop, count in zip(hops, counts, strict=True)
    ]


def build_tree_entries(connection: Connection) -> ConnectionEntries:
    labels = connection.labels
    assert labels
    rates_mbps = [member.receive_mbps for member in connection.members]
    entries = build_site_entries(connection, list_site_routes(connection), rates_mbps)
    look_up_site = write_metadata(labels.number) + encode_goto_table(SITE_TABLE)
    for hop in labels.hops:
        for dpid, port in (hop.tail, hop.head):
            match = build_arrival_match(port, hop.tag)
            entries[dpid].append(Rule(TAG_SWITCHING_TABLE, HOP_PRIORITY, match, look_up_site, COOKIE | labels.number))
    ingress = encode_tagging(connection, False), look_up_site
    return ConnectionEntries(dict(entries), [ingress] * len(connection.ends), [])


def build_site_entries(
    connection: Connection, routes: list[SiteRoute], rates_mbps: list[float]
) -> defaultdict[int, list[Entry]]:
    """Return the rule and the meter of each of `routes`, by datapath id. `rates_mbps` is by `end_index`."""
    assert connection.labels
    cookie, is_statistical = COOKIE | connection.labels.number, connection.request.availability < 1
    entries: defaultdict[int, list[Entry]] = defaultdict(list)
    for dpid, end_index, hop, meter_id, match in routes:
        if hop:
            actions, instructions = encode_hop_forwarding(hop, NO_PORT, is_statistical)
        else:
            actions, instructions = encode_delivery(connection.ends[end_index], NO_PORT), b""
        instructions = apply_actions(actions) + instructions
        if meter_id is not None:
            # The largest minimum burst, so that it passes whatever a sender's meter can.
            entries[dpid].append(build_slice_meter(meter_id, rates_mbps[end_index], SwitchType.OVS_KERNEL))
            instructions = encode_meter_instruction(meter_id) + instructions
        entries[dpid].append(Rule(SITE_TABLE, HOP_PRIORITY, match, instructions, cookie))
    return entries


def iterate_site_hops(connection: Connection, hops: Sequence[Hop]) -> Iterator[tuple[int, int, Hop | None, bool]]:
    """For each end and each switch that forwards to it, yield the dpid, its index, the hop and whether flows merge."""
    dpids = [end.switch_port.dpid for end in connection.ends]
    branch_counts = Counter(dpids)
    inbound_hops: defaultdict[int, list[Hop]] = defaultdict(list)
    for hop in hops:
        inbound_hops[hop.head.dpid].append(hop)
        inbound_hops[hop.tail.dpid].append(hop.reversed())
    for end_index, end_dpid in enumerate(dpids):
        next_hops: dict[int, Hop | None] = {end_dpid: None}
        stack = [end_dpid]
        while stack:
            for hop in inbound_hops[stack.pop()]:
                if hop.tail.dpid not in next_hops:
                    next_hops[hop.tail.dpid] = hop
                    stack.append(hop.tail.dpid)
        if connection.has_hub and end_index:
            dpid = dpids[0]
            while next_hop := next_hops[dpid]:
                yield dpid, end_index, next_hop, False
                dpid = next_hop.head.dpid
            yield dpid, end_index, None, False
        else:
            for dpid, next_hop in next_hops.items():
                yield dpid, end_index, next_hop, branch_counts[dpid] + len(inbound_hops[dpid]) > 2
