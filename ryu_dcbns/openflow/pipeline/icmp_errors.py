"""Translates ICMP errors that are sent to a slice's address.

An ICMP error quotes the header of the packet that caused it, and its receiver finds the socket by that header.
OpenFlow cannot rewrite the quoted header, so these packets go through the controller.
"""

import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Network

from ryu_dcbns.model.classifier import IP_PROTOCOLS
from ryu_dcbns.model.connection import Connection, Endpoint, SwitchPort
from ryu_dcbns.openflow.pipeline.tables import BEST_EFFORT_TABLE, CLASSIFIER_TABLE, ICMP_ERROR_PRIORITY
from ryu_dcbns.openflow.protocol.entries import (
    Rule,
    apply_actions,
    encode_goto_table,
    encode_mac,
    encode_match,
    encode_network_field,
    set_field,
)
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC, IPV4
from ryu_dcbns.openflow.protocol.ownership import COOKIE

# Destination unreachable (port unreachable and fragmentation needed included), time exceeded, parameter problem.
ERROR_TYPES = (3, 11, 12)
POOL_PRIORITY, CONTROLLER_MAC_PRIORITY = ICMP_ERROR_PRIORITY, ICMP_ERROR_PRIORITY + 10
# No host has this address, so the best-effort table sends the frame to the controller through the port's meter.
RELAY_MAC = "0e:dc:b5:00:01:1c"

_RELAY_MAC_BYTES = encode_mac(RELAY_MAC)
_ETHERNET_HEADER_BYTES, _MIN_IP_HEADER_BYTES, _ICMP_HEADER_BYTES = 14, 20, 8
_IP_CHECKSUM, _IP_SOURCE, _IP_DESTINATION, _IP_ADDRESSES = slice(10, 12), slice(12, 16), slice(16, 20), slice(12, 20)
_IP_TOTAL_LENGTH, _IP_FRAGMENT, _IP_PROTOCOL = slice(2, 4), slice(6, 8), 9
_FRAGMENT_OFFSET_MASK = 0x1FFF
_ICMP_CHECKSUM = slice(2, 4)
# The transport checksums that cover the IP addresses, by protocol number.
_TRANSPORT_CHECKSUMS = {IP_PROTOCOLS["tcp"]: slice(16, 18), IP_PROTOCOLS["udp"]: slice(6, 8)}
_CHECKSUM_MODULUS = 0xFFFF


def build_icmp_error_rules(pool: IPv4Network) -> list[Rule]:
    """Build the rules that send the controller every ICMP error that is addressed to a slice."""
    instructions = apply_actions(set_field("eth_dst", RELAY_MAC)) + encode_goto_table(BEST_EFFORT_TABLE)
    destinations = {
        POOL_PRIORITY: encode_match(eth_type=IPV4) + encode_network_field("ipv4_dst", pool),
        # An address outside the pool is on the host's own subnet, and resolves to this MAC address.
        CONTROLLER_MAC_PRIORITY: encode_match(eth_dst=CONTROLLER_MAC, eth_type=IPV4),
    }
    return [
        Rule(
            CLASSIFIER_TABLE,
            priority,
            fields + encode_match(ip_proto=IP_PROTOCOLS["icmp"], icmpv4_type=icmp_type),
            instructions,
            COOKIE,
        )
        for priority, fields in destinations.items()
        for icmp_type in ERROR_TYPES
    ]


def is_relayed_icmp_error(frame: bytes) -> bool:
    return frame.startswith(_RELAY_MAC_BYTES)


def translate_icmp_error(
    frame: bytes, ingress_port: SwitchPort, get_connection: Callable[[str], Connection | None]
) -> tuple[Endpoint, bytes] | None:
    """Return the endpoint that caused the error, and the frame to send it.

    Return `None` if `frame` is malformed, or does not quote a packet that the slice delivered to `ingress_port`.
    """
    packet = frame[_ETHERNET_HEADER_BYTES:]
    header, message = _split_ip_packet(packet[: int.from_bytes(packet[_IP_TOTAL_LENGTH])])
    quoted_header, quoted_payload = _split_ip_packet(message[_ICMP_HEADER_BYTES:])
    if not quoted_header or _sum_words(message) or header[_IP_PROTOCOL] != IP_PROTOCOLS["icmp"]:
        return None
    address = header[_IP_DESTINATION]
    connection = get_connection(socket.inet_ntoa(address))
    if connection is None or message[0] not in ERROR_TYPES or quoted_header[_IP_SOURCE] != address:
        return None
    for reporter, originator in (connection.ends, connection.ends[::-1]):
        reporter_ip, originator_ip = socket.inet_aton(reporter.ip), socket.inet_aton(originator.ip)
        if reporter.switch_port != ingress_port or quoted_header[_IP_DESTINATION] != reporter_ip:
            continue
        _set_addresses(quoted_header, quoted_payload, originator_ip + address)
        message[_ICMP_HEADER_BYTES:] = quoted_header + quoted_payload
        _set_checksum(message, _ICMP_CHECKSUM)
        # A router between the switch and the endpoint keeps its own source address.
        source_ip = address if header[_IP_SOURCE] == reporter_ip else header[_IP_SOURCE]
        _set_addresses(header, message, bytes(source_ip) + originator_ip)
        ethernet_header = encode_mac(originator.mac) + encode_mac(CONTROLLER_MAC) + struct.pack("!H", IPV4)
        return originator, ethernet_header + header + message
    return None


def _split_ip_packet(packet: bytes | bytearray) -> tuple[bytearray, bytearray]:
    """Return the header and the payload, both empty if the header is truncated."""
    header_length = 4 * (packet[0] & 0xF) if packet else 0
    if not _MIN_IP_HEADER_BYTES <= header_length <= len(packet):
        return bytearray(), bytearray()
    return bytearray(packet[:header_length]), bytearray(packet[header_length:])


def _set_addresses(header: bytearray, payload: bytearray, addresses: bytes) -> None:
    """Set the source and destination in `header`, and update its checksum and the one in `payload`, if present."""
    field = _TRANSPORT_CHECKSUMS.get(header[_IP_PROTOCOL])
    is_first_fragment = not int.from_bytes(header[_IP_FRAGMENT]) & _FRAGMENT_OFFSET_MASK
    # A UDP checksum of zero means that there is none.
    if field and is_first_fragment and len(payload) >= field.stop and any(payload[field]):
        checksum = _sum_words(payload[field] + header[_IP_ADDRESSES]) - _sum_words(addresses)
        payload[field] = (checksum % _CHECKSUM_MODULUS or _CHECKSUM_MODULUS).to_bytes(2)
    header[_IP_ADDRESSES] = addresses
    _set_checksum(header, _IP_CHECKSUM)


def _set_checksum(data: bytearray, field: slice) -> None:
    data[field] = bytes(2)
    data[field] = (-_sum_words(data) % _CHECKSUM_MODULUS).to_bytes(2)


def _sum_words(data: bytes | bytearray) -> int:
    """Return the ones' complement sum of the 16-bit words in `data`, which is zero if its checksum is valid."""
    return int.from_bytes(data + bytes(len(data) % 2)) % _CHECKSUM_MODULUS
