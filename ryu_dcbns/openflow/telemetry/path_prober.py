"""Sends pairs of probes between two ends of a connection, and checks their delivery and round trip."""

from collections.abc import Sequence

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.model.qos import VLAN_PCP_BY_TYPE
from ryu_dcbns.openflow.discovery.probes import Probe
from ryu_dcbns.openflow.protocol.entries import CONTROLLER
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.delay import DelayEstimator, RouteDelay
from ryu_dcbns.openflow.telemetry.delivery import DeliveryCheck

# A probe's timeout is this plus twice the path's planned round trip.
MIN_PROBE_TIMEOUT_S = 0.5
# Bounds the probes that wait for the other probe of their pair, which may be lost.
MAX_UNPAIRED_PROBES = 32
# A probe's sequence number holds its pair's number, its path's index in these bits, and its direction.
_PATH_INDEX_BITS = 16
_PCP_SHIFT = 13


def get_path_index(probe: Probe) -> int:
    return probe.detail >> 1 & (1 << _PATH_INDEX_BITS) - 1


class PathProber:
    def __init__(
        self,
        context: TelemetryContext,
        connection: Connection,
        path_index: int,
        end_indices: tuple[int, int],
        hops: Sequence[Hop],
        planned_ms: float | None,
        bound_ms: float | None,
    ) -> None:
        """`hops` lead from the first end to the second. `planned_ms` defaults to that of their links."""
        assert connection.labels
        self._context, self._number, self._path_index = context, connection.labels.number, path_index
        self._clock, self._priority = context.reconciler.timers.now, VLAN_PCP_BY_TYPE[connection.request.type]
        ends = [connection.ends[index] for index in end_indices]
        # These four are by direction.
        self._receiver_indices = end_indices[::-1]
        self.hops = list(hops), [hop.reversed() for hop in reversed(hops)]
        self.receivers = ends[1], ends[0]
        self._dpids = [end.switch_port.dpid for end in ends]
        self._link_hops = [hop for hop in hops if not hop.is_function]
        if planned_ms is None:
            planned_ms = context.route_delays.compute_planned_rtt_ms(self._link_hops)
        self.route = RouteDelay(planned_ms, bound_ms, float("inf"))
        timeout_s = MIN_PROBE_TIMEOUT_S + 2 * planned_ms / 1000
        self.deliveries = [
            DeliveryCheck(end.name, timeout_s, connection.request.max_loss, is_host=not end.vlan)
            for end in self.receivers
        ]
        self.delay = DelayEstimator()
        self.probe_count = 0
        # By pair: the transit time of the first probe of the pair to return.
        self._first_transits_ms: dict[int, float] = {}
        # The send time and the summed transit times of each pair that has returned since the last poll.
        self._returned_pairs: list[tuple[float, float]] = []

    def send_probes(self) -> None:
        """Send one probe to each end. Together they cross every link, the hosts' included, in both directions."""
        for index, (dpid, receiver, hops) in enumerate(zip(self._dpids, self.receivers, self.hops, strict=True)):
            sequence = (self.probe_count << _PATH_INDEX_BITS | self._path_index) << 1 | index
            if hops:
                port, vlan_tci = hops[0].tail.port, self._priority << _PCP_SHIFT | hops[0].tag if hops[0].tag else None
            else:
                port, vlan_tci = CONTROLLER if receiver.vlan else receiver.switch_port.port, None
            self.deliveries[index].record_probe(sequence)
            message = self._context.probes.build_slice_probe(
                self._number, sequence, receiver, self._receiver_indices[index], port, vlan_tci
            )
            self._context.reconciler.get_switch(dpid).send(message)
        self.probe_count += 1

    def handle_probe(self, probe: Probe) -> None:
        pair, index = divmod(probe.detail, 2)
        # A probe for a VLAN endpoint returns from its switch, before the port.
        if not self._context.reconciler.is_up(self.receivers[index].switch_port):
            return
        self.deliveries[index].record_reply(probe.detail)
        transit_ms = (self._clock() - probe.sent_at) * 1000
        if (first_transit_ms := self._first_transits_ms.pop(pair, None)) is not None:
            self._returned_pairs.append((probe.sent_at, first_transit_ms + transit_ms))
            return
        self._first_transits_ms[pair] = transit_ms
        if len(self._first_transits_ms) > MAX_UNPAIRED_PROBES:
            del self._first_transits_ms[next(iter(self._first_transits_ms))]

    def record_poll(self, requested_at: float) -> None:
        """Evaluate the probes that have returned or timed out since the previous poll."""
        for delivery in self.deliveries:
            delivery.record_poll(requested_at, self._clock())
        route_delays = self._context.route_delays
        self.route = route_delays.read_route_delay(self.route, self._link_hops, self._dpids)
        samples = [route_delays.build_rtt_sample(*pair, self._dpids) for pair in self._returned_pairs]
        self._returned_pairs.clear()
        self.delay.add_samples(samples, self.route)
