"""Parses and builds the Ethernet frames that the controller exchanges with hosts."""

import hashlib
import socket
import struct
from typing import NamedTuple

from ryu_dcbns.openflow.protocol.entries import encode_mac

# The destination of probes for a VLAN endpoint, which the last switch returns to the controller.
PROBE_SINK_MAC = "0e:dc:b5:00:00:02"
IPV4, ARP, IPV6 = 0x0800, 0x0806, 0x86DD
# Locally administered. Every slice's address resolves to it.
CONTROLLER_MAC = "0e:dc:b5:00:00:01"
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"
UNSPECIFIED_IP = "0.0.0.0"
TCP, UDP, ICMPV6 = 6, 17, 58
# IANA has not assigned this port. A route probe and its reply use it as both source and destination.
ROUTE_PROBE_PORT = 4

_ETHERNET = struct.Struct("!6s6sH")
_ARP = struct.Struct("!6sH6s4s6s4s")
_ARP_FOR_IPV4 = struct.pack("!HHBB", 1, IPV4, 6, 4)
_ARP_REQUEST, _ARP_REPLY = 1, 2
_IPV4_HEADER = struct.Struct("!BxH4xBBH4s4s")
_IPV4_WITHOUT_OPTIONS, _DEFAULT_TTL = 0x45, 64
_TCP_HEADER = struct.Struct("!HHIIH2xH2x")
_TCP_ACK_WITHOUT_OPTIONS = 0x5010
_DHCP_REQUEST_PORTS = struct.pack("!HH", 68, 67)
_ROUTE_PROBE_PORTS = struct.pack("!HH", ROUTE_PROBE_PORT, ROUTE_PROBE_PORT)


class Frame(NamedTuple):
    """The addresses in a frame. The IP addresses are `None` unless it is ARP or IPv4."""

    destination_mac: str
    source_mac: str
    ethertype: int
    source_ip: str | None = None
    destination_ip: str | None = None
    is_arp_request: bool = False


def parse_frame(data: bytes) -> Frame | None:
    """Return `None` if `data` is truncated, or is ARP whose sender MAC address differs from its Ethernet source."""
    if len(data) < _ETHERNET.size:
        return None
    destination, source, ethertype = _ETHERNET.unpack_from(data)
    ethernet_fields = (destination.hex(":"), source.hex(":"), ethertype)
    if ethertype == IPV4:
        return (
            Frame(*ethernet_fields, socket.inet_ntoa(data[26:30]), socket.inet_ntoa(data[30:34]))
            if len(data) >= 34
            else None
        )
    if ethertype != ARP:
        return Frame(*ethernet_fields)
    if len(data) < _ETHERNET.size + _ARP.size:
        return None
    address_types, operation, sender, sender_ip, _, target_ip = _ARP.unpack_from(data, _ETHERNET.size)
    if address_types != _ARP_FOR_IPV4 or sender != source:
        return None
    return Frame(*ethernet_fields, socket.inet_ntoa(sender_ip), socket.inet_ntoa(target_ip), operation == _ARP_REQUEST)


def is_multicast(mac: str) -> bool:
    return bool(int(mac[:2], 16) & 1)


def _build_arp(operation: int, sender_mac: str, sender_ip: str, target_mac: str, target_ip: str) -> bytes:
    sender, target = encode_mac(sender_mac), encode_mac(target_mac)
    body = _ARP.pack(
        _ARP_FOR_IPV4,
        operation,
        sender,
        socket.inet_aton(sender_ip),
        bytes(6) if operation == _ARP_REQUEST else target,
        socket.inet_aton(target_ip),
    )
    return _ETHERNET.pack(target, sender, ARP) + body


def build_arp_probe(ip: str) -> bytes:
    """Build a request from 0.0.0.0 (RFC 5227), which a host on any subnet answers without caching the sender."""
    return _build_arp(_ARP_REQUEST, CONTROLLER_MAC, UNSPECIFIED_IP, BROADCAST_MAC, ip)


def build_arp_reply(ip: str, mac: str, requester_ip: str, requester_mac: str) -> bytes:
    return _build_arp(_ARP_REPLY, mac, ip, requester_mac, requester_ip)


def build_gratuitous_arp(ip: str, mac: str) -> bytes:
    return _build_arp(_ARP_REQUEST, mac, ip, BROADCAST_MAC, ip)


def build_route_probe(destination_mac: str, source_ip: str, destination_ip: str, nonce: int) -> bytes:
    """Build a TCP ACK. Both it and the RST that answers it have `nonce` as their sequence number."""
    source, destination = socket.inet_aton(source_ip), socket.inet_aton(destination_ip)
    tcp_fields = (ROUTE_PROBE_PORT, ROUTE_PROBE_PORT, nonce, nonce, _TCP_ACK_WITHOUT_OPTIONS)
    pseudo_header = source + destination + struct.pack("!HH", TCP, _TCP_HEADER.size)
    segment = _TCP_HEADER.pack(*tcp_fields, _compute_checksum(pseudo_header + _TCP_HEADER.pack(*tcp_fields, 0)))
    ip_fields = (_IPV4_WITHOUT_OPTIONS, _IPV4_HEADER.size + len(segment), _DEFAULT_TTL, TCP)
    ip_checksum = _compute_checksum(_IPV4_HEADER.pack(*ip_fields, 0, source, destination))
    ethernet_header = _ETHERNET.pack(encode_mac(destination_mac), encode_mac(CONTROLLER_MAC), IPV4)
    return ethernet_header + _IPV4_HEADER.pack(*ip_fields, ip_checksum, source, destination) + segment


def parse_route_probe_nonce(data: bytes) -> int | None:
    """Return `None` unless `data` is a route probe or the reply to one."""
    segment = _get_transport_header(data, TCP)
    return int.from_bytes(segment[4:8]) if segment.startswith(_ROUTE_PROBE_PORTS) else None


def is_dhcp_request(data: bytes) -> bool:
    return _get_transport_header(data, UDP).startswith(_DHCP_REQUEST_PORTS)


def compute_packet_digest(data: bytes) -> bytes:
    """Hash the parts of an IPv4 frame that a router does not change: the identification, addresses and payload."""
    packet = data[_ETHERNET.size :]
    return hashlib.blake2s(packet[4:6] + packet[12 : int.from_bytes(packet[2:4])]).digest()


def _get_transport_header(data: bytes, protocol: int) -> bytes:
    """Return the first 8 bytes after the IPv4 header, or nothing if `data` is not an IPv4 frame of `protocol`."""
    packet = data[_ETHERNET.size :]
    if len(packet) < _IPV4_HEADER.size or int.from_bytes(data[12:14]) != IPV4 or packet[9] != protocol:
        return b""
    return packet[4 * (packet[0] & 0xF) :][:8]


def _compute_checksum(data: bytes) -> int:
    """Return the Internet checksum (RFC 1071) of `data`, whose length must be even."""
    return -int.from_bytes(data) % 0xFFFF
