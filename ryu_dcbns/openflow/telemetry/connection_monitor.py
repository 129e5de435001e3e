"""Polls and probes one connection of a slice. Subclasses evaluate the results for a path or for a tree."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from ryu_dcbns.model.connection import Connection
from ryu_dcbns.model.health import Health
from ryu_dcbns.openflow.discovery.probes import Probe
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.counter_poll import CounterPoll
from ryu_dcbns.openflow.telemetry.path_prober import PathProber, get_path_index
from ryu_dcbns.openflow.telemetry.sender import SenderMonitor

# Consecutive polls without a result after which the last status is withdrawn.
STALE_THRESHOLD = 3
# A poll that is still unanswered after this many intervals is sent again.
RETRANSMIT_THRESHOLD = 10
# When traffic starts, a probe reply older than this does not confirm delivery.
MAX_CONFIRMATION_AGE_S = 3.0

type ResultCallback = Callable[[ConnectionMonitor], None]


class ConnectionMonitor(ABC):
    def __init__(
        self,
        context: TelemetryContext,
        connection: Connection,
        senders: Sequence[SenderMonitor],
        probers: Sequence[PathProber],
        result_ends: Sequence[tuple[str, str | None]],
        on_result: ResultCallback,
    ) -> None:
        """`result_ends` has the source and the target of each item of `results`."""
        assert connection.labels
        self.connection, self.number, self.probers = connection, connection.labels.number, probers
        self.result_ends, self.results = result_ends, [Health()] * len(result_ends)
        self._reconciler, self._clock = context.reconciler, context.reconciler.timers.now
        self._senders, self._on_result = senders, on_result
        self.endpoint_dpids = {end.switch_port.dpid for end in connection.ends}
        hops = [hop for segment in connection.labels.segments for hop in segment.primary]
        self._dpids = self.endpoint_dpids.union(port.dpid for hop in hops for port in (hop.tail, hop.head))
        self._poll: CounterPoll | None = None
        self._missed_polls = 0
        self._probed_at = self._clock()

    @property
    def has_traffic(self) -> bool:
        return any(sender.loss.has_traffic for sender in self._senders)

    @property
    def has_full_window(self) -> bool:
        return self._senders[0].loss.has_full_window

    def poll_counters(self) -> None:
        switches = [self._reconciler.get_switch(dpid) for dpid in self._dpids]
        channels = {switch.dpid: switch.channel for switch in switches if switch.is_usable and switch.channel}
        previous, unreachable_dpids = self._poll, self._dpids - channels.keys()
        if previous:
            self._record_missed_poll([*previous.pending_dpids, *previous.failed_dpids])
        elif unreachable_dpids:
            self._record_missed_poll(unreachable_dpids)
        is_waiting = previous and previous.pending_dpids and self._missed_polls % RETRANSMIT_THRESHOLD
        if not (is_waiting or unreachable_dpids):
            self._poll = CounterPoll(self._clock, self._handle_poll)
            ports = {end.switch_port for end in self.connection.ends}
            meters = set(self.connection.list_meters()).union(*(each.list_aggregate_meters() for each in self._senders))
            self._poll.send_requests(COOKIE | self.number, channels, meters, ports)

    def cancel_poll(self) -> None:
        self._poll = None

    def send_probes(self) -> None:
        if not self._missed_polls and all(self._reconciler.get_switch(dpid).is_usable for dpid in self.endpoint_dpids):
            for prober in self.probers:
                prober.send_probes()
            self._probed_at = self._clock()

    def handle_probe(self, probe: Probe) -> None:
        # A probe may outlive its connection, whose number another can reuse.
        if (index := get_path_index(probe)) < len(self.probers):
            self.probers[index].handle_probe(probe)

    @abstractmethod
    def _add_poll(self, poll: CounterPoll) -> None:
        """Pass the counters to the senders, and to the estimators downstream of them."""

    @abstractmethod
    def _evaluate_results(self) -> list[Health]: ...

    def _record_missed_poll(self, dpids: Iterable[int]) -> None:
        self._missed_polls += 1
        if self._missed_polls >= STALE_THRESHOLD and self.has_traffic:
            names = ", ".join(sorted({self._reconciler.get_switch(dpid).name for dpid in dpids}))
            evidence = f"delivery cannot be verified: no counters from switch {names} in {self._missed_polls} polls"
            self.results = [Health("violated", evidence)] * len(self.results)
            self._on_result(self)

    def _handle_poll(self, poll: CounterPoll) -> None:
        if poll is not self._poll or poll.failed_dpids:
            return
        self._poll, self._missed_polls = None, 0
        is_confirmation_stale = not self.has_traffic and self._clock() - self._probed_at > MAX_CONFIRMATION_AGE_S
        self._add_poll(poll)
        for prober in self.probers:
            prober.record_poll(poll.requested_at)
            for delivery in prober.deliveries if is_confirmation_stale else ():
                delivery.expire_confirmation()
        self.results = self._evaluate_results()
        if not self.has_traffic:
            self.send_probes()
        self._on_result(self)
