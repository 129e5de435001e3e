"""The dependencies that every connection's monitor shares."""

from collections.abc import Callable
from typing import NamedTuple

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.probes import ProbeRegistry
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.telemetry.route_delay import RouteDelayReader


class TelemetryContext(NamedTuple):
    reconciler: FlowReconciler
    probes: ProbeRegistry
    route_delays: RouteDelayReader
    get_switch_type: Callable[[int], SwitchType]
    # Returns the id of the aggregate meter that statistical slices pass when they leave by a link port.
    get_statistical_meter: Callable[[SwitchPort], int | None]
