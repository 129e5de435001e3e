"""The move queue. Every change of a slice's route that no client requested for it goes through here."""

import heapq
import itertools
import logging
import math
from collections import Counter

from ryu_dcbns.model.health import MOVE_RETRY_INTERVAL_S
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.faults import Fault
from ryu_dcbns.slicing.move_runner import Move, MoveKind, MoveRunner
from ryu_dcbns.slicing.states import AT_RISK, REROUTING, UNPLACED, UNPROTECTED, UNREACHABLE
from ryu_dcbns.slicing.table import SliceEntry
from ryu_dcbns.slicing.transactions import TransactionManager

log = logging.getLogger(__name__)

# The driver installs these, and serves other events, before more are planned.
MOVES_PER_EVENT = 20
# Violations reported within this time of each other are handled in the order of priority.
REMEDIATION_DELAY_S = 0.05
MIN_RETRY_INTERVAL_S = 1.0
# A transaction in flight holds both its old and its new resources, so a retry waits up to this long for it.
MAX_RETRY_DEFERRAL_S = 0.5
# About four searches' time, so that retrying many slices takes at most a fifth of the driver's.
RETRY_INTERVAL_PER_SLICE_S = 0.002
_RETRIED_STATES = (UNPLACED, UNREACHABLE, UNPROTECTED, AT_RISK)


class MoveQueue:
    def __init__(self, context: Context, runner: MoveRunner, transactions: TransactionManager) -> None:
        self._context, self._runner, self._transactions = context, runner, transactions
        self._heap: list[tuple[MoveKind, tuple[int, int], int, Move]] = []
        self._serial_numbers = itertools.count()
        self._due_at = self._retry_at = math.inf
        self._earliest_retry_at = -math.inf
        self.counts: Counter[MoveKind] = Counter()

    def get_deadline(self) -> float:
        if self._heap:
            return self._due_at
        return self._retry_at + (MAX_RETRY_DEFERRAL_S if self._transactions.has_in_flight else 0.0)

    def enqueue_move(self, move: Move, delay_s: float = 0.0) -> None:
        rank = move.entry.rank
        if move.kind is MoveKind.REBOOKING and not move.fault:
            # Its route is whole but may be short of capacity. The lowest priorities give way, until the others fit.
            rank = -rank[0], -rank[1]
        heapq.heappush(self._heap, (move.kind, rank, next(self._serial_numbers), move))
        self.counts[move.kind] += 1
        self._due_at = min(self._due_at, self._context.now + delay_s)

    def enqueue_failure(self, entry: SliceEntry, fault: Fault) -> None:
        """Its reservation is released now, so that a slice of higher priority can take it."""
        self.enqueue_move(self._runner.release_slice(entry, fault))

    def enqueue_remediation(self, entry: SliceEntry, faulty_links: frozenset[str], cause: str) -> None:
        now, damping = self._context.now, entry.damping
        if now - damping.moved_at >= damping.hold_down_s and now - damping.attempted_at >= MOVE_RETRY_INTERVAL_S:
            entry.damping = damping._replace(
                attempted_at=now, is_stuck=damping.is_stuck and now - damping.attempted_at <= 2 * MOVE_RETRY_INTERVAL_S
            )
            excluded_links = faulty_links | entry.slice.get_excluded_links(self._context.wall_time)
            move = Move(MoveKind.REMEDIATION, entry, entry.slice, cause, excluded_links=excluded_links)
            self.enqueue_move(move, REMEDIATION_DELAY_S)

    def enqueue_drain(self, entry: SliceEntry, actor: str | None = None) -> None:
        """Move `entry` if it uses a drained link or node."""
        if cause := self._context.restrictions.describe_drained_use(entry.slice.embedding):
            self._runner.stranded.pop(entry, None)
            self.enqueue_move(Move(MoveKind.DRAIN, entry, entry.slice, cause, actor=actor))

    def request_retry(self, *, is_urgent: bool = False) -> None:
        """Capacity may have become free for the slices that lack a route or a backup, or a way off a drained link."""
        if self._runner.stranded or any(self._context.table.by_state[state] for state in _RETRIED_STATES):
            self._retry_at = min(
                self._retry_at, max(self._context.now, -math.inf if is_urgent else self._earliest_retry_at)
            )

    def run_due_moves(self) -> None:
        if not self._heap and self.get_deadline() <= self._context.now:
            self._enqueue_retries()
        if self._due_at > self._context.now:
            return
        for _ in range(min(len(self._heap), MOVES_PER_EVENT)):
            move = heapq.heappop(self._heap)[-1]
            self.counts[move.kind] -= 1
            try:
                self._retry_at = min(self._retry_at, self._runner.run_move(move) + MIN_RETRY_INTERVAL_S)
            except Exception:
                log.exception("Could not move slice %s", move.origin.id)
                if move.entry.state is REROUTING:
                    self._runner.begin_uninstall(move.entry, f"{move.cause}, and the move failed")
                self.request_retry()
        if not self._heap:
            self._due_at, self._runner.diagnosis_count = math.inf, 0

    def _enqueue_retries(self) -> None:
        self._retry_at = math.inf
        for entry in self._context.table.iterate_entries(_RETRIED_STATES):
            if entry.state is AT_RISK:
                self.enqueue_move(
                    Move(MoveKind.REBOOKING, entry, entry.slice, "", Fault(str(entry.slice.reason), True))
                )
            else:
                cause = "a backup route is available" if entry.state is UNPROTECTED else "a route is available again"
                self.enqueue_move(Move(MoveKind.RETRY, entry, entry.slice, cause))
        for entry in list(self._runner.stranded):
            if drained := self._context.restrictions.describe_drained_use(entry.slice.embedding):
                self.enqueue_move(Move(MoveKind.DRAIN, entry, entry.slice, drained))
            else:
                del self._runner.stranded[entry]
        interval_s = max(MIN_RETRY_INTERVAL_S, RETRY_INTERVAL_PER_SLICE_S * len(self._heap))
        self._earliest_retry_at = self._context.now + interval_s
