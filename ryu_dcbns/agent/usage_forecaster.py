"""Forecasts the share of its full rate that each statistical slice will use."""

import json
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.safety_margin import SafetyMargin
from ryu_dcbns.agent.usage_network import HORIZONS, TrainingSamples, compute_corrections, initialize_weights
from ryu_dcbns.agent.usage_statistics import (
    COLUMN_COUNT,
    COUNT,
    FAST_MEAN,
    LATEST,
    MEAN_COLUMNS,
    SLOW_MEAN,
    SLOW_VARIANCE,
    UPDATED_AT,
    VARIANCE_COLUMNS,
    KeyedRows,
    update_averages,
)
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.ledger import Floats
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest

STATE_VERSION = 1
# A tenant's forecast falls from the full rate to the model's over this many measured intervals.
PROBATION_INTERVAL_COUNT = 5
MAX_GROUPS, MAX_TENANT_PROFILES, _MAX_SLICES = 16_384, 2048, 1_000_000
# A slice teaches nothing until it first uses this share, since it is idle between its creation and its first packet.
MIN_ACTIVE_SHARE = 0.005
_HOUR_S, _HOURS_PER_DAY = 3600, 24
# An hour of the daily profile averages about this many days.
_PROFILE_DAY_COUNT = 3
# The moving-average forecast: the correlation of consecutive samples, and priors that weigh as much as a few samples.
_CORRELATIONS = 0.85**HORIZONS
_PRIOR_VARIANCE, _MIN_VARIANCE = 0.25**2, 0.02**2
_PRIOR_WEIGHT, _MAX_OWN_WEIGHT = 3.0, 30.0
# The slice's own averages and those of its three groups; the hour's mean; the time of day; and the type.
_FEATURE_COUNT = 4 * COLUMN_COUNT + 3 + len(SLICE_TYPES)
# The first interval that each horizon stands for, and how many it stands for.
_FIRST_STEPS, _SPANS = np.append(0, HORIZONS[:-1]), np.diff(HORIZONS, prepend=0)


class UsageSubject(NamedTuple):
    """A slice, as the forecaster knows it. Each group key names slices whose usage may be alike."""

    slice_id: str
    tenant_key: str
    type_key: str
    endpoints_key: str
    type_index: int
    # A slice's own history is kept in Mbit/s, so that it stays valid when the slice is resized.
    full_mbps: float

    @classmethod
    def from_request(cls, slice_id: str, request: SliceRequest, endpoints: Sequence[str]) -> UsageSubject:
        keys = map(json.dumps, (request.tenant, [request.tenant, request.type], {"endpoints": endpoints}))
        tenant_key, type_key, endpoints_key = keys
        type_index = SLICE_TYPES.index(request.type)
        return cls(slice_id, tenant_key, type_key, endpoints_key, type_index, request.total_mbps or 1.0)


class UsageForecast(NamedTuple):
    """Shares of the full rate, with a row for each slice and a column for each horizon; 0 once it has ended."""

    means: Floats
    deviations: Floats
    # For each slice, the mean over its remaining lifetime.
    lifetime_means: Floats


class UsageForecaster:
    """`interval_s` is the time between samples. A forecast changes no state."""

    def __init__(self, interval_s: float) -> None:
        self.interval_s, self.margin = interval_s, SafetyMargin()
        self._slices, self._groups = KeyedRows(COLUMN_COUNT, _MAX_SLICES), KeyedRows(COLUMN_COUNT, MAX_GROUPS)
        # By tenant: the mean share in each hour of the day, in UTC, and then each hour's sample count.
        self._profiles = KeyedRows(2 * _HOURS_PER_DAY, MAX_TENANT_PROFILES)
        # By slice: the count of intervals with traffic, and of those in which it was carried.
        self._service = KeyedRows(2, _MAX_SLICES)
        self._weights = initialize_weights(_FEATURE_COUNT)
        self._samples = TrainingSamples()

    def forecast_usage(self, subjects: Sequence[UsageSubject], wall_time: float, remaining_s: Floats) -> UsageForecast:
        """`remaining_s` is how long each slice lasts after the next sample. It is infinite without a lifetime."""
        features, means, deviations, tenants, profiles = self._compute_inputs(subjects, wall_time)
        shifts, log_scales = compute_corrections(self._weights, features)
        means, deviations = means + shifts * deviations, deviations * np.exp(log_scales)
        # The last horizon stands for the rest of the lifetime, so it includes the rise to the busiest hour in it.
        hour_counts = np.clip((wall_time % _HOUR_S + remaining_s) / _HOUR_S, 0, _HOURS_PER_DAY - 1).astype(np.intp)
        peaks = np.maximum.accumulate(profiles, axis=1)[np.arange(len(subjects)), hour_counts]
        means[:, -1] += peaks - profiles[:, 0]
        trust = np.minimum(tenants[:, COUNT, None] / PROBATION_INTERVAL_COUNT, 1.0)
        means, deviations = 1 - trust * (1 - np.clip(means, 0.0, 1.0)), trust * deviations
        weights = np.clip(remaining_s[:, None] / self.interval_s - _FIRST_STEPS, 0.0, _SPANS)
        is_active = weights > 0
        weights[:, 0] = 1.0
        return UsageForecast(means * is_active, deviations * is_active, np.average(means, axis=1, weights=weights))

    def record_interval(self, subjects: Sequence[UsageSubject], shares: Floats, wall_time: float) -> None:
        """Learn from the share of its full rate that each of `subjects` used in the interval that has just ended."""
        own = self._slices.get_values(subject.slice_id for subject in subjects)
        is_started = (own[:, COUNT] > 0) | (shares >= MIN_ACTIVE_SHARE)
        subjects = [subject for subject, keep in zip(subjects, is_started.tolist(), strict=True) if keep]
        if not subjects:
            return
        own, shares = own[is_started], shares[is_started]
        slice_ids, tenant_keys, type_keys, endpoints_keys, _, full_mbps = zip(*subjects, strict=True)
        features, means, deviations, _, _ = self._compute_inputs(subjects, wall_time)
        self._samples.add_interval(dict(zip(slice_ids, shares.tolist(), strict=True)), features, means, deviations)
        changes = np.where(own[:, COUNT] > 0, shares - own[:, LATEST] / full_mbps, 0.0)
        update_averages(self._slices, slice_ids, shares * full_mbps, changes * full_mbps, wall_time)
        group_keys = tenant_keys + type_keys + endpoints_keys
        update_averages(self._groups, group_keys, np.tile(shares, 3), np.tile(changes, 3), wall_time)
        self._update_profiles(tenant_keys, shares, _get_hour(wall_time))

    def record_service(self, is_carried: Mapping[str, bool]) -> None:
        rows = self._service.allocate_rows(list(is_carried))
        self._service.values[rows, 0] += 1
        self._service.values[rows, 1] += list(is_carried.values())

    def get_achieved_availability(self, slice_id: str) -> float | None:
        interval_count, carried_count = self._service.get_values([slice_id])[0].tolist()
        return carried_count / interval_count if interval_count else None

    def remove_slice(self, slice_id: str) -> None:
        self._slices.remove_key(slice_id)
        self._service.remove_key(slice_id)

    def retain_slices(self, slice_ids: Container[str]) -> None:
        for slice_id in self._slices.list_keys() + self._service.list_keys():
            if slice_id not in slice_ids:
                self.remove_slice(slice_id)

    def create_training_job(self) -> Arrays | None:
        """Return the input of `usage_training.train_usage_model`, once enough samples have arrived."""
        samples = self._samples.pop_due_samples()
        return samples and samples | self._weights

    def apply_training_result(self, result: Arrays) -> None:
        self._weights = result

    def export_state(self) -> Arrays:
        """Return no arrays until a slice has been measured."""
        if not self._groups.list_keys():
            return {}
        state = {"version": np.array(STATE_VERSION)} | self._weights | self.margin.export_state()
        for name, table in self._get_tables().items():
            state |= table.export_state(name)
        return state

    def restore_state(self, state: Arrays) -> None:
        try:
            if state["version"].item() != STATE_VERSION:
                raise ValueError(f"it has format version {state['version']}, and this release reads {STATE_VERSION}")
            for name, array in state.items():
                if not np.isfinite(array).all() or array.shape != self._weights.get(name, array).shape:
                    raise ValueError(f"array {name} has a value that is not finite, or the wrong shape {array.shape}")
            tables = [table.copy_with_state(state, name) for name, table in self._get_tables().items()]
            weights, margin = {name: state[name] for name in self._weights}, SafetyMargin.from_state(state)
        except (KeyError, ValueError, TypeError) as error:
            cause = f"it lacks array {error}" if isinstance(error, KeyError) else error
            raise InvalidInputError(f"the saved usage forecast cannot be read: {cause}") from None
        self._slices, self._groups, self._profiles, self._service = tables
        self._weights, self.margin = weights, margin

    def _get_tables(self) -> dict[str, KeyedRows]:
        return {"slices": self._slices, "groups": self._groups, "profiles": self._profiles, "service": self._service}

    def _compute_inputs(self, subjects: Sequence[UsageSubject], wall_time: float) -> tuple[Floats, ...]:
        """Return the features, the moving-average forecast, and the tenants' averages and profiles from this hour."""
        slice_ids, tenant_keys, type_keys, endpoints_keys, type_indices, full_mbps = zip(*subjects, strict=True)
        own, full_rates = self._slices.get_values(slice_ids), np.array(full_mbps)[:, None]
        own[:, MEAN_COLUMNS] = np.minimum(own[:, MEAN_COLUMNS] / full_rates, 1.0)
        own[:, VARIANCE_COLUMNS] = np.minimum(own[:, VARIANCE_COLUMNS] / full_rates**2, 0.25)
        groups = self._groups.get_values(tenant_keys + type_keys + endpoints_keys).reshape(3, -1, COLUMN_COUNT)
        tenants = groups[0]
        # A type that the tenant has never used starts from the tenant's averages.
        prior = np.where(groups[1, :, COUNT, None] > 0, groups[1], tenants)
        means, deviations = _compute_moving_average_forecast(own, prior)

        hours = (_get_hour(wall_time) + np.arange(_HOURS_PER_DAY)) % _HOURS_PER_DAY
        rows = self._profiles.get_values(tenant_keys)
        profiles = np.where(rows[:, hours + _HOURS_PER_DAY] > 0, rows[:, hours], tenants[:, SLOW_MEAN, None])

        averages = np.concatenate((own[None], groups))
        is_known = averages[:, :, COUNT, None] > 0
        averages[:, :, COUNT] = 4 / (4 + averages[:, :, COUNT])
        averages[:, :, UPDATED_AT] = np.tanh(np.abs(wall_time - averages[:, :, UPDATED_AT]) / (30 * self.interval_s))
        averages[:, :, MEAN_COLUMNS] = np.tanh((averages[:, :, MEAN_COLUMNS] - means[:, :1]) / deviations[:, -1:] / 2)
        averages[:, :, VARIANCE_COLUMNS] = (
            np.log((averages[:, :, VARIANCE_COLUMNS] + _MIN_VARIANCE) / deviations[:, -1:] ** 2) / 2
        )
        averages[0, :, UPDATED_AT] = 1.0
        angle = 2 * np.pi * wall_time / (_HOUR_S * _HOURS_PER_DAY)
        features = np.column_stack(
            (
                *(averages * is_known),
                2 * means[:, 0] - 1,
                profiles[:, 0] - means[:, 0],
                np.full(len(own), np.cos(angle) / 4),
                np.eye(len(SLICE_TYPES))[list(type_indices)],
            )
        )
        return features, means, deviations, tenants, profiles

    def _update_profiles(self, tenant_keys: Sequence[str], shares: Floats, hour: int) -> None:
        rows, groups, sizes = np.unique(
            self._profiles.allocate_rows(tenant_keys), return_inverse=True, return_counts=True
        )
        values, max_count = self._profiles.values, _PROFILE_DAY_COUNT * _HOUR_S / self.interval_s
        counts = values[rows, _HOURS_PER_DAY + hour] = np.minimum(values[rows, _HOURS_PER_DAY + hour] + 1, max_count)
        values[rows, hour] += (np.bincount(groups, shares) / sizes - values[rows, hour]) / counts


def _get_hour(wall_time: float) -> int:
    return int(wall_time // _HOUR_S) % _HOURS_PER_DAY


def _compute_moving_average_forecast(own: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """A first-order autoregression from a slice's latest sample to its mean, which shrinks towards `prior`'s."""
    prior_mean = (prior[:, FAST_MEAN] + prior[:, SLOW_MEAN]) / 2
    prior_variance = prior[:, SLOW_VARIANCE] + _PRIOR_VARIANCE / (1 + prior[:, COUNT])
    sample_counts = np.minimum(own[:, COUNT], _MAX_OWN_WEIGHT)
    own_weight = sample_counts / (sample_counts + _PRIOR_WEIGHT)
    mean = prior_mean + own_weight * (own[:, SLOW_MEAN] - prior_mean)
    variance = prior_variance + own_weight**2 * (own[:, SLOW_VARIANCE] - prior_variance)
    correlations = (own[:, COUNT, None] > 0) * _CORRELATIONS
    means = mean[:, None] + correlations * (own[:, LATEST] - mean)[:, None]
    return means, np.sqrt(variance[:, None] * (1 - correlations**2) + _MIN_VARIANCE)
