"""Encoders for Open vSwitch's Nicira extension actions and match fields.

Each encoding is the one that Open vSwitch reports in flow statistics, because audits compare rules as bytes.
"""

import socket
import struct
from typing import NamedTuple

from ryu_dcbns.openflow.protocol.entries import POP_VLAN, PUSH_VLAN, encode_field, encode_masked_field, encode_tlv
from ryu_dcbns.openflow.protocol.frames import IPV4

_ACTION_EXPERIMENTER = 0xFFFF
_NICIRA_VENDOR_ID = 0x2320
_MOVE, _RESUBMIT_TABLE, _CONNTRACK, _NAT, _OUTPUT_TRUNCATED, _CLONE, _CONNTRACK_CLEAR = 6, 14, 35, 36, 39, 42, 43
_LEARN_WITH_LIMIT = 45
_LEARN_DELETE_LEARNED = 2
_LEARN_MATCH, _LEARN_LOAD = 0, 1 << 11
_ACTION_PUSH_MPLS, _ACTION_POP_MPLS, _ACTION_SET_FIELD = 19, 20, 25
_MPLS_ETHERTYPE = 0x8847
# Nicira actions use the 16-bit port numbers of OpenFlow 1.0.
_IN_PORT, _TABLE_PORT = 0xFFF8, 0xFFF9
_MAX_FRAME_BYTES = 0xFFFF
_CONNTRACK_COMMIT = 1
_NAT_SOURCE = 1
_NAT_RANGE_IPV4_MIN = 1
_STATE_SOURCE_NAT = 0x40
_FRAGMENT_ANY, _FRAGMENT_LATER = 1, 2

MATCH_FRAGMENT = encode_masked_field("ip_frag", _FRAGMENT_ANY, _FRAGMENT_ANY)
MATCH_FIRST_FRAGMENT = encode_field("ip_frag", _FRAGMENT_ANY)
MATCH_LATER_FRAGMENT = encode_field("ip_frag", _FRAGMENT_ANY | _FRAGMENT_LATER)
MATCH_SOURCE_NAT = encode_masked_field("ct_state", _STATE_SOURCE_NAT, _STATE_SOURCE_NAT)


class _MovableField(NamedTuple):
    nxm_class: int
    number: int
    width: int

    def encode_header(self) -> bytes:
        return struct.pack("!HBB", self.nxm_class, self.number << 1, self.width)


_MOVABLE_FIELDS = {
    "eth_dst": _MovableField(0, 1, 6),
    "eth_src": _MovableField(0, 2, 6),
    "ipv4_src": _MovableField(0, 7, 4),
    "udp_src": _MovableField(0, 11, 2),
    "udp_dst": _MovableField(0, 12, 2),
    "arp_spa": _MovableField(0, 16, 4),
    "arp_tpa": _MovableField(0, 17, 4),
    "reg0": _MovableField(1, 0, 4),
    "reg1": _MovableField(1, 1, 4),
    "reg2": _MovableField(1, 2, 4),
    "reg3": _MovableField(1, 3, 4),
    "reg4": _MovableField(1, 4, 4),
    "arp_sha": _MovableField(1, 17, 6),
    "arp_tha": _MovableField(1, 18, 6),
    "ct_nw_src": _MovableField(1, 120, 4),
    "metadata": _MovableField(0x8000, 2, 8),
}


def _encode_action(subtype: int, body: bytes) -> bytes:
    return encode_tlv(_ACTION_EXPERIMENTER, struct.pack("!IH", _NICIRA_VENDOR_ID, subtype) + body)


def encode_move(source: str, destination: str) -> bytes:
    """Encode an action that copies the whole field `source` into the low bits of `destination`."""
    source_field, destination_field = _MOVABLE_FIELDS[source], _MOVABLE_FIELDS[destination]
    headers = source_field.encode_header() + destination_field.encode_header()
    return _encode_action(_MOVE, struct.pack("!H4x", 8 * source_field.width) + headers)


def encode_clone(actions: bytes) -> bytes:
    """Encode an action that applies pending header changes, then applies `actions` to a copy of the packet."""
    # Open vSwitch inlines a clone unless it has an action such as a truncated output. To OFPP_TABLE, that does nothing.
    no_operation = _encode_action(_OUTPUT_TRUNCATED, struct.pack("!HI", _TABLE_PORT, _MAX_FRAME_BYTES))
    return _encode_action(_CLONE, struct.pack("6x") + no_operation + actions)


def encode_mac_learning(table: int, cookie: int, timeout_s: int, max_count: int) -> bytes:
    """Encode an action that adds a flow to `table`: with this metadata, frames to this source get `reg3` in `reg4`.

    The flows, at most `max_count`, are deleted with the last rule that has this action.
    """
    body = struct.pack("!2xHHQHB5xI4x", timeout_s, 0, cookie, _LEARN_DELETE_LEARNED, table, max_count)
    for kind, *names in (
        (_LEARN_MATCH, "metadata", "metadata"),
        (_LEARN_MATCH, "eth_src", "eth_dst"),
        (_LEARN_LOAD, "reg3", "reg4"),
    ):
        fields = [_MOVABLE_FIELDS[name] for name in names]
        # Each field is followed by a bit offset.
        body += (kind | 8 * fields[0].width).to_bytes(2) + b"".join(
            [each.encode_header() + bytes(2) for each in fields]
        )
    return _encode_action(_LEARN_WITH_LIMIT, body)


def encode_resubmit(table: int) -> bytes:
    """Encode an action that looks the packet up in `table`, which may be the current table."""
    return _encode_action(_RESUBMIT_TABLE, struct.pack("!HB", _IN_PORT, table))


def encode_recirculation(table: int) -> bytes:
    """Encode final actions that pass an IPv4 packet through the datapath again, untracked, starting at `table`."""
    # No action only recirculates, but Open vSwitch must parse a packet again after its last MPLS label is popped.
    push_label = encode_tlv(_ACTION_PUSH_MPLS, _MPLS_ETHERTYPE.to_bytes(2))
    pop_label = encode_tlv(_ACTION_POP_MPLS, IPV4.to_bytes(2))
    return _encode_action(_CONNTRACK_CLEAR, b"") + push_label + pop_label + encode_resubmit(table)


def encode_conntrack(table: int, zone: int, *, source_nat_ip: str | None = None) -> bytes:
    """Encode an action that passes the packet through connection tracking, then continues in `table`.

    Fragments are held until their datagram is complete. A connection is stored only with `source_nat_ip`.
    """
    flags, nested_actions = 0, b""
    if source_nat_ip:
        flags = _CONNTRACK_COMMIT
        nat_body = struct.pack("!2xHH4s", _NAT_SOURCE, _NAT_RANGE_IPV4_MIN, socket.inet_aton(source_nat_ip))
        nested_actions = _encode_action(_NAT, nat_body)
    return _encode_action(_CONNTRACK, struct.pack("!H4xHB5x", flags, zone, table) + nested_actions)


# Lets a packet be output to its ingress port. OpenFlow forbids setting its own `in_port` field, but not Nicira's.
CLEAR_IN_PORT = encode_tlv(_ACTION_SET_FIELD, _MovableField(0, 0, 2).encode_header() + bytes(2))
# Open vSwitch defers header changes until the next output or clone. So this leaves the packet untagged for later
# rules, while their meters count the tag.
COUNT_VLAN_TAG = PUSH_VLAN + encode_clone(b"") + POP_VLAN
