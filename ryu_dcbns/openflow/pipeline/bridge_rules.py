"""Builds the rules that make a tree between VLAN endpoints a learning bridge (an E-LAN), on Open vSwitch.

No MAC address behind a VLAN endpoint is known in advance, so each switch learns them with the `learn` action, which
needs no controller. A switch's branches are its endpoints and its links of the tree. `reg3` holds the branch that a
frame came from, and `reg4` the one that it goes to. Where branches merge, a meter limits each to its hose rate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.openflow.discovery.probes import build_probe_source_mac
from ryu_dcbns.openflow.pipeline.slice_rules import (
    HOP_PRIORITY,
    ConnectionEntries,
    build_arrival_match,
    encode_hop_forwarding,
    encode_tagging,
)
from ryu_dcbns.openflow.pipeline.tables import MAC_TABLE, SITE_TABLE, TAG_SWITCHING_TABLE
from ryu_dcbns.openflow.pipeline.tree_rules import (
    NO_PORT,
    SiteRoute,
    build_site_entries,
    compute_hose_kbps,
    iterate_site_hops,
)
from ryu_dcbns.openflow.protocol import nicira
from ryu_dcbns.openflow.protocol.entries import (
    CONTROLLER,
    MATCH_ANY_VLAN,
    POP_VLAN,
    Entry,
    Rule,
    apply_actions,
    encode_field,
    encode_goto_table,
    encode_match,
    encode_output,
    set_field,
    write_metadata,
)
from ryu_dcbns.openflow.protocol.frames import PROBE_SINK_MAC
from ryu_dcbns.openflow.protocol.ownership import COOKIE, LEARNED_COOKIE

MAC_TIMEOUT_S = 300
# For each connection on each switch. Frames to further addresses are flooded.
MAX_LEARNED_MACS = 1024
_OVERRIDE_PRIORITY, _PROBE_PRIORITY, _PROBE_TRANSIT_PRIORITY = range(HOP_PRIORITY + 1, HOP_PRIORITY + 4)
# The values of `reg4` that name no branch.
_UNDECIDED, _FLOOD = 0, 0xFFFF_FFFF
_LOOK_UP_AGAIN = nicira.encode_resubmit(SITE_TABLE)


class _Branch(NamedTuple):
    # For a link, the number of ends plus the index of its hop.
    end_index: int
    # Leaving the switch.
    hop: Hop | None
    leads_to_first_end: bool

    @property
    def register_value(self) -> int:
        return self.end_index + 1


def list_bridge_merge_points(connection: Connection, hops: Sequence[Hop]) -> list[tuple[int, int]]:
    """Return the datapath id and the index of each branch that several other branches can send to."""
    return [
        (dpid, branch.end_index)
        for dpid, branches in _list_branches(connection, hops).items()
        for branch in branches
        if len(branches) > 2 and (branch.leads_to_first_end or not connection.has_hub)
    ]


def list_bridge_routes(connection: Connection) -> list[SiteRoute]:
    """Return a route for each branch of each switch. Its rule counts all that is sent to that branch."""
    labels = connection.labels
    assert labels
    meter_ids = {(dpid, index): meter_id for dpid, index, meter_id in labels.receive_meters}
    number_match = encode_field("metadata", labels.number) + MATCH_ANY_VLAN
    return [
        SiteRoute(
            dpid,
            branch.end_index,
            branch.hop,
            meter_ids.get((dpid, branch.end_index)),
            number_match + encode_field("reg4", branch.register_value),
        )
        for dpid, branches in _list_branches(connection, labels.hops).items()
        for branch in branches
    ]


def build_bridge_entries(connection: Connection) -> ConnectionEntries:
    labels = connection.labels
    assert labels
    rates_mbps = [member.receive_mbps for member in connection.members]
    rates_mbps += [kbps / 1000 for _, kbps in compute_hose_kbps(connection)]
    entries = build_site_entries(connection, list_bridge_routes(connection), rates_mbps)
    look_up_site = write_metadata(labels.number) + encode_goto_table(SITE_TABLE)
    for dpid, branches in _list_branches(connection, labels.hops).items():
        entries[dpid] += _build_switch_rules(labels.number, branches, connection.has_hub)
        for branch in branches:
            if branch.hop:
                instructions = apply_actions(set_field("reg3", branch.register_value)) + look_up_site
                match = build_arrival_match(branch.hop.tail.port, branch.hop.tag)
                entries[dpid].append(
                    Rule(TAG_SWITCHING_TABLE, HOP_PRIORITY, match, instructions, COOKIE | labels.number)
                )
    for dpid, end_index, hop, _ in iterate_site_hops(connection, labels.hops):
        if hop:
            entries[dpid].append(_build_probe_rule(labels.number, end_index, hop))
    tagging = encode_tagging(connection, True)
    ingresses = [(tagging + set_field("reg3", index + 1), look_up_site) for index in range(len(connection.ends))]
    return ConnectionEntries(dict(entries), ingresses, [])


def _build_probe_rule(number: int, end_index: int, hop: Hop) -> Rule:
    """A probe's source address names its site. It goes on to that site's switch, which sends it to the controller."""
    match = encode_match(metadata=number, eth_src=build_probe_source_mac(end_index), eth_dst=PROBE_SINK_MAC)
    actions, _ = encode_hop_forwarding(hop, NO_PORT, is_statistical=False)
    return Rule(SITE_TABLE, _PROBE_TRANSIT_PRIORITY, match + MATCH_ANY_VLAN, apply_actions(actions), COOKIE | number)


def _build_switch_rules(number: int, branches: list[_Branch], has_hub: bool) -> list[Entry]:
    def build_rule(priority: int, fields: bytes, actions: bytes) -> Rule:
        instructions = actions and apply_actions(actions)
        return Rule(SITE_TABLE, priority, encode_field("metadata", number) + fields, instructions, COOKIE | number)

    # Two VLANs of one port may both be endpoints, and a switch drops what is output to the ingress port.
    learn = nicira.CLEAR_IN_PORT + nicira.encode_mac_learning(
        MAC_TABLE, LEARNED_COOKIE | number, MAC_TIMEOUT_S, MAX_LEARNED_MACS
    )
    look_up_mac = set_field("reg4", _FLOOD) + nicira.encode_resubmit(MAC_TABLE) + _LOOK_UP_AGAIN
    flood = b"".join(
        [nicira.encode_clone(set_field("reg4", each.register_value) + _LOOK_UP_AGAIN) for each in branches]
    )
    probe_match = encode_match(eth_dst=PROBE_SINK_MAC) + MATCH_ANY_VLAN
    rules: list[Entry] = [
        build_rule(_PROBE_PRIORITY, probe_match, POP_VLAN + encode_output(CONTROLLER)),
        build_rule(HOP_PRIORITY, encode_match(reg4=_UNDECIDED), learn + look_up_mac),
        build_rule(HOP_PRIORITY, encode_match(reg4=_FLOOD), flood),
    ]
    upstream = next(branch.register_value for branch in branches if branch.leads_to_first_end)
    for value in (branch.register_value for branch in branches):
        rules.append(build_rule(_OVERRIDE_PRIORITY, encode_match(reg3=value, reg4=value), b""))
        if has_hub and value != upstream:
            actions = learn + set_field("reg4", upstream) + _LOOK_UP_AGAIN
            rules.append(build_rule(_OVERRIDE_PRIORITY, encode_match(reg3=value, reg4=_UNDECIDED), actions))
    return rules


def _list_branches(connection: Connection, hops: Sequence[Hop]) -> dict[int, list[_Branch]]:
    """Return the branches by datapath id. The tree's root is the switch of the first end."""
    branches: defaultdict[int, list[_Branch]] = defaultdict(list)
    for index, end in enumerate(connection.ends):
        branches[end.switch_port.dpid].append(_Branch(index, None, index == 0))
    for index, hop in enumerate(hops, len(connection.ends)):
        branches[hop.tail.dpid].append(_Branch(index, hop, False))
        branches[hop.head.dpid].append(_Branch(index, hop.reversed(), True))
    return branches
