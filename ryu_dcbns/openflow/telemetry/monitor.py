"""Schedules counter polls and probes across all slices, at a bounded number per second."""

import random
from collections.abc import Callable

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.health import Health
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.openflow.discovery.probes import Probe, ProbeKind, ProbeRegistry
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType
from ryu_dcbns.openflow.protocol.entries import CONTROLLER, Rule
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from ryu_dcbns.openflow.telemetry.connection_monitor import ConnectionMonitor
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.route_delay import RouteDelayReader
from ryu_dcbns.openflow.telemetry.slice_monitor import SliceMonitor

POLL_INTERVAL_S = 1.0
# Connections per interval.
MAX_ACTIVE_POLLS = 200
# Up to this many idle slices are all polled in each interval.
MAX_IDLE_POLLS = 25
# With more, this many are polled round-robin, and `IdleSlicePoller` detects the ones that become active.
ROUND_ROBIN_IDLE_POLLS = 3
# Randomised, so that probes do not synchronise with periodic bursts of traffic.
PROBE_INTERVAL_RANGE_S = (0.13, 0.25)
# Per probe interval. At least as many paths are probed per second as connections are polled.
MAX_PROBED_PATHS = 50
LINK_LOSS_TTL_S = 30


class SlaMonitor:
    def __init__(
        self,
        discovery: Discovery,
        probes: ProbeRegistry,
        get_switch_type: Callable[[int], SwitchType],
        on_health: Callable[[str, Health], None],
    ) -> None:
        self._reconciler, self._timers, self._on_health = discovery.reconciler, discovery.reconciler.timers, on_health
        self._context = TelemetryContext(
            self._reconciler,
            probes,
            RouteDelayReader(discovery),
            get_switch_type,
            discovery.ports.get_statistical_meter,
        )
        self._fast_detector = discovery.links.fast_detector
        self._random = random.Random(0)
        # These dictionaries are keyed by slice id. The first three are round-robin queues.
        self._active_slices: dict[str, Slice] = {}
        self._idle_slices: dict[str, Slice] = {}
        self._probe_queue: dict[str, SliceMonitor] = {}
        self._slice_monitors: dict[str, SliceMonitor] = {}
        self._ingress_counts: dict[str, dict[tuple[int, bytes], int]] = {}
        # These two are keyed by a connection's number. The index is built when it is needed.
        self._connection_monitors: dict[int, ConnectionMonitor] = {}
        self._slice_id_index: dict[int, str] | None = None
        # By link id: when a slice last reported loss on it, and how much.
        self._link_losses: dict[str, tuple[float, float]] = {}
        self._timers.schedule(POLL_INTERVAL_S, self._poll_slices)
        self._probe_slices()

    @property
    def has_unpolled_slices(self) -> bool:
        return len(self._idle_slices) > MAX_IDLE_POLLS

    def replace_monitored_slice(self, new_slice: Slice | None, old_slice: Slice | None) -> None:
        """Each of the two versions is installed, or is `None`."""
        queue, self._slice_id_index = self._idle_slices, None
        if old_slice:
            if old_slice.id in self._active_slices:
                queue = self._active_slices
            for index in (self._active_slices, self._idle_slices, self._probe_queue, self._ingress_counts):
                index.pop(old_slice.id, None)
            if slice_monitor := self._slice_monitors.get(old_slice.id):
                slice_monitor.suspend_connections()
                if new_slice:
                    slice_monitor.slice = new_slice
                else:
                    del self._slice_monitors[old_slice.id]
            if old_slice.spec.request.protected:
                self._fast_detector.count_slice(_list_protected_ports(old_slice), -1)
        if new_slice:
            queue[new_slice.id] = new_slice
            if new_slice.spec.request.protected:
                self._fast_detector.count_slice(_list_protected_ports(new_slice), 1)

    def record_ingress_count(self, dpid: int, rule: Rule, packet_count: int) -> None:
        """Mark the idle slice that owns `rule` as active if `packet_count` has changed."""
        if self._slice_id_index is None:
            slices = (*self._idle_slices.values(), *self._active_slices.values())
            self._slice_id_index = {labels.number: each.id for each in slices for labels in each.allocation or ()}
        slice_id = self._slice_id_index.get(rule.cookie ^ COOKIE)
        if slice_id in self._idle_slices:
            counts = self._ingress_counts.setdefault(slice_id, {})
            if counts.get((dpid, rule.match)) != packet_count:
                counts[dpid, rule.match] = packet_count
                self._active_slices[slice_id] = self._idle_slices.pop(slice_id)

    def handle_probe(self, probe: Probe) -> None:
        if connection_monitor := self._connection_monitors.get(probe.origin):
            connection_monitor.handle_probe(probe)

    def get_link_loss(self, link: str) -> float | None:
        """Return the loss that a slice reported on `link` within `LINK_LOSS_TTL_S`."""
        reported_at, loss = self._link_losses.get(link, (0.0, None))
        return loss if self._timers.now() - reported_at < LINK_LOSS_TTL_S else None

    def _poll_slices(self) -> None:
        self._timers.schedule(POLL_INTERVAL_S, self._poll_slices)
        if not (self._active_slices or self._idle_slices):
            return
        self._context.route_delays.update_common_increase()
        due_slices = _rotate_queue(self._active_slices, MAX_ACTIVE_POLLS, _count_connections)
        if self.has_unpolled_slices:
            due_slices += _rotate_queue(self._idle_slices, ROUND_ROBIN_IDLE_POLLS, _count_connections)
        else:
            due_slices += self._idle_slices.values()
        for slice_ in due_slices:
            if slice_.id not in self._slice_monitors:
                self._slice_monitors[slice_.id] = SliceMonitor(
                    slice_, self._context, self._connection_monitors, self._handle_health
                )
            self._slice_monitors[slice_.id].poll_counters()

    def _probe_slices(self) -> None:
        self._timers.schedule(self._random.uniform(*PROBE_INTERVAL_RANGE_S), self._probe_slices)
        connections = [
            connection
            for slice_monitor in _rotate_queue(self._probe_queue, MAX_PROBED_PATHS, _count_probed_paths)
            for connection in slice_monitor.connections
            if connection.has_traffic
        ]
        # Timestamped before the probes and sent after them, loopbacks measure the delay that the batch itself causes.
        loopbacks = {
            dpid: self._context.probes.build_port_probes(dpid, [CONTROLLER], ProbeKind.AUXILIARY)
            for dpid in {dpid for connection in connections for dpid in connection.endpoint_dpids}
            if self._reconciler.get_switch(dpid).is_usable
        }
        for connection in connections:
            connection.send_probes()
        for dpid, messages in loopbacks.items():
            self._reconciler.get_switch(dpid).send(*messages)

    def _handle_health(self, slice_monitor: SliceMonitor, health: Health) -> None:
        slice_ = slice_monitor.slice
        if slice_monitor.has_traffic:
            self._active_slices[slice_.id] = self._idle_slices.pop(slice_.id, slice_)
            self._probe_queue[slice_.id] = slice_monitor
        else:
            self._probe_queue.pop(slice_.id, None)
            if slice_monitor.has_full_window:
                self._idle_slices[slice_.id] = self._active_slices.pop(slice_.id, slice_)
        for measurement in health.connections or (health,):
            for hop in (*measurement.forward.hops, *measurement.reverse.hops) if measurement.blamed_links else ():
                if hop.loss and hop.link in measurement.blamed_links:
                    self._link_losses[hop.link] = (self._timers.now(), hop.loss)
        self._on_health(slice_.id, health)


def _list_protected_ports(slice_: Slice) -> list[SwitchPort]:
    """Return both ends of each link that has a backup."""
    segments = (segment for labels in slice_.allocation or () for segment in labels.segments if segment.backup)
    return [port for segment in segments for hop in segment.primary for port in (hop.tail, hop.head)]


def _count_connections(slice_: Slice) -> int:
    return len(slice_.allocation or ())


def _count_probed_paths(slice_monitor: SliceMonitor) -> int:
    return sum(len(connection.probers) for connection in slice_monitor.connections if connection.has_traffic)


def _rotate_queue[T](queue: dict[str, T], budget: int, get_cost: Callable[[T], int]) -> list[T]:
    """Move items from the front of `queue` to its end until their costs reach `budget`, and return them."""
    items = {}
    for key, item in queue.items():
        if budget <= 0:
            break
        items[key] = item
        budget -= get_cost(item)
    for key in items:
        queue[key] = queue.pop(key)
    return list(items.values())
