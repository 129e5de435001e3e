"""Overbooking by a fixed rule: a link's mean load plus z standard deviations must fit. It shares no placement code."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices

_SLICE_STEP, _TENANT_STEP = 0.3, 0.02
_PRICE_BASE = 8.0
_Z_VALUES = np.arange(0.0, 7.8, 0.25)


class RuleResult(NamedTuple):
    z: float
    revenue_share: float
    acceptance: float
    violation_share: float


@dataclass(slots=True)
class _MovingAverage:
    """Of the share of the full rate. Without samples it is the full rate."""

    mean: float = 1.0
    variance: float = 0.0
    count: int = 0

    def add_sample(self, share: float, min_step: float) -> None:
        self.count += 1
        step, difference = max(min_step, 1 / self.count), share - self.mean
        self.mean += step * difference
        self.variance = (1 - step) * (self.variance + step * difference**2)


@dataclass(slots=True)
class _Connection:
    request: SliceRequest
    links: list[int]
    ends_at: float
    indices: range
    usage: _MovingAverage


@dataclass
class _Run:
    topology: Topology
    z: float
    connections: list[_Connection] = field(default_factory=list)
    tenants: dict[str | None, _MovingAverage] = field(default_factory=lambda: defaultdict(_MovingAverage))
    sample_count: int = 0
    violation_count: int = 0

    def __post_init__(self) -> None:
        # By link: the sum of the means, and of the variances.
        self.moments = np.zeros((2, len(self.topology.link_ids)))

    def measure_interval(self, index: int) -> None:
        self.release_connections(index * TRACE_INTERVAL_S)
        loads, measured = np.zeros(len(self.topology.link_ids)), []
        self.moments[:] = 0.0
        for each in self.connections:
            mbps = each.request.bandwidth_mbps
            if each.request.availability < 1 and each.request.usage_mbps and index in each.indices:
                mbps = each.request.usage_mbps[index - each.indices.start]
                each.usage.add_sample(mbps / each.request.bandwidth_mbps, _SLICE_STEP)
                self.tenants[each.request.tenant].add_sample(mbps / each.request.bandwidth_mbps, _TENANT_STEP)
                measured.append(each)
            loads[each.links] += mbps
            self._add_moments(each, 1)
        is_overloaded = (loads > self.topology.bandwidth_mbps + 1e-6).tolist()
        self.sample_count += len(measured)
        self.violation_count += sum(any(is_overloaded[link] for link in each.links) for each in measured)

    def release_connections(self, now: float) -> None:
        for each in self.connections:
            if each.ends_at <= now:
                self._add_moments(each, -1)
        self.connections = [each for each in self.connections if each.ends_at > now]

    def admit_request(self, request: SliceRequest) -> bool:
        assert request.arrival_s is not None and request.lifetime_s
        topology, mbps = self.topology, request.bandwidth_mbps
        prior = self.tenants[request.tenant] if request.availability < 1 else _MovingAverage()
        deviations = np.sqrt(np.maximum(self.moments[1], 0.0) + mbps**2 * prior.variance)
        utilization = (self.moments[0] + mbps * prior.mean + self.z * deviations) / topology.bandwidth_mbps
        prices = np.where(utilization <= 1, _PRICE_BASE ** np.minimum(utilization, 1) / topology.bandwidth_mbps, np.inf)
        source, node = topology.node_index[str(request.source)], topology.node_index[str(request.destination)]
        graph = csr_array((prices[topology.arc_link], topology.arc_node, topology.arc_start))
        distances, predecessors = dijkstra(graph, indices=source, return_predecessors=True)
        if distances[node] == np.inf:
            return False
        links = []
        while node != source:
            arcs = slice(topology.arc_start[node], topology.arc_start[node + 1])
            node = predecessors[node]
            links.append(min(topology.arc_link[arcs][topology.arc_node[arcs] == node].tolist(), key=prices.item))
        indices = compute_sample_indices(request.arrival_s, request.lifetime_s)
        usage = _MovingAverage(prior.mean, prior.variance, count=1)
        self.connections.append(_Connection(request, links, request.arrival_s + request.lifetime_s, indices, usage))
        self._add_moments(self.connections[-1], 1)
        return True

    def _add_moments(self, connection: _Connection, sign: int) -> None:
        mbps, usage = connection.request.bandwidth_mbps, connection.usage
        self.moments[:, connection.links] += [[sign * mbps * usage.mean], [sign * mbps**2 * usage.variance]]


def run_rule(network: Network, requests: Sequence[SliceRequest], z: float) -> RuleResult:
    """`requests` are connections between two nodes, each with `arrival_s` and `lifetime_s`."""
    run, index, revenues, is_accepted = _Run(Topology(network), z), 0, [], []
    for request in requests:
        assert request.arrival_s is not None and request.lifetime_s
        while index * TRACE_INTERVAL_S < request.arrival_s:
            run.measure_interval(index)
            index += 1
        run.release_connections(request.arrival_s)
        revenues.append(request.bandwidth_mbps * request.lifetime_s)
        is_accepted.append(run.admit_request(request))
    while run.connections:
        run.measure_interval(index)
        index += 1
    return RuleResult(
        z, fmean(is_accepted, revenues), fmean(is_accepted), run.violation_count / (run.sample_count or 1)
    )


def run_rule_in_hindsight(network: Network, requests: Sequence[SliceRequest], max_violation_share: float) -> RuleResult:
    """Bisect for the smallest z, in steps of 0.25, that meets the bound on this very trace."""
    low, high, results = 0, len(_Z_VALUES) - 1, {}
    while low < high:
        middle = (low + high) // 2
        result = results[middle] = run_rule(network, requests, _Z_VALUES.item(middle))
        low, high = (low, middle) if result.violation_share <= max_violation_share else (middle + 1, high)
    return results.get(low) or run_rule(network, requests, _Z_VALUES.item(low))
