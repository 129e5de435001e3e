"""Monitors a connection between two ends."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, override

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.model.health import Health
from ryu_dcbns.openflow.telemetry.connection_monitor import ConnectionMonitor, ResultCallback
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.counter_poll import CounterPoll
from ryu_dcbns.openflow.telemetry.counters import Reading
from ryu_dcbns.openflow.telemetry.loss import LossEstimator
from ryu_dcbns.openflow.telemetry.path_prober import PathProber
from ryu_dcbns.openflow.telemetry.sender import SenderMonitor
from ryu_dcbns.openflow.telemetry.sla import evaluate_sla


class _Stage(NamedTuple):
    """The links after a running function. What it drops is not loss, so counting restarts with what it emits."""

    function: Hop
    hops: list[Hop]
    loss: LossEstimator


class PathMonitor(ConnectionMonitor):
    def __init__(
        self,
        context: TelemetryContext,
        connection: Connection,
        planned_ms: float | None,
        bound_ms: float | None,
        on_result: ResultCallback,
    ) -> None:
        assert connection.labels
        route = [hop for segment in connection.labels.segments for hop in segment.primary]
        prober = PathProber(context, connection, 0, (0, 1), route, planned_ms, bound_ms)
        self._stages: list[_Stage] = []
        senders, max_loss = [], connection.request.max_loss
        for index, hops in enumerate(prober.hops):
            stages = [
                _Stage(hop, next_hops, LossEstimator([each.link for each in next_hops], max_loss))
                for position, hop in enumerate(hops)
                if hop.is_function and (next_hops := _take_link_hops(hops[position + 1 :]))
            ]
            self._stages += stages
            loss = LossEstimator([hop.link for hop in _take_link_hops(hops)], max_loss, [each.loss for each in stages])
            senders.append(SenderMonitor(context, connection, index, hops, loss))
        source, target = connection.members
        super().__init__(context, connection, senders, [prober], [(source.node_id, target.node_id)], on_result)

    @override
    def _add_poll(self, poll: CounterPoll) -> None:
        probe_count = self.probers[0].probe_count
        for function, hops, loss in self._stages:
            emitted, arrived = poll.get_arrived(function), tuple(map(poll.get_arrived, hops))
            meter = emitted.to_meter_stats()
            loss.add_reading(Reading(poll.requested_at, meter, emitted, 0, arrived, transit_probe_count=probe_count))
        for sender in self._senders:
            sender.add_reading(poll, sender.build_reading(poll, probe_count))

    @override
    def _evaluate_results(self) -> list[Health]:
        [prober] = self.probers
        directions = list(map(SenderMonitor.get_checks, self._senders, prober.deliveries, strict=True))
        return [evaluate_sla(directions, prober.delay, prober.route)]


def _take_link_hops(hops: Sequence[Hop]) -> list[Hop]:
    """Return the hops before the first running function."""
    return list(takewhile(lambda hop: not hop.is_function, hops))
