"""Fits the weights of the price model by evolution strategies, on generated workloads."""

import heapq
import math
from collections.abc import Callable
from statistics import fmean

import numpy as np

from ryu_dcbns.agent.dcb import may_decline
from ryu_dcbns.agent.demand_estimator import DemandEstimator
from ryu_dcbns.agent.features import NO_FAILURE_SCORES
from ryu_dcbns.agent.priced_routes import RoutePricer
from ryu_dcbns.agent.prices import REVENUE_WEIGHT, Weights
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest
from ryu_dcbns.model.spec import DESTINATION, SOURCE, compile_request
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.problem import Floats, Ints, build_problem
from ryu_dcbns.simulation.metrics import compute_revenue

Workload = tuple[Network, list[SliceRequest]]

# Kind, nodes and requests.
TRAINING_WORKLOADS = (
    ("paper", 100, 400),
    ("mixed", 70, 2000),
    ("paper", 180, 400),
    ("backbone", 50, 2000),
    ("waxman", 100, 900),
    ("tiered", 160, 300),
)
# Training uses seeds from this value up, so every smaller seed is held out.
FIRST_TRAINING_SEED = 1_000_000

_BEAM_WIDTH = 16
_NOISE_SCALE = 0.4
_LEARNING_RATE = 0.06
# Exponents and ratios are more sensitive than the other weights, so their noise is scaled down.
_NOISE_FACTORS = {
    "lifetime_power": 0.25,
    "endpoint_yield": 0.3,
    "pool_yield": 0.2,
    "endpoint_price": 0.25,
    "endpoint_step": 0.5,
    "route_price": 0.5,
    "blocking_power": 0.3,
    "balance": 0.7,
}


def generate_training_workload(workload_index: int, seed: int) -> Workload:
    kind, size, count = TRAINING_WORKLOADS[workload_index % len(TRAINING_WORKLOADS)]
    workload_seed = FIRST_TRAINING_SEED * (seed + 1) + workload_index
    return generate_workload(kind, size, count, np.random.default_rng(workload_seed).uniform(0.9, 1.15), workload_seed)


def evaluate_weights(workload: Workload, weights: Weights) -> tuple[float, float]:
    """Return the acceptance and revenue share of admitting each request on its cheapest route if value >= price.

    This keeps its own arrays of free capacity and runs no fallback search, so it is several times faster than
    the simulator.
    """
    network, requests = workload
    residual, estimator = Ledger(Topology(network)).get_residual(), DemandEstimator()
    topology, history = residual.topology, estimator.get_statistics(residual.topology)
    free_cpu, free_mbps = residual.free_cpu.copy(), residual.free_mbps.copy()
    departures: list[tuple[float, int, Ints, Ints]] = []
    served, betweenness = [], np.zeros(len(free_cpu))

    def update_ledger(index: int, function_nodes: Ints, links: Ints, sign: int) -> None:
        free_cpu[function_nodes] -= np.multiply(requests[index].cpu, sign)
        np.subtract.at(free_mbps, links, sign * requests[index].bandwidth_mbps)

    for index, request in enumerate(requests):
        now, lifetime = request.arrival_s or 0.0, estimator.get_lifetime_s(request)
        while departures and departures[0][0] <= now:
            update_ledger(*heapq.heappop(departures)[1:], -1)
        endpoints = compile_request(request).endpoints
        demand = Demand(request, endpoints.get(SOURCE), endpoints.get(DESTINATION))
        problem = build_problem(residual, demand)
        assert problem is not None
        problem = problem._replace(free_cpu=free_cpu.copy(), free_mbps=free_mbps.copy())
        pricer = RoutePricer(history, weights, SLICE_TYPES.index(request.type), lifetime, 1.0, NO_FAILURE_SCORES)
        routes, prices, _, valuation = pricer.search_routes(problem, betweenness, _BEAM_WIDTH)
        route = cost = None
        if routes.kinds:
            cost, cheapest = valuation.min_cost, int(prices.argmin())
            if prices[cheapest] <= valuation.value or not may_decline(request, estimator):
                function_nodes, route = np.array(routes.split_row(cheapest)[1], np.int32), routes.get_links(cheapest)
        estimator.record_arrival(topology, problem, demand, route, cost)
        if route is not None:
            update_ledger(index, function_nodes, route, 1)
            heapq.heappush(departures, (now + lifetime, index, function_nodes, route))
            served.append(request)
    return len(served) / len(requests), sum(map(compute_revenue, served)) / sum(map(compute_revenue, requests))


def fit_prices(
    rounds: int, seed: int, start: Weights | None = None, on_round: Callable[[Weights], None] = lambda _: None
) -> Weights:
    """Run `rounds` antithetic evolution-strategy steps, each on a new workload of every kind.

    Returns the mean of the last half of the iterates (Polyak averaging), which reduces their noise.
    """
    rng = np.random.default_rng(seed)
    noise_scales = _NOISE_SCALE * np.array([_NOISE_FACTORS.get(name, 1.0) for name in Weights._fields])
    log_weights, iterates = np.log(start or Weights()), []
    gains: list[list[float]] = [[] for _ in TRAINING_WORKLOADS]
    for round_index in range(rounds):
        update = np.zeros(len(log_weights))
        for offset, kind_gains in enumerate(gains):
            workload = generate_training_workload(round_index * len(gains) + offset, seed)
            perturbation = noise_scales * rng.standard_normal(len(log_weights))
            gain = _compute_fitness(workload, log_weights + perturbation) - _compute_fitness(
                workload, log_weights - perturbation
            )
            # Normalising by the kind's mean absolute gain weights all kinds equally.
            kind_gains.append(abs(gain))
            update += math.tanh(gain / (2 * fmean(kind_gains) or 1)) * perturbation
        log_weights = log_weights + _LEARNING_RATE * (1 - 0.5 * round_index / rounds) * update
        iterates.append(log_weights)
        on_round(_decode_weights(log_weights))
    return _decode_weights(np.mean(iterates[rounds // 2 :], axis=0) if iterates else log_weights)


def _decode_weights(log_weights: Floats) -> Weights:
    return Weights(*np.exp(log_weights).tolist())


def _compute_fitness(workload: Workload, log_weights: Floats) -> float:
    acceptance, revenue_share = evaluate_weights(workload, _decode_weights(log_weights))
    return acceptance + REVENUE_WEIGHT * revenue_share
