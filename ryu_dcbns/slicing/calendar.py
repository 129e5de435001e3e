"""The free capacity over a slice's whole window, beside running slices and bookings."""

import math
from collections.abc import Hashable
from itertools import accumulate, pairwise

import numpy as np

from ryu_dcbns.model.ledger import Ledger, Residual
from ryu_dcbns.model.resources import ResourceVector, compute_increment
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.load_index import NO_CHANGES, LoadIndex, WhatIf
from ryu_dcbns.slicing.table import SliceTable
from ryu_dcbns.slicing.timeline import Load

# Converting between the monotonic clock and Unix time rounds by less than this.
START_TOLERANCE_S = 1e-5
# With more added plans, the index is cheaper than summing them again for each query.
_MAX_SUMMED_PLANS = 16
_HOLD_PRECISION_S = 1.0


def is_future(slice_: Slice, wall_time: float) -> bool:
    return slice_.spec.request.start_at is not None and slice_.starts_at > wall_time + START_TOLERANCE_S


def get_end(slice_: Slice) -> float:
    """Return the Unix time until which `slice_` holds its embedding."""
    expires_at = slice_.expires_at
    return min(math.inf if expires_at is None else expires_at, slice_.held_until or math.inf)


class Calendar:
    """The ledger holds what is reserved now. Without a booking, free capacity only grows, so the ledger is enough."""

    def __init__(self, table: SliceTable, ledger: Ledger, snapshot: NetworkSnapshot) -> None:
        self._table, self._ledger = table, ledger
        self._index: LoadIndex | None = None
        # By field and resource id. They outlast any one topology. Column 0 has no load.
        self._columns: list[dict[Hashable, int]] = [{} for _ in ResourceVector._fields]
        self._column_count = 1
        self.set_snapshot(snapshot)

    def set_snapshot(self, snapshot: NetworkSnapshot) -> None:
        """Call whenever the ledger's topology is set."""
        self._snapshot = snapshot
        self._layout: _Layout | None = None

    def get_residual(self, slice_: Slice, wall_time: float, what_if: WhatIf = NO_CHANGES) -> Residual:
        """Return the least free amount of each resource during what remains of the window of `slice_`."""
        may_need_index = self._table.bookings or what_if.added or slice_.spec.request.start_at
        if may_need_index and self.needs_index(slice_, wall_time, what_if):
            start = slice_.starts_at if is_future(slice_, wall_time) else -math.inf
            return self.get_window_residual(start, get_end(slice_), what_if)
        residual = self._ledger.get_residual()
        if what_if.released:
            residual = residual.add_resources(compute_increment([entry.resources for entry in what_if.released]))
        if what_if.added:
            residual = residual.add_resources(compute_increment([plan.resources for plan in what_if.added]), -1)
        return residual

    def needs_index(self, slice_: Slice, wall_time: float, what_if: WhatIf) -> bool:
        """Whether the ledger alone does not give the free capacity for `slice_`."""
        if self._table.bookings or (slice_.spec.request.start_at and is_future(slice_, wall_time)):
            return True
        added = what_if.added
        return bool(added) and (
            len(added) > _MAX_SUMMED_PLANS or any(each.slice.state == "scheduled" for each in added)
        )

    def get_window_residual(self, start: float, end: float, what_if: WhatIf = NO_CHANGES) -> Residual:
        """Times are Unix times. A window that starts now has the `start` minus infinity."""
        index = self._index = self._index or LoadIndex(self._table, self._build_load)
        index.synchronize(what_if)
        layout = self._layout = self._layout or _Layout(self._snapshot, self._columns)
        free = layout.capacities - index.get_peaks(start, end, self._column_count).take(layout.columns)
        free.setflags(write=False)
        return Residual(self._ledger.topology, layout.indices, [free[span] for span in layout.spans])

    def find_hold_limit(self, plan: Plan, earliest: float, what_if: WhatIf) -> float | None:
        """Return a time shortly before a booking needs the resources of `plan`, which fit until `earliest`."""

        def fits_until(end: float) -> bool:
            return not self.get_window_residual(-math.inf, end, what_if).find_shortfall(plan.resources)

        if fits_until(get_end(plan.slice)):
            return None
        step_s = _HOLD_PRECISION_S
        while fits_until(earliest + step_s):
            earliest, step_s = earliest + step_s, 2 * step_s
        while (step_s := step_s / 2) >= _HOLD_PRECISION_S:
            earliest += step_s * fits_until(earliest + step_s)
        return earliest

    def _build_load(self, slice_: Slice, resources: ResourceVector | None) -> Load | None:
        if slice_.embedding is None:
            return None
        amounts = {}
        for field, field_amounts in enumerate(resources or slice_.compute_resources()):
            columns = self._columns[field]
            for key, amount in field_amounts.items():
                amounts[columns.get(key) or self._add_column(field, key)] = amount
        return Load(slice_.starts_at if slice_.state == "scheduled" else -math.inf, get_end(slice_), amounts)

    def _add_column(self, field: int, key: Hashable) -> int:
        column = self._columns[field][key] = self._column_count
        self._column_count += 1
        if (layout := self._layout) and key in layout.indices[field]:
            layout.columns[layout.spans[field]][layout.indices[field][key]] = column
        return column


class _Layout:
    """The arrays of a `Residual` on one topology, end to end: each item's capacity, and its column in the index."""

    def __init__(self, snapshot: NetworkSnapshot, columns: list[dict[Hashable, int]]) -> None:
        ledger = Ledger(snapshot.switch_topology.topology)
        ledger.set_topology(ledger.topology, snapshot.host_link_mbps)
        residual = ledger.get_residual()
        self.indices, self.capacities = residual.indices, np.concatenate(residual.free)
        self.spans = [slice(*ends) for ends in pairwise(accumulate(map(len, residual.free), initial=0))]
        pairs = zip(columns, self.indices, strict=True)
        self.columns = np.array([by_key.get(key, 0) for by_key, keys in pairs for key in keys], np.intp)
