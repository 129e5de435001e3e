"""Installs and removes slices make-before-break, so that every packet has a complete route."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import eventlet
from eventlet.event import Event

from ryu_dcbns.model.connection import Connection
from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.openflow.pipeline.bridge_rules import build_bridge_entries
from ryu_dcbns.openflow.pipeline.ingress import ConnectionRoutes, IngressManager
from ryu_dcbns.openflow.pipeline.labels import LabelAllocator
from ryu_dcbns.openflow.pipeline.ports import PortRules
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType
from ryu_dcbns.openflow.pipeline.slice_rules import build_path_entries
from ryu_dcbns.openflow.pipeline.tree_rules import build_tree_entries
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.telemetry.monitor import SlaMonitor

CONFIRM_TIMEOUT_S = 5.0
REMOVAL_TIMEOUT_S = 1.0
# About the duration of two store commits.
GROUP_COMMIT_DELAY_S = 0.002
# An old route is removed this long, plus its RTT, after a move: a flow cache can match a rule after the barrier reply.
DRAIN_DELAY_S = 0.25
# While more installs than this are pending, the removal of old routes is postponed, for a bounded number of attempts.
BUSY_INSTALL_COUNT, MAX_DRAIN_ATTEMPTS = 50, 20
# The tags of a drained route may be reused as soon as they are released, and a flow cache can still match its rules.
LABEL_RELEASE_DELAY_S = 0.05


@dataclass(slots=True)
class _InstalledSlice:
    current: Slice | None = None
    # The version for which the ingress entries were last declared.
    latest: Slice | None = None
    # By label number: the current routes, those being installed, and those still draining.
    routes: dict[int, Connection] = field(default_factory=dict)


class Installer:
    def __init__(
        self,
        reconciler: FlowReconciler,
        ports: PortRules,
        ingress: IngressManager,
        monitor: SlaMonitor,
        has_best_effort: Callable[[str], bool],
    ) -> None:
        self._reconciler, self._ports, self._monitor, self._has_best_effort = (
            reconciler,
            ports,
            monitor,
            has_best_effort,
        )
        self._ingress = ingress
        self.labels = LabelAllocator(reconciler)
        self._installed: dict[str, _InstalledSlice] = {}
        self._pending_install_count = 0
        self._all_confirmed: Event | None = None

    @property
    def has_pending_installs(self) -> bool:
        return self._pending_install_count > 0

    def wait_for_pending_installs(self) -> None:
        """Wait up to `GROUP_COMMIT_DELAY_S` for the pending installs to be confirmed."""
        eventlet.sleep(0)
        if self._pending_install_count:
            self._all_confirmed = self._all_confirmed or Event()
            self._all_confirmed.wait(GROUP_COMMIT_DELAY_S)

    def restore(self, slice_: Slice) -> None:
        """Declare a stored slice. Audits install the entries that the switches lack."""
        if slice_.allocation is not None:
            connections = slice_.list_connections()
            for connection in connections:
                self.labels.retain_labels(connection)
            self._ingress.set_slice(slice_.address, self._declare_routes(slice_, connections))
            self._reconciler.flush_changes()
            self.finalize_install(slice_.address, slice_)

    def install(
        self, slice_: Slice, switch_topology: SwitchTopology, on_sent: Callable[[Slice], None] | None = None
    ) -> Slice:
        """Install a placed slice, allocating its labels if it has none. Return it once every switch has confirmed.

        `finalize_install` must follow, after success or failure, to commit or roll back.
        """
        previous = self._installed[slice_.address].current if slice_.address in self._installed else None
        connections = slice_.list_connections()
        if slice_.allocation is None:
            if slice_.spec.vlans and slice_.spec.is_multipoint:
                self._check_mac_learning(slice_, switch_topology)
            connections = self.labels.allocate_labels(slice_, connections, previous, switch_topology)
            slice_ = slice_.replace(allocation=tuple([connection.labels for connection in connections]))
        routes = self._declare_routes(slice_, connections)
        if previous or any(map(self._may_have_traffic, connections)):
            if slice_.function_instances:
                self._ingress.add_new_function_rules(slice_.address, routes)
            self._send_and_confirm()
        self._ingress.set_slice(slice_.address, routes)
        self._send_and_confirm(on_sent and partial(on_sent, slice_))
        return slice_

    def finalize_install(self, address: str, slice_: Slice | None) -> None:
        """Keep only version `slice_` on the switches. If it is `None`, remove the slice and wait for confirmation."""
        installed = self._installed.get(address)
        if installed is None:
            return
        kept_version = slice_ if slice_ and slice_.allocation is not None else None
        previous, installed.current = installed.current, kept_version
        self._monitor.replace_monitored_slice(kept_version, old_slice=previous)
        if kept_version is None:
            self._ingress.set_slice(address, ())
            for number in list(installed.routes):
                self.labels.release_labels(self._remove_route(installed, number))
            del self._installed[address]
            self._reconciler.flush_changes().wait(REMOVAL_TIMEOUT_S)
            return
        assert kept_version.allocation is not None
        if installed.latest is not kept_version:
            self._ingress.set_slice(address, self._declare_routes(kept_version, kept_version.list_connections()))
        elif len(installed.routes) == len(kept_version.allocation):
            return
        future = self._reconciler.flush_changes()
        kept_numbers = {labels.number for labels in kept_version.allocation}
        if old_routes := {number: old for number, old in installed.routes.items() if number not in kept_numbers}:
            future.wait(REMOVAL_TIMEOUT_S)
            rtt_ms = max(version.rtt_ms or 0 for version in (previous, kept_version) if version)
            for number, connection in old_routes.items():
                self._reconciler.timers.schedule(
                    self._compute_drain_delay(connection, rtt_ms),
                    partial(self._remove_drained_route, installed, number),
                )

    def _check_mac_learning(self, slice_: Slice, switch_topology: SwitchTopology) -> None:
        assert slice_.embedding
        for dpid, node in switch_topology.node_by_dpid.items():
            if (
                node in slice_.embedding.link_mapping[0].nodes
                and self._ingress.get_switch_type(dpid) is SwitchType.STANDARD
            ):
                reason = f"switch {node} lacks Open vSwitch's MAC learning, which more than two VLAN endpoints need"
                raise AdmissionRejectedError(Rejection(reason=reason, constraint="route", nodes=[node]))

    def _may_have_traffic(self, connection: Connection) -> bool:
        """No host knows a new slice's address, so the ingress waits for the route only if traffic may be flowing."""
        return connection.is_direct and any(end.vlan or self._has_best_effort(end.mac) for end in connection.ends)

    def _declare_routes(self, slice_: Slice, connections: list[Connection]) -> ConnectionRoutes:
        """Declare the route entries of `connections`. The caller installs their ingress entries."""
        installed = self._installed.setdefault(slice_.address, _InstalledSlice())
        installed.latest, routes = slice_, []
        for connection in connections:
            assert connection.labels
            number = connection.labels.number
            if len(connection.ends) == 2:
                entries = build_path_entries(connection)
            else:
                entries = build_bridge_entries(connection) if connection.is_bridge else build_tree_entries(connection)
            # A statistical route outputs through its ports' entries, so they are written first.
            self._ports.replace_reservation(installed.routes.get(number), connection)
            self._reconciler.set_desired_entries(("route", number), entries.route)
            installed.routes[number] = connection
            routes.append((connection, entries))
        return routes

    def _compute_drain_delay(self, connection: Connection, rtt_ms: float) -> float:
        """A route with a port down and no backup has no traffic to drain, so it keeps no allocation waiting."""
        assert connection.labels
        if self.labels.has_waiters and any(
            self._reconciler.get_switch(hop.tail.dpid).ports_up.get(hop.tail.port) is False
            for segment in connection.labels.segments
            if not segment.backup
            for hop in segment.primary
        ):
            return 0.0
        return DRAIN_DELAY_S + rtt_ms / 1000

    def _remove_drained_route(self, installed: _InstalledSlice, number: int, attempt: int = 1) -> None:
        is_busy = self._pending_install_count > BUSY_INSTALL_COUNT
        if is_busy and attempt < MAX_DRAIN_ATTEMPTS and not self.labels.has_waiters:
            self._reconciler.timers.schedule(
                DRAIN_DELAY_S, partial(self._remove_drained_route, installed, number, attempt + 1)
            )
        elif number in installed.routes:
            connection = self._remove_route(installed, number)
            self._reconciler.flush_changes()
            self._reconciler.timers.schedule(LABEL_RELEASE_DELAY_S, partial(self.labels.release_labels, connection))

    def _remove_route(self, installed: _InstalledSlice, number: int) -> Connection:
        connection = installed.routes.pop(number)
        self._reconciler.set_desired_entries(("route", number), {})
        self._ports.replace_reservation(connection, None)
        return connection

    def _send_and_confirm(self, on_sent: Callable[[], None] | None = None) -> None:
        self._pending_install_count += 1
        try:
            future = self._reconciler.flush_changes(wait_for_removals=False)
            while on_sent and self._pending_install_count == 1:
                if future.is_sent:
                    on_sent()
                    break
                eventlet.sleep(0)
            error = future.wait(CONFIRM_TIMEOUT_S)
        finally:
            self._pending_install_count -= 1
        if not self._pending_install_count and self._all_confirmed:
            self._all_confirmed.send()
            self._all_confirmed = None
        if error:
            raise UnavailableError(error)
