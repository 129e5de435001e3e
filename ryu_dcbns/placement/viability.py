"""Algorithm 1: degree, betweenness and viability (Equations 1 to 5)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.kernels import kernel
from ryu_dcbns.placement.problem import Floats, Ints, Problem

# Betweenness and mean path length are exact up to this many nodes, and sampled from fewer sources above it.
MAX_EXACT_NODE_COUNT = 500
_MIN_SOURCE_COUNT = 8
# About a millisecond's work.
_ARCS_PER_STEP = 150_000


@dataclass(frozen=True, slots=True)
class Centrality:
    """`measured` is false while the values are those of an earlier topology."""

    topology: Topology
    betweenness: Floats
    mean_path_length: float
    measured: bool = True

    @classmethod
    def measure(cls, topology: Topology) -> Centrality:
        """Equation 4, normalised to 0..1, and Equation 6's mean over connected pairs. Parallel links count once."""
        return next(filter(None, cls.measure_in_steps(topology)))

    @classmethod
    def measure_in_steps(cls, topology: Topology) -> Iterator[Centrality | None]:
        """Yield `None` after each short step but the last, which yields the result."""
        node_count = len(topology.node_ids)
        source_count = (
            node_count
            if node_count <= MAX_EXACT_NODE_COUNT
            else max(MAX_EXACT_NODE_COUNT**2 // node_count, _MIN_SOURCE_COUNT)
        )
        sources = np.random.default_rng(0).permutation(node_count)[:source_count].astype(np.int32)
        betweenness, total_length, pair_count = np.zeros(node_count), 0, 0
        step = max(_ARCS_PER_STEP // (len(topology.arc_node) + node_count + 1), 1)
        for first in range(0, source_count, step):
            if first:
                yield None
            length, new_pair_count = _accumulate_betweenness(
                topology.arc_start, topology.arc_node, sources[first : first + step], betweenness
            )
            total_length, pair_count = total_length + length, pair_count + new_pair_count
        if node_count > 2:
            betweenness *= node_count / source_count / ((node_count - 1) * (node_count - 2))
        yield cls(topology, betweenness, total_length / max(pair_count, 1))

    def reindex_centrality(self, topology: Topology) -> Centrality:
        betweenness = reindex_values(self.betweenness, self.topology.node_index, topology.node_ids)
        return Centrality(topology, betweenness, self.mean_path_length, measured=False)


def reindex_values(values: Floats, old_index: dict[str, int], new_ids: list[str]) -> Floats:
    """Return per-node or per-link values in a new topology's order, with zeros for what is new."""
    padded = np.concatenate((values, np.zeros((1, *values.shape[1:]))))
    return padded.take(np.fromiter(map(old_index.get, new_ids, repeat(-1)), np.intp, len(new_ids)), axis=0)


@kernel
def compute_viability(problem: Problem, betweenness: Floats, favour_central: bool) -> Floats:
    """Equation 5: free CPU times the free bandwidth of a node's links, over its degree plus its betweenness.

    Each link is one edge in and one out (Equations 1 to 3). `favour_central` multiplies instead of dividing.
    """
    scores = np.empty(len(betweenness), np.float64)
    for node in range(len(scores)):
        first, last = problem.arc_start[node], problem.arc_start[node + 1]
        bandwidth = 0.0
        for arc in range(first, last):
            bandwidth += max(problem.free_mbps[problem.arc_link[arc]], 0.0)
        centrality = max(2 * (last - first) + betweenness[node], 1.0)
        scores[node] = problem.free_cpu[node] * bandwidth * (centrality if favour_central else 1 / centrality)
    return scores


@kernel
def _accumulate_betweenness(arc_start: Ints, arc_node: Ints, sources: Ints, betweenness: Floats) -> tuple[int, int]:
    """Add each source's dependencies to `betweenness`. Returns the total length and count of the paths."""
    node_count = len(betweenness)
    depth, queue, last_predecessor = (
        np.empty(node_count, np.int32),
        np.empty(node_count, np.int32),
        np.empty(node_count, np.int32),
    )
    path_counts, dependency = np.empty(node_count, np.float64), np.empty(node_count, np.float64)
    tails, heads = np.empty(len(arc_node), np.int32), np.empty(len(arc_node), np.int32)
    total_length = pair_count = 0
    for source in sources:
        for node in range(node_count):
            depth[node], last_predecessor[node], path_counts[node], dependency[node] = -1, -1, 0.0, 0.0
        depth[source], path_counts[source], queue[0] = 0, 1.0, source
        visited, queued, arc_count = 0, 1, 0
        while visited < queued:
            node = queue[visited]
            visited += 1
            total_length += depth[node]
            for arc in range(arc_start[node], arc_start[node + 1]):
                neighbor = arc_node[arc]
                if depth[neighbor] < 0:
                    depth[neighbor], queue[queued] = depth[node] + 1, neighbor
                    queued += 1
                if depth[neighbor] == depth[node] + 1 and last_predecessor[neighbor] != node:
                    path_counts[neighbor] += path_counts[node]
                    last_predecessor[neighbor], tails[arc_count], heads[arc_count] = node, node, neighbor
                    arc_count += 1
        pair_count += queued - 1
        for step in range(arc_count - 1, -1, -1):
            dependency[tails[step]] += (
                path_counts[tails[step]] / path_counts[heads[step]] * (1 + dependency[heads[step]])
            )
        for position in range(1, queued):
            betweenness[queue[position]] += dependency[queue[position]]
    return total_length, pair_count
