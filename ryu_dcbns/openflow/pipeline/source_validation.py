"""Lets routers and multihomed hosts send packets whose source address is not bound to their port.

A sender's own claim is never enough. If the source is bound to a host, route probes must show that this host's packets
to that destination leave through the sender's interface. If the source is bound to no host, another host must use the
sender as a gateway. Where a firewall drops the probes, captured packets of that host show the same.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.hosts import HostBinding, HostTable
from ryu_dcbns.openflow.discovery.route_probes import Route, RouteProber, get_adjacent_address
from ryu_dcbns.openflow.pipeline.packet_capture import PacketCapture
from ryu_dcbns.openflow.pipeline.tables import build_forwarded_source_rule
from ryu_dcbns.openflow.protocol.frames import UNSPECIFIED_IP, Frame, compute_packet_digest
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

VALIDATION_TIMEOUT_S = 0.8
# Packets are captured if the route probes have no result after this delay.
CAPTURE_DELAY_S = 0.2
MAX_VALIDATIONS_PER_PORT = 128
MAX_QUEUED_PACKETS = 32
MAX_PERMITS_PER_PORT = 2048
MAX_ROUTER_HOPS = 8


class _Permit(NamedTuple):
    sender: HostBinding
    # `None` permits every destination.
    destination_ip: str | None


@dataclass(slots=True, eq=False)
class _Validation:
    # The callback of each queued packet, with the packet's digest.
    packets: list[tuple[bytes, Callable[[], None]]] = field(default_factory=list)
    has_probe_result: bool = False


class SourceValidator:
    def __init__(
        self, reconciler: FlowReconciler, hosts: HostTable, prober: RouteProber, capture: PacketCapture
    ) -> None:
        self._reconciler, self._hosts, self._prober, self._capture = reconciler, hosts, prober, capture
        # In order of insertion, oldest first.
        self._permits_by_port: dict[SwitchPort, dict[_Permit, None]] = {}
        self._gateway_mac_by_port: dict[SwitchPort, str] = {}
        self._validations: dict[_Permit, _Validation] = {}
        # Of the packets that their owners were recently seen to send to a router.
        self._captured_digests: set[bytes] = set()
        self._validation_counts: Counter[SwitchPort] = Counter()

    def is_gateway(self, sender: HostBinding) -> bool:
        return self._gateway_mac_by_port.get(sender.switch_port) == sender.mac

    def validate_source(self, sender: HostBinding, frame: Frame, data: bytes, on_permitted: Callable[[], None]) -> None:
        """Call `on_permitted` if and when `sender` proves to be on the path of `frame`."""
        assert frame.destination_ip
        owner, digest = self._hosts.binding_by_ip.get(sender.ip), compute_packet_digest(data)
        permit = _Permit(sender, frame.destination_ip if owner else None)
        if digest in self._captured_digests if owner else self.is_gateway(sender):
            self._add_permit(permit)
        if permit in self._permits_by_port.get(sender.switch_port, ()):
            on_permitted()
            return
        if validation := self._start_validation(permit):
            if owner:
                self._query_first_hop(validation, owner, frame.destination_ip)
                self._schedule_capture(validation, owner, frame.destination_ip, self._handle_captured_packet)
            elif receiver := self._hosts.find_binding_by_mac(frame.destination_mac):
                self._query_return_route(validation, permit, receiver._replace(ip=frame.destination_ip))
        validation = self._validations.get(permit)
        if validation and len(validation.packets) < MAX_QUEUED_PACKETS:
            validation.packets.append((digest, on_permitted))

    def check_multihoming(self, claimant: HostBinding, peer_ip: str) -> None:
        """Move the binding of `claimant.ip` to `claimant` if the owner's own route to `peer_ip` leaves through it.

        Linux answers ARP for each of its addresses on all its interfaces, so the first reply may bind the wrong one.
        """
        owner = self._hosts.binding_by_ip[claimant.ip]
        has_peer = peer_ip not in (UNSPECIFIED_IP, claimant.ip)
        if has_peer and not self._hosts.is_nearer_peer(claimant.ip, peer_ip):
            return
        validation = self._start_validation(_Permit(claimant, peer_ip))
        if validation and (destination_ip := peer_ip if has_peer else self._find_nearest_peer(owner, claimant)):
            # A strict reverse path filter accepts only sources in the subnet of the interface that is probed.
            own_ips = [ip for end in (owner, claimant) for ip in self._hosts.bindings_by_port.get(end.switch_port, ())]
            neighbor_ips = [str(get_adjacent_address(IPv4Address(ip))) for ip in own_ips if ip != owner.ip]
            self._query_first_hop(validation, owner, destination_ip, neighbor_ips)

    def revoke_permits(self, source_ips: Container[str]) -> None:
        """Revoke the permits for `source_ips`, and those of ports that are down."""
        for switch_port, permits in list(self._permits_by_port.items()):
            is_up = self._reconciler.is_up(switch_port)
            for permit in [each for each in permits if not is_up or each.sender.ip in source_ips]:
                self._remove_permit(permit)
        self._reconciler.flush_changes()

    def _find_nearest_peer(self, owner: HostBinding, claimant: HostBinding) -> str | None:
        address, own_ports = int(IPv4Address(owner.ip)), (owner.switch_port, claimant.switch_port)
        peer_ips = (ip for ip, peer in self._hosts.binding_by_ip.items() if peer.switch_port not in own_ports)
        return min(peer_ips, key=lambda ip: int(IPv4Address(ip)) ^ address, default=None)

    def _start_validation(self, permit: _Permit) -> _Validation | None:
        """Return `None` if `permit` is already being validated, or its port has too many validations."""
        switch_port = permit.sender.switch_port
        if permit in self._validations or self._validation_counts[switch_port] >= MAX_VALIDATIONS_PER_PORT:
            return None
        validation = self._validations[permit] = _Validation()
        self._validation_counts[switch_port] += 1
        self._reconciler.timers.schedule(VALIDATION_TIMEOUT_S, partial(self._end_validation, permit, validation))
        return validation

    def _end_validation(self, permit: _Permit, validation: _Validation) -> None:
        if self._validations.get(permit) is validation:
            del self._validations[permit]
            self._validation_counts[permit.sender.switch_port] -= 1

    def _query_first_hop(
        self, validation: _Validation, owner: HostBinding, destination_ip: str, forwarded_source_ips: Iterable[str] = ()
    ) -> None:
        on_route = partial(self._handle_hop, validation, owner, destination_ip, 0)
        self._prober.query_route(owner, destination_ip, on_route, forwarded_source_ips=forwarded_source_ips)

    def _handle_hop(
        self, validation: _Validation, owner: HostBinding, destination_ip: str, router_count: int, route: Route
    ) -> None:
        """Permit one hop of the path from `owner` to `destination_ip`, and query the next router, if any."""
        if not self._hosts.is_bound(owner):
            return
        egress = HostBinding(owner.ip, route.egress_mac, route.egress_port)
        if egress != owner:
            self._add_permit(_Permit(egress, destination_ip))
        if router_count == 0:
            self._hosts.record_egress_interface(egress, destination_ip)
        router = self._find_router(route.next_hop_mac, destination_ip)
        if router and router_count < MAX_ROUTER_HOPS:
            on_route = partial(self._handle_hop, validation, owner, destination_ip, router_count + 1)
            self._prober.query_route(router, destination_ip, on_route, forwarded_source_ips=[owner.ip])
        else:
            validation.has_probe_result = True

    def _find_router(self, next_hop_mac: str, destination_ip: str | None) -> HostBinding | None:
        """Return the binding of `next_hop_mac`, unless that is the destination itself."""
        destination = self._hosts.binding_by_ip.get(destination_ip or "")
        is_destination = destination and destination.mac == next_hop_mac
        return None if is_destination else self._hosts.find_binding_by_mac(next_hop_mac)

    def _query_return_route(self, validation: _Validation, permit: _Permit, receiver: HostBinding) -> None:
        """Check whether `receiver` replies through the sender. Its MAC address and port may be those of a router."""
        sender = permit.sender

        def handle_route(route: Route) -> None:
            validation.has_probe_result = True
            if route.next_hop_mac == sender.mac and route.egress_port != sender.switch_port:
                self._gateway_mac_by_port[sender.switch_port] = sender.mac
                if sender.ip not in self._hosts.binding_by_ip:
                    self._add_permit(permit)

        def handle_packet(frame: Frame, _data: bytes) -> None:
            handle_route(Route(receiver.mac, receiver.switch_port, frame.destination_mac))

        self._prober.query_route(receiver, sender.ip, handle_route)
        self._schedule_capture(validation, receiver, sender.ip, handle_packet)

    def _schedule_capture(
        self, validation: _Validation, host: HostBinding, destination_ip: str, on_packet: Callable[[Frame, bytes], None]
    ) -> None:
        def start_capture() -> None:
            if not validation.has_probe_result and self._hosts.is_bound(host):
                self._capture.start_capture(host, destination_ip, on_packet)

        self._reconciler.timers.schedule(CAPTURE_DELAY_S, start_capture)

    def _handle_captured_packet(self, frame: Frame, data: bytes) -> None:
        """Only a router on the path has seen the packet, so whoever sends the same packet is on the path."""
        if not self._find_router(frame.destination_mac, frame.destination_ip):
            return
        digest = compute_packet_digest(data)
        self._captured_digests.add(digest)
        self._reconciler.timers.schedule(VALIDATION_TIMEOUT_S, partial(self._captured_digests.discard, digest))
        for permit, validation in list(self._validations.items()):
            if permit.destination_ip and any(queued_digest == digest for queued_digest, _ in validation.packets):
                self._add_permit(permit)

    def _add_permit(self, permit: _Permit) -> None:
        ip, mac, switch_port = permit.sender
        permits = self._permits_by_port.setdefault(switch_port, {})
        if permit not in permits:
            permits[permit] = None
            if len(permits) > MAX_PERMITS_PER_PORT:
                self._remove_permit(next(iter(permits)))
            rule = build_forwarded_source_rule(switch_port.port, mac, ip, permit.destination_ip)
            self._reconciler.set_desired_entries(("permit", permit), {switch_port.dpid: [rule]})
            self._reconciler.flush_changes()
        if validation := self._validations.get(permit):
            self._end_validation(permit, validation)
            for _, on_permitted in validation.packets:
                on_permitted()

    def _remove_permit(self, permit: _Permit) -> None:
        del self._permits_by_port[permit.sender.switch_port][permit]
        self._reconciler.set_desired_entries(("permit", permit), {})
