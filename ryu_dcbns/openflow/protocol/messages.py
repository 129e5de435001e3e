"""Builds OpenFlow 1.3 messages to a switch, each as a type and a body. The channel adds the header."""

import struct
from functools import cache

from ryu_dcbns.openflow.protocol.entries import ANY, CONTROLLER, Entry, Meter, Rule, encode_output
from ryu_dcbns.openflow.protocol.ownership import COOKIE, COOKIE_MASK

VERSION = 4
HEADER = struct.Struct("!BBHI")
_EXACT_COOKIE_MASK = 2**64 - 1
_ALL_TABLES = 0xFF


class MessageType:
    """OpenFlow message types. Plain integers, because an enum member takes several times as long to read."""

    HELLO = 0
    ERROR = 1
    FEATURES_REQUEST = 5
    FEATURES_REPLY = 6
    PACKET_IN = 10
    PORT_STATUS = 12
    PACKET_OUT = 13
    FLOW_MOD = 14
    GROUP_MOD = 15
    MULTIPART_REQUEST = 18
    MULTIPART_REPLY = 19
    BARRIER_REQUEST = 20
    BARRIER_REPLY = 21
    METER_MOD = 29


Message = tuple[int, bytes]

_MATCH_TYPE_OXM = 1
_MATCH_HEADER_BYTES = 4
_COMMAND_ADD, _COMMAND_MODIFY, _COMMAND_DELETE, _COMMAND_DELETE_STRICT = 0, 1, 2, 4
_FLOW_STATS, _AGGREGATE_STATS, _PORT_STATS, _GROUP_DESCRIPTIONS, _GROUP_FEATURES = 1, 2, 4, 7, 8
_METER_STATS, _METER_CONFIGS, _METER_FEATURES, _PORT_DESCRIPTIONS = 9, 10, 11, 13
_ID_FILTER = struct.Struct("!I4x")


def _build_multipart_request(multipart_type: int, body: bytes = b"") -> Message:
    return MessageType.MULTIPART_REQUEST, struct.pack("!H6x", multipart_type) + body


BARRIER_REQUEST: Message = (MessageType.BARRIER_REQUEST, b"")
FEATURES_REQUEST: Message = (MessageType.FEATURES_REQUEST, b"")
SWITCH_DESCRIPTION_REQUEST = _build_multipart_request(0)
PORT_STATS_REQUEST = _build_multipart_request(_PORT_STATS, _ID_FILTER.pack(ANY))
GROUP_DESCRIPTIONS_REQUEST = _build_multipart_request(_GROUP_DESCRIPTIONS)
GROUP_FEATURES_REQUEST = _build_multipart_request(_GROUP_FEATURES)
METER_CONFIGS_REQUEST = _build_multipart_request(_METER_CONFIGS, _ID_FILTER.pack(ANY))
METER_FEATURES_REQUEST = _build_multipart_request(_METER_FEATURES)
PORT_DESCRIPTIONS_REQUEST = _build_multipart_request(_PORT_DESCRIPTIONS)


@cache
def _get_flow_mod_struct(fields_length: int) -> struct.Struct:
    """Return the layout of a flow-mod up to its instructions, with zero timeouts and flags and a padded match."""
    return struct.Struct(f"!QQBB4xHIII4xHH{fields_length}s{-(_MATCH_HEADER_BYTES + fields_length) % 8}x")


def _encode_flow_mod(rule: Rule, command: int, cookie_mask: int) -> bytes:
    """Encode a flow-mod without its instructions."""
    table, priority, fields, _, cookie = rule
    match_length = _MATCH_HEADER_BYTES + len(fields)
    return _get_flow_mod_struct(len(fields)).pack(
        cookie, cookie_mask, table, command, priority, ANY, ANY, ANY, _MATCH_TYPE_OXM, match_length, fields
    )


def build_add_message(entry: Entry, *, exists: bool) -> Message:
    """Add `entry`, or modify it if it `exists`. An added rule atomically replaces one with the same key."""
    if isinstance(entry, Rule):
        return MessageType.FLOW_MOD, _encode_flow_mod(entry, _COMMAND_ADD, 0) + entry.instructions
    command = _COMMAND_MODIFY if exists else _COMMAND_ADD
    if isinstance(entry, Meter):
        return MessageType.METER_MOD, struct.pack("!HHI", command, entry.flags, entry.id) + entry.bands
    return MessageType.GROUP_MOD, struct.pack("!HBxI", command, entry.group_type, entry.id) + entry.buckets


def build_delete_message(entry: Entry) -> Message:
    if isinstance(entry, Rule):
        return MessageType.FLOW_MOD, _encode_flow_mod(entry, _COMMAND_DELETE_STRICT, COOKIE_MASK)
    message_type = MessageType.METER_MOD if isinstance(entry, Meter) else MessageType.GROUP_MOD
    return message_type, struct.pack("!H2xI", _COMMAND_DELETE, entry.id)


def build_packet_out(frame: bytes, *ports: int) -> Message:
    return build_packet_out_with_actions(b"".join(map(encode_output, ports)), frame)


def build_packet_out_with_actions(actions: bytes, frame: bytes) -> Message:
    return MessageType.PACKET_OUT, struct.pack("!IIH6x", ANY, CONTROLLER, len(actions)) + actions + frame


def _encode_flow_filter(cookie: int, cookie_mask: int, table: int, fields: bytes = b"") -> bytes:
    length = _MATCH_HEADER_BYTES + len(fields)
    header = struct.pack("!B3xII4xQQHH", table, ANY, ANY, cookie, cookie_mask, _MATCH_TYPE_OXM, length)
    return header + fields + bytes(-length % 8)


def build_flow_stats_request(cookie: int, mask: int = _EXACT_COOKIE_MASK, table: int = _ALL_TABLES) -> Message:
    return _build_multipart_request(_FLOW_STATS, _encode_flow_filter(cookie, mask, table))


def build_aggregate_stats_request(table: int, fields: bytes = b"") -> Message:
    """Request the totals of this app's rules in `table` whose match includes `fields`."""
    return _build_multipart_request(_AGGREGATE_STATS, _encode_flow_filter(COOKIE, COOKIE_MASK, table, fields))


def build_port_stats_request(port: int) -> Message:
    return _build_multipart_request(_PORT_STATS, _ID_FILTER.pack(port))


def build_meter_stats_request(meter_id: int) -> Message:
    return _build_multipart_request(_METER_STATS, _ID_FILTER.pack(meter_id))
