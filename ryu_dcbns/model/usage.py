"""The measured usage of statistical slices, and the load that they put on links."""

import math
from typing import NamedTuple

from ryu_dcbns.model.ledger import Floats
from ryu_dcbns.model.request import SliceRequest

# A trace's `usage_mbps` has one sample for each multiple of this in the slice's life.
TRACE_INTERVAL_S = 10.0


class UsageSettings(NamedTuple):
    """The properties of a driver. The defaults are the simulator's."""

    interval_s: float = TRACE_INTERVAL_S
    # The share of a link up to which statistical traffic is carried without loss.
    capacity_share: float = 1.0
    # Whether statistical slices are moved off a link that nears overload.
    relieves_overload: bool = False


class Usage(NamedTuple):
    """One slice in one interval. `share` is of its full rate, in its busiest direction."""

    # `None` if it could not be measured.
    share: float | None
    # Whether its traffic was carried. `None` if it had none, or if the driver does not measure that.
    is_carried: bool | None = None


class LinkLoads(NamedTuple):
    """By link index, in the busier direction. Hard slices count at their full rates in all three."""

    booked_mbps: Floats
    # With the safety margin.
    forecast_mbps: Floats
    measured_mbps: Floats


def compute_sample_indices(start_s: float, lifetime_s: float) -> range:
    """Return the numbers of the multiples of `TRACE_INTERVAL_S` in a slice's life."""
    return range(math.ceil(start_s / TRACE_INTERVAL_S), math.ceil((start_s + lifetime_s) / TRACE_INTERVAL_S))


def get_start_s(request: SliceRequest, arrival_s: float) -> float:
    """In a trace, `start_at` is on the clock of `arrival_s`."""
    return max(arrival_s, request.start_at.timestamp()) if request.start_at else arrival_s


def get_full_mbps(request: SliceRequest) -> float:
    """Return the rate that a sample of `usage_mbps` is a share of: in a graph, that of the fastest virtual link."""
    return request.bandwidth_mbps or max((link.bandwidth_mbps for link in request.links or ()), default=1.0)
