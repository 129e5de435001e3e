"""Lets the hosts of a multipoint connection that share a switch share its classifier rules too.

A rule for each sender and receiver would grow with the square of the sites. Instead, the connection gets one bit of
the metadata on that switch. The anti-spoofing table sets the bits of all the groups that a host is in, so the
classifier needs one rule for each receiver, and the tag switching table one for each sender's meter.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ryu_dcbns.model.connection import Connection, Endpoint
from ryu_dcbns.openflow.pipeline.arp_rules import build_requester_fields, encode_target_actions
from ryu_dcbns.openflow.pipeline.slice_rules import HOP_PRIORITY, Forwarding
from ryu_dcbns.openflow.pipeline.tables import (
    ANTI_SPOOFING_TABLE,
    CLASSIFIER_TABLE,
    GROUP_MEMBER_PRIORITY,
    HOST_SLICE_PRIORITY,
    NEIGHBOR_RESOLUTION_PRIORITY,
    SPOKE_DROP_PRIORITY,
    TAG_SWITCHING_TABLE,
)
from ryu_dcbns.openflow.pipeline.traffic_matches import (
    HOST_SPECIFICITY,
    compute_priority,
    compute_specificity,
    encode_exact_fields,
)
from ryu_dcbns.openflow.protocol.entries import (
    Rule,
    apply_actions,
    encode_field,
    encode_goto_table,
    encode_masked_field,
    encode_match,
    encode_meter_instruction,
    set_field,
    write_actions,
    write_metadata,
)
from ryu_dcbns.openflow.protocol.frames import ARP, IPV4, IPV6
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

GROUP_BITS = range(64)
# Fewer hosts need fewer rules without a group.
MIN_GROUP_SIZE = 3


class Membership(NamedTuple):
    """The frames that `match` selects on switch `dpid` get `mask` in their metadata, after `instructions`."""

    dpid: int
    match: bytes
    instructions: bytes
    mask: int


def list_group_dpids(connection: Connection) -> list[int]:
    """Return the switches on which a multipoint connection between hosts should have a group. A hub is in none."""
    counts = Counter(end.switch_port.dpid for end in connection.ends[connection.has_hub :])
    return [dpid for dpid, count in counts.items() if count >= MIN_GROUP_SIZE]


def build_group_entries(
    connection: Connection, dpid: int, bit: int, ingresses: Sequence[Forwarding]
) -> tuple[list[Rule], list[Membership]]:
    """Return the rules by which the group's members reach the other ends or, if they are spokes, cannot."""
    mask, ends = 1 << bit, list(enumerate(connection.ends))[connection.has_hub :]
    members = [(index, end) for index, end in ends if end.switch_port.dpid == dpid]
    group_match = encode_masked_field("metadata", mask, mask)
    memberships = [
        Membership(dpid, *fields, mask) for _, end in members for fields in _list_member_fields(end, connection.has_hub)
    ]
    if connection.has_hub:
        return [_build_spoke_drop_rule(connection, group_match, spoke) for _, spoke in ends], memberships
    # They are written in this order, so that no packet reaches a missing rule during a move.
    rules = [_build_sender_rule(connection, index, ingresses[index]) for index, _ in members]
    rules += [rule for _, receiver in ends for rule in _build_receiver_rules(connection, group_match, receiver)]
    return rules, memberships


def _list_member_fields(host: Endpoint, is_spoke: bool) -> list[tuple[bytes, bytes]]:
    """Return each match on the frames of `host` that the group's rules apply to, with its instructions."""
    host_match = encode_match(in_port=host.switch_port.port, eth_src=host.mac)
    ipv4_fields = host_match + encode_match(eth_type=IPV4, ipv4_src=host.ip), b""
    if is_spoke:
        return [ipv4_fields, (host_match + encode_match(eth_type=IPV6), b"")]
    # This is half of an ARP reply. The action set does nothing unless a receiver's rule completes it.
    arp_match, requester_actions = build_requester_fields(host)
    return [ipv4_fields, (arp_match, write_actions(requester_actions))]


def _build_receiver_rules(connection: Connection, group_match: bytes, receiver: Endpoint) -> list[Rule]:
    assert connection.labels
    number, traffic = connection.labels.number, connection.match
    specificity = compute_specificity(traffic, HOST_SPECIFICITY) if traffic else 2 * HOST_SPECIFICITY
    instructions = apply_actions(set_field("eth_dst", receiver.mac)) + write_metadata(number)
    return [
        Rule(
            CLASSIFIER_TABLE,
            compute_priority(HOST_SLICE_PRIORITY, specificity, connection),
            group_match + _encode_receiver_match(connection, receiver),
            instructions + encode_goto_table(TAG_SWITCHING_TABLE),
            COOKIE | number,
        ),
        Rule(
            CLASSIFIER_TABLE,
            NEIGHBOR_RESOLUTION_PRIORITY,
            group_match + encode_match(eth_type=ARP, arp_tpa=receiver.ip),
            write_actions(encode_target_actions(receiver.ip, receiver.mac)),
            COOKIE,
        ),
    ]


def _build_sender_rule(connection: Connection, end_index: int, forwarding: Forwarding) -> Rule:
    labels, sender, (actions, instructions) = connection.labels, connection.ends[end_index], forwarding
    assert labels
    match = encode_match(in_port=sender.switch_port.port, metadata=labels.number, eth_type=IPV4, ipv4_src=sender.ip)
    instructions = encode_meter_instruction(labels.meter_ids[end_index]) + apply_actions(actions) + instructions
    return Rule(TAG_SWITCHING_TABLE, HOP_PRIORITY, match, instructions, COOKIE | labels.number)


def _build_spoke_drop_rule(connection: Connection, group_match: bytes, spoke: Endpoint) -> Rule:
    fields = _encode_receiver_match(connection, spoke) if connection.match else encode_field("eth_dst", spoke.mac)
    return Rule(CLASSIFIER_TABLE, SPOKE_DROP_PRIORITY, group_match + fields, b"", COOKIE)


def _encode_receiver_match(connection: Connection, receiver: Endpoint) -> bytes:
    fields = encode_exact_fields(connection.match, 4)[0] if connection.match else b""
    return encode_match(eth_type=IPV4, ipv4_dst=receiver.ip) + fields


class MembershipRules:
    """Keeps one rule for each match, which sets the bits of all its groups. The caller sends the changes."""

    def __init__(self, reconciler: FlowReconciler) -> None:
        self._reconciler = reconciler
        self._memberships_by_slice: dict[str, Sequence[Membership]] = {}
        # By datapath id and match, and then by the slice's address.
        self._masks: dict[tuple[int, bytes], dict[str, int]] = {}

    def set_memberships(self, slice_address: str, memberships: Sequence[Membership]) -> None:
        previous = self._memberships_by_slice.pop(slice_address, ())
        if memberships:
            self._memberships_by_slice[slice_address] = memberships
        for dpid, match, _, _ in previous:
            self._masks[dpid, match].pop(slice_address, None)
        for dpid, match, _, mask in memberships:
            self._masks.setdefault((dpid, match), {})[slice_address] = mask
        for dpid, match, instructions in {membership[:3] for membership in (*previous, *memberships)}:
            entries = {}
            if mask := reduce(or_, self._masks[dpid, match].values(), 0):
                instructions += write_metadata(mask) + encode_goto_table(CLASSIFIER_TABLE)
                entries[dpid] = [Rule(ANTI_SPOOFING_TABLE, GROUP_MEMBER_PRIORITY, match, instructions, COOKIE)]
            else:
                del self._masks[dpid, match]
            self._reconciler.set_desired_entries(("group member", dpid, match), entries)
