"""Keeps a `Timeline` in step with the slice table."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.states import INSTALLING, REMOVED
from ryu_dcbns.slicing.table import SliceEntry, SliceTable
from ryu_dcbns.slicing.timeline import Load, Timeline


class WhatIf(NamedTuple):
    """Plan as if the `released` slices were gone, and the `added` plans were committed."""

    released: Collection[SliceEntry] = ()
    added: Sequence[Plan] = ()


NO_CHANGES = WhatIf()


class LoadIndex:
    """It does its work in queries, so that a change of the table costs only an entry in a set.

    `build_load` gets a version of a slice and, if they are at hand, its resources.
    """

    def __init__(self, table: SliceTable, build_load: Callable[[Slice, ResourceVector | None], Load | None]) -> None:
        self._build_load, self._timeline = build_load, Timeline()
        self._changed_entries = set(table.entries.values())
        self._released_entries: set[SliceEntry] = set()
        self._added_plans: dict[int, Plan] = {}
        table.observers.append(self._mark_changed)

    def synchronize(self, what_if: WhatIf) -> None:
        """Call before `get_peaks`. The cost is in proportion to what differs from the previous call."""
        timeline, changed = self._timeline, self._changed_entries
        if what_if.released or self._released_entries:
            released = set(what_if.released)
            changed |= released ^ self._released_entries
            self._released_entries = released
        while changed:
            entry = changed.pop()
            timeline.set_loads(entry, () if entry in self._released_entries else self._build_entry_loads(entry))
        if what_if.added or self._added_plans:
            plans = dict(zip(map(id, what_if.added), what_if.added, strict=True))
            for key in plans.keys() ^ self._added_plans.keys():
                load = self._build_load(*plans[key][:2]) if key in plans else None
                timeline.set_loads(key, (load,) if load else ())
            self._added_plans = plans

    def get_peaks(self, start: float, end: float, column_count: int) -> NDArray[np.float64]:
        return self._timeline.get_peaks(start, end, column_count)

    def _mark_changed(self, entry: SliceEntry) -> None:
        if entry.state is REMOVED and entry not in self._timeline:
            self._changed_entries.discard(entry)
        else:
            self._changed_entries.add(entry)

    def _build_entry_loads(self, entry: SliceEntry) -> tuple[Load, ...]:
        """While a transaction is in flight, either version may be its outcome."""
        if entry.state is REMOVED:
            return ()
        new = self._build_load(entry.pending.slice, entry.pending.resources) if entry.pending else None
        resources = None if entry.slice.state == "scheduled" else entry.resources
        old = None if entry.state is INSTALLING else self._build_load(entry.slice, resources)
        if old and new and old.start < new.end and new.start < old.end:
            amounts = {**old.amounts} | {key: max(each, old.amounts.get(key, 0.0)) for key, each in new.amounts.items()}
            return (Load(min(old.start, new.start), max(old.end, new.end), amounts),)
        return tuple(filter(None, (old, new)))
