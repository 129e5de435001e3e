"""The default policy's chain candidates with their prices and features, from one kernel call.

On a small network, Numba's dispatcher takes longer than a search, and longest for a named tuple, whose field names it
encodes on each call. So the steps are fused, and named tuples are passed as plain tuples.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ryu_dcbns.agent.demand_estimator import DemandStatistics
from ryu_dcbns.agent.features import FEATURE_COUNT, fill_route_features
from ryu_dcbns.agent.prices import Weights, compute_shadow_prices
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.placement.chain_search import TIE_BREAK, search_chains, workspace
from ryu_dcbns.placement.edmonds_karp import build_viable_chains
from ryu_dcbns.placement.kernels import inner_in_place_kernel, kernel
from ryu_dcbns.placement.problem import Floats, Ints, Problem, as_int
from ryu_dcbns.placement.routes import FIRST_FUNCTION_COLUMN, LENGTH, Routes, allocate_rows
from ryu_dcbns.placement.shortest_paths import fill_distances
from ryu_dcbns.placement.viability import compute_viability

PRICED_CANDIDATE_COUNT = 4
# In mean link prices: high enough that any detour is cheaper than one more faulty link.
FAULTY_LINK_SURCHARGE = 30
# The same for each link of a search for the fewest links, so that the prices only break ties.
LINK_COUNT_SURCHARGE = 100
_MAX_CANDIDATE_COUNT = PRICED_CANDIDATE_COUNT + 2
# Up to this product of functions and nodes, the beam keeps two partial chains at each node.
_MAX_SMALL_SEARCH_SIZE = 2000
_SHORTEST_BEAM_WIDTH = 2
_VIABILITY_NODE_COUNT = 8
_AUGMENTING_PATH_COUNT = 2
_WORKSPACE_OVERFLOW = -1
# Numba would compile a kernel again for the literal `False`.
_FALSE: Any = np.False_
# What the main search minimizes.
PRICE, FAULT_SURCHARGED_PRICE, LINK_COUNT = range(3)


class Valuation(NamedTuple):
    """What the default policy compares the prices of an offer's candidates with, in average requests."""

    value: float
    # The cost of violating the SLA for the slice's whole lifetime.
    sla_penalty: float
    # The search's cost of the cheapest candidate, and the factor that converts such a cost to a price.
    min_cost: float
    price_per_cost: float


type PricedRoutes = tuple[Routes, Floats, Floats, Valuation]


class RoutePricer(NamedTuple):
    """The inputs of the prices for one request. `failure_scores` is by link, or empty."""

    statistics: DemandStatistics
    weights: Weights
    type_index: int
    lifetime_s: float
    revenue_factor: float
    failure_scores: Floats

    def search_routes(
        self, problem: Problem, betweenness: Floats, beam_width: int, metric: int = PRICE
    ) -> PricedRoutes:
        """Return the routes of the priced, shortest and viability searches, each once."""
        rows = allocate_rows(problem, _MAX_CANDIDATE_COUNT)
        counts, prices, features, valuation = self._run_kernel(problem, rows, betweenness, beam_width, metric)
        count = len(kinds := _list_kinds(counts[:3], metric))
        routes = Routes(rows[:count, : counts[3]].copy(), kinds, len(problem.cpu))
        return routes, prices[:count], features[:count], valuation

    def price_routes(self, problem: Problem, routes: Routes) -> PricedRoutes:
        return routes, *self._run_kernel(problem, routes.rows, problem.free_cpu, 0, PRICE)[1:]

    def _run_kernel(
        self, problem: Problem, rows: Ints, betweenness: Floats, beam_width: int, metric: int
    ) -> tuple[tuple[int, ...], Floats, Floats, Valuation]:
        prices, features = np.empty(len(rows)), np.zeros((len(rows), FEATURE_COUNT))
        while True:
            counts, valuation = _price_routes(
                problem[:], self[0][:], self[1][:], *self[2:], betweenness, beam_width, metric,
                workspace.arrays, rows, prices, features,
            )  # fmt: skip
            if counts[0] != _WORKSPACE_OVERFLOW or not workspace.grow_arrays():
                return counts, prices, features, Valuation._make(valuation)


@cache
def _list_kinds(counts: tuple[int, int, int], metric: int) -> Sequence[str]:
    return (
        ("shortest" if metric == LINK_COUNT else "priced",) * counts[0]
        + ("shortest",) * counts[1]
        + ("viability",) * counts[2]
    )


@kernel
def _price_routes(
    problem_fields: Any,
    statistics_fields: Any,
    weight_values: Any,
    type_index: int,
    lifetime_s: float,
    revenue_factor: float,
    failure_scores: Floats,
    betweenness: Floats,
    beam_width: int,
    metric: int,
    arrays: Any,
    rows: Ints,
    route_prices: Floats,
    features: Floats,
) -> tuple[tuple[int, int, int, int], tuple[float, float, float, float]]:
    """Price `rows`, which the searches first fill unless `beam_width` is 0.

    Return the row count of each search with the count of columns in use, and the fields of `Valuation`.
    """
    problem, statistics = Problem(*problem_fields), DemandStatistics(*statistics_fields)
    prices = compute_shadow_prices(problem, statistics, Weights(*weight_values), type_index, lifetime_s, revenue_factor)
    node_count, link_count, function_count = len(problem.free_cpu), len(problem.free_mbps), len(problem.cpu)
    priced_end = shortest_end = count = len(rows)
    if beam_width:
        link_cost, hop_cost = np.empty(link_count, np.float64), np.empty(link_count, np.float64)
        # Rows of zeros: the costs, hops and delays that remain to the destination, and then a cost for each function.
        bounds = np.empty((4 + function_count, node_count), np.float64)
        _fill_search_costs(prices.link_cost, failure_scores, metric, link_cost, hop_cost, bounds)
        remaining_cost, remaining_hops, remaining_delay, zeros = bounds[0], bounds[1], bounds[2], bounds[3]
        is_bounded = problem.max_links < MAX_ROUTE_LINKS or problem.max_delay_ms < np.inf
        fill_distances(problem, link_cost, problem.destination, np.inf, node_count, remaining_cost)
        if function_count or is_bounded:
            fill_distances(problem, hop_cost, problem.destination, np.inf, node_count, remaining_hops)
        labels_per_node = 1 + (function_count * node_count <= _MAX_SMALL_SEARCH_SIZE)
        for attempt in range(1 + is_bounded):
            if attempt:
                fill_distances(problem, problem.delay_ms, problem.destination, np.inf, node_count, remaining_delay)
            count = search_chains(
                problem, link_cost, prices.node_costs, remaining_cost, remaining_delay, remaining_hops,
                beam_width, labels_per_node, attempt > 0, arrays, rows[:PRICED_CANDIDATE_COUNT],
            )  # fmt: skip
            if count:
                break
        if count == _WORKSPACE_OVERFLOW:
            return (count, 0, 0, 0), (0.0, 0.0, 0.0, 0.0)
        priced_end = shortest_end = _remove_duplicates(rows, as_int(0), count)
        # Without functions, the first augmenting path of Edmonds–Karp is the shortest path.
        if function_count:
            for link in range(link_count):
                hop_cost[link] += TIE_BREAK * problem.delay_ms[link]
            count = search_chains(
                problem, hop_cost, bounds[4:], remaining_hops, zeros, remaining_hops,
                as_int(_SHORTEST_BEAM_WIDTH), as_int(1), _FALSE, arrays, rows[priced_end : priced_end + 1],
            )  # fmt: skip
            shortest_end = _remove_duplicates(rows, priced_end, priced_end + max(count, 0))
        count = build_viable_chains(
            problem, compute_viability(problem, betweenness, _FALSE), as_int(MAX_ROUTE_LINKS),
            as_int(_VIABILITY_NODE_COUNT), as_int(_AUGMENTING_PATH_COUNT), rows[shortest_end : shortest_end + 1],
        )  # fmt: skip
        count = _remove_duplicates(rows, shortest_end, shortest_end + count)
    min_cost = fill_route_features(
        problem, statistics, prices, failure_scores, type_index, rows, count, route_prices, features
    )
    column_count = FIRST_FUNCTION_COLUMN
    for row in range(count):
        column_count = max(column_count, FIRST_FUNCTION_COLUMN + function_count + rows[row, LENGTH])
    counts = priced_end, shortest_end - priced_end, count - shortest_end, column_count
    return counts, (prices.value, prices.sla_penalty, min_cost, prices.price_per_cost)


@inner_in_place_kernel
def _fill_search_costs(
    link_prices: Floats,
    failure_scores: Floats,
    metric: int,
    link_cost: Floats,
    hop_cost: Floats,
    zeros: Floats,
) -> None:
    mean_price = 0.0
    for link in range(len(link_prices)):
        link_cost[link], hop_cost[link] = link_prices[link], 1.0
        mean_price += link_prices[link] / len(link_prices)
    for link in range(len(link_prices) if metric == FAULT_SURCHARGED_PRICE else 0):
        link_cost[link] += FAULTY_LINK_SURCHARGE * mean_price * failure_scores[link]
    for link in range(len(link_prices) if metric == LINK_COUNT else 0):
        link_cost[link] += LINK_COUNT_SURCHARGE * mean_price
    for row in range(zeros.shape[0]):
        for column in range(zeros.shape[1]):
            zeros[row, column] = 0.0


@inner_in_place_kernel
def _remove_duplicates(rows: Ints, distinct_count: int, count: int) -> int:
    """Of the rows from `distinct_count` up to `count`, keep those that equal no earlier row. Return the new count."""
    for row in range(distinct_count, count):
        is_duplicate = False
        for other in range(distinct_count):
            column = 0
            while column < rows.shape[1] and rows[row, column] == rows[other, column]:
                column += 1
            is_duplicate |= column == rows.shape[1]
        for column in range(rows.shape[1]):
            value, rows[row, column] = rows[row, column], -1
            if not is_duplicate:
                rows[distinct_count, column] = value
        distinct_count += not is_duplicate
    return distinct_count
