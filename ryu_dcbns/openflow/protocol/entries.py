"""Rules, meters and groups, with their matches, instructions and actions encoded in OpenFlow 1.3 wire format.

Ryu takes about 65 µs to build and serialise a flow-mod, and longer to parse one. As bytes, a rule takes a few
microseconds to build, and an audit compares it directly with the switch's copy.
"""

import socket
import struct
from collections.abc import Callable
from functools import cache, partial
from ipaddress import IPv4Network, IPv6Network
from typing import Any, NamedTuple

IN_PORT = 0xFFFFFFF8
CONTROLLER = 0xFFFFFFFD
LOCAL_PORT = 0xFFFFFFFE
MAX_PHYSICAL_PORT = 0xFFFFFF00
ANY = 0xFFFFFFFF
# OFPVID_PRESENT: set in `vlan_vid` if the frame has a VLAN tag.
VLAN_PRESENT = 0x1000

_ACTION_OUTPUT, _ACTION_PUSH_VLAN, _ACTION_POP_VLAN, _ACTION_GROUP, _ACTION_SET_FIELD = 0, 17, 18, 22, 25
_GOTO_TABLE, _WRITE_METADATA, _WRITE_ACTIONS, _APPLY_ACTIONS, _METER = 1, 2, 3, 4, 6
_METER_FLAG_KBPS, _METER_FLAG_BURST, _METER_FLAG_STATS = 1, 4, 8
_METER_BAND_DROP = 1
_GROUP_FAST_FAILOVER = 3
_VLAN_ETHERTYPE = 0x8100
# OFPCML_NO_BUFFER: send the whole packet to the controller.
_NO_BUFFER = 0xFFFF
_MAX_UINT32, _MAX_UINT64 = 2**32 - 1, 2**64 - 1

_TLV_HEADER = struct.Struct("!HH")
_SET_FIELD = struct.Struct("!HH12s")
_INSTRUCTION = struct.Struct("!HHI")
_METADATA_INSTRUCTION = struct.Struct("!HH4xQQ")
_METER_BAND = struct.Struct("!HHII4x")
_BUCKET = struct.Struct("!H2xII4x")


class Rule(NamedTuple):
    table: int
    priority: int
    match: bytes
    instructions: bytes
    cookie: int

    @property
    def key(self) -> Key:
        return self[:3]


class Meter(NamedTuple):
    id: int
    flags: int
    bands: bytes

    @property
    def key(self) -> Key:
        return ("meter", self.id)


class Group(NamedTuple):
    id: int
    group_type: int
    buckets: bytes

    @property
    def key(self) -> Key:
        return ("group", self.id)


Entry = Rule | Meter | Group
# Identifies an entry on a switch: a rule by table, priority and match, and a meter or group by id.
Key = tuple[Any, ...]


def encode_mac(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


_U8, _U16, _U32, _U64 = (struct.Struct(layout).pack for layout in ("!B", "!H", "!I", "!Q"))
_encode_ipv6 = partial(socket.inet_pton, socket.AF_INET6)

# OXM field number, width and encoder. A field comes after its prerequisites, as OpenFlow requires.
_BASIC_FIELDS: dict[str, tuple[int, int, Callable[[Any], bytes]]] = {
    "in_port": (0, 4, _U32),
    "metadata": (2, 8, _U64),
    "eth_src": (4, 6, encode_mac),
    "eth_dst": (3, 6, encode_mac),
    "eth_type": (5, 2, _U16),
    "vlan_vid": (6, 2, _U16),
    "vlan_pcp": (7, 1, _U8),
    "ipv4_src": (11, 4, socket.inet_aton),
    "ipv4_dst": (12, 4, socket.inet_aton),
    "ipv6_src": (26, 16, _encode_ipv6),
    "ipv6_dst": (27, 16, _encode_ipv6),
    "ip_dscp": (8, 1, _U8),
    "ip_proto": (10, 1, _U8),
    "tcp_src": (13, 2, _U16),
    "tcp_dst": (14, 2, _U16),
    "udp_src": (15, 2, _U16),
    "udp_dst": (16, 2, _U16),
    "sctp_src": (17, 2, _U16),
    "sctp_dst": (18, 2, _U16),
    "icmpv4_type": (19, 1, _U8),
    "icmpv6_type": (29, 1, _U8),
    "arp_op": (21, 2, _U16),
    "arp_spa": (22, 4, socket.inet_aton),
    "arp_tpa": (23, 4, socket.inet_aton),
    "arp_sha": (24, 6, encode_mac),
    "arp_tha": (25, 6, encode_mac),
}
# Nicira extension fields, which only Open vSwitch is expected to accept. They sort after the standard fields.
_NICIRA_FIELDS: dict[str, tuple[int, int, Callable[[Any], bytes]]] = {
    "ip_frag": (26, 1, _U8),
    "reg0": (0, 4, _U32),
    "reg1": (1, 4, _U32),
    "reg2": (2, 4, _U32),
    "reg3": (3, 4, _U32),
    "reg4": (4, 4, _U32),
    "pkt_mark": (33, 4, _U32),
    "ct_state": (105, 4, _U32),
    "ct_zone": (106, 2, _U16),
}
_OXM_CLASS_BASIC, _OXM_CLASS_NICIRA = 0x8000, 0x0001
_OXM_HEADER = struct.Struct("!HBB")
_OXM_HAS_MASK = 1
_ENCODERS = {
    name: (_OXM_HEADER.pack(oxm_class, number << 1, width), encode)
    for oxm_class, fields in ((_OXM_CLASS_BASIC, _BASIC_FIELDS), (_OXM_CLASS_NICIRA, _NICIRA_FIELDS))
    for name, (number, width, encode) in fields.items()
}
_RANK_BY_NAME = {name: rank for rank, name in enumerate(_ENCODERS)}
# Keyed by the first three bytes of the OXM header: the class, the field number and the mask bit.
_RANK_BY_HEADER = {
    header[:2] + bytes([header[2] | mask_bit]): rank
    for rank, (header, _) in enumerate(_ENCODERS.values())
    for mask_bit in (0, _OXM_HAS_MASK)
}


def encode_field(name: str, value: object) -> bytes:
    header, encode = _ENCODERS[name]
    return header + encode(value)


def encode_masked_field(name: str, value: object, mask: object) -> bytes:
    """Encode a match on the bits of `mask`, which must not be all ones: a switch reports that as an exact match."""
    header, encode = _ENCODERS[name]
    oxm_class, number, width = _OXM_HEADER.unpack(header)
    return _OXM_HEADER.pack(oxm_class, number | _OXM_HAS_MASK, 2 * width) + encode(value) + encode(mask)


def encode_network_field(name: str, network: IPv4Network | IPv6Network) -> bytes:
    """Encode a match on every address in `network`, as a switch reports it."""
    if not network.prefixlen:
        return b""
    if network.prefixlen == network.max_prefixlen:
        return encode_field(name, str(network.network_address))
    return encode_masked_field(name, str(network.network_address), str(network.netmask))


MATCH_ANY_VLAN = encode_masked_field("vlan_vid", VLAN_PRESENT, VLAN_PRESENT)


def encode_match(**fields: object) -> bytes:
    return b"".join([encode_field(name, fields[name]) for name in sorted(fields, key=_RANK_BY_NAME.__getitem__)])


def split_match(fields: bytes) -> list[bytes]:
    """Split an encoded match into its OXM fields."""
    parts, offset = [], 0
    while offset < len(fields):
        # The last byte of the header is the length of the value.
        value_offset = offset + _OXM_HEADER.size
        end = value_offset + fields[value_offset - 1]
        parts.append(fields[offset:end])
        offset = end
    return parts


def normalize_match(fields: bytes) -> bytes:
    """Sort the fields of an encoded match into this module's order, since a switch may report them in any order."""
    return b"".join(sorted(split_match(fields), key=lambda part: _RANK_BY_HEADER.get(part[:3], len(_ENCODERS))))


def encode_tlv(type_code: int, body: bytes) -> bytes:
    """Encode an action or instruction: its type, its length, and `body` padded to a multiple of 8 bytes."""
    padded_length = (_TLV_HEADER.size + len(body) + 7) // 8 * 8
    return (_TLV_HEADER.pack(type_code, padded_length) + body).ljust(padded_length, b"\0")


PUSH_VLAN = encode_tlv(_ACTION_PUSH_VLAN, _U16(_VLAN_ETHERTYPE))
POP_VLAN = encode_tlv(_ACTION_POP_VLAN, b"")


@cache
def encode_output(port: int) -> bytes:
    max_length = _NO_BUFFER if port == CONTROLLER else 0
    return encode_tlv(_ACTION_OUTPUT, _U32(port) + _U16(max_length))


def set_field(name: str, value: object) -> bytes:
    return _SET_FIELD.pack(_ACTION_SET_FIELD, _SET_FIELD.size, encode_field(name, value))


def encode_group_action(group_id: int) -> bytes:
    return encode_tlv(_ACTION_GROUP, _U32(group_id))


# A rule must list its instructions in execution order: meter, apply-actions, write-actions, write-metadata,
# goto-table.
def encode_meter_instruction(meter_id: int) -> bytes:
    return _INSTRUCTION.pack(_METER, _INSTRUCTION.size, meter_id)


def apply_actions(actions: bytes) -> bytes:
    return _INSTRUCTION.pack(_APPLY_ACTIONS, _INSTRUCTION.size + len(actions), 0) + actions


def write_actions(actions: bytes) -> bytes:
    return _INSTRUCTION.pack(_WRITE_ACTIONS, _INSTRUCTION.size + len(actions), 0) + actions


def write_metadata(value: int) -> bytes:
    return _METADATA_INSTRUCTION.pack(_WRITE_METADATA, _METADATA_INSTRUCTION.size, value, _MAX_UINT64)


def encode_goto_table(table: int) -> bytes:
    return encode_tlv(_GOTO_TABLE, _U8(table))


def build_drop_meter(meter_id: int, kbps: float, burst_kbit: float) -> Meter:
    """Build a meter that drops traffic above `kbps`. The rate and the burst size are clamped to 1 .. 2**32 - 1."""
    rate, burst_size = min(round(kbps) or 1, _MAX_UINT32), min(round(burst_kbit) or 1, _MAX_UINT32)
    band = _METER_BAND.pack(_METER_BAND_DROP, _METER_BAND.size, rate, burst_size)
    return Meter(meter_id, _METER_FLAG_KBPS | _METER_FLAG_BURST | _METER_FLAG_STATS, band)


def build_failover_group(group_id: int, *buckets: tuple[int, bytes]) -> Group:
    """Build a fast-failover group, which applies the first (watch port, actions) bucket whose port is up."""
    encoded_buckets = [
        _BUCKET.pack(_BUCKET.size + len(actions), watch_port, ANY) + actions for watch_port, actions in buckets
    ]
    return Group(group_id, _GROUP_FAST_FAILOVER, b"".join(encoded_buckets))
