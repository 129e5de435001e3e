"""Finds silent hosts by sending ARP probes out of edge ports."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from ipaddress import IPv4Network

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.config_merger import TopologyConfigMerger
from ryu_dcbns.openflow.discovery.hosts import HostTable
from ryu_dcbns.openflow.discovery.links import LinkDiscovery
from ryu_dcbns.openflow.protocol.frames import build_arp_probe
from ryu_dcbns.openflow.protocol.messages import build_packet_out
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch

SEARCH_ATTEMPTS, ATTEMPT_INTERVAL_S = 3, 0.4
MAX_SEARCHES, MAX_CALLBACKS_PER_SEARCH = 1024, 32
REPROBE_INTERVAL_S = 1.0
MIN_SWEEP_INTERVAL_S = 30
MAX_SWEEP_MESSAGES = 10_000
MIN_SWEEP_ADDRESSES = 254


class HostSearch:
    def __init__(
        self,
        reconciler: FlowReconciler,
        hosts: HostTable,
        links: LinkDiscovery,
        config_merger: TopologyConfigMerger,
        subnet: IPv4Network,
    ) -> None:
        self._reconciler, self._hosts, self._links, self._config_merger = reconciler, hosts, links, config_merger
        self._subnet = subnet
        self._callbacks_by_ip: dict[str, list[Callable[[], None]]] = {}
        self._swept_at: dict[SwitchPort, float] = {}
        self._reprobe_periodically()

    def find_host(self, ip: str, on_done: Callable[[], None], *, delay_s: float = 0) -> None:
        """Call `on_done` once `ip` is bound or the search has timed out. The first probe is sent after `delay_s`."""
        if ip in self._hosts.binding_by_ip:
            on_done()
        elif ip in self._callbacks_by_ip:
            self._callbacks_by_ip[ip].append(on_done)
        else:
            callbacks = self._callbacks_by_ip[ip] = [on_done]
            start_search = partial(self._run_attempt, ip, callbacks, SEARCH_ATTEMPTS)
            if delay_s:
                self._reconciler.timers.schedule(delay_s, start_search)
            else:
                start_search()

    def is_overloaded(self, ip: str) -> bool:
        """Return whether a search for `ip` that a host's packet triggers should be dropped."""
        if ip in self._callbacks_by_ip:
            return len(self._callbacks_by_ip[ip]) >= MAX_CALLBACKS_PER_SEARCH
        return len(self._callbacks_by_ip) >= MAX_SEARCHES

    def probe_edge_ports(self, ip: str) -> int:
        """Send one ARP probe for `ip` wherever the network file allows it. Return the number of switches probed."""
        switches = [
            switch for switch in self._list_usable_switches() if self._config_merger.is_binding_allowed(switch, ip)
        ]
        for switch in switches:
            self._send_probe(ip, switch, self.list_edge_ports(switch))
        return len(switches)

    def end_search(self, ip: str) -> None:
        """End the search for `ip`, and run its callbacks."""
        for callback in self._callbacks_by_ip.pop(ip, ()):
            callback()

    def reprobe_hosts(self, switch: Switch) -> None:
        """Probe for the unbound hosts that the network file places on `switch`."""
        for host in self._config_merger.list_configured_hosts(switch):
            if host.ip and host.ip not in self._hosts.binding_by_ip:
                self._send_probe(host.ip, switch, [host.port] if host.port else self.list_edge_ports(switch))

    def sweep_subnet(self) -> bool:
        """Probe the ports without a host for the subnet's first addresses. Return `False` if no port was due."""
        now = self._reconciler.timers.now()
        edge_ports = [
            SwitchPort(switch.dpid, port)
            for switch in self._list_usable_switches()
            for port in self.list_edge_ports(switch)
        ]
        ports_by_dpid: dict[int, list[int]] = {}
        for switch_port in edge_ports:
            if (
                switch_port not in self._hosts.bindings_by_port
                and now >= self._swept_at.get(switch_port, -MIN_SWEEP_INTERVAL_S) + MIN_SWEEP_INTERVAL_S
            ):
                self._swept_at[switch_port] = now
                ports_by_dpid.setdefault(switch_port.dpid, []).append(switch_port.port)
        if not ports_by_dpid:
            return False
        unbound_ips = (ip for ip in map(str, self._subnet.hosts()) if ip not in self._hosts.binding_by_ip)
        for ip in itertools.islice(
            unbound_ips, min(max(MIN_SWEEP_ADDRESSES, len(edge_ports)), MAX_SWEEP_MESSAGES // len(ports_by_dpid))
        ):
            for dpid, ports in ports_by_dpid.items():
                self._send_probe(ip, self._reconciler.get_switch(dpid), ports)
        return True

    def list_edge_ports(self, switch: Switch) -> list[int]:
        is_link_port = self._links.is_link_port
        return [
            port for port, is_up in switch.ports_up.items() if is_up and not is_link_port(SwitchPort(switch.dpid, port))
        ]

    def _list_usable_switches(self) -> Iterable[Switch]:
        return (switch for switch in self._reconciler.switches.values() if switch.is_usable)

    def _run_attempt(self, ip: str, callbacks: list[Callable[[], None]], remaining_attempts: int) -> None:
        if self._callbacks_by_ip.get(ip) is not callbacks:
            return
        if not remaining_attempts:
            self.end_search(ip)
            return
        self._reconciler.timers.schedule(
            ATTEMPT_INTERVAL_S, partial(self._run_attempt, ip, callbacks, remaining_attempts - 1)
        )
        self.probe_edge_ports(ip)

    def _send_probe(self, ip: str, switch: Switch, ports: list[int]) -> None:
        if ports := [port for port in ports if switch.ports_up.get(port)]:
            switch.send(build_packet_out(build_arp_probe(ip), *ports))

    def _reprobe_periodically(self) -> None:
        self._reconciler.timers.schedule(REPROBE_INTERVAL_S, self._reprobe_periodically)
        self._hosts.reprobe_hosts()
        for switch in self._list_usable_switches():
            self.reprobe_hosts(switch)
