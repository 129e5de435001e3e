"""Tracks switch connections and port status, and maintains the network snapshot."""

import logging
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Network

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.function import is_function_port
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.view import NetworkSnapshot, SwitchStatus, SwitchTopology
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.connection.role import ControllerRole
from ryu_dcbns.openflow.discovery.config_merger import TopologyConfigMerger
from ryu_dcbns.openflow.discovery.excluded_switches import ExcludedSwitches
from ryu_dcbns.openflow.discovery.handshake import describe_switch
from ryu_dcbns.openflow.discovery.host_search import HostSearch
from ryu_dcbns.openflow.discovery.hosts import HostBinding, HostTable
from ryu_dcbns.openflow.discovery.links import LinkDiscovery
from ryu_dcbns.openflow.discovery.probes import ProbeRegistry
from ryu_dcbns.openflow.discovery.unmatched import MismatchDetector, format_ids
from ryu_dcbns.openflow.pipeline import tables
from ryu_dcbns.openflow.pipeline.ports import PortRules
from ryu_dcbns.openflow.protocol import replies
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch

log = logging.getLogger(__name__)

# Open vSwitch waits up to 8 s between attempts to reconnect.
STARTUP_GRACE_PERIOD_S = 12.0


class Discovery:
    def __init__(
        self,
        reconciler: FlowReconciler,
        probes: ProbeRegistry,
        network_file: Network,
        host_subnet: IPv4Network,
        role: ControllerRole,
        on_change: Callable[[], None],
    ) -> None:
        self.reconciler, self.role, self._on_change = reconciler, role, on_change
        self.switch_by_channel: dict[Channel, Switch] = {}
        self._started_at = reconciler.timers.now()
        self.config_merger = TopologyConfigMerger(network_file, self._build_mismatch_detector(network_file))
        self.hosts = HostTable(reconciler, self.is_starting, self._handle_host_change)
        # Holds only the ports that slices cross.
        reserved_kbps: dict[SwitchPort, int] = {}
        self.links = LinkDiscovery(
            reconciler, probes, self.hosts.bindings_by_port.__contains__, reserved_kbps, self._invalidate_topology
        )
        self.search = HostSearch(reconciler, self.hosts, self.links, self.config_merger, host_subnet)
        self.ports = PortRules(reconciler, self.links, self.hosts, reserved_kbps)
        self.snapshot = NetworkSnapshot()
        self._is_topology_stale = self._is_snapshot_stale = False
        self._excluded_switches = ExcludedSwitches()

    def is_starting(self) -> bool:
        """Whether switches may still be reconnecting after the controller's start or takeover."""
        return self.role.is_standby or self.reconciler.timers.now() < self._started_at + STARTUP_GRACE_PERIOD_S

    def claim_switches(self, generation_id: int) -> None:
        self._started_at = self.reconciler.timers.now()
        self.role.claim_switches(generation_id)

    def set_network_file(self, network_file: Network) -> None:
        """Merge the discovered switches, links and hosts with another file. They stay up."""
        self.config_merger.set_network_file(network_file, self._build_mismatch_detector(network_file))
        self._invalidate_topology()

    def refresh_snapshot(self, on_topology: Callable[[SwitchTopology], None]) -> NetworkSnapshot:
        switch_topology = self.snapshot.switch_topology
        if self._is_topology_stale:
            self._is_topology_stale = False
            switch_topology = self.config_merger.build_switch_topology(
                self.reconciler, self.links.discovered_links, switch_topology
            )
            self.ports.set_topology(switch_topology)
            self.reconciler.flush_changes()
            on_topology(switch_topology)
        if self._is_snapshot_stale:
            self._is_snapshot_stale = False
            self.snapshot = self.config_merger.build_snapshot(switch_topology, self.hosts.binding_by_ip.values())
        return self.snapshot

    def attach(self, dpid: int, channel: Channel, on_described: Callable[[Switch], None]) -> Switch:
        switch = self.reconciler.get_switch(dpid)
        self.detach(dpid, switch.channel)
        switch.set_channel(channel)
        self._excluded_switches.remove_status(f"{dpid:016x}")
        self._excluded_switches.remove_status(channel.address)
        self.switch_by_channel[channel] = switch
        describe_switch(switch, channel, partial(self._handle_described, switch, on_described))
        return switch

    def detach(self, dpid: int, channel: Channel | None) -> None:
        """The switch stays attached unless `channel` is current: it may be a replaced or duplicate connection."""
        switch = self.reconciler.get_switch(dpid)
        if channel is None:
            return
        if switch.channel is not channel:
            self._excluded_switches.remove_status(channel.address)
            return
        log.warning("Switch %s disconnected", switch.name)
        del self.switch_by_channel[channel]
        self.role.remove_channel(channel)
        ports = list(switch.ports_up)
        switch.set_channel(None)
        for port in ports:
            self._handle_port_down(SwitchPort(dpid, port))
        self._invalidate_topology()

    def record_excluded_switch(self, status: SwitchStatus) -> None:
        self._excluded_switches.add_status(status)

    def handle_audit_done(self, is_first_audit: bool, switch: Switch) -> None:
        if is_first_audit:
            log.info("Switch %s (dpid %x) %s", switch.name, switch.dpid, switch.problem or "is ready")
            self._probe_ports(switch, *switch.ports_up)
        if switch.is_usable != (switch.dpid in self.snapshot.switch_topology.node_by_dpid):
            self._invalidate_topology()

    def learn_host(self, binding: HostBinding) -> None:
        self.hosts.learn_host(binding)
        if self.hosts.binding_by_ip.get(binding.ip) == binding:
            self.links.remove_link(binding.switch_port)
            self.search.end_search(binding.ip)

    def list_switches(self) -> list[SwitchStatus]:
        attached = [
            self._build_status(switch, switch.channel)
            for _, switch in sorted(self.reconciler.switches.items())
            if switch.channel
        ]
        return attached + self._excluded_switches.list_statuses()

    def _build_mismatch_detector(self, network_file: Network) -> MismatchDetector:
        return MismatchDetector([node.id for node in network_file.nodes], self.reconciler.timers, self.is_starting)

    def _build_status(self, switch: Switch, channel: Channel) -> SwitchStatus:
        switch_topology = self.snapshot.switch_topology
        name = switch_topology.node_by_dpid.get(switch.dpid, switch.name)
        problem = switch.problem if switch.ports_up or switch.table_count else "has not reported its features yet"
        if problem is None and name in switch_topology.unmatched_switches:
            problem = (
                "matches no node of the network file, and accepts no new slice while these nodes match no switch: "
                + format_ids(switch_topology.unmatched_nodes)
            )
        return SwitchStatus(
            name,
            switch.dpid,
            channel.address,
            switch.is_usable and problem is None,
            problem,
            "1.3",
            switch.table_count,
            switch.meter_count,
            switch.failover_group_count,
        )

    def _handle_described(self, switch: Switch, on_described: Callable[[Switch], None]) -> None:
        if switch.missing_capability:
            log.warning("Switch %s %s; it is excluded from the network", switch.name, switch.missing_capability)
            self._invalidate_topology()
            return
        self.reconciler.set_desired_entries(
            ("switch", switch.dpid), {switch.dpid: tables.build_switch_entries(switch.meter_ids.ports.start)}
        )
        self.reconciler.flush_changes()
        assert switch.channel
        self.role.add_channel(switch.channel, partial(on_described, switch))

    def handle_port_status(self, switch: Switch, port: replies.Port, deleted: bool) -> None:
        if is_function_port(port.name):
            return
        was_up = switch.ports_up.get(port.number)
        switch.update_port(port, deleted)
        if was_up == switch.ports_up.get(port.number):
            return
        if was_up:
            self._handle_port_down(SwitchPort(switch.dpid, port.number))
        else:
            self._probe_ports(switch, port.number)
        self._invalidate_topology()

    def _probe_ports(self, switch: Switch, *ports: int) -> None:
        self.hosts.reprobe_hosts(switch.dpid)
        self.search.reprobe_hosts(switch)
        self.links.send_probes(switch, *ports)

    def _handle_port_down(self, switch_port: SwitchPort) -> None:
        self.links.handle_port_down(switch_port)
        self.hosts.handle_port_down(switch_port)

    def _invalidate_topology(self) -> None:
        self._is_topology_stale = self._is_snapshot_stale = True
        self._on_change()

    def _handle_host_change(self, switch_port: SwitchPort) -> None:
        self.ports.update_port(switch_port)
        self.reconciler.flush_changes()
        self._is_snapshot_stale = True
        self._on_change()
