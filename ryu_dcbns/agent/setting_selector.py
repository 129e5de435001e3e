"""A contextual bandit whose arms are the default policy's settings.

A setting's effect on one live trace is far smaller than the noise, so the rewards come from training, which runs every
arm on the same requests. Kernel regression predicts them for the current context.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ryu_dcbns.agent.dcb_settings import ENDPOINT_COLUMN, POOL_COLUMN, Setting
from ryu_dcbns.agent.features import FEATURE_NAMES
from ryu_dcbns.placement.problem import Floats

# The first is a mean over recent requests, and the others over those of them that had a candidate.
CONTEXT_NAMES = ("rejected_share", "price_share_endpoints", "price_share_cpu_pool", "cpu_utilisation")
# Their rewards are predicted too, and a setting that is expected to fall below either is avoided.
BASELINE_POLICIES = ("shortest", "priced")
# In requests: the interval between selections, and the memory of the context.
SELECTION_INTERVAL, _CONTEXT_WINDOW = 32, 300
_CPU_COLUMN = FEATURE_NAMES.index("cpu_utilisation")
# These two minimize the leave-one-out error on the training workloads, rounded.
_LENGTH_SCALES = np.array([0.2, 0.25, 0.12, 0.25])
# The variance of a reward's noise over that of its mean.
_NOISE_RATIO = 0.2
# The utility of gains in acceptance and in revenue, and the factors on any loss to a baseline or to the default.
_METRIC_WEIGHTS, _BASELINE_PENALTY, _DEFAULT_PENALTY = np.array([1.0, 2.0]), 20.0, 4.0
# The utility by which a setting must exceed the default.
_MIN_UTILITY_GAIN = 0.025
# A prediction's error grows with the rejected share, so a baseline is to be exceeded by this times its square.
_BASELINE_MARGINS = np.array([0.0, 0.1])
# Up to this rejected share the default is kept, since the settings differ by less than a prediction's error.
_MIN_REJECTED_SHARE = 0.18
# The counts of requests and of those with a candidate, and then a sum for each of `CONTEXT_NAMES`.
_SUM_COUNT = 2 + len(CONTEXT_NAMES)


class RewardModel(NamedTuple):
    """Predicts relative gains over the default setting. Far from every training context, it predicts none."""

    contexts: Floats
    # By training context; by setting and then baseline; and for acceptance and revenue.
    coefficients: Floats

    @classmethod
    def fit_rewards(cls, contexts: Floats, gains: Floats) -> RewardModel:
        gram = np.array([_compute_similarities(contexts, context) for context in contexts])
        solution = np.linalg.solve(gram + _NOISE_RATIO * np.eye(len(gram)), gains.reshape(len(gains), -1))
        return cls(contexts, solution.reshape(gains.shape))

    def predict_gains(self, context: Floats) -> Floats:
        return np.einsum("c,cpm->pm", _compute_similarities(self.contexts, context), self.coefficients)

    def select_arm(self, context: Floats) -> int:
        gains = self.predict_gains(context)
        gains, floor = gains[: -len(BASELINE_POLICIES)], gains[-len(BASELINE_POLICIES) :].max(axis=0)
        floor += _BASELINE_MARGINS * context[0] ** 4
        losses = _BASELINE_PENALTY * np.maximum(floor - gains, 0) + _DEFAULT_PENALTY * np.maximum(-gains, 0)
        utilities = gains @ _METRIC_WEIGHTS - losses.sum(axis=1)
        utilities[0] += _MIN_UTILITY_GAIN
        return int(utilities.argmax())


def _compute_similarities(contexts: Floats, context: Floats) -> Floats:
    return np.exp(-0.5 * np.square((contexts - context) / _LENGTH_SCALES).sum(axis=1))


class SettingSelector:
    """`settings[0]` is the default. With `fixed_setting` it only tracks the context."""

    def __init__(self, settings: Sequence[Setting], model: RewardModel, fixed_setting: Setting | None) -> None:
        self._settings, self._model, self._fixed_setting = settings, model, fixed_setting
        self.setting = fixed_setting or settings[0]
        # Exponentially weighted sums up to the last selection, and plain sums since then.
        self._totals, self._sums = [0.0] * _SUM_COUNT, [0.0] * _SUM_COUNT

    def record_arrival(self, features: Floats | None, is_accepted: bool) -> None:
        """`features` has a row for each candidate, and is `None` if the request had none."""
        sums = self._sums
        sums[0] += 1
        sums[2] += not is_accepted
        if features is not None:
            sums[1] += 1
            sums[3] += features.item(ENDPOINT_COLUMN)
            sums[4] += features.item(POOL_COLUMN)
            sums[5] += features.item(_CPU_COLUMN)
        if sums[0] >= SELECTION_INTERVAL:
            decay = 1 - SELECTION_INTERVAL / _CONTEXT_WINDOW
            self._totals = [decay * total + new for total, new in zip(self._totals, sums, strict=True)]
            self._sums = [0.0] * _SUM_COUNT
            self._select_setting()

    def compute_context(self) -> Floats:
        """The rejected share enters by its square root, since small shares differ most in their best setting."""
        request_count, offer_count, rejected_count, *feature_sums = self._totals
        means = [total / offer_count if offer_count else 0.0 for total in feature_sums]
        return np.array([(rejected_count / max(request_count, 1)) ** 0.5, *means])

    def export_state(self) -> Floats:
        return np.array([self._totals, self._sums])

    def copy_with_state(self, state: Floats | None) -> SettingSelector:
        """A state that an earlier release saved has no context, so `state` is `None`."""
        selector = SettingSelector(self._settings, self._model, self._fixed_setting)
        if state is not None:
            if state.shape != (2, _SUM_COUNT):
                raise ValueError(f"a setting context should have shape {(2, _SUM_COUNT)}, and has {state.shape}")
            selector._totals, selector._sums = np.maximum(state, 0.0).tolist()
            selector._select_setting()
        return selector

    def _select_setting(self) -> None:
        request_count, _, rejected_count = self._totals[:3]
        # The first interval alone shows an empty network filling up, and not its load.
        is_overloaded = request_count > SELECTION_INTERVAL and rejected_count > _MIN_REJECTED_SHARE * request_count
        index = self._model.select_arm(self.compute_context()) if is_overloaded else 0
        self.setting = self._fixed_setting or self._settings[index]
