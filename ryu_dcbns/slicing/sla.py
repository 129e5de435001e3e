"""Acts on measurements: reports outcomes to the agent, and requests a move for a slice whose SLA is violated."""

from collections import deque
from dataclasses import dataclass, field, replace

from ryu_dcbns.model.decision import Outcome
from ryu_dcbns.model.health import Health, Sample
from ryu_dcbns.model.slice import DataplaneAllocation, Slice
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.moves import MoveQueue
from ryu_dcbns.slicing.states import STABLE_STATES

HISTORY_CAPACITY = 120
UNMEASURED = Health()


@dataclass(slots=True)
class _Measurements:
    health: Health = UNMEASURED
    # The rules on which `health` was measured.
    allocation: DataplaneAllocation | None = None
    history: deque[Sample] = field(default_factory=lambda: deque(maxlen=HISTORY_CAPACITY))


class SlaTracker:
    def __init__(self, context: Context, moves: MoveQueue, *, reports_outcomes: bool, remediates: bool) -> None:
        self._context, self._moves = context, moves
        self._reports_outcomes, self._remediates = reports_outcomes, remediates
        # In the order of their latest samples.
        self._measurements: dict[str, _Measurements] = {}
        self._function_faults: dict[str, str] = {}

    def get_health(self, slice_: Slice) -> Health:
        if slice_.state == "degraded":
            return Health("violated", str(slice_.reason))
        measurements = self._measurements.get(slice_.id)
        health = measurements.health if measurements and measurements.allocation == slice_.allocation else UNMEASURED
        if fault := self._function_faults.get(slice_.id):
            return replace(health, status="violated", evidence=fault, blamed_links=(), conclusive=False)
        return health

    def get_history(self, slice_id: str) -> list[Sample]:
        return list(self._measurements[slice_id].history) if slice_id in self._measurements else []

    def list_measured_since(self, wall_time: float) -> list[str]:
        slice_ids = []
        for slice_id, measurements in reversed(self._measurements.items()):
            if measurements.history[-1].at <= wall_time:
                break
            slice_ids.append(slice_id)
        return slice_ids

    def remove_slice(self, slice_id: str) -> None:
        self._measurements.pop(slice_id, None)
        self._function_faults.pop(slice_id, None)

    def set_function_fault(self, slice_id: str, evidence: str | None) -> None:
        """Make the slice `violated`, with or without traffic, until this is called with `None`."""
        entry = self._context.table.entries.get(slice_id)
        if entry is None or self._function_faults.get(slice_id) == evidence:
            return
        if evidence is None:
            del self._function_faults[slice_id]
        else:
            self._function_faults[slice_id] = evidence
        self._record_sample(entry.slice)

    def handle_report(self, slice_id: str, health: Health) -> None:
        context, entry = self._context, self._context.table.entries.get(slice_id)
        if entry is None or entry.state not in STABLE_STATES or entry.slice.state != "active":
            return
        slice_, measurements = entry.slice, self._measurements.get(slice_id)
        if health.status == "idle" and (measurements is None or measurements.health.status == "idle"):
            return
        measurements = self._measurements.setdefault(slice_id, measurements or _Measurements())
        measurements.health, measurements.allocation = health, slice_.allocation
        health = self._record_sample(slice_)
        if health.status == "idle":
            return
        # An inconclusive violation may be caused by an endpoint, so it must not count against the route.
        is_violated = health.status == "violated"
        if self._reports_outcomes and (health.conclusive or not is_violated):
            outcome = Outcome(
                slice_.request, slice_.placement, is_violated, health.blamed_links, health.conclusive, slice_.embedding
            )
            context.engine.record_outcome(outcome, context.now)
        if is_violated and health.blamed_links and self._remediates:
            self._moves.enqueue_remediation(entry, frozenset(health.blamed_links), health.evidence)

    def _record_sample(self, slice_: Slice) -> Health:
        """Add the current status to the history, and publish an event if a violation has begun or ended."""
        health, request = self.get_health(slice_), slice_.request
        measurements = self._measurements.pop(slice_.id, None) or _Measurements()
        self._measurements[slice_.id] = measurements
        history = measurements.history
        was_violated = bool(history) and history[-1].promise.status == "violated"
        history.append(Sample(self._context.wall_time, health, request.bandwidth_mbps, request.max_rtt_ms))
        if health.status != "idle" and was_violated != (health.status == "violated"):
            self._context.publish_event(health.status, slice_.id, health.evidence)
        return health
