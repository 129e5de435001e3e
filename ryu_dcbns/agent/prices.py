"""Shadow prices: the expected cost to later requests of reserving bandwidth or CPU now.

A resource with mean utilisation u and headroom for k typical requests blocks one with a probability of about u**k,
which is the shadow price of the Erlang loss system. It is applied to each link and node, to the pooled links of each
endpoint, and to all CPU pooled. A fragmentation cost is added, since a remainder smaller than most requests has
little value. `dcbns train` fits the weights of these terms.
"""

import math
from typing import NamedTuple

import numpy as np

from ryu_dcbns.agent.demand_estimator import (
    CORES,
    CPU_SQUARED_TIME,
    CPU_TIME,
    ENDPOINT_LOAD,
    FUNCTION_COUNT,
    LIFETIME,
    LOW_LATENCY_LOAD,
    MBPS,
    REQUEST_COUNT,
    RESERVED,
    RESERVED_TIME,
    REVENUE,
    ROUTE_COST,
    SIZE_HISTORY_CAPACITY,
    TRANSIT_BLOCKING_RATE,
    URLLC_COUNT,
    UTILISATION,
    DemandStatistics,
)
from ryu_dcbns.model.network import TIERS
from ryu_dcbns.model.request import SLICE_TYPES
from ryu_dcbns.placement.kernels import inner_in_place_kernel, inner_kernel
from ryu_dcbns.placement.problem import ANY_NODE, Floats, Problem


class Weights(NamedTuple):
    """The defaults are training's initial values. A `step` is the number of typical requests in one unit of k.

    The field order is a stored format.
    """

    link_flat: float = 0.16
    link_capacity: float = 0.15
    link_fragmentation: float = 0.38
    link_fit: float = 0.13
    link_congestion: float = 0.36
    link_step: float = 0.71
    link_mean_load: float = 0.45
    link_stranding: float = 0.69
    transit: float = 33.0
    transit_step: float = 4.4
    transit_packing: float = 0.16
    node_capacity: float = 1.5
    node_fragmentation: float = 0.75
    node_fit: float = 0.27
    node_congestion: float = 0.59
    node_step: float = 0.22
    node_stranding: float = 1.3
    low_latency: float = 2.5
    low_latency_step: float = 0.92
    balance: float = 1.5
    route_price: float = 1.3
    blocking_power: float = 0.49
    endpoint_price: float = 1.15
    endpoint_step: float = 1.1
    endpoint_yield: float = 1.0
    pool_price: float = 0.25
    pool_step: float = 1.5
    pool_yield: float = 0.9
    lifetime_power: float = 1.0


class Prices(NamedTuple):
    """A route costs `price_per_cost * (its links + its nodes + min_node_cost) + endpoints + pool` average requests."""

    link_cost: Floats
    node_costs: Floats
    min_node_cost: float
    price_per_cost: float
    endpoints: float
    pool: float
    value: float
    lifetime_ratio: float
    # The cost of violating the SLA for the slice's whole lifetime.
    sla_penalty: float


# A request's value is one part acceptance and this many parts revenue.
REVENUE_WEIGHT = 1.6
_URLLC_INDEX, _MMTC_INDEX = map(SLICE_TYPES.index, ("urllc", "mmtc"))
_BIN_COUNT = 128
_TIER_COUNT = len(TIERS)
# After this many requests per node, an endpoint's own mean load weighs as much as its tier's.
_ENDPOINT_PRIOR = 30
# Even before the first uRLLC request, mMTC prefers the slower of two links.
_FAST_LINK_SURCHARGE = 0.3
# For mMTC, a link's cost rises by this times the square of uRLLC's share of it. It is a fixed rule, and not trained.
_MMTC_PENALTY = 16.0
# The prior, until a few uRLLC requests have arrived, is that they need the links with under a third of the mean delay.
_URLLC_PRIOR_SHARE, _URLLC_PRIOR_COUNT, _FAST_LINK_RATIO = 0.8, 8.0, 3.0
# In the steady state, a congested endpoint has headroom for about this many typical requests.
_MEAN_HEADROOM = 2.5
# In mean lifetimes: for a slice that lasts this long, the steady state weighs as much as the current state.
_STEADY_STATE_LIFETIME = 0.75
MIN_BLOCKING_RATE = 1e-4
# In mean lifetimes: an SLA violation of this length cancels the slice's value.
VIOLATION_TOLERANCE = 0.8
_EPSILON = 1e-9


@inner_in_place_kernel
def _fill_size_cdf(recent_sizes: Floats, count: float, own_size: float, cdf: Floats) -> tuple[float, float]:
    """Fill `cdf` with the share of recent sizes up to each bin. Return the bins per unit and the typical size."""
    sample_count = min(int(count), SIZE_HISTORY_CAPACITY)
    largest, total, squares = max(own_size, _EPSILON), own_size, own_size * own_size
    for size in recent_sizes[:sample_count]:
        largest, total, squares = max(largest, size), total + size, squares + size * size
    scale = _BIN_COUNT / largest
    for bin_index in range(_BIN_COUNT + 1):
        cdf[bin_index] = 0.0
    cdf[min(int(own_size * scale), _BIN_COUNT)] += 1 / (sample_count + 1)
    for size in recent_sizes[:sample_count]:
        cdf[min(int(size * scale), _BIN_COUNT)] += 1 / (sample_count + 1)
    for bin_index in range(_BIN_COUNT):
        cdf[bin_index + 1] += cdf[bin_index]
    return scale, max(squares / max(total, _EPSILON), _EPSILON)


@inner_in_place_kernel
def _compute_log_utilisation(offered_load: float, capacity: float, size: float) -> float:
    """Return the log of the mean utilisation of a pool under `offered_load`, in requests of `size`."""
    load = max(offered_load / (capacity + size / 2), _EPSILON)
    return math.log(load) - math.log(1 + load * load * load) / 3


@inner_kernel
def compute_shadow_prices(
    problem: Problem,
    statistics: DemandStatistics,
    weights: Weights,
    type_index: int,
    lifetime_s: float,
    revenue_factor: float,
) -> Prices:
    is_urllc, is_mmtc = type_index == _URLLC_INDEX, type_index == _MMTC_INDEX
    means, by_node, by_link, link_ends = statistics.means, statistics.by_node, statistics.by_link, problem.link_ends
    free_cpu, free_mbps, bandwidth = problem.free_cpu, problem.free_mbps, problem.bandwidth
    node_count, link_count, function_count = len(free_cpu), len(free_mbps), len(problem.cpu)
    link_cost, node_costs = np.empty(link_count, np.float64), np.empty((function_count, node_count), np.float64)
    cores = 0.0
    for size in problem.cpu:
        cores += size
    cpu_cdf, mbps_cdf = np.empty(_BIN_COUNT + 1, np.float64), np.empty(_BIN_COUNT + 1, np.float64)
    cpu_scale, typical_cpu = _fill_size_cdf(
        statistics.sizes[CORES], means[FUNCTION_COUNT], cores / max(function_count, 1), cpu_cdf
    )
    link_scale, typical_mbps = _fill_size_cdf(statistics.sizes[MBPS], means[REQUEST_COUNT], bandwidth, mbps_cdf)
    # Little's law: the arrival rate is the mean reservation divided by the mean reservation-time of an arrival.
    arrival_rate = means[RESERVED] / max(means[RESERVED_TIME], _EPSILON)

    usable_mbps, capacity = np.empty(node_count, np.float64), np.empty(node_count, np.float64)
    surcharge, tier_totals = np.empty(node_count, np.float64), np.empty(2 * _TIER_COUNT, np.float64)
    for tier in range(len(tier_totals)):
        tier_totals[tier] = 0.0
    total_cpu = used_cpu = usable_cpu = total_mbps = used_mbps = total_delay = 0.0
    for node in range(node_count):
        usable_mbps[node] = capacity[node] = 0.0
        tier_totals[statistics.tier[node]] += by_node[node, ENDPOINT_LOAD]
        tier_totals[_TIER_COUNT + statistics.tier[node]] += 1
        total_cpu, used_cpu = (
            total_cpu + statistics.cpu[node],
            used_cpu + statistics.cpu[node] * by_node[node, UTILISATION],
        )
    for link in range(link_count):
        free, link_mbps = max(free_mbps[link], 0.0), statistics.bandwidth_mbps[link]
        usable = free * mbps_cdf[int(min(free * link_scale, _BIN_COUNT))]
        for side in range(2):
            usable_mbps[link_ends[link, side]] += usable
            capacity[link_ends[link, side]] += link_mbps
        total_mbps, used_mbps = total_mbps + link_mbps, used_mbps + link_mbps * by_link[link, UTILISATION]
        total_delay += problem.delay_ms[link]
    link_load, cpu_load = 0.02 + used_mbps / max(total_mbps, _EPSILON), 0.02 + used_cpu / max(total_cpu, _EPSILON)
    cpu_weight = (cpu_load / link_load) ** weights.balance / 2 if function_count else 0.0

    # The value of f free cores is f * slope[bin] + offset[bin].
    slope, offset = np.empty(_BIN_COUNT + 1, np.float64), np.empty(_BIN_COUNT + 1, np.float64)
    for bin_index in range(_BIN_COUNT + 1 if function_count else 0):
        slope[bin_index] = (
            weights.node_capacity * cpu_cdf[bin_index] + weights.node_fragmentation * math.sqrt(cpu_cdf[bin_index])
        ) / typical_cpu
        offset[bin_index] = weights.node_fit * cpu_cdf[bin_index]
    lifetime_ratio = lifetime_s / means[LIFETIME] if means[LIFETIME] > 0 else 1.0
    # The longer a slice lasts, the less its cost depends on the current congestion at its endpoints.
    steady_state_weight = lifetime_ratio / (lifetime_ratio + _STEADY_STATE_LIFETIME)
    endpoint_congestion = 0.0
    per_core, congestion = np.empty(node_count, np.float64), np.empty(node_count, np.float64)
    for node in range(node_count):
        free = max(free_cpu[node], 0.0)
        usable = free * cpu_cdf[int(min(free * cpu_scale, _BIN_COUNT))]
        usable_cpu, congestion[node] = usable_cpu + usable, 0.0
        # A node's CPU is stranded without bandwidth on its links, and that bandwidth is stranded without the CPU.
        cpu_surplus = usable / typical_cpu / (usable / typical_cpu + usable_mbps[node] / typical_mbps / 2 + _EPSILON)
        surcharge[node] = weights.link_stranding * cpu_surplus * cpu_surplus

        tier_size = tier_totals[_TIER_COUNT + statistics.tier[node]]
        node_weight = means[REQUEST_COUNT] / (means[REQUEST_COUNT] + _ENDPOINT_PRIOR * tier_size)
        offered_load = arrival_rate * (
            node_weight * by_node[node, ENDPOINT_LOAD]
            + (1 - node_weight) * tier_totals[statistics.tier[node]] / tier_size
        )
        if offered_load > 0:
            exponent = (
                _compute_log_utilisation(offered_load, weights.endpoint_yield * capacity[node], typical_mbps)
                / typical_mbps
            )
            headroom = max(usable_mbps[node] - bandwidth / 2, 0.0) + typical_mbps / 2
            congestion[node] = math.exp(exponent * headroom / weights.transit_step)
            surcharge[node] += weights.transit * congestion[node]
            if node == problem.source or node == problem.destination:
                current_blocking = math.exp(exponent * headroom / weights.endpoint_step)
                mean_blocking = math.exp(exponent * _MEAN_HEADROOM * typical_mbps / weights.endpoint_step)
                endpoint_congestion += current_blocking + steady_state_weight * (mean_blocking - current_blocking)

        if not function_count:
            continue
        headroom_steps = max(free - cores / max(function_count, 1) / 2, 0.0) / typical_cpu
        utilisation = max(by_node[node, UTILISATION], 0.2)
        price = weights.node_congestion * math.exp(math.log(utilisation) * headroom_steps / weights.node_step)
        price += weights.node_stranding * (1 - cpu_surplus) ** 2
        if by_node[node, LOW_LATENCY_LOAD] > 0:
            price += (
                weights.low_latency
                * arrival_rate
                * by_node[node, LOW_LATENCY_LOAD]
                * math.exp(-headroom_steps / weights.low_latency_step)
            )
        per_core[node] = price / typical_cpu

    min_node_cost = 0.0
    for index in range(function_count):
        size, min_cost = problem.cpu[index], np.inf
        for node in range(node_count):
            free_before = max(free_cpu[node], size)
            bin_before, bin_after = (
                int(min(free_before * cpu_scale, _BIN_COUNT)),
                int(min((free_before - size) * cpu_scale, _BIN_COUNT)),
            )
            value_lost = (
                free_before * slope[bin_before]
                + offset[bin_before]
                - (free_before - size) * slope[bin_after]
                - offset[bin_after]
            )
            node_costs[index, node] = cpu_weight * (value_lost + size * per_core[node])
            min_cost = min(min_cost, node_costs[index, node])
        # The search prunes best when the cheapest node costs nothing.
        for node in range(node_count):
            node_costs[index, node] -= min_cost
        min_node_cost += min_cost

    for bin_index in range(_BIN_COUNT + 1):
        slope[bin_index] = (
            weights.link_capacity * mbps_cdf[bin_index] + weights.link_fragmentation * math.sqrt(mbps_cdf[bin_index])
        ) / typical_mbps
        offset[bin_index] = weights.link_fit * mbps_cdf[bin_index]
    urllc_prior = _URLLC_PRIOR_SHARE / (1 + means[URLLC_COUNT] / _URLLC_PRIOR_COUNT)
    mean_delay = total_delay / max(link_count, 1) + _EPSILON
    for link in range(link_count):
        free_before = max(free_mbps[link], bandwidth)
        bin_before, bin_after = (
            int(min(free_before * link_scale, _BIN_COUNT)),
            int(min((free_before - bandwidth) * link_scale, _BIN_COUNT)),
        )
        value_lost = (
            free_before * slope[bin_before]
            + offset[bin_before]
            - (free_before - bandwidth) * slope[bin_after]
            - offset[bin_after]
        )
        headroom_steps = (free_before - bandwidth / 2) / typical_mbps
        price = weights.link_flat + surcharge[link_ends[link, 0]] + surcharge[link_ends[link, 1]]
        utilisation = max(by_link[link, UTILISATION], 0.2)
        price += weights.link_congestion * math.exp(math.log(utilisation) * headroom_steps / weights.link_step)
        price += weights.link_mean_load * 2 * steady_state_weight * (utilisation * utilisation) ** 2
        if by_link[link, LOW_LATENCY_LOAD] > 0 and not is_urllc:
            price += (
                weights.low_latency
                * arrival_rate
                * by_link[link, LOW_LATENCY_LOAD]
                * math.exp(-headroom_steps / weights.low_latency_step)
            )
        if is_mmtc:
            price += _FAST_LINK_SURCHARGE * mean_delay / (mean_delay + problem.delay_ms[link])
        packing = 1 + weights.transit_packing * weights.transit * (
            congestion[link_ends[link, 0]] + congestion[link_ends[link, 1]]
        )
        link_cost[link] = value_lost * packing + price * bandwidth / typical_mbps
        if is_mmtc:
            share = max(
                arrival_rate * by_link[link, LOW_LATENCY_LOAD],
                urllc_prior * (1 - _FAST_LINK_RATIO * problem.delay_ms[link] / mean_delay),
            )
            link_cost[link] *= 1 + _MMTC_PENALTY * min(share, 1.0) ** 2

    pool = 0.0
    if means[CPU_TIME] > 0:
        typical_cores = means[CPU_SQUARED_TIME] / means[CPU_TIME]
        exponent = (
            _compute_log_utilisation(arrival_rate * means[CPU_TIME], weights.pool_yield * total_cpu, typical_cores)
            / typical_cores
            / weights.pool_step
        )
        pool = cores * means[LIFETIME] / means[CPU_TIME] * math.exp(exponent * max(usable_cpu - cores / 2, 0.0))

    segment_count = function_count - 1 + (problem.source != ANY_NODE) + (problem.destination != ANY_NODE)
    revenue = revenue_factor * (cores + segment_count * bandwidth) * lifetime_s
    revenue = revenue / means[REVENUE] if means[REVENUE] > 0 else 1.0
    value = (1 + REVENUE_WEIGHT * revenue) / (1 + REVENUE_WEIGHT)
    lifetime_factor = lifetime_ratio**weights.lifetime_power
    # On any network, the price of an average route follows from the blocking rate.
    mean_route_price = (
        weights.route_price * max(means[TRANSIT_BLOCKING_RATE], MIN_BLOCKING_RATE) ** weights.blocking_power
    )
    return Prices(
        link_cost,
        node_costs,
        min_node_cost,
        lifetime_factor * mean_route_price / means[ROUTE_COST]
        if means[ROUTE_COST] > 0
        else lifetime_factor * mean_route_price,
        lifetime_factor * weights.endpoint_price * endpoint_congestion * bandwidth / typical_mbps,
        lifetime_factor * weights.pool_price * pool,
        value,
        lifetime_ratio,
        value * lifetime_ratio / VIOLATION_TOLERANCE,
    )
