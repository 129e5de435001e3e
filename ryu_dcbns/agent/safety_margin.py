"""The safety margin for each availability, in standard deviations of a link's forecast load.

Two measurements calibrate it. The quantiles of recent forecast errors give the margin that should meet an availability,
long before an overload is seen. An error budget then corrects it: each carried interval earns a part of what the
availability allows to be lost, each overloaded one is charged in full, and the margin falls as the balance rises.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ryu_dcbns.model.ledger import Floats

ERROR_CAPACITY = 4096
# A quantile is estimated only where this many errors exceed it, and a higher one is extrapolated from it.
_MIN_TAIL_COUNT = 20
_MIN_QUANTILE = 0.9
# The ratio of the errors' quantile to the normal distribution's: before it can be estimated, and its bounds.
_INITIAL_SCALE, _MIN_SCALE, _MAX_SCALE = 1.3, 0.7, 4.0
# The share of the allowed unavailability that the budget spends. The rest covers the variance of rare overloads.
_SPENT_SHARE = 0.75
# One interval of overload on a typical link raises the margin by this many standard deviations.
_GAIN = 0.25
# Until the balance could pay for three such overloads, the margin is up to this share above the quantile.
_RESERVE_BALANCE, _RESERVE_SHARE = 3 * _GAIN, 0.25
# The balance can lower the margin to this share of the quantile, and raise it by at most `_MAX_OFFSET`.
_MIN_MARGIN_SHARE, _MAX_OFFSET = 0.3, 8.0
_MIN_AVAILABILITY = 0.6
_NORMAL = NormalDist()


class SliceInterval(NamedTuple):
    """What happened to a slice in one interval. A link is overbooked if the full rates on it exceed its capacity."""

    availability: float
    is_overloaded: bool
    is_overbooked: bool


class SafetyMargin:
    def __init__(self) -> None:
        self._errors: Floats = np.empty(0)
        self._sorted_errors = self._errors
        # By availability class: how far the budget has lowered the margin.
        self._balances: dict[float, float] = {}
        self._margins: dict[float, float] = {}

    def get_margin(self, availability: float) -> float:
        if (margin := self._margins.get(availability)) is None:
            balance = self._balances.get(_get_class(availability), 0.0)
            quantile = self._estimate_quantile(availability)
            reserve = _RESERVE_SHARE * quantile * min(max(1 - balance / _RESERVE_BALANCE, 0.0), 1.0)
            margin = max(quantile + reserve - balance, _MIN_MARGIN_SHARE * quantile)
            if len(self._margins) < ERROR_CAPACITY:
                self._margins[availability] = margin
        return margin

    def record_interval(self, errors: Floats, slices: Iterable[SliceInterval], slices_per_link: float) -> None:
        """`errors` are the overbooked links' measured loads less their forecasts, in standard deviations."""
        self._set_errors(np.append(self._errors, errors)[-ERROR_CAPACITY:])
        changes: dict[float, float] = {}
        for availability, is_overloaded, is_overbooked in slices:
            key = _get_class(availability)
            # A slice that cannot be overloaded is no evidence that the margin is too wide, so it only repays debt.
            is_earning = is_overbooked or self._balances.get(key, 0.0) < 0
            changes[key] = changes.get(key, 0.0) + is_earning * _SPENT_SHARE * (1 - availability) - is_overloaded
        for key, change in changes.items():
            balance = self._balances.get(key, 0.0) + _GAIN * change / slices_per_link
            max_balance = (1 - _MIN_MARGIN_SHARE) * self._estimate_quantile(1 - 10**-key)
            self._balances[key] = min(max(balance, -_MAX_OFFSET), max_balance)

    def export_state(self) -> dict[str, np.ndarray]:
        return {"margin_errors": self._errors, "margin_balances": np.array([*self._balances.items()]).reshape(-1, 2)}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> SafetyMargin:
        margin = cls()
        margin._set_errors(state["margin_errors"].ravel())
        margin._balances = dict(state["margin_balances"].tolist())
        return margin

    def _set_errors(self, errors: Floats) -> None:
        self._errors, self._sorted_errors, self._margins = errors, np.sort(errors), {}

    def _estimate_quantile(self, availability: float) -> float:
        error_count, scale = len(self._sorted_errors), _INITIAL_SCALE
        if error_count * (1 - _MIN_QUANTILE) >= _MIN_TAIL_COUNT:
            level = min(max(availability, _MIN_QUANTILE), 1 - _MIN_TAIL_COUNT / error_count)
            scale = self._sorted_errors.item(int(level * error_count)) / _NORMAL.inv_cdf(level)
        return min(max(scale, _MIN_SCALE), _MAX_SCALE) * _NORMAL.inv_cdf(max(availability, _MIN_AVAILABILITY))


def _get_class(availability: float) -> float:
    """Availabilities within a tenth of a nine of each other share an error budget."""
    return round(-math.log10(1 - availability), 1)
