"""Moving averages of measured usage, by key. The column indices are a stored format."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.ledger import Floats

# The count of measured intervals, and the Unix time of the latest.
COUNT, UPDATED_AT = 0, 1
# The latest value, and two moving averages of it.
LATEST, FAST_MEAN, SLOW_MEAN = 2, 3, 4
# Mean squared differences of a sample from the fast mean, from the slow mean, and from its slice's previous sample.
FAST_VARIANCE, SLOW_VARIANCE, STEP_VARIANCE = 5, 6, 7
COLUMN_COUNT = 8
MEAN_COLUMNS, VARIANCE_COLUMNS = slice(LATEST, FAST_VARIANCE), slice(FAST_VARIANCE, COLUMN_COUNT)
_FAST_STEP, _SLOW_STEP = 0.3, 0.03
# The smallest step of each column from `LATEST` on.
_MIN_STEPS = np.array([1.0, _FAST_STEP, _SLOW_STEP, 0.15, _SLOW_STEP, 0.1])

type Indices = NDArray[np.intp]


class KeyedRows:
    """A table with a row for each key. Past `capacity` keys, the least recently written ones are evicted.

    Row 0 stays zero, and stands for every unknown key.
    """

    def __init__(self, column_count: int, capacity: int) -> None:
        self.values, self._capacity = np.zeros((1, column_count)), capacity
        self._rows: dict[str, int] = {}
        self._unused_rows: list[int] = []

    def get_values(self, keys: Iterable[str]) -> Floats:
        return self.values[[self._rows.get(key, 0) for key in keys]]

    def allocate_rows(self, keys: Sequence[str]) -> Indices:
        """Return the row of each of `keys`, which may repeat. It may replace `values`."""
        distinct_keys = dict.fromkeys(keys)
        for key in distinct_keys:
            self._rows[key] = self._rows.pop(key, 0) or self._allocate_row()
        while len(self._rows) > max(self._capacity, len(distinct_keys)):
            self.remove_key(next(iter(self._rows)))
        return np.array([self._rows[key] for key in keys], np.intp)

    def list_keys(self) -> list[str]:
        return list(self._rows)

    def remove_key(self, key: str) -> None:
        if row := self._rows.pop(key, 0):
            self.values[row] = 0.0
            self._unused_rows.append(row)

    def export_state(self, name: str) -> dict[str, np.ndarray]:
        # One UTF-8 buffer, since an array of strings would pad each key to the longest.
        keys = np.frombuffer("".join(f"{key}\0" for key in self._rows).encode(), np.uint8)
        return {f"{name}_keys": keys, name: self.get_values(self._rows)}

    def copy_with_state(self, state: dict[str, np.ndarray], name: str) -> KeyedRows:
        keys, values = state[f"{name}_keys"].tobytes().decode().split("\0")[:-1], state[name]
        if values.shape != (shape := (len(keys), self.values.shape[1])) or (values < 0).any():
            raise ValueError(f"{name} should be non-negative with shape {shape}, and has shape {values.shape}")
        table = KeyedRows(shape[1], self._capacity)
        rows = table.allocate_rows(keys)
        table.values[rows] = values
        return table

    def _allocate_row(self) -> int:
        if not self._unused_rows:
            row_count = len(self.values)
            self.values = np.vstack((self.values, np.zeros_like(self.values)))
            self._unused_rows += range(row_count, 2 * row_count)
        return self._unused_rows.pop()


def update_averages(table: KeyedRows, keys: Sequence[str], samples: Floats, changes: Floats, wall_time: float) -> None:
    """Add one interval. Samples with the same key count as their mean; `changes` are those since the last interval."""
    rows, groups, sizes = np.unique(table.allocate_rows(keys), return_inverse=True, return_counts=True)
    values = table.values[rows]
    means = np.bincount(groups, samples) / sizes
    is_new = values[:, COUNT] == 0
    values[is_new, MEAN_COLUMNS] = means[is_new, None]
    differences = samples - values[groups, FAST_MEAN], samples - values[groups, SLOW_MEAN], changes
    observed = np.column_stack([means] * 3 + [np.bincount(groups, each * each) / sizes for each in differences])
    values[:, COUNT] += 1
    values[:, UPDATED_AT] = max(wall_time, 0.0)
    values[:, LATEST:] += np.maximum(_MIN_STEPS, 1 / values[:, COUNT, None]) * (observed - values[:, LATEST:])
    table.values[rows] = values
