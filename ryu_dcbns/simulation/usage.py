"""Holds a trace's usage samples, reveals each at its time, and counts those that meet an overloaded link."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, Usage, compute_sample_indices, get_full_mbps
from ryu_dcbns.slicing.table import SliceEntry

_TOLERANCE_MBPS = 1e-6


class _Series(NamedTuple):
    indices: range
    shares: list[float]


class UsageFeed:
    """Sample number `k` is measured at `k * TRACE_INTERVAL_S`, after the requests that arrive at that time."""

    def __init__(self) -> None:
        # By slice id, for the admitted slices that have samples left.
        self._series: dict[str, _Series] = {}
        self._next_index = 0
        self.sample_count = self.violation_count = 0

    def add_slice(self, slice_: Slice, samples: Sequence[float]) -> None:
        lifetime_s = slice_.request.lifetime_s
        assert lifetime_s
        if indices := compute_sample_indices(slice_.starts_at, lifetime_s):
            full_mbps = get_full_mbps(slice_.request)
            self._series[slice_.id] = _Series(indices, [mbps / full_mbps for mbps in samples])

    def get_next_time(self) -> float:
        if not self._series:
            return math.inf
        return max(self._next_index, min(series.indices.start for series in self._series.values())) * TRACE_INTERVAL_S

    def measure_usage(self, entries: Sequence[SliceEntry], residual: Residual) -> dict[str, Usage]:
        """Return the next sample of each of `entries`, the statistical slices. One without any is at full rate."""
        index = round(self.get_next_time() / TRACE_INTERVAL_S)
        shares = {
            slice_id: series.shares[index - series.indices.start]
            for slice_id, series in self._series.items()
            if index in series.indices
        }
        self._next_index = index + 1
        self._series = {key: series for key, series in self._series.items() if series.indices.stop > index + 1}

        loads: tuple[dict[str, float], dict[str, float]] = defaultdict(float), defaultdict(float)
        for entry in entries:
            share, resources = shares.get(entry.slice.id, 1.0), entry.resources
            directions = resources.statistical_forward_mbps, resources.statistical_reverse_mbps
            for load, rates in zip(loads, directions, strict=True):
                for link, mbps in rates.items():
                    load[link] += share * mbps
        overloaded_links = {
            link
            for load, free_mbps in zip(loads, (residual.forward_mbps, residual.reverse_mbps), strict=True)
            for link, mbps in load.items()
            if mbps > free_mbps.item(residual.topology.link_index[link]) + _TOLERANCE_MBPS
        }
        for entry in entries:
            if entry.slice.id in shares and (embedding := entry.slice.embedding):
                self.sample_count += 1
                self.violation_count += not overloaded_links.isdisjoint(embedding.primary_links)
        return {entry.slice.id: Usage(shares.get(entry.slice.id, 1.0)) for entry in entries}
