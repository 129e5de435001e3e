"""Fake hosts, links and control connections for the fake switches."""

import socket
import struct
from collections import deque
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network

import eventlet
import eventlet.hubs

from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.protocol import frames
from ryu_dcbns.openflow.protocol.entries import encode_mac
from tests.support.fake_switch import FakeSwitch, Packet


@dataclass(eq=False)
class FakeHost:
    name: str
    ip: str
    mac: str
    switch: FakeSwitch
    port: int
    received: deque = field(default_factory=lambda: deque(maxlen=200))
    is_responding: bool = True
    # Without a subnet, every address is on-link and already resolved.
    subnet: IPv4Network | None = None
    gateway: FakeHost | None = None
    neighbors: dict = field(default_factory=dict)
    # Like Linux, a host accepts packets and ARP requests for all its addresses on all its interfaces.
    other_interfaces: list = field(default_factory=list, repr=False)
    is_router: bool = False
    drops_tcp: bool = False

    def build_udp_frame(self, destination_ip, destination_mac, ports=(1000, 2000), dscp=0, source_ip=None):
        addresses = socket.inet_aton(source_ip or self.ip) + socket.inet_aton(destination_ip)
        header = (
            struct.pack("!BBH4xBB2x", 0x45, dscp << 2, 1000, 64, 17) + addresses + struct.pack("!HHH2x", *ports, 980)
        )
        return (encode_mac(destination_mac) + encode_mac(self.mac) + b"\x08\x00" + header).ljust(1014, b"\0")

    def build_arp_request(self, ip, source_ip=None):
        request = bytearray(frames.build_arp_reply(source_ip or self.ip, self.mac, ip, frames.BROADCAST_MAC))
        request[21] = 1
        return bytes(request)

    def send(self, frame, count=1):
        if self.switch.ports[self.port]:
            self.switch.process(Packet(frame, self.port), count)

    def receive_packet(self, packet, count):
        data = bytes(packet.frame)
        frame, nonce = frames.parse_frame(data), frames.parse_route_probe_nonce(data)
        is_addressed = data[:6].hex(":") in (self.mac, frames.BROADCAST_MAC)
        own_ips = [interface.ip for interface in (self, *self.other_interfaces)]
        if data[12:14] == b"\x08\x06" and data[21] == 1:
            sender_mac, sender_ip, target_ip = data[22:28].hex(":"), *map(socket.inet_ntoa, (data[28:32], data[38:42]))
            if sender_ip == target_ip and sender_ip in self.neighbors:
                self.neighbors[sender_ip] = sender_mac
            elif is_addressed and target_ip in own_ips and self.is_responding:
                self.send(frames.build_arp_reply(target_ip, self.mac, sender_ip, sender_mac))
        elif nonce is not None and (self.drops_tcp or not self.is_responding or not is_addressed):
            pass
        elif self.is_router and frame.ethertype == frames.IPV4 and frame.destination_ip not in own_ips:
            self.route_frame(data)
        elif nonce is None:
            self.received.append(packet)
        elif frame.destination_ip in own_ips:
            self.route_frame(frames.build_route_probe(self.mac, frame.destination_ip, frame.source_ip, nonce))

    def route_frame(self, data):
        """Send the IPv4 packet in `data` to its next hop. For an unresolved neighbor, send an ARP request instead."""
        destination_ip = frames.parse_frame(data).destination_ip
        interfaces = (self, *self.other_interfaces)
        on_link = [each for each in interfaces if each.subnet and IPv4Address(destination_ip) in each.subnet]
        interface = on_link[0] if on_link else self
        if on_link:
            next_hop_mac = interface.neighbors.get(destination_ip)
        elif self.subnet:
            next_hop_mac = self.gateway and self.gateway.mac
        else:
            next_hop_mac = self.neighbors.get(destination_ip, frames.CONTROLLER_MAC)
        if next_hop_mac:
            interface.send(encode_mac(next_hop_mac) + encode_mac(interface.mac) + data[12:])
        elif on_link:
            interface.send(interface.build_arp_request(destination_ip))


@dataclass
class FakeLink:
    name: str
    ends: tuple
    loss: float = 0.0
    delay_s: float = 0.0

    def set_state(self, is_up):
        for switch, port in self.ends:
            switch.set_port(port, is_up)


class FakeConnection:
    """A switch's connection to the controller. Messages are delivered only when the harness runs."""

    def __init__(self, switch, listener):
        self.switch, self.inbox, self.is_aborted, self.is_blocked = switch, [], False, False
        self.channel = Channel(self, switch.name, listener)
        switch.outbox.clear()

    def write(self, data):
        self.inbox.append(data)

    def schedule_flush(self):
        eventlet.spawn_n(self.channel.flush_changes)

    def abort(self):
        self.is_aborted = True
