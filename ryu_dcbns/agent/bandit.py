"""A neural-linear bandit: a network extracts features, and Bayesian regression on its last layer gives confidence.

The last layer is updated with each reward. `training.train_model` retrains the other layers periodically, so a decision
needs only NumPy.
"""

from itertools import pairwise
from operator import itemgetter

import numpy as np

from ryu_dcbns.placement.kernels import kernel
from ryu_dcbns.placement.problem import Floats

Arrays = dict[str, np.ndarray]
type _Layers = tuple[Floats, Floats, Floats, Floats]

HIDDEN_SIZES = (32, 16)
REPLAY_BUFFER_SIZE = 4096
_ERROR_WINDOW = 100
_get_layers = itemgetter("weight0", "bias0", "weight1", "bias1")


def create_untrained_model(input_count: int, seed: int) -> Arrays:
    rng, model = np.random.default_rng(seed), {}
    for layer, (input_size, output_size) in enumerate(pairwise((input_count, *HIDDEN_SIZES))):
        model[f"weight{layer}"] = rng.normal(0, input_size**-0.5, (input_size, output_size))
        model[f"bias{layer}"] = np.full(output_size, 0.1)
    return model | {
        "head": np.zeros(HIDDEN_SIZES[-1] + 1),
        "covariance": np.eye(HIDDEN_SIZES[-1] + 1),
        "noise": np.array(1.0),
    }


def compute_hidden_layer(model: Arrays, features: Floats) -> Floats:
    """Return the last hidden layer and a constant 1. Columns past the network's inputs are ignored."""
    return _run_layers(_get_layers(model), features)


# For a few rows, a compiled loop takes less time than NumPy's call overhead.
@kernel
def _run_layers(layers: _Layers, features: Floats) -> Floats:
    weight0, bias0, weight1, bias1 = layers
    activations = np.empty((len(features), len(bias1) + 1), np.float64)
    for row in range(len(features)):
        for unit in range(len(bias1)):
            activations[row, unit] = bias1[unit]
        for hidden in range(len(bias0)):
            total = bias0[hidden]
            for column in range(len(weight0)):
                total += features[row, column] * weight0[column, hidden]
            if total > 0:
                for unit in range(len(bias1)):
                    activations[row, unit] += total * weight1[hidden, unit]
        for unit in range(len(bias1)):
            activations[row, unit] = max(activations[row, unit], 0.0)
        activations[row, len(bias1)] = 1.0
    return activations


@kernel
def _predict_rewards(
    layers: _Layers, head: Floats, covariance: Floats, noise: float, features: Floats, mean: Floats, deviation: Floats
) -> None:
    activations = _run_layers(layers, features)
    for row in range(len(activations)):
        total = variance = 0.0
        for first in range(len(head)):
            total += activations[row, first] * head[first]
            for second in range(len(head)):
                variance += activations[row, first] * covariance[first, second] * activations[row, second]
        mean[row], deviation[row] = total, noise * abs(variance) ** 0.5


@kernel
def _update_head(layers: _Layers, head: Floats, covariance: Floats, features: Floats, reward: float) -> float:
    """Run one step of recursive least squares on the one row of `features`, in place. Return the prediction error."""
    activations, gain = _run_layers(layers, features), np.empty(len(head), np.float64)
    error, scale = reward, 1.0
    for first in range(len(head)):
        gain[first] = 0.0
        for second in range(len(head)):
            gain[first] += covariance[first, second] * activations[0, second]
        error -= activations[0, first] * head[first]
        scale += activations[0, first] * gain[first]
    for first in range(len(head)):
        head[first] += gain[first] * (error / scale)
        for second in range(len(head)):
            covariance[first, second] -= gain[first] * gain[second] / scale
    return error


class NeuralLinear:
    def __init__(self, model: Arrays, retrain_sample_count: int) -> None:
        self.model = {name: np.array(array, np.float64, order="C") for name, array in model.items()}
        self.error = 0.0
        self._retrain_sample_count = retrain_sample_count
        # A ring buffer. Each row holds the features and then the reward.
        self._replay_buffer = np.zeros((REPLAY_BUFFER_SIZE, len(model["weight0"]) + 1))
        self._sample_count = self._trained_sample_count = 0

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the expected reward of each row, and the standard deviation of that estimate."""
        model, mean, deviation = self.model, np.empty(len(features)), np.empty(len(features))
        layers, noise = _get_layers(model), model["noise"].item()
        _predict_rewards(layers, model["head"], model["covariance"], noise, features, mean, deviation)
        return mean, deviation

    def update(self, features: Floats, reward: float) -> None:
        """Update the last layer with one reward, and store the sample for training."""
        model = self.model
        error = _update_head(_get_layers(model), model["head"], model["covariance"], features[None], reward)
        sample = self._replay_buffer[self._sample_count % REPLAY_BUFFER_SIZE]
        sample[:-1], sample[-1] = features[: len(sample) - 1], reward
        self._sample_count += 1
        self.error += (abs(error) - self.error) / min(self._sample_count, _ERROR_WINDOW)

    @property
    def samples(self) -> Floats:
        return self._replay_buffer[: self._sample_count]

    def create_training_job(self) -> Arrays | None:
        """The interval between jobs grows with the sample count, up to `REPLAY_BUFFER_SIZE`."""
        interval = max(self._retrain_sample_count, min(self._trained_sample_count, REPLAY_BUFFER_SIZE))
        if self._sample_count - self._trained_sample_count < interval:
            return None
        self._trained_sample_count = self._sample_count
        return {name: array.copy() for name, array in (self.model | {"samples": self.samples}).items()}

    def load_model(self, model: Arrays) -> None:
        for name, current in self.model.items():
            if model[name].shape != current.shape or not np.isfinite(model[name]).all():
                raise ValueError(
                    f"{name} should be finite with shape {current.shape}, and has shape {model[name].shape}"
                )
        self.model = {name: np.array(model[name], np.float64, order="C") for name in self.model}

    def export_state(self) -> Arrays:
        counts = np.array([self._sample_count, self._trained_sample_count, self.error])
        return {name: array.copy() for name, array in self.model.items()} | {
            "samples": self.samples.copy(),
            "counts": counts,
        }

    def copy_with_state(self, state: Arrays) -> NeuralLinear:
        bandit = NeuralLinear(self.model, self._retrain_sample_count)
        bandit.load_model(state)
        sample_count, trained_sample_count, bandit.error = state["counts"].tolist()
        bandit._sample_count, bandit._trained_sample_count = int(sample_count), int(trained_sample_count)
        if bandit._sample_count < 0 or state["samples"].shape != bandit.samples.shape:
            raise ValueError(f"samples has shape {state['samples'].shape}, and counts implies {bandit.samples.shape}")
        bandit.samples[:] = state["samples"]
        return bandit
