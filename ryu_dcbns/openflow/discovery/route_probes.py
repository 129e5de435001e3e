"""Asks a host's own IP stack how it routes packets to a destination.

A route probe is a TCP ACK from that destination, which the host must answer with a RST that echoes the probe's nonce
(RFC 9293, 3.10.7.1). The first switch sends the RST to the controller and never forwards it, so no other host learns
the nonce. The RST shows the egress interface and the next hop.
"""

import secrets
from collections.abc import Callable, Iterable
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.hosts import HostBinding
from ryu_dcbns.openflow.protocol.frames import Frame, build_route_probe
from ryu_dcbns.openflow.protocol.messages import build_packet_out
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

# Longer than an ARP search, which the host may need for its next hop.
REPLY_TIMEOUT_S = 3.0


class Route(NamedTuple):
    egress_mac: str
    egress_port: SwitchPort
    next_hop_mac: str

    def leaves_through(self, interface: HostBinding) -> bool:
        return (self.egress_mac, self.egress_port) == (interface.mac, interface.switch_port)


def get_adjacent_address(address: IPv4Address) -> IPv4Address:
    """Return the address that is in the same subnet as `address` even in a /30, whose hosts are the middle two."""
    return IPv4Address(int(address) ^ 0b11)


class RouteProber:
    def __init__(self, reconciler: FlowReconciler) -> None:
        self._reconciler = reconciler
        self._pending_by_nonce: dict[int, tuple[str, Callable[[Route], None]]] = {}

    def query_route(
        self,
        host: HostBinding,
        destination_ip: str,
        on_route: Callable[[Route], None],
        *,
        forwarded_source_ips: Iterable[str] = (),
    ) -> None:
        """Call `on_route` at most once, with the route from `host` to `destination_ip`.

        `host` also gets a probe to forward from each of `forwarded_source_ips`, since a router's firewall or reverse
        path filter may drop the probe that is addressed to it.
        """
        nonce = secrets.randbits(32)
        self._pending_by_nonce[nonce] = destination_ip, on_route
        self._reconciler.timers.schedule(REPLY_TIMEOUT_S, partial(self._pending_by_nonce.pop, nonce, None))
        probes = [build_route_probe(host.mac, source_ip, destination_ip, nonce) for source_ip in forwarded_source_ips]
        probes.append(build_route_probe(host.mac, destination_ip, host.ip, nonce))
        dpid, port = host.switch_port
        self._reconciler.get_switch(dpid).send(*(build_packet_out(probe, port) for probe in probes))

    def handle_reply(self, in_port: SwitchPort, frame: Frame, nonce: int) -> None:
        if nonce in self._pending_by_nonce and self._pending_by_nonce[nonce][0] == frame.destination_ip:
            _, on_route = self._pending_by_nonce.pop(nonce)
            on_route(Route(frame.source_mac, in_port, frame.destination_mac))
