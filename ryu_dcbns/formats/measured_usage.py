"""Fills the `usage_mbps` of a trace from series of measured rates."""

from collections.abc import Mapping, Sequence

import numpy as np

from ryu_dcbns.formats.spreadsheet.rates import RateSeries
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.ledger import Floats
from ryu_dcbns.model.request import MAX_USAGE_SAMPLES, SliceRequest
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices, get_full_mbps, get_start_s

_MAX_LIFETIME_S = MAX_USAGE_SAMPLES * TRACE_INTERVAL_S


class _Integral:
    """The traffic of a series up to any time. Its last rate lasts as long as the one before it."""

    def __init__(self, series: RateSeries) -> None:
        times_s, self.rates_mbps = series
        last_duration_s = times_s[-1] - times_s[-2] if len(times_s) > 1 else TRACE_INTERVAL_S
        self._times_s, self.peak_mbps = np.array([*times_s, times_s[-1] + last_duration_s]), max(self.rates_mbps)
        self._totals = np.append(0.0, np.cumsum(np.diff(self._times_s) * self.rates_mbps))

    def compute_held_totals(self, times_s: Floats) -> Floats:
        """The first and the last rate hold before and after the series."""
        before_s, after_s = np.minimum(times_s - self._times_s[0], 0), np.maximum(times_s - self._times_s[-1], 0)
        totals = np.interp(times_s, self._times_s, self._totals)
        return totals + before_s * self.rates_mbps[0] + after_s * self.rates_mbps[-1]

    def compute_repeated_totals(self, times_s: Floats) -> Floats:
        cycles, offsets_s = np.divmod(times_s - self._times_s[0], self._times_s[-1] - self._times_s[0])
        return cycles * self._totals[-1] + np.interp(self._times_s[0] + offsets_s, self._times_s, self._totals)


def add_measured_usage(requests: Sequence[SliceRequest], series: Mapping[str, RateSeries]) -> list[SliceRequest]:
    """Give each statistical request the mean rate of each interval, from the series named after its id or its tenant.

    A slice's own series is capped at its full rate. A tenant's repeats, and is scaled so that its peak is that rate.
    """
    integrals, result = {name: _Integral(each) for name, each in series.items()}, list(requests)
    for number, request in enumerate(requests):
        if request.availability == 1:
            continue
        name = request.id or f"number {number + 1}"
        integral = integrals.get(request.id or "") or integrals.get(request.tenant or "")
        if integral is None:
            if request.usage_mbps is None:
                raise InvalidInputError(f"request {name}: no series of rates is named after its id or its tenant")
            continue
        if request.lifetime_s is None or request.lifetime_s >= _MAX_LIFETIME_S:
            raise InvalidInputError(f"request {name}: usage needs a lifetime_s below {_MAX_LIFETIME_S:,.0f}")
        indices = compute_sample_indices(get_start_s(request, request.arrival_s or 0.0), request.lifetime_s)
        times_s: Floats = np.arange(indices.start, indices.stop + 1, dtype=np.float64) * TRACE_INTERVAL_S
        full_mbps = get_full_mbps(request)
        if request.id in integrals:
            totals = integral.compute_held_totals(times_s)
        else:
            totals = integral.compute_repeated_totals(times_s) * full_mbps / (integral.peak_mbps or 1.0)
        samples = np.clip((np.diff(totals) / TRACE_INTERVAL_S).round(4), 0.0, full_mbps)
        result[number] = request.model_copy(update={"usage_mbps": samples.tolist()})
    return result
