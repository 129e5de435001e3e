"""Bid prices for statistical connections, whose revenue per forecast Mbit/s differs many times over between tenants.

A link with mean utilisation u and headroom for k typical requests blocks a later one with a probability of about u**k.
Its price is that probability, times the mean revenue of the bandwidth that the connection is forecast to take.
"""

import numpy as np

from ryu_dcbns.agent.demand_estimator import (
    LIFETIME,
    MBPS,
    REQUEST_COUNT,
    REVENUE,
    UTILISATION,
    DemandStatistics,
)
from ryu_dcbns.agent.features import FAILURE_SCORE_COLUMN
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.placement.problem import Floats

# Added to each link's probability, so that the shortest route wins on an idle network.
_MIN_PROBABILITY = 0.01
# A request that is blocked later has, on average, less revenue per Mbit/s than the mean.
_BLOCKED_REVENUE_SHARE = 0.8


def has_bid_prices(offer: Offer) -> bool:
    """A tenant at its full rate has none: if it were declined for that, its usage would never be measured."""
    return offer.demand.rate_share < 1 and offer.request.is_chain and not offer.request.cpu


def compute_bid_prices(offer: Offer, statistics: DemandStatistics) -> Floats:
    """Return the price of each candidate, as a multiple of the request's own revenue."""
    means, mbps = statistics.means, offer.problem.bandwidth
    # Each mean includes this request, so that it is defined for the first.
    request_count = min(int(means[REQUEST_COUNT]), statistics.sizes.shape[1])
    typical_mbps = (statistics.sizes[MBPS, :request_count].sum() + mbps) / (request_count + 1)
    revenue_ratio = means[REVENUE] / means[LIFETIME] / offer.revenue_rate if means[LIFETIME] else 1.0
    headroom = np.maximum(offer.problem.free_mbps - mbps / 2, 0.0) / typical_mbps
    probabilities = _BLOCKED_REVENUE_SHARE * statistics.by_link[:, UTILISATION] ** headroom + _MIN_PROBABILITY
    totals = [probabilities[offer.routes.get_links(index)].sum() for index in range(offer.candidate_count)]
    prices = np.maximum(totals, _MIN_PROBABILITY) * revenue_ratio * mbps / typical_mbps
    # A route that violates the SLA earns nothing.
    return prices + offer.bandit_inputs[:, FAILURE_SCORE_COLUMN]
