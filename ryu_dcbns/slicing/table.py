"""The slices that exist, with their states and the indices over them."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ryu_dcbns.agent.engine import Decision
from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.errors import NotFoundError
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.events import Command
from ryu_dcbns.slicing.states import (
    INSTALLING,
    REMOVED,
    STABLE_STATES,
    TRANSITIONS,
    IllegalTransitionError,
    SliceState,
)


class Damping(NamedTuple):
    """The flap damping of a slice's SLA remediation."""

    moved_at: float = -math.inf
    hold_down_s: float = 0.0
    attempted_at: float = -math.inf
    # Whether the last attempt found no route.
    is_stuck: bool = False


@dataclass(eq=False, slots=True)
class SliceEntry:
    """`slice` is the last committed version, and the ledger holds `resources` for it: none for a booking."""

    slice: Slice
    resources: ResourceVector
    state: SliceState
    sequence_number: int
    decision: Decision | None = None
    # The version in flight.
    pending: Plan | None = None
    # The embedding that it last lost. Its next one keeps as much of that as it can.
    last_embedding: Embedding | None = None
    damping: Damping = Damping()  # noqa: RUF009
    waiting_commands: list[Command] = field(default_factory=list)

    @property
    def rank(self) -> tuple[int, int]:
        """Higher priority sorts first, and then the older slice."""
        return -self.slice.request.priority, self.sequence_number


class SliceTable:
    def __init__(self, first_id: int) -> None:
        self.entries: dict[str, SliceEntry] = {}
        self.by_state: defaultdict[SliceState, set[SliceEntry]] = defaultdict(set)
        # Commands whose slice is no longer busy.
        self.ready_commands: deque[Command] = deque()
        # The slices of which a committed or pending version is scheduled.
        self.bookings: set[SliceEntry] = set()
        # Each is called with a slice whose state or version has changed.
        self.observers: list[Callable[[SliceEntry], None]] = []
        self._expiry_heap: list[tuple[float, str]] = []
        self._sequence_numbers = itertools.count()
        # Consecutive ids share a page of the store's index.
        self._id_numbers = itertools.count(first_id)

    def get_entry(self, slice_id: str) -> SliceEntry:
        entry = self.entries.get(slice_id)
        if entry is None or entry.state is INSTALLING:
            raise NotFoundError(f"there is no slice {slice_id!r:.210}")
        return entry

    def list_slices(self) -> list[Slice]:
        """Return the committed slices, oldest first."""
        return [entry.slice for entry in self.entries.values() if entry.state is not INSTALLING]

    def iterate_entries(self, states: Iterable[SliceState]) -> Iterator[SliceEntry]:
        return itertools.chain.from_iterable(self.by_state[state] for state in states)

    def generate_id(self) -> str:
        while (slice_id := f"s-{next(self._id_numbers):010x}") in self.entries:
            pass
        return slice_id

    def add_entry(
        self, slice_: Slice, resources: ResourceVector, state: SliceState, pending: Plan | None = None
    ) -> SliceEntry:
        entry = self.entries[slice_.id] = SliceEntry(
            slice_, resources, state, next(self._sequence_numbers), None, pending
        )
        self.by_state[state].add(entry)
        self._schedule_expiry(slice_)
        if self.observers or slice_.state == "scheduled":
            self._index_entry(entry)
        return entry

    def set_slice(self, entry: SliceEntry, slice_: Slice) -> None:
        previous, entry.slice = entry.slice, slice_
        if slice_.embedding is None:
            entry.last_embedding = previous.embedding or entry.last_embedding
        has_same_times = previous.spec is slice_.spec and previous.created_at == slice_.created_at
        if not has_same_times and previous.expires_at != slice_.expires_at:
            self._schedule_expiry(slice_)
        if self.observers or self.bookings:
            self._index_entry(entry)

    def set_state(self, entry: SliceEntry, state: SliceState, pending: Plan | None = None) -> None:
        if state not in TRANSITIONS[entry.state]:
            raise IllegalTransitionError(f"slice {entry.slice.id} cannot go from {entry.state.name} to {state.name}")
        self.by_state[entry.state].remove(entry)
        entry.state, entry.pending = state, pending
        if state is REMOVED:
            del self.entries[entry.slice.id]
        else:
            self.by_state[state].add(entry)
        if self.observers or self.bookings:
            self._index_entry(entry)
        if entry.waiting_commands and (state in STABLE_STATES or state is REMOVED):
            self.ready_commands += entry.waiting_commands
            entry.waiting_commands = []

    def get_next_expiry(self) -> float:
        return self._expiry_heap[0][0] if self._expiry_heap else math.inf

    def list_end_times(self) -> list[float]:
        """Return every time at which a slice expires, and some at which one would have."""
        return [time for time, _ in self._expiry_heap]

    def pop_next_expiry(self) -> str:
        """Return the id of a slice whose lifetime may have ended. It may also have been extended or deleted."""
        return heapq.heappop(self._expiry_heap)[1]

    def _index_entry(self, entry: SliceEntry) -> None:
        versions = entry.slice, entry.pending.slice if entry.pending else entry.slice
        if entry.state is not REMOVED and "scheduled" in (versions[0].state, versions[1].state):
            self.bookings.add(entry)
        else:
            self.bookings.discard(entry)
        for observer in self.observers:
            observer(entry)

    def _rebuild_expiry_heap(self) -> None:
        slices = (entry.slice for entry in self.entries.values())
        self._expiry_heap = sorted((each.expires_at, each.id) for each in slices if each.expires_at is not None)

    def _schedule_expiry(self, slice_: Slice) -> None:
        if (expires_at := slice_.expires_at) is not None:
            heapq.heappush(self._expiry_heap, (expires_at, slice_.id))
            # Deleted and extended slices leave stale items.
            if len(self._expiry_heap) > 2 * len(self.entries) + 100:
                self._rebuild_expiry_heap()
