"""Connects the components that deal with end hosts, and adds their results to the network snapshot."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from ipaddress import IPv4Network

from eventlet.event import Event

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.openflow.discovery.host_monitor import BEST_EFFORT_LIMITS, SLICE_ENDPOINT_LIMITS, HostMonitor
from ryu_dcbns.openflow.discovery.hosts import HostBinding
from ryu_dcbns.openflow.discovery.pool_reachability import PoolReachability
from ryu_dcbns.openflow.discovery.route_probes import RouteProber
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.pipeline.best_effort import BestEffortRouter
from ryu_dcbns.openflow.pipeline.gateway_arp import GatewayArpRules
from ryu_dcbns.openflow.pipeline.packet_capture import PacketCapture
from ryu_dcbns.openflow.pipeline.packet_in import PacketInHandler
from ryu_dcbns.openflow.pipeline.relay import FrameRelay
from ryu_dcbns.openflow.pipeline.shared_entries import SharedEntries
from ryu_dcbns.openflow.pipeline.source_validation import SourceValidator
from ryu_dcbns.openflow.protocol.frames import build_gratuitous_arp

SWEEP_TIMEOUT_S = 0.3
MAX_FORMER_MACS = 8192


class HostManager:
    def __init__(
        self,
        discovery: Discovery,
        best_effort: BestEffortRouter,
        shared_entries: SharedEntries,
        network_file: Network,
        pool: IPv4Network,
        on_change: Callable[[], None],
    ) -> None:
        self._discovery, self._best_effort, self._on_change = discovery, best_effort, on_change
        reconciler, hosts, search = discovery.reconciler, discovery.hosts, discovery.search
        self._timers, self._hosts, self._search = reconciler.timers, hosts, search
        self._read_hosts(network_file)
        self._slice_addresses: set[str] = set()
        # By the address of a graph slice.
        self._link_addresses: dict[str, set[str]] = {}
        self._former_mac_by_ip: dict[str, str] = {}
        self._discovered_snapshot: NetworkSnapshot | None = None
        self._snapshot = NetworkSnapshot()
        self._sweep_deadline = 0.0

        prober, capture = RouteProber(reconciler), PacketCapture(reconciler)
        self._gateway_rules = GatewayArpRules(hosts, shared_entries)
        self._relay = FrameRelay(reconciler, hosts, search, best_effort)
        self._validator = SourceValidator(reconciler, hosts, prober, capture)
        self._reachability = PoolReachability(self._timers, hosts, search, prober, pool, self._invalidate_snapshot)
        self._endpoint_monitor = HostMonitor(
            self._timers, hosts, search, self._is_slice_endpoint, SLICE_ENDPOINT_LIMITS
        )
        self._best_effort_monitor = HostMonitor(
            self._timers, hosts, search, self._receives_only_best_effort, BEST_EFFORT_LIMITS
        )
        self.handle_packet = PacketInHandler(
            discovery,
            best_effort,
            self._relay,
            self._validator,
            capture,
            prober,
            self._reachability,
            pool,
            self._slice_addresses,
        ).handle_packet

    def set_network_file(self, network_file: Network) -> None:
        self._read_hosts(network_file)
        self._invalidate_snapshot()

    def get_snapshot(self) -> NetworkSnapshot:
        """Return the same object for as long as nothing changes."""
        discovered = self._discovery.refresh_snapshot(self._best_effort.set_topology)
        if discovered is not self._discovered_snapshot:
            self._handle_binding_changes()
            self._discovered_snapshot = discovered
            self._snapshot = replace(
                discovered,
                host_link_mbps=self._find_host_link_rates(discovered),
                on_link_addresses=self._reachability.get_on_link_addresses(
                    (*self._hosts.list_known_ips(), *self._configured_ips)
                ),
            )
            self._discovery.ports.set_host_link_rates(self._snapshot.host_link_mbps)
            self._gateway_rules.update_rules(self._reachability.next_hop_mac_by_host)
            self._discovery.reconciler.flush_changes()
        return self._snapshot

    def find_host(self, ip: str) -> None:
        """Block until `ip` is bound, or the search has timed out."""
        done = Event()
        self._search.find_host(ip, done.send)
        done.wait()

    def find_silent_hosts(self) -> None:
        """Sweep the ports that have no known host, and block while a sweep waits for replies."""
        if self._search.sweep_subnet():
            self._sweep_deadline = self._timers.now() + SWEEP_TIMEOUT_S
        if (remaining_s := self._sweep_deadline - self._timers.now()) > 0:
            done = Event()
            self._timers.schedule(remaining_s, done.send)
            done.wait()

    def has_pending_route_probes(self) -> bool:
        """Return whether, for some host in the latest snapshot, it is not yet known if it can reach the pool."""
        return bool(self._reachability.pending_ips)

    def wait_for_route_probes(self, ips: Iterable[str]) -> None:
        """Block until it is known whether each of `ips` can reach the address pool."""
        events = {ip: Event() for ip in self._reachability.pending_ips.intersection(ips)}
        for ip, done in events.items():
            self._reachability.add_done_callback(ip, done.send)
        for done in events.values():
            done.wait()

    def reserve_slice_addresses(self, slice_: Slice) -> None:
        """Answer ARP for the addresses of `slice_`, and bind them to no host."""
        if slice_.link_addresses:
            self._link_addresses.setdefault(slice_.address, set()).update(slice_.link_addresses)
        for address in (slice_.address, *slice_.link_addresses):
            if address not in self._slice_addresses:
                self._slice_addresses.add(address)
                self._reachability.handle_slice_address(address)

    def release_slice_addresses(self, address: str, kept_version: Slice | None) -> None:
        """Release the addresses of the slice at `address`, except those of `kept_version`."""
        if kept_version is None:
            self._slice_addresses -= {address, *self._link_addresses.pop(address, ())}
        elif address in self._link_addresses:
            self._slice_addresses -= self._link_addresses[address] - {address, *kept_version.link_addresses}
            self._link_addresses[address] = set(kept_version.link_addresses)

    def restore_endpoints(self, slice_: Slice) -> None:
        for endpoint in slice_.hosts.values():
            if endpoint.vlan:
                continue
            self._hosts.add_lost_binding(HostBinding(endpoint.ip, endpoint.mac, endpoint.switch_port))
            # The address may have moved while the controller was down.
            self._endpoint_monitor.start_search(endpoint.ip)

    def _read_hosts(self, network_file: Network) -> None:
        self._configured_ips = [host.ip for host in network_file.hosts if host.ip]
        self._link_mbps_by_host_id = {
            host.id: host.bandwidth_mbps for host in network_file.hosts if host.bandwidth_mbps is not None
        }

    def _is_slice_endpoint(self, binding: HostBinding) -> bool:
        return self._discovery.ports.has_slice_endpoint(binding.switch_port)

    def _receives_only_best_effort(self, binding: HostBinding) -> bool:
        return self._best_effort.carries_traffic_to(binding.mac) and not self._is_slice_endpoint(binding)

    def _invalidate_snapshot(self) -> None:
        self._discovered_snapshot = None
        self._on_change()

    def _handle_binding_changes(self) -> None:
        previous_binding_by_ip = self._hosts.pop_changes()
        self._validator.revoke_permits(previous_binding_by_ip)
        for ip, previous in previous_binding_by_ip.items():
            self._reachability.handle_binding_change(ip, previous)
            if previous:
                self._record_lost_binding(previous)
            binding = self._hosts.binding_by_ip.get(ip)
            if binding and self._former_mac_by_ip.pop(ip, binding.mac) != binding.mac:
                # Other hosts would keep the former MAC address in their ARP caches for 30 s or more.
                self._relay.broadcast_frame(binding.switch_port, build_gratuitous_arp(ip, binding.mac))

    def _record_lost_binding(self, binding: HostBinding) -> None:
        self._former_mac_by_ip[binding.ip] = binding.mac
        if len(self._former_mac_by_ip) > MAX_FORMER_MACS:
            del self._former_mac_by_ip[next(iter(self._former_mac_by_ip))]
        for monitor in (self._endpoint_monitor, self._best_effort_monitor):
            monitor.handle_binding_lost(binding)

    def _find_host_link_rates(self, snapshot: NetworkSnapshot) -> dict[SwitchPort, float]:
        """Hosts that share a port get the lowest of their configured rates."""
        rates: dict[SwitchPort, float] = {}
        for host_id, rate_mbps in self._link_mbps_by_host_id.items():
            if endpoint := snapshot.hosts.get(host_id):
                rates[endpoint.switch_port] = min(rate_mbps, rates.get(endpoint.switch_port, rate_mbps))
        return rates
