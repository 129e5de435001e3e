"""The prices that the graph and tree searches minimize.

A resource costs the share of its capacity that is taken, times a factor that rises with its utilization.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.placement.problem import SLACK, Floats, Ints, get_usable_links

# The factor is `exp(_GROWTH * utilization)`, which doubles from empty to full.
_GROWTH = 0.7
# CPU costs more on a node with more free bandwidth than free CPU, since taking it strands that bandwidth.
_STRANDING_WEIGHT = 1.0
# An endpoint cannot be moved, so the links of its node cost more by this times that node's utilization to the fourth.
_ENDPOINT_WEIGHT = 10.0
_MIN_AMOUNT = 1e-9


class ResourcePrices(NamedTuple):
    """A load of `x` Mbit/s on a link costs `x * (link_prices + link_slopes * x)`. What is excluded costs infinity."""

    link_prices: Floats
    link_slopes: Floats
    # By function and node.
    host_costs: Floats


def compute_prices(residual: Residual, demand: Demand) -> ResourcePrices:
    """Return new arrays, which the caller may modify."""
    topology, cpu = residual.topology, np.array([*demand.spec.functions.values()], np.float64)
    link_count, node_count = len(topology.link_ids), len(topology.node_ids)
    prices = ResourcePrices(np.empty(link_count), np.empty(link_count), np.empty((len(cpu), node_count)))
    is_endpoint = np.zeros(node_count, np.bool_)
    for node in demand.endpoint_nodes.values():
        if node in topology.node_index:
            is_endpoint[topology.node_index[node]] = True
    links = topology.link_ends, topology.bandwidth_mbps, residual.free_mbps, get_usable_links(residual, demand)
    _fill_prices(*links, topology.cpu, residual.free_cpu, is_endpoint, cpu, *prices)
    if allowed_nodes := demand.allowed_nodes:
        for costs, node_id in zip(prices.host_costs, demand.spec.functions, strict=True):
            if node_id in allowed_nodes:
                costs[~allowed_nodes[node_id]] = np.inf
    return prices


@njit(cache=True, error_model="numpy")
def _fill_prices(
    link_ends: Ints,
    bandwidth_mbps: Floats,
    free_mbps: Floats,
    is_usable: NDArray[np.bool_],
    node_cpu: Floats,
    free_cpu: Floats,
    is_endpoint: NDArray[np.bool_],
    function_cpu: Floats,
    link_prices: Floats,
    link_slopes: Floats,
    host_costs: Floats,
) -> None:
    # By node, over its links.
    node_mbps, node_free_mbps = np.zeros(len(node_cpu)), np.zeros(len(node_cpu))
    total_free_mbps = total_free_cpu = _MIN_AMOUNT
    for link in range(len(link_ends)):
        for side in range(2):
            node_mbps[link_ends[link, side]] += bandwidth_mbps[link] + _MIN_AMOUNT
            node_free_mbps[link_ends[link, side]] += max(free_mbps[link], 0.0)
            total_free_mbps += max(free_mbps[link], 0.0)
    for link in range(len(link_ends)):
        share = 1 / (bandwidth_mbps[link] + _MIN_AMOUNT)
        price = share * math.exp(_GROWTH * (1 - max(free_mbps[link], 0.0) * share))
        link_slopes[link] = price * share * _GROWTH / 2
        for side in range(2):
            end = link_ends[link, side]
            if is_endpoint[end]:
                price += share * _ENDPOINT_WEIGHT * (1 - node_free_mbps[end] / node_mbps[end]) ** 4
        link_prices[link] = price if is_usable[link] else np.inf

    for free in free_cpu:
        total_free_cpu += max(free, 0.0)
    for node in range(len(node_cpu)):
        free, share = max(free_cpu[node], 0.0), 1 / (node_cpu[node] + _MIN_AMOUNT)
        mbps_share, cpu_share = node_free_mbps[node] / total_free_mbps, free / total_free_cpu
        imbalance = 2 * mbps_share / (mbps_share + cpu_share + _MIN_AMOUNT)
        price = share * math.exp(_GROWTH * (1 - free * share)) * (1 + _STRANDING_WEIGHT * imbalance**2)
        for function in range(len(function_cpu)):
            fits = function_cpu[function] <= free_cpu[node] + SLACK
            host_costs[function, node] = function_cpu[function] * price if fits else np.inf
