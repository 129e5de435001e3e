"""Dijkstra's algorithm, and the binary heap that it shares with the other searches."""

import numpy as np

from ryu_dcbns.placement.kernels import inner_in_place_kernel, inner_kernel, kernel
from ryu_dcbns.placement.problem import ANY_NODE, SLACK, Floats, Ints, Problem, as_int


@inner_in_place_kernel
def heap_push(keys: Floats, items: Ints, size: int, key: float, item: int) -> None:
    """Add to a heap of `size` entries. The caller keeps the count."""
    while size:
        parent = (size - 1) >> 1
        if keys[parent] <= key:
            break
        keys[size], items[size] = keys[parent], items[parent]
        size = parent
    keys[size], items[size] = key, item


@inner_in_place_kernel
def heap_replace_top(keys: Floats, items: Ints, size: int, key: float, item: int) -> None:
    """Replace the minimum entry. To pop, decrement `size` and pass the entry at that index."""
    position, child = 0, 1
    while child < size:
        if child + 1 < size and keys[child + 1] < keys[child]:
            child += 1
        if key <= keys[child]:
            break
        keys[position], items[position] = keys[child], items[child]
        position, child = child, 2 * child + 1
    keys[position], items[position] = key, item


def run_dijkstra(
    arc_start: Ints,
    arc_node: Ints,
    arc_link: Ints,
    arc_cost: Floats,
    free_mbps: Floats,
    required_mbps: float,
    root: int,
    radius: float,
    max_settled_count: int,
) -> tuple[Floats, Ints]:
    """Return each node's distance from `root` over links with `required_mbps` free, and the arc that reaches it.

    It ignores nodes beyond `radius`, and stops once `max_settled_count` nodes are settled.
    """
    # They are allocated here, since returning arrays from a kernel costs several microseconds.
    outputs = np.empty(len(arc_start) - 1, np.float64), np.empty(len(arc_start) - 1, np.int32)
    _fill_shortest_tree(
        arc_start, arc_node, arc_link, arc_cost, free_mbps, required_mbps, root, radius, max_settled_count, *outputs
    )
    return outputs


@kernel
def _fill_shortest_tree(
    arc_start: Ints,
    arc_node: Ints,
    arc_link: Ints,
    arc_cost: Floats,
    free_mbps: Floats,
    required_mbps: float,
    root: int,
    radius: float,
    max_settled_count: int,
    distance: Floats,
    parent_arc: Ints,
) -> None:
    for node in range(len(distance)):
        distance[node], parent_arc[node] = np.inf, -1
    keys, items = np.empty(len(arc_node) + 1, np.float64), np.empty(len(arc_node) + 1, np.int32)
    distance[root], keys[0], items[0] = 0.0, 0.0, root
    size = 1
    while size and max_settled_count:
        key, node = keys[0], items[0]
        size -= 1
        heap_replace_top(keys, items, size, keys[size], as_int(items[size]))
        if key > distance[node]:
            continue
        max_settled_count -= 1
        for arc in range(arc_start[node], arc_start[node + 1]):
            neighbor, cost = arc_node[arc], key + arc_cost[arc]
            if cost < distance[neighbor] and cost <= radius and free_mbps[arc_link[arc]] >= required_mbps - SLACK:
                distance[neighbor], parent_arc[neighbor] = cost, arc
                heap_push(keys, items, size, cost, as_int(neighbor))
                size += 1


@inner_kernel
def fill_distances(
    problem: Problem, link_cost: Floats, root: int, radius: float, max_settled_count: int, distance: Floats
) -> None:
    """`run_dijkstra` for kernels, with costs by link. If `root` is `ANY_NODE`, `distance` is left as it is."""
    if root != ANY_NODE:
        arc_cost = np.empty(len(problem.arc_link), np.float64)
        for arc in range(len(arc_cost)):
            arc_cost[arc] = link_cost[problem.arc_link[arc]]
        _fill_shortest_tree(
            problem.arc_start, problem.arc_node, problem.arc_link, arc_cost, problem.free_mbps, problem.bandwidth,
            root, radius, max_settled_count, distance, np.empty(len(distance), np.int32),
        )  # fmt: skip


def compute_shortest_tree(
    problem: Problem, arc_cost: Floats, root: int, radius: float, max_settled_count: int
) -> tuple[Floats, Ints]:
    """Run Dijkstra's algorithm over the links that have the chain's bandwidth free."""
    arcs = problem.arc_start, problem.arc_node, problem.arc_link
    return run_dijkstra(*arcs, arc_cost, problem.free_mbps, problem.bandwidth, root, radius, max_settled_count)


def compute_distances(problem: Problem, link_cost: Floats, root: int) -> Floats:
    return compute_shortest_tree(problem, link_cost.take(problem.arc_link), root, np.inf, len(problem.free_cpu))[0]
