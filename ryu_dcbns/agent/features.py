"""The features of a candidate. Each is a ratio, so the same network weights serve any topology."""

import math

import numpy as np

from ryu_dcbns.agent.demand_estimator import UTILISATION, DemandStatistics
from ryu_dcbns.agent.prices import Prices
from ryu_dcbns.agent.solutions import compute_max_rtt_ms
from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import SLICE_TYPES
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.model.spec import SliceSpec
from ryu_dcbns.placement.kernels import inner_in_place_kernel
from ryu_dcbns.placement.problem import Floats, Ints, Problem
from ryu_dcbns.placement.routes import FIRST_FUNCTION_COLUMN, LENGTH

# A feature that differs between candidates is weighted by its share of the price. Otherwise the network's noise would
# outweigh the small price differences that decide the choice.
BANDIT_INPUTS = (
    *SLICE_TYPES,
    "log_worth_over_price",
    "log_worth",
    "log_lifetime_ratio",
    "price_share_links",
    "price_share_endpoints",
    "price_share_cpu_pool",
    "links_fuller_than_usual",
    "hosts_fuller_than_usual",
    "cpu_fuller_than_usual",
    "cpu_utilisation",
    "suspicion",
)
# A user's policy gets three more.
FEATURE_NAMES = (*BANDIT_INPUTS, "log_links_per_function", "share_of_delay_bound", "fullest_link")
FEATURE_LIMIT = 10.0
FAILURE_SCORE_COLUMN = FEATURE_NAMES.index("suspicion")
FEATURE_COUNT = len(FEATURE_NAMES)
_TYPE_COUNT = len(SLICE_TYPES)
NO_FAILURE_SCORES = np.empty(0)
_EPSILON = 1e-12


def compute_embedding_features(residual: Residual, spec: SliceSpec, embedding: Embedding) -> list[float]:
    """Return the features after `BANDIT_INPUTS`, for a graph or multipoint slice."""
    topology, resources = residual.topology, compute_resources(spec, embedding)
    delay_shares = [
        compute_max_rtt_ms(topology, spec, embedding, constraint) / constraint.max_rtt_ms
        for constraint in spec.path_constraints
        if constraint.max_rtt_ms
    ]
    utilisations = [
        1 - (free.item(index := topology.link_index[link]) - mbps) / max(topology.bandwidth_mbps.item(index), _EPSILON)
        for free, loads in (
            (residual.forward_mbps, resources.forward_mbps),
            (residual.reverse_mbps, resources.reverse_mbps),
        )
        for link, mbps in loads.items()
    ]
    log_links_per_function = math.log((len(embedding.primary_links) + 1) / (len(spec.functions) + 1))
    return [log_links_per_function, max(delay_shares, default=0.0), max(utilisations, default=0.0)]


@inner_in_place_kernel
def fill_route_features(
    problem: Problem,
    statistics: DemandStatistics,
    prices: Prices,
    failure_scores: Floats,
    type_index: int,
    rows: Ints,
    row_count: int,
    route_prices: Floats,
    features: Floats,
) -> float:
    """Write the price and the features of the first `row_count` routes, and return the lowest cost."""
    function_count, min_cost = len(problem.cpu), np.inf
    total_cpu, used_cpu, mean_used_cpu = _EPSILON, 0.0, 0.0
    for node in range(len(statistics.cpu)):
        total_cpu += statistics.cpu[node]
        used_cpu += statistics.cpu[node] - problem.free_cpu[node]
        mean_used_cpu += statistics.cpu[node] * statistics.by_node[node, UTILISATION]

    for row in range(row_count):
        length, node_cost, node_excess = rows[row, LENGTH], prices.min_node_cost, 0.0
        for function in range(function_count):
            node = rows[row, FIRST_FUNCTION_COLUMN + function]
            node_cost += prices.node_costs[function, node]
            utilisation = 1 - problem.free_cpu[node] / max(statistics.cpu[node], _EPSILON)
            node_excess += prices.node_costs[function, node] * (utilisation - statistics.by_node[node, UTILISATION])
        link_cost = delay = max_utilisation = link_excess = failure_score = 0.0
        first_link_column = FIRST_FUNCTION_COLUMN + function_count
        for hop in range(length):
            link = rows[row, first_link_column + hop]
            # As in the search, the nth crossing of a link costs n times its price.
            for earlier_hop in range(hop + 1):
                if rows[row, first_link_column + earlier_hop] == link:
                    link_cost += prices.link_cost[link]
            delay += problem.delay_ms[link]
            utilisation = 1 - problem.free_mbps[link] / max(statistics.bandwidth_mbps[link], _EPSILON)
            max_utilisation = max(
                max_utilisation, utilisation + problem.bandwidth / max(statistics.bandwidth_mbps[link], _EPSILON)
            )
            link_excess += prices.link_cost[link] * (utilisation - statistics.by_link[link, UTILISATION])
            if len(failure_scores):
                failure_score += failure_scores[link]

        min_cost = min(min_cost, link_cost + node_cost)
        endpoints = prices.endpoints if length else 0.0
        total_price = (
            prices.price_per_cost * (link_cost + node_cost)
            + endpoints
            + prices.pool
            + prices.sla_penalty * min(failure_score, 1.0)
        )
        total_price = route_prices[row] = max(total_price, _EPSILON)
        values = (
            math.log(prices.value / total_price),
            math.log(prices.value),
            math.log(prices.lifetime_ratio),
            prices.price_per_cost * link_cost / total_price,
            endpoints / total_price,
            prices.pool / total_price,
            prices.price_per_cost * link_excess / total_price,
            prices.price_per_cost * node_excess / total_price,
            10 * (used_cpu - mean_used_cpu) / total_cpu,
            used_cpu / total_cpu,
            min(failure_score, 1.0),
            math.log((length + 1) / (function_count + 1)),
            delay / problem.max_delay_ms,
            max_utilisation,
        )
        features[row, type_index] = 1.0
        for column in range(len(values)):
            features[row, _TYPE_COUNT + column] = min(max(values[column], -FEATURE_LIMIT), FEATURE_LIMIT)
    return min_cost
