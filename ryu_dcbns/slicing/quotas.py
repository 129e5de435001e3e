"""Checks that a tenant's slices stay within its quota at every instant."""

import math
from collections.abc import Mapping

from ryu_dcbns.model.decision import Rejection
from ryu_dcbns.model.ledger import TOLERANCE
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.tenant import Quota
from ryu_dcbns.slicing.load_index import NO_CHANGES, LoadIndex, WhatIf
from ryu_dcbns.slicing.table import SliceTable
from ryu_dcbns.slicing.timeline import Load

_UNITS = {"bandwidth_mbps": "Mbit/s", "cpu": "cores", "slices": "slices"}


def compute_usage(request: SliceRequest) -> tuple[float, float, float]:
    """Return what a slice counts against each field of `Quota`. It does not depend on the route."""
    if request.nodes:
        mbps = sum([max(link.bandwidth_mbps, link.reverse_bandwidth_mbps or 0.0) for link in request.links or ()])
    else:
        mbps = request.peak_mbps * (len(request.endpoints) if request.endpoints else 1)
    return mbps, request.total_cpu, 1.0


class QuotaTracker:
    """A slice counts from its start to its expiry, also while it is degraded."""

    def __init__(self, table: SliceTable) -> None:
        self.quotas: Mapping[str, Quota] = {}
        self._table = table
        self._index: LoadIndex | None = None
        # By tenant: the first of its columns, one for each field of `Quota`.
        self._first_columns: dict[str, int] = {}

    def get_usage(self, tenant: str, wall_time: float) -> Quota:
        mbps, cpu, slices = self._get_peaks(tenant, wall_time, wall_time, NO_CHANGES)
        return Quota.model_construct(bandwidth_mbps=mbps, cpu=cpu, slices=round(slices))

    def find_excess(
        self, draft: Slice, wall_time: float, what_if: WhatIf = NO_CHANGES, previous: Slice | None = None
    ) -> Rejection | None:
        """A change of `previous` that takes no more, and at no new time, is allowed even above the quota."""
        tenant = draft.request.tenant
        if (
            tenant is None
            or (quota := self.quotas.get(tenant)) is None
            or not any(limit is not None for _, limit in quota)
        ):
            return None
        start, end = max(draft.starts_at, wall_time), _get_expiry(draft)
        has_no_new_time = previous and previous.starts_at <= start and end <= _get_expiry(previous)
        held = compute_usage(previous.request) if previous and has_no_new_time else (0.0, 0.0, 0.0)
        rows = zip(
            _UNITS, compute_usage(draft.request), held, self._get_peaks(tenant, start, end, what_if), strict=True
        )
        for field, needed, held_amount, used in rows:
            limit = getattr(quota, field)
            if limit is not None and needed > held_amount and used + needed > limit + TOLERANCE:
                reason = (
                    f"tenant {tenant} has a quota of {limit:g} {_UNITS[field]}: its other slices take {used:g} during "
                    f"this one's lifetime, which leaves {max(limit - used, 0):g}, and this one needs {needed:g}"
                )
                return Rejection(reason=reason, constraint="quota")
        return None

    def _get_peaks(self, tenant: str, start: float, end: float, what_if: WhatIf) -> list[float]:
        index = self._index = self._index or LoadIndex(self._table, self._build_load)
        index.synchronize(what_if)
        first = self._get_first_column(tenant)
        return index.get_peaks(start, end, len(_UNITS) * len(self._first_columns))[first : first + len(_UNITS)].tolist()

    def _get_first_column(self, tenant: str) -> int:
        return self._first_columns.setdefault(tenant, len(_UNITS) * len(self._first_columns))

    def _build_load(self, slice_: Slice, resources: ResourceVector | None) -> Load | None:
        if (tenant := slice_.request.tenant) is None:
            return None
        amounts = dict(enumerate(compute_usage(slice_.request), self._get_first_column(tenant)))
        return Load(slice_.starts_at, _get_expiry(slice_), amounts)


def _get_expiry(slice_: Slice) -> float:
    return math.inf if (expires_at := slice_.expires_at) is None else expires_at
