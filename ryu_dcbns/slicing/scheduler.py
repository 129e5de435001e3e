"""Starts each booking at its time, and first moves the slices that held its resources meanwhile."""

import heapq
import itertools
import math

from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.faults import Fault, find_fault
from ryu_dcbns.slicing.move_runner import Move, MoveKind
from ryu_dcbns.slicing.moves import MoveQueue
from ryu_dcbns.slicing.recovery import FailureRecovery
from ryu_dcbns.slicing.states import REMOVING, REROUTING, STABLE_STATES, UPDATING
from ryu_dcbns.slicing.table import SliceEntry

# A booking that is due is tried this often while it waits for a predecessor or, after a restart, for discovery.
_POLL_INTERVAL_S = 0.1
# A slice that ends this soon after a booking's start counts as its predecessor.
_HANDOVER_TOLERANCE_S = 1e-3


class Scheduler:
    def __init__(self, context: Context, moves: MoveQueue, recovery: FailureRecovery) -> None:
        self._context, self._moves, self._recovery = context, moves, recovery
        # By Unix time. An item counts only while `_due_times` has the same time for its slice.
        self._heap: list[tuple[float, int, SliceEntry]] = []
        self._due_times: dict[SliceEntry, float] = {}
        self._serial_numbers = itertools.count()
        # Bookings that are due, and wait for a transaction that ends a predecessor.
        self.waiting_entries: list[SliceEntry] = []
        self._wake_at = math.inf

    def get_deadline(self) -> float:
        return min(self._heap[0][0] - self._context.wall_offset_s, self._wake_at) if self._heap else self._wake_at

    def schedule_slice(self, entry: SliceEntry, not_before: float = -math.inf) -> None:
        """Call when a transaction of a booking, or of a slice with `held_until`, has completed."""
        due_at = _get_due_time(entry.slice) if entry.state in STABLE_STATES else None
        if due_at is None:
            self._due_times.pop(entry, None)
        elif self._due_times.get(entry) != (due_at := max(due_at, not_before)):
            self._due_times[entry] = due_at
            heapq.heappush(self._heap, (due_at, next(self._serial_numbers), entry))
        if len(self._heap) > 2 * len(self._due_times) + 100:
            self._heap = sorted(item for item in self._heap if self._due_times.get(item[2]) == item[0])

    def wake_waiting(self) -> None:
        self._wake_at = self._context.now

    def run_due_slices(self) -> None:
        context = self._context
        if self._wake_at <= context.now:
            self._wake_at = math.inf
            while self.waiting_entries:
                self.schedule_slice(self.waiting_entries.pop())
        while self._heap and self._heap[0][0] - context.wall_offset_s <= context.now:
            due_at, _, entry = heapq.heappop(self._heap)
            if self._due_times.get(entry) != due_at:
                continue
            del self._due_times[entry]
            slice_ = entry.slice
            if entry.state not in STABLE_STATES or (_get_due_time(slice_) or math.inf) > due_at:
                continue
            if slice_.state != "scheduled":
                self._moves.enqueue_failure(entry, Fault("a booking needs its route", True))
            elif self._has_predecessor(slice_):
                self.waiting_entries.append(entry)
                self._wake_at = context.now + _POLL_INTERVAL_S
            elif self._recovery.is_in_grace_period and find_fault(slice_, context.snapshot):
                self.schedule_slice(entry, context.wall_time + _POLL_INTERVAL_S)
            else:
                self._moves.enqueue_move(Move(MoveKind.START, entry, slice_, ""))

    def _has_predecessor(self, booking: Slice) -> bool:
        """Whether a slice that ends when `booking` starts still has its rules. Its removal will be a transaction."""
        table, limit = self._context.table, booking.starts_at + _HANDOVER_TOLERANCE_S
        busy = table.iterate_entries((REMOVING, UPDATING, REROUTING))
        return table.get_next_expiry() <= limit or any((entry.slice.expires_at or math.inf) <= limit for entry in busy)


def _get_due_time(slice_: Slice) -> float | None:
    return slice_.starts_at if slice_.state == "scheduled" else slice_.held_until
