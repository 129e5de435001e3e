"""The forecaster's neural network: its inference, in NumPy, and its training samples.

For each horizon it outputs a correction to the mean of a moving-average forecast, in that forecast's standard
deviations, and one to the log of the standard deviation. An untrained network outputs zeros.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.model.ledger import Floats

# In measurement intervals. Horizon 1 is the next sample.
HORIZONS = np.array([1, 2, 3, 5, 8, 16, 48])
HIDDEN_SIZE = 48
LAYER_COUNT = 3
# Bounds the output for inputs unlike any that it was trained on.
MAX_CORRECTION = 2.0
_SAMPLE_CAPACITY, _MAX_BATCH_SIZE = 40_000, 256
# With few slices, this bounds the batches instead.
_BATCH_CAPACITY = 8192
# A training job follows each doubling of the sample count, between these bounds.
_MIN_JOB_SAMPLE_COUNT, _MAX_JOB_SAMPLE_COUNT = 3000, 24_000


def initialize_weights(feature_count: int) -> Arrays:
    rng = np.random.default_rng(0)
    weights: Arrays = {}
    for layer, shape in enumerate(
        ((feature_count, HIDDEN_SIZE), (HIDDEN_SIZE, HIDDEN_SIZE), (HIDDEN_SIZE, 2 * len(HORIZONS)))
    ):
        scale = (layer < LAYER_COUNT - 1) / np.sqrt(shape[0])
        weights |= {f"weight{layer}": rng.normal(0, scale, shape), f"bias{layer}": np.zeros(shape[1])}
    return weights


def compute_corrections(weights: Arrays, features: Floats) -> tuple[Floats, Floats]:
    """Return the corrections to the means and to the log deviations, each with a column for each horizon."""
    activations = features
    for layer in range(LAYER_COUNT - 1):
        activations = np.maximum(activations @ weights[f"weight{layer}"] + weights[f"bias{layer}"], 0.0)
    outputs = activations @ weights[f"weight{LAYER_COUNT - 1}"] + weights[f"bias{LAYER_COUNT - 1}"]
    outputs = MAX_CORRECTION * np.tanh(outputs / MAX_CORRECTION)
    return outputs[:, : len(HORIZONS)], outputs[:, len(HORIZONS) :]


class _Batch(NamedTuple):
    slice_ids: list[str]
    features: NDArray[np.float32]
    means: NDArray[np.float32]
    deviations: NDArray[np.float32]
    # The moving-average forecast's errors, in its deviations. NaN until the horizon's sample is measured.
    errors: NDArray[np.float32]


class TrainingSamples:
    """The recent forecasts, each labelled as the samples that it predicted arrive."""

    def __init__(self) -> None:
        self._batches: deque[_Batch] = deque()
        self._stored_count = 0
        self._sample_count, self._next_job_count = 0, _MIN_JOB_SAMPLE_COUNT
        self._rng = np.random.default_rng(0)

    def add_interval(self, shares: dict[str, float], features: Floats, means: Floats, deviations: Floats) -> None:
        """The arrays have a row for each item of `shares`, and were computed before it was measured."""
        slice_ids, indices = list(shares), self._rng.permutation(len(shares))[:_MAX_BATCH_SIZE]
        arrays = (array[indices].astype(np.float32) for array in (features, means, deviations, means * np.nan))
        self._batches.append(_Batch([slice_ids[index] for index in indices.tolist()], *arrays))
        self._sample_count += len(indices)
        self._stored_count += len(indices)
        while self._stored_count > _SAMPLE_CAPACITY or len(self._batches) > _BATCH_CAPACITY:
            self._stored_count -= len(self._batches.popleft().slice_ids)
        for column, horizon in enumerate(HORIZONS[len(self._batches) >= HORIZONS].tolist()):
            batch = self._batches[-horizon]
            samples = np.array([shares.get(slice_id, np.nan) for slice_id in batch.slice_ids])
            batch.errors[:, column] = (samples - batch.means[:, column]) / batch.deviations[:, column]

    def pop_due_samples(self) -> Arrays | None:
        """Return the features and labels, oldest first, if enough have arrived since they were last returned."""
        if self._sample_count < self._next_job_count:
            return None
        self._next_job_count = self._sample_count + min(self._sample_count, _MAX_JOB_SAMPLE_COUNT)
        return {name: np.vstack([getattr(batch, name) for batch in self._batches]) for name in ("features", "errors")}
