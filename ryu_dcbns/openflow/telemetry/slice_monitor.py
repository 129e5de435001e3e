"""Monitors the connections of one slice, and reports their results as one SLA status."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from ryu_dcbns.model.connection import Connection
from ryu_dcbns.model.health import ConnectionHealth, Health, Measurement
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.openflow.telemetry.connection_monitor import ConnectionMonitor
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.path_monitor import PathMonitor
from ryu_dcbns.openflow.telemetry.sla import UNCONFIRMED_PREFIX
from ryu_dcbns.openflow.telemetry.tree_monitor import TreeMonitor


class SliceMonitor:
    def __init__(
        self,
        slice_: Slice,
        context: TelemetryContext,
        monitor_by_number: dict[int, ConnectionMonitor],
        on_health: Callable[[SliceMonitor, Health], None],
    ) -> None:
        """It keeps its connections' monitors in `monitor_by_number`, which all slices share."""
        self.slice, self._context, self._on_health = slice_, context, on_health
        self._monitor_by_number = monitor_by_number
        self.connections: list[ConnectionMonitor] = []
        self._is_outdated = True
        # The connections that have no result for the current poll yet.
        self._pending: set[ConnectionMonitor] = set()
        self._has_unreported_result = False

    @property
    def has_traffic(self) -> bool:
        return any(connection.has_traffic for connection in self.connections)

    @property
    def has_full_window(self) -> bool:
        return all(connection.has_full_window for connection in self.connections)

    def suspend_connections(self) -> None:
        """Report nothing until the next poll, which reads `slice` again. Unchanged connections keep their history."""
        self._is_outdated, self._has_unreported_result = True, False
        for connection in self.connections:
            connection.cancel_poll()
            self._monitor_by_number.pop(connection.number, None)

    def poll_counters(self) -> None:
        if self._is_outdated:
            self._update_connections()
        # One unresponsive switch must not withhold the results of the other connections.
        if self._has_unreported_result:
            self._report_health()
        self._pending = set(self.connections)
        for connection in self.connections:
            connection.poll_counters()

    def _update_connections(self) -> None:
        previous_by_number = {monitor.number: monitor for monitor in self.connections}
        self.connections, self._is_outdated = [], False
        for connection in self.slice.list_connections():
            assert connection.labels
            monitor = previous = previous_by_number.get(connection.labels.number)
            if monitor is None or monitor.connection != connection:
                monitor = self._build_monitor(connection)
            for old, new in zip(previous.probers if previous else (), monitor.probers, strict=False):
                # The rules have counted the earlier probes.
                new.probe_count = old.probe_count
                # Replies were not received while the monitor was suspended.
                for delivery in new.deliveries:
                    delivery.forget_probes()
            self.connections.append(monitor)
            self._monitor_by_number[monitor.number] = monitor

    def _build_monitor(self, connection: Connection) -> ConnectionMonitor:
        slice_ = self.slice
        bound_ms = _get_bound_ms(slice_, connection)
        if len(connection.ends) > 2:
            return TreeMonitor(self._context, connection, bound_ms, self._handle_result)
        planned_ms = slice_.rtt_ms if slice_.request.is_chain else None
        return PathMonitor(self._context, connection, planned_ms, bound_ms, self._handle_result)

    def _handle_result(self, connection: ConnectionMonitor) -> None:
        self._pending.discard(connection)
        self._has_unreported_result = True
        if not self._pending:
            self._report_health()

    def _report_health(self) -> None:
        self._has_unreported_result = False
        if self.slice.request.is_chain:
            self._on_health(self, self.connections[0].results[0])
            return
        connections = [
            ConnectionHealth(
                **_get_fields(result), source=source, target=target, link=monitor.connection.link_indices[0]
            )
            for monitor in self.connections
            for (source, target), result in zip(monitor.result_ends, monitor.results, strict=True)
        ]
        self._on_health(self, _combine_connections(connections))


def _combine_connections(connections: list[ConnectionHealth]) -> Health:
    """Return the status of the worst connection, with the links that any of them blames."""
    worst = max(connections, key=_rank_connection)
    health = Health(**_get_fields(worst), connections=tuple(connections))
    if worst.status == "met":
        # A conclusive `met` vouches for every link of the slice.
        return replace(health, conclusive=all(each.conclusive for each in connections))
    if worst.status == "idle" and not _is_unconfirmed(worst):
        return health
    name = f"{worst.source} to {worst.target}" if worst.target else f"from {worst.source}"
    blamed_links = dict.fromkeys(link for each in connections for link in each.blamed_links)
    return replace(health, evidence=f"{name}: {worst.evidence}", blamed_links=tuple(blamed_links))


def _rank_connection(connection: ConnectionHealth) -> tuple[int | float, ...]:
    """Traffic whose delivery is not confirmed yet is worse than `met`, and no traffic is better."""
    return (
        connection.status == "violated",
        _is_unconfirmed(connection),
        connection.status == "met",
        bool(connection.blamed_links),
        max(connection.forward.loss, connection.reverse.loss),
        connection.forward.rate_mbps,
    )


def _is_unconfirmed(connection: ConnectionHealth) -> bool:
    return connection.evidence.startswith(UNCONFIRMED_PREFIX)


def _get_bound_ms(slice_: Slice, connection: Connection) -> float | None:
    """Virtual links that running functions join are probed as one path, against the sum of their bounds."""
    if slice_.request.is_chain:
        return slice_.request.max_rtt_ms
    bounds_ms = [
        constraint.max_rtt_ms
        for constraint in slice_.spec.path_constraints
        if constraint.max_rtt_ms is not None and constraint.link_indices.start in connection.link_indices
    ]
    return sum(bounds_ms) if len(bounds_ms) == len(connection.link_indices) else None


def _get_fields(measurement: Measurement) -> dict[str, Any]:
    return {field.name: getattr(measurement, field.name) for field in fields(Measurement)}
