"""Reads the counters of what one end of a connection sends."""

from collections.abc import Sequence

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType
from ryu_dcbns.openflow.protocol.entries import Meter
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.counter_poll import CounterPoll, MeterKey
from ryu_dcbns.openflow.telemetry.counters import VLAN_TAG_BYTES, Reading
from ryu_dcbns.openflow.telemetry.delivery import DeliveryCheck
from ryu_dcbns.openflow.telemetry.ingress_loss import IngressLossCheck
from ryu_dcbns.openflow.telemetry.loss import LossEstimator
from ryu_dcbns.openflow.telemetry.overload import OverloadCheck
from ryu_dcbns.openflow.telemetry.policer import PolicerCheck
from ryu_dcbns.openflow.telemetry.sla import DirectionChecks


class SenderMonitor:
    def __init__(
        self,
        context: TelemetryContext,
        connection: Connection,
        end_index: int,
        hops: Sequence[Hop],
        loss: LossEstimator,
    ) -> None:
        """`hops` are all that its traffic may cross. `loss` covers the first of them, and the rest downstream."""
        assert connection.labels
        self._context, self.end, self.loss = context, connection.ends[end_index], loss
        self._first_hops = hops[: len(loss.links)]
        self._meter_key = self.end.switch_port.dpid, connection.labels.meter_ids[end_index]
        self._statistical_hops = hops if connection.request.availability < 1 else ()
        self._policer, self._overload = PolicerCheck(), OverloadCheck()
        self._ingress = IngressLossCheck(connection.request.max_loss, connection.members[end_index].send_mbps)

    def list_aggregate_meters(self) -> dict[MeterKey, str]:
        """Return the link of each meter that its traffic shares with other statistical slices."""
        return {
            (hop.tail.dpid, meter_id): hop.link
            for hop in self._statistical_hops
            if (meter_id := self._context.get_statistical_meter(hop.tail)) is not None
        }

    def build_reading(self, poll: CounterPoll, probe_count: int) -> Reading:
        """`probe_count` probes have been sent onto its first hop."""
        switch_type, offered = self._context.get_switch_type(self._meter_key[0]), poll.get_offered(self._meter_key)
        return Reading(
            *poll.meters[self._meter_key],
            offered.subtract_tags() if self.end.vlan else offered,
            probe_count,
            tuple(map(poll.get_arrived, self._first_hops)),
            VLAN_TAG_BYTES if self.end.vlan or switch_type is SwitchType.OVS_USERSPACE else 0,
        )

    def add_reading(self, poll: CounterPoll, reading: Reading) -> None:
        """The estimators downstream of `loss` must have their readings of `poll`."""
        dpid, meter_id = self._meter_key
        switch_type = self._context.get_switch_type(dpid)
        self.loss.add_reading(reading)
        meter = self._context.reconciler.get_switch(dpid).desired_entries.get(Meter(meter_id, 0, b"").key)
        if isinstance(meter, Meter):
            self._policer.add_reading(reading, meter)
        # The kernel datapath has no receive socket, and its rules count a GRO buffer of many frames as one packet.
        if switch_type is not SwitchType.OVS_KERNEL and (port_counts := poll.get_port_counts(self.end.switch_port)):
            self._ingress.add_reading(reading, port_counts, has_traffic=self.loss.has_traffic)
        aggregate_meters = self.list_aggregate_meters().items()
        self._overload.add_readings({link: poll.meters[key][1] for key, link in aggregate_meters if key in poll.meters})

    def get_checks(self, delivery: DeliveryCheck) -> DirectionChecks:
        return DirectionChecks(self.end.name, self.loss, self._policer, self._ingress, self._overload, delivery)
