"""An OpenFlow 1.3 switch in memory: flows, meters, groups, barriers and errors.

It decodes messages with os-ken's parser, so it shares no decoding code with the controller.
tests/openflow/test_fake_switch.py compares it with real Open vSwitch. Unlike Open vSwitch, it rejects Nicira
extensions, so the controller gives it the standard OpenFlow 1.3 rules.
"""

import re
import socket
import struct
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from ryu_dcbns.model.function import PORT_NAME_PREFIX, PORT_NUMBERS

FLOW_MOD = struct.Struct("!QQBBHHHIIIH2x")
MAC = re.compile(r"(\w\w:){5}\w\w")
TRANSPORT_NAMES = {6: "tcp", 17: "udp", 132: "sctp"}
ICMP, ICMPV6 = 1, 58
FRAGMENT_MASK = 0x3FFF
RECORDS_PER_REPLY = 20
IPV4_ETHERTYPE, ARP_ETHERTYPE, IPV6_ETHERTYPE = 0x0800, 0x0806, 0x86DD
ETHERNET_FIELD_OFFSETS = {"eth_dst": 0, "eth_src": 6}
# Offsets from the start of the IPv4 or ARP header.
NETWORK_FIELD_OFFSETS = {
    "ipv4_src": 12,
    "ipv4_dst": 16,
    "arp_op": 6,
    "arp_sha": 8,
    "arp_spa": 14,
    "arp_tha": 18,
    "arp_tpa": 24,
}


class OpenFlowError(Exception):
    """Its arguments are the type and the code of an OpenFlow error."""


@lru_cache(1 << 16)
def parse_match(data):
    return tuple(parser.OFPMatch.parser(data, 0).items())


@lru_cache(1 << 16)
def parse_list(item_class, data):
    items, offset = [], 0
    while offset < len(data):
        items.append(item_class.parser(data, offset))
        offset += items[-1].len
    return items


def encode_value(value):
    """Encode a 16-bit integer, a MAC address or an IP address in network byte order."""
    if isinstance(value, int):
        return value.to_bytes(2)
    return bytes.fromhex(value.replace(":", "")) if MAC.fullmatch(value) else ip_address(value).packed


def matches_masked(actual, expected, mask):
    if actual is None:
        return False
    if isinstance(actual, str):
        actual, expected, mask = (int.from_bytes(encode_value(value)) for value in (actual, expected, mask))
    return actual & mask == expected


def uses_only_standard_fields(match):
    offset, length = 4, int.from_bytes(match[2:4])
    while offset < length:
        if int.from_bytes(match[offset : offset + 2]) != ofp.OFPXMC_OPENFLOW_BASIC:
            return False
        offset += 4 + match[offset + 3]
    return True


def parse_transport_fields(traffic_class, protocol, ports):
    fields = {"ip_dscp": traffic_class >> 2, "ip_proto": protocol}
    if protocol in TRANSPORT_NAMES:
        fields |= {f"{TRANSPORT_NAMES[protocol]}_src": ports[0], f"{TRANSPORT_NAMES[protocol]}_dst": ports[1]}
    elif protocol in (ICMP, ICMPV6):
        fields["icmpv4_type" if protocol == ICMP else "icmpv6_type"] = ports[0] >> 8
    return fields


class Packet:
    def __init__(self, frame, in_port, meters=(), path=()):
        self.frame, self.in_port = bytearray(frame), in_port
        # The rates of the meters and the names of the links that it has passed, for assertions.
        self.meters, self.path = list(meters), list(path)

    def copy(self, in_port=None):
        return Packet(self.frame, in_port or self.in_port, self.meters, self.path)

    @property
    def is_tagged(self):
        return self.frame[12:14] == b"\x81\x00"

    def parse_fields(self):
        frame, start = self.frame, 18 if self.is_tagged else 14
        fields = {
            "in_port": self.in_port,
            "eth_dst": frame[:6].hex(":"),
            "eth_src": frame[6:12].hex(":"),
            "eth_type": int.from_bytes(frame[start - 2 : start]),
            "vlan_vid": 0x1000 | int.from_bytes(frame[14:16]) & 0xFFF if self.is_tagged else 0,
            "vlan_pcp": frame[14] >> 5 if self.is_tagged else None,
        }
        if fields["eth_type"] == IPV4_ETHERTYPE and len(frame) >= start + 24:
            tos, fragment, protocol, source, target, *ports = struct.unpack_from("!xB4xHxB2x4s4sHH", frame, start)
            if fragment & FRAGMENT_MASK:
                # Open vSwitch matches the transport fields of every fragment, the first included, as zero.
                ports = [0, 0]
            fields |= parse_transport_fields(tos, protocol, ports)
            fields |= {"ipv4_src": socket.inet_ntoa(source), "ipv4_dst": socket.inet_ntoa(target)}
        elif fields["eth_type"] == IPV6_ETHERTYPE and len(frame) >= start + 44:
            first_word, protocol, source, target, *ports = struct.unpack_from("!H4xBx16s16sHH", frame, start)
            fields |= parse_transport_fields(first_word >> 4 & 0xFF, protocol, ports)
            fields |= {"ipv6_src": str(ip_address(source)), "ipv6_dst": str(ip_address(target))}
        elif fields["eth_type"] == ARP_ETHERTYPE and len(frame) >= start + 28:
            operation, sender_mac, sender_ip, target_mac, target_ip = struct.unpack_from("!6xH6s4s6s4s", frame, start)
            fields |= {"arp_op": operation, "arp_sha": sender_mac.hex(":"), "arp_tha": target_mac.hex(":")}
            fields |= {"arp_spa": socket.inet_ntoa(sender_ip), "arp_tpa": socket.inet_ntoa(target_ip)}
        return fields

    def set_field(self, name, value):
        frame, start = self.frame, 18 if self.is_tagged else 14
        if name in ("vlan_vid", "vlan_pcp"):
            assert self.is_tagged
            tci = int.from_bytes(frame[14:16])
            tci = tci & 0xF000 | value & 0xFFF if name == "vlan_vid" else tci & 0x1FFF | value << 13
            frame[14:16] = tci.to_bytes(2)
        else:
            data = encode_value(value)
            offset = ETHERNET_FIELD_OFFSETS[name] if name.startswith("eth") else start + NETWORK_FIELD_OFFSETS[name]
            frame[offset : offset + len(data)] = data


@dataclass
class Flow:
    table: int
    priority: int
    cookie: int
    match: bytes
    instructions: bytes
    packets: int = 0
    octets: int = 0

    def matches(self, fields):
        for name, value in parse_match(self.match):
            if not (matches_masked(fields.get(name), *value) if type(value) is tuple else fields.get(name) == value):
                return False
        return True

    def get_attribute_values(self, attribute):
        for instruction in parse_list(parser.OFPInstruction, self.instructions):
            for part in (instruction, *getattr(instruction, "actions", ())):
                if hasattr(part, attribute):
                    yield getattr(part, attribute)


@dataclass
class Meter:
    flags: int
    bands: bytes
    # Input packets, input bytes, dropped packets and dropped bytes.
    counts: list = field(default_factory=lambda: [0, 0, 0, 0])

    @property
    def kbps(self):
        return parser.OFPMeterBandHeader.parser(self.bands, 0).rate


class FakeSwitch:
    def __init__(self, dpid, name, max_meters=200_000):
        self.dpid, self.name, self.max_meters = dpid, name, max_meters
        self.ports, self.flows, self.meters, self.groups = {}, {}, {}, {}
        self.outbox = []
        self.rx_packets, self.rx_bytes = Counter(), Counter()
        self.transmit = lambda port, packet: None
        # If set to a message type, the next add or modify message of that type is rejected.
        self.reject_next = None
        self.changes = 0

    def receive(self, data):
        offset = 0
        while offset < len(data):
            _, message_type, length, xid = struct.unpack_from("!BBHI", data, offset)
            try:
                self._handle_message(message_type, xid, data[offset + 8 : offset + length])
            except OpenFlowError as error:
                self._send_message(
                    ofp.OFPT_ERROR, xid, struct.pack("!HH", *error.args) + data[offset : offset + min(length, 64)]
                )
            offset += length

    def set_port(self, port, up):
        self.ports[port] = up
        self._send_message(ofp.OFPT_PORT_STATUS, 0, struct.pack("!B7x", ofp.OFPPR_MODIFY) + self._encode_port(port))

    def process(self, packet, count=1):
        """Pass `packet` through the tables, and count it as `count` identical packets."""
        table, metadata, action_set, octets = 0, 0, [], count * len(packet.frame)
        self.rx_packets[packet.in_port] += count
        self.rx_bytes[packet.in_port] += octets
        while table is not None:
            fields = packet.parse_fields() | {"metadata": metadata}
            matching = [flow for flow in self.flows.values() if flow.table == table and flow.matches(fields)]
            if not matching:
                return
            flow, table = max(matching, key=lambda flow: flow.priority), None
            flow.packets += count
            flow.octets += octets
            for instruction in parse_list(parser.OFPInstruction, flow.instructions):
                if instruction.type == ofp.OFPIT_METER:
                    meter = self.meters[instruction.meter_id]
                    meter.counts[:2] = meter.counts[0] + count, meter.counts[1] + count * len(packet.frame)
                    packet.meters.append(meter.kbps)
                elif instruction.type == ofp.OFPIT_GOTO_TABLE:
                    table = instruction.table_id
                elif instruction.type == ofp.OFPIT_WRITE_METADATA:
                    metadata = instruction.metadata
                elif instruction.type == ofp.OFPIT_APPLY_ACTIONS:
                    self._apply_actions(instruction.actions, packet, flow, count)
                else:
                    action_set = (
                        [*action_set, *instruction.actions] if instruction.type == ofp.OFPIT_WRITE_ACTIONS else []
                    )
        self._apply_actions(action_set, packet, flow, count)

    def _apply_actions(self, actions, packet, flow, count):
        for action in actions:
            if action.type == ofp.OFPAT_SET_FIELD:
                packet.set_field(action.key, action.value)
            elif action.type == ofp.OFPAT_PUSH_VLAN:
                packet.frame[12:12] = b"\x81\x00\x00\x00"
            elif action.type == ofp.OFPAT_POP_VLAN:
                del packet.frame[12:16]
            elif action.type == ofp.OFPAT_GROUP:
                buckets = parse_list(parser.OFPBucket, self.groups[action.group_id][1])
                live_buckets = [bucket for bucket in buckets if self.ports.get(bucket.watch_port)]
                self._apply_actions(live_buckets[0].actions if live_buckets else [], packet.copy(), flow, count)
            elif action.port == ofp.OFPP_CONTROLLER:
                origin = (flow.table, flow.cookie) if flow else (0, 2**64 - 1)
                match = struct.pack("!HHII4x", 1, 12, 0x80000004, packet.in_port)
                header = struct.pack("!IHBBQ", ofp.OFP_NO_BUFFER, len(packet.frame), ofp.OFPR_ACTION, *origin)
                self._send_message(ofp.OFPT_PACKET_IN, 0, header + match + bytes(2) + packet.frame)
            elif action.port != packet.in_port:
                port = packet.in_port if action.port == ofp.OFPP_IN_PORT else action.port
                if self.ports.get(port):
                    self.transmit(port, packet.copy(), count)

    def _send_message(self, message_type, xid, body):
        self.outbox.append(struct.pack("!BBHI", 4, message_type, 8 + len(body), xid) + bytes(body))

    def _handle_message(self, message_type, xid, body):
        if message_type == ofp.OFPT_BARRIER_REQUEST:
            self._send_message(ofp.OFPT_BARRIER_REPLY, xid, b"")
        elif message_type == ofp.OFPT_FEATURES_REQUEST:
            self._send_message(ofp.OFPT_FEATURES_REPLY, xid, struct.pack("!QIBB2xII", self.dpid, 0, 254, 0, 0, 0))
        elif message_type == ofp.OFPT_PACKET_OUT:
            _, in_port, length = struct.unpack_from("!IIH", body)
            self._apply_actions(
                parse_list(parser.OFPAction, body[16 : 16 + length]), Packet(body[16 + length :], in_port), None, 1
            )
        elif message_type == ofp.OFPT_MULTIPART_REQUEST:
            records = self._build_multipart_records(int.from_bytes(body[:2]), body[8:])
            parts = [
                records[start : start + RECORDS_PER_REPLY] for start in range(0, len(records), RECORDS_PER_REPLY)
            ] or [[]]
            for part in parts:
                self._send_message(
                    ofp.OFPT_MULTIPART_REPLY,
                    xid,
                    body[:2] + struct.pack("!H4x", part is not parts[-1]) + b"".join(part),
                )
        else:
            self.changes += 1
            {
                ofp.OFPT_FLOW_MOD: self._handle_flow_mod,
                ofp.OFPT_METER_MOD: self._handle_meter_mod,
                ofp.OFPT_GROUP_MOD: self._handle_group_mod,
            }[message_type](body)

    def _reject_if_requested(self, message_type, *error):
        if self.reject_next == message_type:
            self.reject_next = None
            raise OpenFlowError(*error)

    def _handle_flow_mod(self, body):
        cookie, mask, table, command, _, _, priority, *_ = FLOW_MOD.unpack_from(body)
        end = 40 + (int.from_bytes(body[42:44]) + 7) // 8 * 8
        flow = Flow(table, priority, cookie, body[40:end], body[end:])
        if not uses_only_standard_fields(flow.match):
            raise OpenFlowError(ofp.OFPET_BAD_MATCH, ofp.OFPBMC_BAD_FIELD)
        key = (table, priority, parse_match(flow.match))
        previous = self.flows.get(key)
        if command == ofp.OFPFC_DELETE_STRICT:
            if previous and previous.cookie & mask == cookie & mask:
                del self.flows[key]
            return
        assert command == ofp.OFPFC_ADD
        self._reject_if_requested(ofp.OFPT_FLOW_MOD, ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL)
        if not self.meters.keys() >= set(flow.get_attribute_values("meter_id")):
            raise OpenFlowError(ofp.OFPET_METER_MOD_FAILED, ofp.OFPMMFC_INVALID_METER)
        if not self.groups.keys() >= set(flow.get_attribute_values("group_id")):
            raise OpenFlowError(ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_OUT_GROUP)
        flow.packets, flow.octets = (previous.packets, previous.octets) if previous else (0, 0)
        self.flows[key] = flow

    def _handle_meter_mod(self, body):
        command, flags, number = struct.unpack_from("!HHI", body)
        errors = (
            ofp.OFPET_METER_MOD_FAILED,
            ofp.OFPMMFC_METER_EXISTS,
            ofp.OFPMMFC_UNKNOWN_METER,
            ofp.OFPMMFC_OUT_OF_METERS,
        )
        self._modify_entry(ofp.OFPT_METER_MOD, self.meters, "meter_id", command, number, Meter(flags, body[8:]), errors)

    def _handle_group_mod(self, body):
        command, group_type, number = struct.unpack_from("!HBxI", body)
        errors = (
            ofp.OFPET_GROUP_MOD_FAILED,
            ofp.OFPGMFC_GROUP_EXISTS,
            ofp.OFPGMFC_UNKNOWN_GROUP,
            ofp.OFPGMFC_OUT_OF_GROUPS,
        )
        self._modify_entry(ofp.OFPT_GROUP_MOD, self.groups, "group_id", command, number, (group_type, body[8:]), errors)

    def _modify_entry(self, message_type, entries, attribute, command, number, value, errors):
        error_type, exists_code, unknown_code, exhausted_code = errors
        if command == ofp.OFPMC_DELETE:
            if entries.pop(number, None):
                self.flows = {
                    key: flow for key, flow in self.flows.items() if number not in flow.get_attribute_values(attribute)
                }
            return
        self._reject_if_requested(message_type, error_type, exhausted_code)
        if (number in entries) != (command == ofp.OFPMC_MODIFY):
            raise OpenFlowError(error_type, exists_code if number in entries else unknown_code)
        entries[number] = value

    def _encode_port(self, number):
        name = self.name if number == ofp.OFPP_LOCAL else f"{PORT_NAME_PREFIX * (number in PORT_NUMBERS)}p{number}"
        return struct.pack("!I12x16sII24x", number, name.encode(), 0, not self.ports.get(number))

    def _build_multipart_records(self, multipart_type, body):
        if multipart_type == ofp.OFPMP_DESC:
            return [b"Nicira, Inc.".ljust(1056, b"\0")]
        if multipart_type == ofp.OFPMP_PORT_DESC:
            return [self._encode_port(number) for number in (*self.ports, ofp.OFPP_LOCAL)]
        if multipart_type == ofp.OFPMP_PORT_STATS:
            numbers = [number for number in self.ports if int.from_bytes(body[:4]) in (number, ofp.OFPP_ANY)]
            return [struct.pack("!I4xQ8xQ80x", each, self.rx_packets[each], self.rx_bytes[each]) for each in numbers]
        if multipart_type == ofp.OFPMP_METER_FEATURES:
            return [struct.pack("!IIIBB2x", self.max_meters, 2, 15, 1, 0)]
        if multipart_type == ofp.OFPMP_GROUP_FEATURES:
            return [struct.pack("!6I16x", 15, 0, *[1 << 20] * 4)]
        if multipart_type == ofp.OFPMP_METER_CONFIG:
            return [
                struct.pack("!HHI", 8 + len(meter.bands), meter.flags, number) + meter.bands
                for number, meter in self.meters.items()
            ]
        if multipart_type == ofp.OFPMP_GROUP_DESC:
            return [
                struct.pack("!HBxI", 8 + len(data), group_type, number) + data
                for number, (group_type, data) in self.groups.items()
            ]
        if multipart_type == ofp.OFPMP_METER:
            number = int.from_bytes(body[:4])
            if number not in self.meters:
                raise OpenFlowError(ofp.OFPET_METER_MOD_FAILED, ofp.OFPMMFC_UNKNOWN_METER)
            return [struct.pack("!IH10xQQ8xQQ", number, 56, *self.meters[number].counts)]
        table, cookie, mask = struct.unpack_from("!B15xQQ", body)
        flows = [
            flow
            for flow in self.flows.values()
            if flow.cookie & mask == cookie & mask
            and table in (flow.table, ofp.OFPTT_ALL)
            and all(field in parse_match(flow.match) for field in parse_match(body[32:]))
        ]
        if multipart_type == ofp.OFPMP_AGGREGATE:
            return [struct.pack("!Q8xI4x", sum(flow.packets for flow in flows), len(flows))]
        assert multipart_type == ofp.OFPMP_FLOW
        return [
            struct.pack(
                "!HB9xH10xQQQ",
                48 + len(flow.match) + len(flow.instructions),
                flow.table,
                flow.priority,
                flow.cookie,
                flow.packets,
                flow.octets,
            )
            + flow.match
            + flow.instructions
            for flow in flows
        ]
