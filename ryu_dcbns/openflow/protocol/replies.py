"""OpenFlow 1.3 messages from a switch. Each function takes a body, without its headers."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ryu_dcbns.openflow.protocol.entries import ANY, Group, Meter, Rule, split_match

_RULE = struct.Struct("!HB9xHHH6xQQQ2xH")
_PORT = struct.Struct("!I4x6s2x16sII24x")
_IN_PORT_FIELD = b"\x80\x00\x00\x04"
_REQUIRED_METER_FLAGS = {"burst size (OFPMF_BURST)": 4, "statistics (OFPMF_STATS)": 8}
_ERROR_TYPES = {1: "request", 2: "action", 3: "instruction", 4: "match", 5: "rule", 6: "group", 12: "meter"}
_ERROR_CAUSES = {
    (5, 1): "its table is full",
    (5, 2): "it has too few tables",
    (3, 2): "it has too few tables",
    (6, 3): "it is out of groups",
    (12, 10): "it is out of meters",
}


class Port(NamedTuple):
    number: int
    name: str
    up: bool


class PacketIn(NamedTuple):
    table: int
    cookie: int
    port: int
    frame: bytes


class MeterStats(NamedTuple):
    packets: int
    octets: int
    dropped_packets: int
    dropped_octets: int


def describe_error(body: bytes) -> str:
    kind, code = struct.unpack_from("!HH", body)
    cause = _ERROR_CAUSES.get((kind, code), f"OpenFlow error type {kind}, code {code}")
    subject = _ERROR_TYPES.get(kind, "message")
    return f"rejected {'an' if subject[0] in 'aeiou' else 'a'} {subject}: {cause}"


def parse_packet_in(body: bytes) -> PacketIn:
    table, cookie, length = struct.unpack_from("!BQ2xH", body, 7)
    frame = body[16 + (length + 7) // 8 * 8 + 2 :]
    for field in split_match(body[20 : 16 + length]):
        if field.startswith(_IN_PORT_FIELD):
            return PacketIn(table, cookie, int.from_bytes(field[4:]), frame)
    return PacketIn(table, cookie, ANY, frame)


def parse_ports(body: bytes) -> Iterator[Port]:
    for number, _, name, config, state in _PORT.iter_unpack(body):
        yield Port(number, name.split(b"\0")[0].decode(errors="replace"), not (config | state) & 1)


def parse_port_status(body: bytes) -> tuple[Port, bool]:
    """Return the port, and whether it was deleted."""
    return next(parse_ports(body[8:])), body[0] == 1


def parse_flow_counters(body: bytes) -> Iterator[tuple[Rule, int, int]]:
    """Yield each rule with its packet and byte counts.

    A rule with a timeout is given invalid instructions, so that audits replace it.
    """
    offset = 0
    while offset < len(body):
        length, table, priority, idle, hard, cookie, packets, octets, match_length = _RULE.unpack_from(body, offset)
        start = offset + 48
        instructions = b"?" if idle or hard else body[start + (match_length + 7) // 8 * 8 : offset + length]
        yield Rule(table, priority, body[start + 4 : start + match_length], instructions, cookie), packets, octets
        offset += max(length, _RULE.size)


def parse_aggregate_stats(body: bytes) -> tuple[int, int]:
    """Return the packet count and the rule count."""
    return struct.unpack_from("!Q8xI", body)


def _parse_records(body: bytes, layout: str) -> Iterator[tuple[int, int, bytes]]:
    offset = 0
    while offset < len(body):
        length, kind, number = struct.unpack_from(layout, body, offset)
        yield number, kind, body[offset + 8 : offset + length]
        offset += max(length, 8)


def parse_meter_configs(body: bytes) -> Iterator[Meter]:
    return (Meter(*record) for record in _parse_records(body, "!HHI"))


def parse_group_descriptions(body: bytes) -> Iterator[Group]:
    return (Group(*record) for record in _parse_records(body, "!HBxI"))


def parse_meter_stats(body: bytes) -> MeterStats:
    return MeterStats(*struct.unpack_from("!16xQQ8xQQ", body))


def parse_tx_bytes(body: bytes) -> dict[int, int]:
    """Transmitted bytes by port number."""
    return dict(struct.iter_unpack("!I28xQ72x", body))


def parse_rx_bytes(body: bytes) -> dict[int, int]:
    """Received bytes by port number."""
    return dict(struct.iter_unpack("!I20xQ80x", body))


def parse_rx_packets(body: bytes) -> tuple[int, int]:
    """Return the received and the dropped packets of the first port in `body`."""
    return struct.unpack_from("!8xQ24xQ", body)


def parse_connection_ids(features: bytes) -> tuple[int, int]:
    """Return the dpid and the auxiliary id, which is 0 on a main connection."""
    return struct.unpack_from("!Q5xB", features)


def parse_table_count(features: bytes) -> int:
    return features[12]


def parse_meter_count(features: bytes) -> int:
    """How many meters the switch has that can drop what exceeds a rate in kbit/s."""
    count, band_types, capabilities = struct.unpack_from("!III", features)
    return count if band_types & 2 and capabilities & 1 else 0


def parse_missing_meter_flags(features: bytes) -> tuple[str, ...]:
    """Return the names of the flags, other than the rate unit, that the controller sets and the switch lacks."""
    (capabilities,) = struct.unpack_from("!8xI", features)
    return tuple(name for name, flag in _REQUIRED_METER_FLAGS.items() if not capabilities & flag)


def parse_failover_group_count(features: bytes) -> int:
    types, count = struct.unpack_from("!I16xI", features)
    return count if types & 8 else 0
