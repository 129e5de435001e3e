"""Builds Ethernet frames and IP packets with valid checksums, independently of the controller's code."""

import socket
import struct
from collections.abc import Iterable
from ipaddress import ip_address


def compute_checksum(data: bytes) -> bytes:
    total = sum(word for (word,) in struct.iter_unpack("!H", data + bytes(len(data) % 2)))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return (total ^ 0xFFFF).to_bytes(2)


def build_frame(
    source_mac: str, destination_mac: str, packet: bytes, *, ethertype: int | None = None, vlans: Iterable[int] = ()
) -> bytes:
    """Without `ethertype`, `packet` is IPv4 or IPv6. `vlans` lists the outer tag first."""
    tags = b"".join(struct.pack("!HH", 0x8100, vlan) for vlan in vlans)
    ethertype = ethertype or {4: 0x0800, 6: 0x86DD}[packet[0] >> 4]
    return bytes.fromhex((destination_mac + source_mac).replace(":", "")) + tags + ethertype.to_bytes(2) + packet


def replace_vlan(frame: bytes, vlan: int, pcp: int) -> bytes:
    return frame[:14] + (pcp << 13 | vlan).to_bytes(2) + frame[16:]


def build_ip_packet(source_ip: str, destination_ip: str, protocol: int, payload: bytes, dscp: int = 0) -> bytes:
    addresses = ip_address(source_ip).packed + ip_address(destination_ip).packed
    if ":" in source_ip:
        return struct.pack("!IHBB", 6 << 28 | dscp << 22, len(payload), protocol, 64) + addresses + payload
    start = struct.pack("!BBH4xBB", 0x45, dscp << 2, 20 + len(payload), 64, protocol)
    return start + compute_checksum(start + addresses) + addresses + payload


def build_udp_packet(
    source_ip: str,
    destination_ip: str,
    ports: tuple[int, int],
    payload: bytes,
    *,
    has_checksum: bool = True,
    dscp: int = 0,
) -> bytes:
    length = 8 + len(payload)
    start = struct.pack("!HHH", *ports, length)
    addresses = ip_address(source_ip).packed + ip_address(destination_ip).packed
    pseudo_header = addresses + struct.pack("!HH", socket.IPPROTO_UDP, length)
    checksum = compute_checksum(pseudo_header + start + payload) if has_checksum else bytes(2)
    return build_ip_packet(source_ip, destination_ip, socket.IPPROTO_UDP, start + checksum + payload, dscp)


def build_icmp_error(icmp_type: int, code: int, quoted_packet: bytes, mtu: int = 0) -> bytes:
    """Return the ICMP message, without an IP header."""
    start, rest = bytes([icmp_type, code]), mtu.to_bytes(4) + quoted_packet
    return start + compute_checksum(start + rest) + rest
