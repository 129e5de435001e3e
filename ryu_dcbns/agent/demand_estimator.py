"""Moving averages of chain requests and of the load on each node and link, from which prices are computed.

They are updated once per request and never read the clock, so the controller and the simulator hold the same values.
The indices of their entries are a stored format.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.chain_search import Beam, ChainSearch
from ryu_dcbns.placement.kernels import inner_in_place_kernel, kernel
from ryu_dcbns.placement.problem import ANY_NODE, Floats, Ints, Problem, as_int
from ryu_dcbns.placement.shortest_paths import fill_distances
from ryu_dcbns.placement.viability import reindex_values

# Entries of `means`. The first three are counts, and the rest are means over requests.
REQUEST_COUNT, URLLC_COUNT, FUNCTION_COUNT = range(3)
LIFETIME, REVENUE, ROUTE_COST, CPU_TIME, CPU_SQUARED_TIME, RESERVED_TIME, RESERVED = range(3, 10)
# The share of requests that other slices blocked: beyond the links of their endpoints, and anywhere.
TRANSIT_BLOCKING_RATE, BLOCKING_RATE = 10, 11
# Columns of `by_node` and `by_link`: mean utilisation; the demand of low-latency requests per unit of
# capacity; and (nodes only) the bandwidth that starts or ends there. The last two are weighted by lifetime.
UTILISATION, LOW_LATENCY_LOAD, ENDPOINT_LOAD = range(3)
# Rows of `sizes`.
CORES, MBPS = range(2)

SIZE_HISTORY_CAPACITY = 256
ASSUMED_LIFETIME_S = 60.0
# A request is low-latency if at most this many nodes are within its delay bound.
_MAX_LOW_LATENCY_NODES = 24
_NO_LINKS = np.empty(0, np.int32)
_FEASIBILITY_BEAM = Beam(width=2, labels_per_node=1, route_count=1)


class DemandStatistics(NamedTuple):
    cpu: Floats
    bandwidth_mbps: Floats
    tier: Ints
    means: Floats
    by_node: Floats
    by_link: Floats
    sizes: Floats

    def exclude_links(self, links: Iterable[int]) -> DemandStatistics:
        bandwidth_mbps = self.bandwidth_mbps.copy()
        bandwidth_mbps[list(links)] = 0.0
        return self._replace(bandwidth_mbps=bandwidth_mbps)


class DemandEstimator:
    def __init__(self) -> None:
        self.means, self.sizes = np.zeros(BLOCKING_RATE + 1), np.zeros((2, SIZE_HISTORY_CAPACITY))
        self._by_node, self._by_link = np.zeros((0, ENDPOINT_LOAD + 1)), np.zeros((0, LOW_LATENCY_LOAD + 1))
        self._node_rows: dict[str, int] = {}
        self._link_rows: dict[str, int] = {}
        self._current: DemandStatistics | None = None

    @property
    def request_count(self) -> float:
        return self.means.item(REQUEST_COUNT)

    @property
    def blocking_rate(self) -> float:
        return self.means.item(BLOCKING_RATE)

    def get_statistics(self, topology: Topology) -> DemandStatistics:
        """Return the statistics, indexed as in `topology`."""
        # A topology is identified by its own `cpu` array, since a reference would keep it alive once it is replaced.
        if self._current is None or self._current.cpu is not topology.cpu:
            by_node = reindex_values(self._by_node, self._node_rows, topology.node_ids)
            by_link = reindex_values(self._by_link, self._link_rows, topology.link_ids)
            capacities = topology.cpu, topology.bandwidth_mbps, topology.tier
            self._current = DemandStatistics(*capacities, self.means, by_node, by_link, self.sizes)
        return self._current

    def get_lifetime_s(self, request: SliceRequest) -> float:
        return request.lifetime_s or self.means.item(LIFETIME) or ASSUMED_LIFETIME_S

    def record_arrival(
        self, topology: Topology, problem: Problem, demand: Demand, links: Ints | None, cost: float | None
    ) -> None:
        """Record one arrival. `links` is its route if it was accepted, and `cost` that of its cheapest candidate."""
        statistics, request = self.get_statistics(topology), demand.request
        route = _NO_LINKS if links is None else links
        is_blocked = cost is None and _fits_empty_network(problem, topology)
        _record_arrival(
            problem[:], statistics[:], self.get_lifetime_s(request), demand.revenue_factor, route,
            request.type == "urllc", links is not None, -1.0 if cost is None else cost, is_blocked,
        )  # fmt: skip
        self._by_node, self._node_rows = statistics.by_node, topology.node_index
        self._by_link, self._link_rows = statistics.by_link, topology.link_index

    def compute_lifetime_ratio(self, request: SliceRequest) -> float:
        return self.get_lifetime_s(request) / mean_s if (mean_s := self.means.item(LIFETIME)) else 1.0

    def export_state(self) -> dict[str, np.ndarray]:
        return {
            "traffic_means": self.means.copy(),
            "traffic_sizes": self.sizes.copy(),
            "traffic_nodes": np.array(list(self._node_rows), str),
            "traffic_links": np.array(list(self._link_rows), str),
            "traffic_by_node": self._by_node.copy(),
            "traffic_by_link": self._by_link.copy(),
        }

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> DemandEstimator:
        estimator = cls()
        estimator._node_rows = {name: row for row, name in enumerate(state["traffic_nodes"].tolist())}
        estimator._link_rows = {name: row for row, name in enumerate(state["traffic_links"].tolist())}
        shapes = {
            "traffic_means": estimator.means.shape,
            "traffic_sizes": estimator.sizes.shape,
            "traffic_by_node": (len(state["traffic_nodes"]), ENDPOINT_LOAD + 1),
            "traffic_by_link": (len(state["traffic_links"]), LOW_LATENCY_LOAD + 1),
        }
        for name, shape in shapes.items():
            if state[name].shape != shape or (state[name] < 0).any():
                raise ValueError(f"{name} should be non-negative with shape {shape}, and has shape {state[name].shape}")
        estimator.means, estimator.sizes, estimator._by_node, estimator._by_link = (
            np.array(state[name], np.float64, order="C") for name in shapes
        )
        return estimator


def _fits_empty_network(problem: Problem, topology: Topology) -> bool:
    """A request that does not fit the empty network is no evidence of congestion."""
    empty_problem = problem._replace(free_cpu=topology.cpu, free_mbps=topology.bandwidth_mbps)
    return len(ChainSearch(empty_problem).find_fastest(_FEASIBILITY_BEAM)) > 0


@kernel
def _record_arrival(
    problem_fields: Any,
    statistics_fields: Any,
    lifetime_s: float,
    revenue_factor: float,
    route: Ints,
    is_urllc: bool,
    is_accepted: bool,
    cost: float,
    is_blocked: bool,
) -> None:
    problem, statistics = Problem(*problem_fields), DemandStatistics(*statistics_fields)
    means, by_node, by_link = statistics.means, statistics.by_node, statistics.by_link
    node_count, bandwidth = len(statistics.cpu), problem.bandwidth
    statistics.sizes[MBPS, int(means[REQUEST_COUNT]) % SIZE_HISTORY_CAPACITY] = bandwidth
    cores = 0.0
    for size in problem.cpu:
        statistics.sizes[CORES, int(means[FUNCTION_COUNT]) % SIZE_HISTORY_CAPACITY] = size
        means[FUNCTION_COUNT] += 1
        cores += size
    means[REQUEST_COUNT] += 1
    means[URLLC_COUNT] += is_urllc
    # Demand is averaged over a long window, and reservations over a few turnovers of the active slices.
    slow_step = 1 / min(means[REQUEST_COUNT], max(1000.0, 10.0 * node_count))
    concurrent_count = means[RESERVED] * means[LIFETIME] / max(means[RESERVED_TIME], 1e-12)
    fast_step = min(1.0, max(3 / means[REQUEST_COUNT], 1 / (20 + 4 * concurrent_count)))

    # The delays from the source to its nearest nodes within the bound; empty if no bound limits a function.
    is_bounded = problem.max_delay_ms < np.inf and problem.source != ANY_NODE and len(problem.cpu) > 0
    node_delays = np.empty(node_count if is_bounded else 0, np.float64)
    if is_bounded:
        max_settled_count = as_int(_MAX_LOW_LATENCY_NODES + 1)
        fill_distances(problem, problem.delay_ms, problem.source, problem.max_delay_ms, max_settled_count, node_delays)
    reserved = reached_cpu = 0.0
    reached_count = 0
    for node in range(len(node_delays)):
        if node_delays[node] < np.inf:
            reached_count, reached_cpu = reached_count + 1, reached_cpu + statistics.cpu[node]
    is_low_latency = 0 < reached_count <= min(_MAX_LOW_LATENCY_NODES, node_count - 1) and reached_cpu > 0
    for node in range(node_count):
        used = max(statistics.cpu[node] - problem.free_cpu[node], 0.0)
        reserved += used
        by_node[node, UTILISATION] += fast_step * (
            min(used / max(statistics.cpu[node], 1e-9), 1) - by_node[node, UTILISATION]
        )
        share = cores * lifetime_s / reached_cpu if is_low_latency and node_delays[node] < np.inf else 0.0
        by_node[node, LOW_LATENCY_LOAD] += slow_step * (share - by_node[node, LOW_LATENCY_LOAD])
        end_count = (node == problem.source) + (node == problem.destination)
        by_node[node, ENDPOINT_LOAD] += slow_step * (end_count * bandwidth * lifetime_s - by_node[node, ENDPOINT_LOAD])
    for link in range(len(by_link)):
        used = max(statistics.bandwidth_mbps[link] - max(problem.free_mbps[link], 0.0), 0.0)
        reserved += used
        share = min(used / max(statistics.bandwidth_mbps[link], 1e-9), 1)
        by_link[link, UTILISATION] += fast_step * (share - by_link[link, UTILISATION])
        by_link[link, LOW_LATENCY_LOAD] *= 1 - slow_step
    if is_urllc and problem.max_delay_ms < np.inf:
        for link in route:
            by_link[link, LOW_LATENCY_LOAD] += slow_step * bandwidth * lifetime_s / statistics.bandwidth_mbps[link]

    segment_count = len(problem.cpu) - 1 + (problem.source != ANY_NODE) + (problem.destination != ANY_NODE)
    means[LIFETIME] += slow_step * (lifetime_s - means[LIFETIME])
    means[REVENUE] += slow_step * (revenue_factor * (cores + segment_count * bandwidth) * lifetime_s - means[REVENUE])
    if cost >= 0:
        means[ROUTE_COST] += (slow_step if means[ROUTE_COST] else 1.0) * (cost - means[ROUTE_COST])
    means[CPU_TIME] += slow_step * (cores * lifetime_s - means[CPU_TIME])
    means[CPU_SQUARED_TIME] += slow_step * (cores * cores * lifetime_s - means[CPU_SQUARED_TIME])
    means[RESERVED_TIME] += slow_step * (
        is_accepted * (cores + len(route) * bandwidth) * lifetime_s - means[RESERVED_TIME]
    )
    means[RESERVED] += fast_step * (reserved - means[RESERVED])
    means[BLOCKING_RATE] += slow_step * (is_blocked - means[BLOCKING_RATE])
    is_blocked_in_transit = (
        is_blocked and _has_usable_link(problem, problem.source) and _has_usable_link(problem, problem.destination)
    )
    means[TRANSIT_BLOCKING_RATE] += slow_step * (is_blocked_in_transit - means[TRANSIT_BLOCKING_RATE])


@inner_in_place_kernel
def _has_usable_link(problem: Problem, node: int) -> bool:
    if node != ANY_NODE:
        for arc in range(problem.arc_start[node], problem.arc_start[node + 1]):
            if problem.free_mbps[problem.arc_link[arc]] >= problem.bandwidth:
                return True
    return node == ANY_NODE
