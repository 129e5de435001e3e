"""Converts the graph search's costs into the bandit's unit, the value of an average request."""

import math
from dataclasses import astuple, dataclass

import numpy as np
from numba import njit

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.demand_estimator import ASSUMED_LIFETIME_S
from ryu_dcbns.agent.features import BANDIT_INPUTS, FAILURE_SCORE_COLUMN, FEATURE_LIMIT
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.agent.priced_routes import Valuation
from ryu_dcbns.agent.prices import MIN_BLOCKING_RATE, VIOLATION_TOLERANCE, Weights
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest
from ryu_dcbns.placement.problem import Floats
from ryu_dcbns.placement.solvers.graph_search import PROBE_SETTINGS, find_graph_embeddings

_STATE_KEY = "graph_means"
# As `prices.REVENUE_WEIGHT`. It is higher here, or declining large graphs would raise acceptance by lowering revenue.
GRAPH_REVENUE_WEIGHT = 4.0
# In requests.
_AVERAGING_WINDOW = 1000
_EPSILON = 1e-12
_FIRST_VALUE_COLUMN, _CPU_COLUMN = map(BANDIT_INPUTS.index, ("log_worth_over_price", "cpu_utilisation"))


@dataclass(slots=True)
class GraphStatistics:
    """Moving averages over graph and multipoint arrivals. The field order is a stored format."""

    request_count: float = 0.0
    lifetime_s: float = 0.0
    revenue: float = 0.0
    # Of the cheapest candidate.
    cost: float = 0.0
    # The share of requests that had no candidate, but would have one on the empty network.
    blocking_rate: float = 0.0

    def get_lifetime_s(self, request: SliceRequest) -> float:
        return request.lifetime_s or self.lifetime_s or ASSUMED_LIFETIME_S

    def compute_lifetime_ratio(self, request: SliceRequest) -> float:
        return self.get_lifetime_s(request) / self.lifetime_s if self.lifetime_s else 1.0

    def compute_price_per_cost(self, request: SliceRequest, weights: Weights) -> float:
        """As for a chain: the price of an average embedding follows from the blocking rate."""
        mean_price = weights.route_price * max(self.blocking_rate, MIN_BLOCKING_RATE) ** weights.blocking_power
        return self.compute_lifetime_ratio(request) * mean_price / (self.cost or 1.0)

    def price_candidates(self, offer: Offer, weights: Weights, costs: list[float], failure_scores: Floats) -> None:
        """Set the `valuation`, `prices` and `bandit_inputs` of `offer`. `failure_scores` is by candidate, or empty."""
        request, lifetime_ratio = offer.request, self.compute_lifetime_ratio(offer.request)
        revenue_ratio = offer.revenue_rate * self.get_lifetime_s(request) / self.revenue if self.revenue else 1.0
        value = (1 + GRAPH_REVENUE_WEIGHT * revenue_ratio) / (1 + GRAPH_REVENUE_WEIGHT)
        sla_penalty, price_per_cost = (
            value * lifetime_ratio / VIOLATION_TOLERANCE,
            self.compute_price_per_cost(request, weights),
        )
        offer.valuation = Valuation(value, sla_penalty, min(costs), price_per_cost)
        offer.prices, offer.bandit_inputs = np.array(costs), np.zeros((len(costs), len(BANDIT_INPUTS)))
        _fill_inputs(
            offer.topology.cpu, offer.residual.free_cpu, SLICE_TYPES.index(request.type), value, lifetime_ratio,
            price_per_cost, sla_penalty, failure_scores, offer.prices, offer.bandit_inputs,
        )  # fmt: skip

    def record_arrival(self, offer: Offer) -> None:
        lifetime_s = self.get_lifetime_s(offer.request)
        self.request_count += 1
        step = 1 / min(self.request_count, _AVERAGING_WINDOW)
        self.revenue += step * (offer.revenue_rate * lifetime_s - self.revenue)
        self.lifetime_s += step * (lifetime_s - self.lifetime_s)
        if offer.valuation:
            self.cost += (step if self.cost else 1.0) * (offer.valuation.min_cost - self.cost)
        is_blocked = not offer.valuation and _fits_empty_network(offer)
        self.blocking_rate += step * (is_blocked - self.blocking_rate)

    def export_state(self) -> Arrays:
        return {_STATE_KEY: np.array(astuple(self))} if self.request_count else {}

    @classmethod
    def from_state(cls, state: Arrays) -> GraphStatistics:
        """A state that was saved before the first graph request has no entry."""
        means = state.get(_STATE_KEY, np.array(astuple(cls())))
        if means.shape != (len(cls.__dataclass_fields__),) or (means < 0).any():
            raise ValueError(f"{_STATE_KEY} has shape {means.shape} or a negative value")
        return cls(*means.tolist())


@njit(cache=True, error_model="numpy")
def _fill_inputs(
    cpu: Floats,
    free_cpu: Floats,
    type_index: int,
    value: float,
    lifetime_ratio: float,
    price_per_cost: float,
    sla_penalty: float,
    failure_scores: Floats,
    prices: Floats,
    inputs: Floats,
) -> None:
    """Convert `prices` from costs in place. The whole cost counts as the links' share; chain-only inputs stay 0."""
    total_cpu, used_cpu = _EPSILON, 0.0
    for node in range(len(cpu)):
        total_cpu, used_cpu = total_cpu + cpu[node], used_cpu + cpu[node] - free_cpu[node]
    for row in range(len(prices)):
        failure_score = min(failure_scores[row], 1.0) if len(failure_scores) else 0.0
        resource_price = price_per_cost * prices[row]
        price = prices[row] = max(resource_price + sla_penalty * failure_score, _EPSILON)
        values = math.log(value / price), math.log(value), math.log(lifetime_ratio), resource_price / price
        for column in range(len(values)):
            inputs[row, _FIRST_VALUE_COLUMN + column] = min(max(values[column], -FEATURE_LIMIT), FEATURE_LIMIT)
        inputs[row, type_index] = 1.0
        inputs[row, _CPU_COLUMN], inputs[row, FAILURE_SCORE_COLUMN] = used_cpu / total_cpu, failure_score


def _fits_empty_network(offer: Offer) -> bool:
    residual = Ledger(offer.topology).get_residual()
    return bool(find_graph_embeddings(residual, offer.demand, count=1, settings=PROBE_SETTINGS))
