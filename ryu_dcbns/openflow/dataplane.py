"""The controller's interface to the switches. It connects discovery, the pipeline and telemetry."""

import logging
import time
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Network

import eventlet

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.health import Health, LinkHealth
from ryu_dcbns.model.network import Host, Network
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import SwitchStatus, SwitchTopology
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.connection.dispatcher import MessageDispatcher
from ryu_dcbns.openflow.connection.role import ControllerRole
from ryu_dcbns.openflow.discovery.probes import ProbeKind, ProbeRegistry, is_probe
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.discovery.takeover import take_over_switches
from ryu_dcbns.openflow.host_manager import HostManager
from ryu_dcbns.openflow.pipeline.best_effort import BestEffortRouter
from ryu_dcbns.openflow.pipeline.icmp_errors import is_relayed_icmp_error
from ryu_dcbns.openflow.pipeline.ingress import IngressManager
from ryu_dcbns.openflow.pipeline.installer import Installer
from ryu_dcbns.openflow.pipeline.shared_entries import SharedEntries
from ryu_dcbns.openflow.protocol import messages
from ryu_dcbns.openflow.protocol.replies import PacketIn
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.scheduler import ReconciliationScheduler
from ryu_dcbns.openflow.telemetry.idle_poller import IdleSlicePoller
from ryu_dcbns.openflow.telemetry.monitor import SlaMonitor
from ryu_dcbns.openflow.telemetry.port_stats import PortStatsPoller
from ryu_dcbns.openflow.timers import Timers

log = logging.getLogger(__name__)

# After each snapshot, the next is delayed by this multiple of its build time, so that the discovery of a large network
# spends at most a fifth of the time on snapshots.
SNAPSHOT_DELAY_FACTOR, MAX_SNAPSHOT_DELAY_S = 4, 0.1


class OpenFlowDataplane:
    """Its owner must run the due callbacks of `timers` many times a second.

    `install`, `finalize_install`, `take_over` and the `find_` and `wait_` methods yield to other tasks.
    No other method does.
    """

    def __init__(
        self,
        network_file: Network,
        pool: IPv4Network,
        host_subnet: IPv4Network,
        clock: Callable[[], float] = time.monotonic,
        *,
        on_snapshot: Callable[[], None],
        on_health: Callable[[str, Health], None],
        role: ControllerRole | None = None,
    ) -> None:
        self.timers = Timers(clock)
        self._reconciler, self._probes = FlowReconciler(self.timers), ProbeRegistry(clock)
        self._discovery = discovery = Discovery(
            self._reconciler, self._probes, network_file, host_subnet, role or ControllerRole(), self._schedule_snapshot
        )
        self.channel_listener = MessageDispatcher(discovery, self._handle_packet_in)
        self._best_effort = BestEffortRouter(self._reconciler, discovery.hosts, discovery.ports)
        self._scheduler = ReconciliationScheduler(discovery)
        self._port_stats = PortStatsPoller(self._reconciler)
        shared_entries = SharedEntries(self._reconciler)
        self._ingress = IngressManager(self._reconciler, shared_entries, pool)
        self._monitor = SlaMonitor(discovery, self._probes, self._ingress.get_switch_type, on_health)
        self._idle_poller = IdleSlicePoller(self._reconciler, self._monitor)
        self._installer = Installer(
            self._reconciler, discovery.ports, self._ingress, self._monitor, self._best_effort.carries_traffic_to
        )
        self._host_manager = HostManager(
            discovery, self._best_effort, shared_entries, network_file, pool, self._schedule_snapshot
        )
        self._on_snapshot = on_snapshot
        self._is_publishing = self._has_unpublished_changes = False

        self.get_snapshot = self._host_manager.get_snapshot
        self.find_host = self._host_manager.find_host
        self.find_silent_hosts = self._host_manager.find_silent_hosts
        self.has_pending_route_probes = self._host_manager.has_pending_route_probes
        self.wait_for_route_probes = self._host_manager.wait_for_route_probes
        self.wait_for_pending_installs = self._installer.wait_for_pending_installs
        self.record_excluded_switch = discovery.record_excluded_switch
        self.detach = discovery.detach
        self.take_over = partial(take_over_switches, discovery, self.get_snapshot)

    def attach(self, dpid: int, channel: Channel) -> None:
        switch = self._discovery.attach(
            dpid, channel, partial(self._ingress.configure_switch, on_done=self._scheduler.start_audit)
        )
        if self._discovery.role.is_standby:
            self._ingress.predict_switch_type(switch, channel)

    def set_network_file(self, network_file: Network) -> None:
        """Take capacities, names and hosts from another file. Switches, links and slices stay up."""
        self._discovery.set_network_file(network_file)
        self._host_manager.set_network_file(network_file)

    def list_switches(self) -> list[SwitchStatus]:
        return self._discovery.list_switches()

    def get_configured_host(self, name: str) -> Host | None:
        """Return the host of the network file whose id, IP address or MAC address is `name`."""
        return self._discovery.config_merger.host_by_name.get(name)

    def install(
        self, slice_: Slice, switch_topology: SwitchTopology, on_sent: Callable[[Slice], None] | None = None
    ) -> Slice:
        """Return `slice_` with its allocation once every switch has confirmed. `finalize_install` must follow."""
        self._host_manager.reserve_slice_addresses(slice_)
        return self._installer.install(slice_, switch_topology, on_sent)

    def finalize_install(self, address: str, slice_: Slice | None) -> None:
        """Keep only version `slice_` on the switches. `None` also releases `address`."""
        self._host_manager.release_slice_addresses(address, slice_)
        self._installer.finalize_install(address, slice_)

    def send_wakeup_barrier(self) -> None:
        """Wake the switch process before a request is planned.

        Userspace Open vSwitch polls every port of every bridge before it reads from the controller. In a large network
        that takes longer than a placement decision, so the two can overlap. Other switches answer one more barrier.
        """
        if self._discovery.links.is_large_network and not self._installer.has_pending_installs:
            next(iter(self._reconciler.switches.values())).send(messages.BARRIER_REQUEST)

    def restore(self, slice_: Slice) -> None:
        """Adopt a stored slice, whose rules the switches may still hold."""
        self._host_manager.reserve_slice_addresses(slice_)
        self._host_manager.restore_endpoints(slice_)
        self._installer.restore(slice_)

    def get_link_health(self, link: str) -> LinkHealth:
        link_ports = self._discovery.snapshot.switch_topology.link_ports[link]
        discovered_link = self._discovery.links.link_by_port.get(link_ports[0])
        loss = self._monitor.get_link_loss(link) or (discovered_link.probe_loss if discovered_link else None)
        values = (
            self._port_stats.get_max_tx_mbps(link_ports),
            loss,
            discovered_link.delay_ms if discovered_link else None,
        )
        return LinkHealth(*(value and round(value, 4) for value in values))

    def _handle_packet_in(self, dpid: int, packet: PacketIn) -> bool:
        """Return whether other Ryu apps should also receive `packet`."""
        in_port = SwitchPort(dpid, packet.port)
        if is_relayed_icmp_error(packet.frame):
            self._ingress.relay_icmp_error(in_port, packet.frame)
            return False
        if not is_probe(packet.frame):
            return self._host_manager.handle_packet(in_port, packet)
        if probe := self._probes.consume_nonce(packet.frame):
            if probe.kind == ProbeKind.SLICE:
                self._monitor.handle_probe(probe)
            else:
                self._discovery.links.handle_probe(in_port, probe)
        return False

    def _schedule_snapshot(self) -> None:
        self._has_unpublished_changes = True
        if not self._is_publishing:
            self._is_publishing = True
            eventlet.spawn_n(self._publish_snapshot)

    def _publish_snapshot(self) -> None:
        self._has_unpublished_changes, started_at = False, self.timers.now()
        try:
            self.get_snapshot()
            delay_s = SNAPSHOT_DELAY_FACTOR * (self.timers.now() - started_at)
            self._on_snapshot()
            eventlet.spawn_n(self._best_effort.update_routes)
            eventlet.sleep(min(delay_s, MAX_SNAPSHOT_DELAY_S))
        except Exception:
            log.exception("Could not publish the network snapshot")
        self._is_publishing = False
        if self._has_unpublished_changes:
            self._schedule_snapshot()
