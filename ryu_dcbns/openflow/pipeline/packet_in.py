"""Handles the frames that hosts send to the controller: learns hosts, answers ARP and validates source addresses."""

from collections.abc import Container
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.hosts import HostBinding
from ryu_dcbns.openflow.discovery.pool_reachability import PoolReachability
from ryu_dcbns.openflow.discovery.route_probes import RouteProber
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.pipeline.best_effort import BestEffortRouter
from ryu_dcbns.openflow.pipeline.packet_capture import PacketCapture
from ryu_dcbns.openflow.pipeline.relay import FrameRelay
from ryu_dcbns.openflow.pipeline.source_validation import SourceValidator
from ryu_dcbns.openflow.pipeline.tables import BEST_EFFORT_TABLE
from ryu_dcbns.openflow.protocol import frames
from ryu_dcbns.openflow.protocol.entries import MAX_PHYSICAL_PORT
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC, UNSPECIFIED_IP, Frame
from ryu_dcbns.openflow.protocol.replies import PacketIn

# A packet-out must fit in 65,535 bytes with its actions.
MAX_RELAYED_FRAME_BYTES = 16_000
# A relayed ARP request gets this long for a reply before the controller sends its own probes.
RELAYED_ARP_TIMEOUT_S = 0.2


class PacketInHandler:
    def __init__(
        self,
        discovery: Discovery,
        best_effort: BestEffortRouter,
        relay: FrameRelay,
        validator: SourceValidator,
        capture: PacketCapture,
        prober: RouteProber,
        reachability: PoolReachability,
        pool: IPv4Network,
        slice_addresses: Container[str],
    ) -> None:
        self._discovery, self._reconciler, self._hosts = discovery, discovery.reconciler, discovery.hosts
        self._best_effort, self._relay, self._validator = best_effort, relay, validator
        self._capture, self._prober, self._reachability = capture, prober, reachability
        self._pool, self._slice_addresses = pool, slice_addresses

    def handle_packet(self, in_port: SwitchPort, packet: PacketIn) -> bool:
        """Return whether other Ryu apps should also receive `packet`: they get the ARP frame that binds a host."""
        data = packet.frame
        frame = frames.parse_frame(data)
        if frame is None or in_port.port > MAX_PHYSICAL_PORT or len(data) > MAX_RELAYED_FRAME_BYTES:
            return False
        if packet.table == BEST_EFFORT_TABLE and frame.ethertype != frames.ARP:
            self._relay.forward_frame(in_port, frame, data)
            return False
        if not frame.source_ip or not self._is_valid_interface(frame.source_mac, in_port):
            return False
        if self._relay.is_looped_broadcast(in_port, data):
            return False
        sender = HostBinding(frame.source_ip, frame.source_mac, in_port)
        if sender.ip == UNSPECIFIED_IP:
            self._handle_unaddressed_host(sender, frame, data)
        elif not self._is_host_address(sender.ip):
            pass
        elif frame.ethertype == frames.ARP:
            was_bound = self._hosts.is_bound(sender)
            self._handle_arp(sender, frame, data)
            return not was_bound and self._hosts.is_bound(sender)
        elif (nonce := frames.parse_route_probe_nonce(data)) is not None:
            self._prober.handle_reply(in_port, frame, nonce)
        elif not (self._discovery.links.is_link_port(in_port) or self._capture.handle_packet(sender, frame, data)):
            self._handle_unknown_source(sender, frame, data)
        return False

    def _is_valid_interface(self, mac: str, in_port: SwitchPort) -> bool:
        is_up = self._reconciler.get_switch(in_port.dpid).ports_up.get(in_port.port, False)
        return is_up and mac != CONTROLLER_MAC and not frames.is_multicast(mac) and self._is_allowed(mac, in_port)

    def _is_host_address(self, ip: str) -> bool:
        address = IPv4Address(ip)
        return not (address in self._pool or ip in self._slice_addresses or address.is_multicast or address.is_reserved)

    def _is_allowed(self, address: str, in_port: SwitchPort) -> bool:
        """Return whether the network file allows the MAC or IP `address` on `in_port`."""
        switch = self._reconciler.get_switch(in_port.dpid)
        return self._discovery.config_merger.is_binding_allowed(switch, address, in_port.port)

    def _owns_mac(self, sender: HostBinding) -> bool:
        """Return whether `sender` is on an edge port, and its MAC address is bound to no other port."""
        mac_port = self._hosts.port_by_mac.get(sender.mac, sender.switch_port)
        return mac_port == sender.switch_port and not self._discovery.links.is_link_port(sender.switch_port)

    def _handle_unaddressed_host(self, sender: HostBinding, frame: Frame, data: bytes) -> None:
        """Pass DHCP requests and address conflict detection (RFC 5227), and nothing else."""
        is_dhcp_request = frames.is_dhcp_request(data)
        if not (self._owns_mac(sender) and (is_dhcp_request or frame.is_arp_request)):
            return
        self._relay.learn_mac(sender.mac, sender.switch_port)
        if frame.is_arp_request and frame.destination_ip in self._slice_addresses:
            assert frame.destination_ip
            self._send_arp_reply(sender, frame.destination_ip, CONTROLLER_MAC)
        else:
            self._relay.broadcast_frame(sender.switch_port, data)

    def _handle_arp(self, sender: HostBinding, frame: Frame, data: bytes) -> None:
        target_ip = frame.destination_ip
        assert target_ip
        if self._is_allowed(sender.ip, sender.switch_port):
            self._discovery.learn_host(sender)
        if not self._owns_mac(sender):
            return
        self._relay.learn_mac(sender.mac, sender.switch_port)
        is_bound = self._hosts.is_bound(sender)
        if not is_bound and sender.ip in self._hosts.binding_by_ip:
            self._validator.check_multihoming(sender, target_ip)
        if frame.is_arp_request and target_ip != sender.ip:
            if is_bound:
                self._hosts.record_egress_interface(sender, target_ip)
            self._handle_arp_request(sender, target_ip, data)
        elif is_bound and target_ip == UNSPECIFIED_IP:
            # The reply to another host's address conflict detection.
            self._relay.send_to_unbound_mac(sender.switch_port, frame.destination_mac, data)

    def _handle_arp_request(self, sender: HostBinding, target_ip: str, data: bytes) -> None:
        is_caused_by_probe = self._reachability.handle_arp_request(sender, target_ip)
        target = self._hosts.binding_by_ip.get(target_ip)
        if target_ip in self._slice_addresses or target_ip == self._reachability.probe_address:
            self._send_arp_reply(sender, target_ip, CONTROLLER_MAC)
        elif target and self._best_effort.is_connected(sender.switch_port.dpid, target.switch_port.dpid):
            self._answer_arp_request(sender, target_ip)
        elif not is_caused_by_probe and IPv4Address(target_ip) not in self._pool:
            if is_bound := self._hosts.is_bound(sender):
                # Proxy ARP and reverse path filters depend on the sender's address, which a probe lacks.
                self._relay.broadcast_frame(sender.switch_port, data)
            on_done = partial(self._answer_arp_request, sender, target_ip)
            self._relay.find_host(target_ip, on_done, delay_s=RELAYED_ARP_TIMEOUT_S if is_bound else 0)

    def _answer_arp_request(self, requester: HostBinding, target_ip: str) -> None:
        target = self._hosts.binding_by_ip.get(target_ip)
        # Hosts on the same port answer each other.
        if target and target.switch_port != requester.switch_port:
            self._best_effort.add_route(target.switch_port.dpid, requester.mac)
            if self._best_effort.add_route(requester.switch_port.dpid, target.mac):
                self._send_arp_reply(requester, target_ip, target.mac)

    def _send_arp_reply(self, requester: HostBinding, ip: str, mac: str) -> None:
        self._relay.send_frame(requester.switch_port, frames.build_arp_reply(ip, mac, requester.ip, requester.mac))

    def _handle_unknown_source(self, sender: HostBinding, frame: Frame, data: bytes) -> None:
        """Handle an IPv4 packet that matched no anti-spoofing rule."""
        owner = self._hosts.binding_by_ip.get(sender.ip)
        if owner is None and not self._is_allowed(sender.ip, sender.switch_port):
            return
        if owner == sender or (owner is None and not self._validator.is_gateway(sender)):
            # Only ARP binds an address, so a host with static ARP entries is probed first.
            self._relay.find_host(sender.ip, partial(self._forward_if_bound, sender, frame, data))
        if owner != sender and self._owns_mac(sender):
            forward_frame = partial(self._relay.forward_frame, sender.switch_port, frame, data)
            self._validator.validate_source(sender, frame, data, forward_frame)

    def _forward_if_bound(self, sender: HostBinding, frame: Frame, data: bytes) -> None:
        if self._hosts.is_bound(sender):
            self._relay.forward_frame(sender.switch_port, frame, data)
