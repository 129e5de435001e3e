"""The table of IP, MAC and port bindings.

A binding is replaced only after its owner stops answering ARP, or proves to send through the claimant's interface. A
host therefore cannot take another's address by claiming it.
"""

from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.protocol.frames import build_arp_probe
from ryu_dcbns.openflow.protocol.messages import build_packet_out
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

MAX_ADDRESSES_PER_PORT = 64
VERIFICATION_ATTEMPTS, VERIFICATION_INTERVAL_S = 3, 0.3
MAX_REPROBE_ATTEMPTS = 5
MOVE_TIMEOUT_S = 1.0


class HostBinding(NamedTuple):
    ip: str
    mac: str
    switch_port: SwitchPort


class HostTable:
    def __init__(
        self, reconciler: FlowReconciler, is_starting: Callable[[], bool], on_change: Callable[[SwitchPort], None]
    ) -> None:
        self._reconciler, self._is_starting, self._on_change = reconciler, is_starting, on_change
        self.binding_by_ip: dict[str, HostBinding] = {}
        self.bindings_by_port: dict[SwitchPort, dict[str, HostBinding]] = {}
        self.port_by_mac: dict[str, SwitchPort] = {}
        # Bindings that were restored or lost with their port, each with the number of probes sent since.
        self._lost_bindings: dict[str, tuple[HostBinding, int]] = {}
        self._unverified_bindings: set[HostBinding] = set()
        self._unanswered_poll_ips: set[str] = set()
        # By IP address: the longest prefix that it shares with a peer which the host reaches through its bound port.
        self._peer_prefix_lengths: dict[str, int] = {}
        # Other interfaces of a multihomed host, which take over the binding if they answer ARP.
        self._approved_moves: dict[HostBinding, int] = {}
        self._previous_binding_by_changed_ip: dict[str, HostBinding | None] = {}

    def is_bound(self, binding: HostBinding) -> bool:
        return self.binding_by_ip.get(binding.ip) == binding

    def is_responding(self, ip: str) -> bool:
        return ip in self.binding_by_ip and ip not in self._unanswered_poll_ips

    def list_bindings_by_mac(self, mac: str) -> list[HostBinding]:
        if mac not in self.port_by_mac:
            return []
        return [binding for binding in self.bindings_by_port[self.port_by_mac[mac]].values() if binding.mac == mac]

    def find_binding_by_mac(self, mac: str) -> HostBinding | None:
        return next(iter(self.list_bindings_by_mac(mac)), None)

    def list_known_ips(self) -> list[str]:
        return [*self.binding_by_ip, *self._lost_bindings]

    def pop_changes(self) -> dict[str, HostBinding | None]:
        """Return each IP address whose binding has changed since the last call, with its binding at that call."""
        changes, self._previous_binding_by_changed_ip = self._previous_binding_by_changed_ip, {}
        return changes

    def is_nearer_peer(self, ip: str, peer_ip: str) -> bool:
        """Return whether `peer_ip` shares a longer prefix with `ip` than any peer reached through its bound port."""
        return _count_common_bits(ip, peer_ip) > self._peer_prefix_lengths.get(ip, -1)

    def record_egress_interface(self, interface: HostBinding, peer_ip: str) -> None:
        """Record that the owner of `interface.ip` sends to `peer_ip` through `interface`.

        An address belongs on the interface that leads to its nearest peers, which is the one in its own subnet.
        """
        if not self.is_nearer_peer(interface.ip, peer_ip):
            return
        prefix_length = _count_common_bits(interface.ip, peer_ip)
        if self.is_bound(interface):
            self._peer_prefix_lengths[interface.ip] = prefix_length
        else:
            self._approved_moves[interface] = prefix_length
            self._reconciler.timers.schedule(MOVE_TIMEOUT_S, partial(self._approved_moves.pop, interface, None))
            self.send_arp_probe(interface.ip, interface.switch_port)

    def poll_host(self, binding: HostBinding) -> None:
        """Send an ARP probe. `is_responding` is false until the host answers."""
        self._unanswered_poll_ips.add(binding.ip)
        self.send_arp_probe(binding.ip, binding.switch_port)

    def learn_host(self, claimant: HostBinding) -> None:
        """Handle an ARP frame whose sender is `claimant`."""
        self._unverified_bindings.discard(claimant)
        if self.is_bound(claimant):
            self._unanswered_poll_ips.discard(claimant.ip)
            return
        if claimant in self._approved_moves and claimant.ip in self.binding_by_ip:
            self._remove_binding(self.binding_by_ip[claimant.ip])
        conflicting = self._find_conflicting_binding(claimant)
        if conflicting is None:
            self._add_binding(claimant)
        elif self._reconciler.is_up(conflicting.switch_port):
            if conflicting not in self._unverified_bindings:
                self._unverified_bindings.add(conflicting)
                self._verify_binding(conflicting, claimant, VERIFICATION_ATTEMPTS)
        # After a controller restart, the switch of the conflicting binding may not have reconnected yet.
        elif self._reconciler.get_switch(conflicting.switch_port.dpid).is_usable or not self._is_starting():
            self._remove_binding(conflicting)
            self.learn_host(claimant)

    def add_lost_binding(self, binding: HostBinding) -> None:
        """Reserve the address for `binding` until its port has been probed."""
        self._lost_bindings[binding.ip] = (binding, 0)

    def handle_port_down(self, switch_port: SwitchPort) -> None:
        """Remove the bindings of `switch_port`, which went down or whose switch disconnected."""
        for binding in list(self.bindings_by_port.get(switch_port, {}).values()):
            self._remove_binding(binding)
            self.add_lost_binding(binding)

    def reprobe_hosts(self, dpid: int | None = None) -> None:
        """Probe the last known port of each lost binding, on switch `dpid` or on all switches."""
        for ip, (binding, attempt_count) in list(self._lost_bindings.items()):
            if dpid in (None, binding.switch_port.dpid) and self._reconciler.is_up(binding.switch_port):
                self.send_arp_probe(ip, binding.switch_port)
                self._lost_bindings[ip] = (binding, attempt_count + 1)
                if attempt_count >= MAX_REPROBE_ATTEMPTS:
                    del self._lost_bindings[ip]

    def send_arp_probe(self, ip: str, switch_port: SwitchPort) -> None:
        self._reconciler.get_switch(switch_port.dpid).send(build_packet_out(build_arp_probe(ip), switch_port.port))

    def _find_conflicting_binding(self, claimant: HostBinding) -> HostBinding | None:
        owner = self.binding_by_ip.get(claimant.ip) or self._lost_bindings.get(claimant.ip, (None, 0))[0]
        if owner not in (None, claimant):
            return owner
        mac_port = self.port_by_mac.get(claimant.mac, claimant.switch_port)
        if mac_port != claimant.switch_port:
            return next(other for other in self.bindings_by_port[mac_port].values() if other.mac == claimant.mac)
        port_bindings = self.bindings_by_port.get(claimant.switch_port, {})
        return next(iter(port_bindings.values())) if len(port_bindings) >= MAX_ADDRESSES_PER_PORT else None

    def _verify_binding(self, conflicting: HostBinding, claimant: HostBinding, attempt_count: int) -> None:
        if conflicting not in self._unverified_bindings:
            return
        if attempt_count:
            self.send_arp_probe(conflicting.ip, conflicting.switch_port)
            self._reconciler.timers.schedule(
                VERIFICATION_INTERVAL_S, partial(self._verify_binding, conflicting, claimant, attempt_count - 1)
            )
        else:
            self._unverified_bindings.remove(conflicting)
            self._remove_binding(conflicting)
            self.send_arp_probe(claimant.ip, claimant.switch_port)

    def _add_binding(self, binding: HostBinding) -> None:
        self._lost_bindings.pop(binding.ip, None)
        self._previous_binding_by_changed_ip.setdefault(binding.ip, None)
        if binding in self._approved_moves:
            self._peer_prefix_lengths[binding.ip] = self._approved_moves.pop(binding)
        self.binding_by_ip[binding.ip] = self.bindings_by_port.setdefault(binding.switch_port, {})[binding.ip] = binding
        self.port_by_mac[binding.mac] = binding.switch_port
        self._on_change(binding.switch_port)

    def _remove_binding(self, binding: HostBinding) -> None:
        self._lost_bindings.pop(binding.ip, None)
        if self.binding_by_ip.get(binding.ip) != binding:
            return
        self._previous_binding_by_changed_ip.setdefault(binding.ip, binding)
        self._unanswered_poll_ips.discard(binding.ip)
        self._peer_prefix_lengths.pop(binding.ip, None)
        port_bindings = self.bindings_by_port[binding.switch_port]
        del self.binding_by_ip[binding.ip], port_bindings[binding.ip]
        if all(other.mac != binding.mac for other in port_bindings.values()):
            del self.port_by_mac[binding.mac]
        if not port_bindings:
            del self.bindings_by_port[binding.switch_port]
        self._on_change(binding.switch_port)


def _count_common_bits(ip: str, other_ip: str) -> int:
    return 32 - (int(IPv4Address(ip)) ^ int(IPv4Address(other_ip))).bit_length()
