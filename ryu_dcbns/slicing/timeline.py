"""Loads over time, with the peak of every column in any window."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Times are whole microseconds and amounts whole billionths, so that a load and its removal cancel exactly.
_TICKS_PER_S, _UNITS_PER_AMOUNT = 1e6, 1e9
_MAX_TICK = 2**62
# A change rewrites one block. A query reads two, and a logarithmic number of summaries.
_MAX_BLOCK_STEPS = 3072

type Longs = NDArray[np.int64]


class Load(NamedTuple):
    """`amounts`, by column, from `start` until just before `end`. Either time may be infinite."""

    start: float
    end: float
    amounts: Mapping[int, float]


class Timeline:
    """Holds steps (time, column, change of load), sorted by time and column, in blocks that never divide an instant."""

    def __init__(self) -> None:
        self._loads: dict[Hashable, Sequence[Load]] = {}
        self._blocks: list[Longs] = [np.empty((0, 3), np.int64)]
        self._first_ticks = [-_MAX_TICK]
        # A segment tree, whose second half is the blocks. By node and column, relative to the load before the node's
        # blocks: the load after them, and the highest within them.
        self._tree = np.zeros((2, 2, 0), np.int64)
        # By block index: the steps that the next query merges into it.
        self._pending_steps: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def __contains__(self, holder: Hashable) -> bool:
        return holder in self._loads

    def set_loads(self, holder: Hashable, loads: Sequence[Load]) -> None:
        """Replace the loads of `holder`."""
        previous = self._loads.pop(holder, ())
        if loads:
            self._loads[holder] = loads
        if loads != previous:
            for sign, changed in ((-1, previous), (1, loads)):
                for start, end, amounts in changed:
                    self._add_steps(start, amounts, sign)
                    if end < math.inf:
                        self._add_steps(end, amounts, -sign)

    def get_peaks(self, start: float, end: float, column_count: int) -> NDArray[np.float64]:
        """Return the highest load of each column from `start` until just before `end`."""
        if column_count > self._tree.shape[2]:
            self._build_tree(self._get_leaves(), column_count + column_count // 4)
        # From the last block down, so that a split changes no index that is still to come.
        for index in sorted(self._pending_steps, reverse=True):
            self._merge_block(index, self._pending_steps.pop(index))
        start_tick, peaks = _to_tick(start), np.empty(column_count)
        end_tick = max(_to_tick(end), start_tick + 1)
        first, last = self._find_block(start_tick), self._find_block(end_tick - 1)
        _fill_peaks(self._tree, first, last, self._blocks[first], self._blocks[last], start_tick, end_tick, peaks)
        return peaks

    def _get_leaves(self) -> Longs:
        return self._tree[len(self._tree) // 2 :][: len(self._blocks)]

    def _build_tree(self, leaves: Longs, width: int) -> None:
        first_leaf = 1 << (len(leaves) - 1).bit_length()
        self._tree = np.zeros((2 * first_leaf, 2, width), np.int64)
        self._tree[first_leaf : first_leaf + len(leaves), :, : leaves.shape[2]] = leaves
        _update_ancestors(self._tree, 0, len(leaves) - 1, np.arange(width))

    def _find_block(self, tick: int) -> int:
        return bisect_right(self._first_ticks, tick) - 1

    def _add_steps(self, time: float, amounts: Mapping[int, float], sign: int) -> None:
        tick = _to_tick(time)
        self._pending_steps[self._find_block(tick)] += [
            (tick, column, sign * int(amount * _UNITS_PER_AMOUNT + 0.5)) for column, amount in amounts.items()
        ]

    def _merge_block(self, index: int, steps: list[tuple[int, int, int]]) -> None:
        added = np.fromiter(chain.from_iterable(sorted(steps)), np.int64, 3 * len(steps)).reshape(-1, 3)
        leaves = self._get_leaves()
        block = self._blocks[index] = _merge_steps(self._blocks[index], added, leaves[index])
        if len(block) > _MAX_BLOCK_STEPS and (ticks := sorted({*block[:: _MAX_BLOCK_STEPS // 2 + 1, 0].tolist()})[1:]):
            parts = np.split(block, np.searchsorted(block[:, 0], ticks))
            leaves = np.insert(leaves, [index] * len(ticks), 0, axis=0)
            self._first_ticks[index + 1 : index + 1] = ticks
            self._blocks[index : index + 1] = map(_merge_steps, parts, repeat(added[:0]), leaves[index:])
            self._build_tree(leaves, leaves.shape[2])
        elif index and not len(block):
            del self._blocks[index], self._first_ticks[index]
            self._build_tree(np.delete(leaves, index, axis=0), leaves.shape[2])
        else:
            _update_ancestors(self._tree, index, index, added[:, 1].copy())


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    timeline = Timeline()
    timeline.set_loads("", [Load(0.0, 1.0, {0: 1.0})])
    timeline.get_peaks(0.0, 1.0, 1)


def _to_tick(time: float) -> int:
    return round(time * _TICKS_PER_S) if math.isfinite(time) else _MAX_TICK if time > 0 else -_MAX_TICK


@njit(cache=True)
def _merge_steps(old: Longs, added: Longs, summary: Longs) -> Longs:
    """Merge two sorted arrays into at most one step for each instant and column, and fill in its `summary`."""
    merged = np.empty((len(old) + len(added), 3), np.int64)
    old_values, merged_values = old.reshape(-1), merged.reshape(-1)
    count = old_index = 0
    for added_index in range(len(added) + 1):
        stop = len(old)
        if added_index < len(added):
            tick, column, change = added[added_index, 0], added[added_index, 1], added[added_index, 2]
            low = old_index
            while low < stop:
                middle = (low + stop) // 2
                low, stop = (middle + 1, stop) if (old[middle, 0], old[middle, 1]) <= (tick, column) else (low, middle)
        source, target = old_values[3 * old_index : 3 * stop], merged_values[3 * count :]
        for offset in range(len(source)):
            target[offset] = source[offset]
        count, old_index = count + stop - old_index, stop
        if added_index < len(added):
            if count and merged[count - 1, 0] == tick and merged[count - 1, 1] == column:
                count -= 1
                change += merged[count, 2]
            if change:
                merged[count, 0], merged[count, 1], merged[count, 2] = tick, column, change
                count += 1
    for column in range(summary.shape[1]):
        summary[0, column] = summary[1, column] = 0
    for step in range(count):
        column = merged[step, 1]
        summary[0, column] += merged[step, 2]
        summary[1, column] = max(summary[1, column], summary[0, column])
    return merged[:count]


@njit(cache=True)
def _update_ancestors(tree: Longs, first: int, last: int, columns: Longs) -> None:
    """Recompute `columns` in every node above the blocks from `first` to `last`."""
    first, last = (len(tree) // 2 + first) // 2, (len(tree) // 2 + last) // 2
    while first:
        for node in range(first, last + 1):
            parent, left, right = tree[node], tree[2 * node], tree[2 * node + 1]
            for column in columns:
                parent[0, column] = left[0, column] + right[0, column]
                parent[1, column] = max(left[1, column], left[0, column] + right[1, column])
        first, last = first // 2, last // 2


@njit(cache=True)
def _fill_peaks(
    tree: Longs,
    first: int,
    last: int,
    first_block: Longs,
    last_block: Longs,
    start: int,
    end: int,
    peaks: NDArray[np.float64],
) -> None:
    levels, highest = np.zeros(len(peaks), np.int64), np.zeros(len(peaks), np.int64)
    index = 0
    while index <= last:
        # No load is negative, so a window with no start can take the first block whole, from the level 0.
        stop = last if index > first or start == -_MAX_TICK else first
        if index < stop:
            span = 1
            while index % (2 * span) == 0 and index + 2 * span <= stop:
                span *= 2
            node = (len(tree) // 2 + index) // span
            totals, node_peaks = tree[node, 0], tree[node, 1]
            if stop != first:
                for column in range(len(peaks)):
                    highest[column] = max(highest[column], levels[column] + node_peaks[column])
            for column in range(len(peaks)):
                levels[column] += totals[column]
            index += span
            continue
        block, step = first_block if index == first else last_block, 0
        if index == first:
            while step < len(block) and block[step, 0] <= start:
                levels[block[step, 1]] += block[step, 2]
                step += 1
            for column in range(len(peaks)):
                highest[column] = levels[column]
        while step < len(block) and block[step, 0] < end:
            column = block[step, 1]
            levels[column] += block[step, 2]
            highest[column] = max(highest[column], levels[column])
            step += 1
        index += 1
    for column in range(len(peaks)):
        peaks[column] = highest[column] / _UNITS_PER_AMOUNT
