"""Algorithm 2: Edmonds–Karp paths to the most viable nodes, joined into chains."""

import numpy as np

from ryu_dcbns.placement.kernels import in_place_kernel, inner_in_place_kernel, kernel
from ryu_dcbns.placement.problem import ANY_NODE, SLACK, Floats, Ints, Problem, as_int
from ryu_dcbns.placement.routes import FIRST_FUNCTION_COLUMN, LENGTH, START, allocate_rows

_UNVISITED = -1
_NO_NODE = -1


def find_viable_chains(
    problem: Problem, scores: Floats, target_count: int, max_segment_links: int, max_ranked_count: int, path_count: int
) -> Ints:
    """Return a chain for each of the `target_count` most viable first nodes, extended to the most viable node.

    A segment has at most `max_segment_links` links (Equation 6). Only the `max_ranked_count` nearest nodes are ranked,
    and only the first `path_count` augmenting paths are compared.
    """
    rows = allocate_rows(problem, target_count if len(problem.cpu) else 1)
    return rows[: build_viable_chains(problem, scores, max_segment_links, max_ranked_count, path_count, rows)]


def find_widest_path(problem: Problem, source: int, target: int, path_count: int) -> list[int] | None:
    """Return the links of the widest of the first `path_count` augmenting paths that is within `problem`'s bounds."""
    links, length, _ = _run_edmonds_karp(problem, source, target, path_count)
    return links[:length].tolist() if length >= 0 else None


def compute_max_flow(problem: Problem, source: int, target: int) -> float:
    """Return the maximum flow over the links that have the chain's bandwidth free."""
    return _run_edmonds_karp(problem._replace(max_links=len(problem.free_cpu)), source, target, 2**62)[2]


def _run_edmonds_karp(problem: Problem, source: int, target: int, path_count: int) -> tuple[Ints, int, float]:
    node_count = len(problem.free_cpu)
    scratch, links = np.full((4, node_count), _UNVISITED, np.int32), np.empty(node_count, np.int32)
    flow, bounds = np.zeros(len(problem.free_mbps)), (problem.max_links, problem.max_delay_ms)
    length, total = _write_widest_path(problem, flow, scratch, source, target, *bounds, path_count, links, 0)
    return links, length, total


@inner_in_place_kernel
def _search_breadth_first(
    problem: Problem, flow: Floats, scratch: Ints, root: int, goal: int, max_depth: int, max_count: int
) -> int:
    """Search links with residual capacity until `goal`, `max_depth` or `max_count` nodes. Return the node count.

    The rows of `scratch` become the nodes in order, and by node its depth, entering link and predecessor. Flow is
    positive from a link's lower-numbered end. The caller resets the depths of the visited nodes.
    """
    arc_start, arc_node, arc_link, free = problem.arc_start, problem.arc_node, problem.arc_link, problem.free_mbps
    scratch[0, 0], scratch[1, root] = root, 0
    visited_count, queued_count = 0, 1
    while visited_count < queued_count < max_count and scratch[1, scratch[0, visited_count]] < max_depth:
        node = scratch[0, visited_count]
        visited_count += 1
        for arc in range(arc_start[node], arc_start[node + 1]):
            link, neighbor = arc_link[arc], arc_node[arc]
            if scratch[1, neighbor] != _UNVISITED or free[link] < problem.bandwidth - SLACK:
                continue
            if free[link] - (flow[link] if node < neighbor else -flow[link]) > SLACK:
                scratch[0, queued_count], scratch[1, neighbor] = neighbor, scratch[1, node] + 1
                scratch[2, neighbor], scratch[3, neighbor] = link, node
                queued_count += 1
                if neighbor == goal:
                    return queued_count
    return queued_count


@in_place_kernel
def _write_widest_path(
    problem: Problem,
    flow: Floats,
    scratch: Ints,
    source: int,
    target: int,
    max_depth: int,
    max_delay: float,
    path_count: int,
    row: Ints,
    offset: int,
) -> tuple[int, float]:
    """Write the widest augmenting path within the bounds (Equations 6 to 8) at `row[offset:]`.

    Returns its length, or -1, and the flow found. `flow` is left at zero. A path that cancels flow overstates what
    its links have, so width is measured on free bandwidth.
    """
    if source == target:
        return 0, 0.0
    free = problem.free_mbps
    best_length, best_width, total = -1, -1.0, 0.0
    for _ in range(path_count):
        visited_count = _search_breadth_first(problem, flow, scratch, source, target, max_depth, scratch.shape[1] + 1)
        length = scratch[1, target]
        for position in range(visited_count):
            scratch[1, scratch[0, position]] = _UNVISITED
        # Augmenting paths never get shorter, so the first that is too long ends the search.
        if length == _UNVISITED:
            break
        residual, width, delay, node = np.inf, np.inf, 0.0, target
        while node != source:
            link, predecessor = scratch[2, node], scratch[3, node]
            residual = min(residual, free[link] - (flow[link] if predecessor < node else -flow[link]))
            width, delay, node = min(width, free[link]), delay + problem.delay_ms[link], predecessor
        is_widest = width > best_width and delay <= max_delay
        if is_widest:
            best_length, best_width = length, width
        total, node = total + residual, target
        for step in range(length - 1, -1, -1):
            link, predecessor = scratch[2, node], scratch[3, node]
            flow[link] += residual if predecessor < node else -residual
            if is_widest:
                row[offset + step] = link
            node = predecessor
    for link in range(len(flow)):
        flow[link] = 0.0
    return best_length, total


@kernel
def build_viable_chains(
    problem: Problem, scores: Floats, max_segment_links: int, max_ranked_count: int, path_count: int, rows: Ints
) -> int:
    node_count, function_count, free = len(scores), len(problem.cpu), problem.free_mbps
    first_link = FIRST_FUNCTION_COLUMN + function_count
    scratch, candidates = np.empty((4, node_count), np.int32), np.empty(node_count, np.int32)
    flow, initial_free = np.empty(len(free), np.float64), np.empty(len(free), np.float64)
    # The chain in which each node last took a function, and whether it has been tried as a first node.
    last_chain, was_first_node = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
    for node in range(node_count):
        scratch[1, node], last_chain[node], was_first_node[node] = _UNVISITED, -1, 0
    for link in range(len(free)):
        flow[link], initial_free[link] = 0.0, free[link]

    row_count = 0
    for chain in range(len(rows)):
        row = rows[row_count]
        current_node, length, delay = problem.source, 0, 0.0
        row[START] = current_node
        for stage in range(function_count + (problem.destination != ANY_NODE)):
            max_depth = min(max_segment_links, problem.max_links - length)
            if stage == function_count:
                candidates[0], count = problem.destination, 1
            elif current_node == ANY_NODE:
                for node in range(node_count):
                    candidates[node] = node
                count = node_count
            else:
                count = _search_breadth_first(
                    problem, flow, scratch, current_node, as_int(_NO_NODE), max_depth, max_ranked_count
                )
                for position in range(count):
                    candidates[position] = scratch[0, position]
                    scratch[1, candidates[position]] = _UNVISITED

            added_length, target = -1, _NO_NODE
            while added_length < 0:
                best = -1
                for position in range(count):
                    node = candidates[position]
                    fits = node != _NO_NODE and (
                        stage == function_count
                        or (
                            problem.free_cpu[node] >= problem.cpu[stage] - SLACK
                            and last_chain[node] != chain
                            and not (stage == 0 and was_first_node[node])
                            and (stage < function_count - 1 or problem.is_end_allowed[node])
                        )
                    )
                    if fits and (best < 0 or scores[node] > scores[candidates[best]]):
                        best = position
                if best < 0:
                    break
                target, candidates[best] = as_int(candidates[best]), _NO_NODE
                was_first_node[target] |= stage == 0
                if current_node == ANY_NODE:
                    row[START] = current_node = target
                added_length = _write_widest_path(
                    problem, flow, scratch, current_node, target, max_depth, problem.max_delay_ms - delay, path_count,
                    row, first_link + length,
                )[0]  # fmt: skip
            if added_length < 0:
                length = -1
                break
            for position in range(first_link + length, first_link + length + added_length):
                free[row[position]] -= problem.bandwidth
                delay += problem.delay_ms[row[position]]
            current_node, length = target, length + added_length
            if stage < function_count:
                row[FIRST_FUNCTION_COLUMN + stage], last_chain[target] = target, chain

        for link in range(len(free)):
            free[link] = initial_free[link]
        if length >= 0:
            row[LENGTH] = length
            for position in range(first_link + length, len(row)):
                row[position] = -1
            row_count += 1
    return row_count
