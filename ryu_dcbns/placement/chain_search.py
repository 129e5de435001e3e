"""A beam search for the cheapest chains, under any costs.

The chain is extended by one function at a time. All partial chains in the beam are expanded in one Dijkstra run, and
a node keeps the best few labels that come from different chains. A single label per node would often conflict with
the rule that functions are on distinct nodes; a run for each chain would repeat most of the work.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.placement.kernels import in_place_kernel, inner_in_place_kernel
from ryu_dcbns.placement.problem import ANY_NODE, SLACK, Floats, Ints, Problem, as_int
from ryu_dcbns.placement.routes import FIRST_FUNCTION_COLUMN, LENGTH, START, allocate_rows
from ryu_dcbns.placement.shortest_paths import compute_distances, heap_push, heap_replace_top

# A label is one step of a partial route: over a link, or (link < 0) the start, or a function placed.
_LABEL = np.dtype(
    [
        ("cost", "f8"),
        ("delay", "f8"),
        # Bit n % 64 is set for each function node and link n so far: a clear bit saves a traversal of the route.
        ("function_bits", "i8"),
        ("link_bits", "i8"),
        ("parent", "i4"),
        ("origin", "i4"),
        ("node", "i4"),
        ("link", "i4"),
        ("hops", "i4"),
    ],
    align=True,
)
_NO_LINK = -1
_NO_LABEL = -1
_INITIAL_WORKSPACE_SIZE = 1 << 15
_MAX_WORKSPACE_SIZE = 1 << 23
TIE_BREAK = 1e-6


class Beam(NamedTuple):
    """The number of chains extended to the next function, of labels that a node keeps, and of routes returned.

    With Pareto labels, a node also keeps any label with less delay or fewer links than all before it.
    """

    width: int
    labels_per_node: int
    route_count: int
    keep_pareto_labels: bool = False


class _Workspace:
    """Reused, since page faults would cost more than the search. Compiled code holds the GIL, so one is enough."""

    def __init__(self) -> None:
        self.resize(_INITIAL_WORKSPACE_SIZE)

    def resize(self, size: int) -> None:
        # Labels, and the keys and items of their heap.
        self.arrays = np.empty(size, _LABEL), np.empty(size), np.empty(size, np.int32)

    def grow_arrays(self) -> bool:
        """Return false if they have the maximum size."""
        size = len(self.arrays[0])
        if size < _MAX_WORKSPACE_SIZE:
            self.resize(4 * size)
        return size < _MAX_WORKSPACE_SIZE


workspace = _Workspace()


@lru_cache(maxsize=32)
def _get_zeros(*shape: int) -> Floats:
    """Return a shared array, which the search only reads."""
    return np.zeros(shape)


class ChainSearch:
    """Searches on one problem, sharing the distances to its destination."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._zeros = _get_zeros(len(problem.free_cpu))

    def find_cheapest(self, link_cost: Floats, node_cost: Floats | None, beam: Beam) -> Ints:
        """Return rows of routes, cheapest first. Node costs are by function and node. No cost may be negative."""
        return self._run_search(link_cost, node_cost, self._compute_remaining_costs(link_cost), beam)

    def find_shortest(self, beam: Beam) -> Ints:
        """Minimize the link count, then the delay."""
        return self._run_search(1 + TIE_BREAK * self.problem.delay_ms, None, self._remaining_hops, beam)

    def find_fastest(self, beam: Beam) -> Ints:
        """Minimize the delay. With Pareto labels and no functions, it finds a route whenever there is one."""
        return self._run_search(self.problem.delay_ms, None, self._remaining_delay, beam)

    @cached_property
    def _remaining_hops(self) -> Floats:
        return self._compute_remaining_costs(np.ones(len(self.problem.delay_ms)))

    @cached_property
    def _remaining_delay(self) -> Floats:
        return self._compute_remaining_costs(self.problem.delay_ms)

    def _compute_remaining_costs(self, link_cost: Floats) -> Floats:
        destination = self.problem.destination
        return self._zeros if destination == ANY_NODE else compute_distances(self.problem, link_cost, destination)

    def _run_search(self, link_cost: Floats, node_cost: Floats | None, remaining_cost: Floats, beam: Beam) -> Ints:
        problem = self.problem
        if node_cost is None:
            node_cost = _get_zeros(len(problem.cpu), len(problem.free_cpu))
        remaining_delay = self._remaining_delay if beam.keep_pareto_labels else self._zeros
        remaining_hops = (
            self._remaining_hops if beam.keep_pareto_labels or problem.max_links < MAX_ROUTE_LINKS else self._zeros
        )
        rows = allocate_rows(problem, beam.route_count)
        while True:
            row_count = search_chains(
                problem, link_cost, node_cost, remaining_cost, remaining_delay, remaining_hops,
                beam.width, beam.labels_per_node, beam.keep_pareto_labels, workspace.arrays, rows,
            )  # fmt: skip
            if row_count >= 0 or not workspace.grow_arrays():
                return rows[: max(row_count, 0)]


@in_place_kernel
def search_chains(
    problem: Problem,
    link_cost: Floats,
    node_cost: Floats,
    remaining_cost: Floats,
    remaining_delay: Floats,
    remaining_hops: Floats,
    width: int,
    labels_per_node: int,
    keep_pareto_labels: bool,
    arrays: tuple[Any, Floats, Ints],
    rows: Ints,
) -> int:
    """Fill `rows` and return their count, or -1 if the workspace is too small."""
    labels, keys, items = arrays
    arc_start, arc_node, arc_link = problem.arc_start, problem.arc_node, problem.arc_link
    free_mbps, free_cpu, delay_ms = problem.free_mbps, problem.free_cpu, problem.delay_ms
    node_count, function_count = len(free_cpu), len(problem.cpu)
    stage_count = function_count + (problem.destination != ANY_NODE)
    beam_size, slot_count = width + len(rows), node_count * labels_per_node
    # The other arrays are cut from the end of the heap's, since a kernel that allocates pays for reference counting.
    beam_start = len(labels) - beam_size - slot_count - 2 * node_count
    max_label_count = beam_start - 2 * node_count - len(arc_node) - beam_size
    if max_label_count <= 0:
        return -1
    slot_start, node_start = beam_start + beam_size, beam_start + beam_size + slot_count
    # The beam is a heap on negated keys, so that its worst entry is on top.
    beam_keys, beam, kept_key, kept = keys[beam_start:], items[beam_start:], keys[slot_start:], items[slot_start:]
    min_delay, min_hops = keys[node_start:], keys[node_start + node_count :]

    label_count = size = chain_count = 0
    for node in range(node_count):
        if problem.source in (ANY_NODE, node) and remaining_cost[node] < np.inf:
            label = labels[label_count]
            label.cost, label.delay, label.hops, label.function_bits, label.link_bits = 0.0, 0.0, 0, 0, 0
            label.parent, label.origin, label.node, label.link = _NO_LABEL, label_count, node, _NO_LINK
            heap_push(keys, items, size, remaining_cost[node], label_count)
            label_count, size = label_count + 1, size + 1

    for stage in range(stage_count):
        is_function_stage = stage < function_count
        target_count = len(rows) if stage == stage_count - 1 else width
        # With no source the route starts at its first function, so there is nothing to expand.
        is_expanding = stage > 0 or problem.source != ANY_NODE
        max_hops = problem.max_links - max(function_count - 1 - stage, 0)
        for slot in range(slot_count):
            kept_key[slot], kept[slot] = np.inf, _NO_LABEL
        for node in range(node_count):
            min_delay[node] = min_hops[node] = np.inf
        chain_count, cutoff = 0, np.inf

        while size and keys[0] < cutoff:
            if label_count > max_label_count:
                return -1
            key, index = keys[0], as_int(items[0])
            size -= 1
            heap_replace_top(keys, items, size, keys[size], as_int(items[size]))
            label = labels[index]
            node = label.node
            if label.link != _NO_LINK:
                is_kept = keep_pareto_labels and (label.delay < min_delay[node] or label.hops < min_hops[node])
                for slot in range(node * labels_per_node, (node + 1) * labels_per_node):
                    is_kept |= kept[slot] == index
                if not is_kept:
                    continue
                min_delay[node] = min(min_delay[node], label.delay)
                min_hops[node] = min(min_hops[node], label.hops)

            if is_function_stage:
                key += node_cost[stage, node]
                is_stage_complete = (
                    key < cutoff
                    and free_cpu[node] >= problem.cpu[stage] - SLACK
                    and (stage < function_count - 1 or problem.is_end_allowed[node])
                    and not (label.function_bits >> (node & 63) & 1 and _has_function_on(labels, index, node))
                )
            else:
                is_stage_complete = node == problem.destination
            if is_stage_complete:
                if chain_count < target_count:
                    heap_push(beam_keys, beam, chain_count, -key, index)
                    chain_count += 1
                else:
                    heap_replace_top(beam_keys, beam, chain_count, -key, index)
                if chain_count == target_count:
                    cutoff = -beam_keys[0]
            if not is_expanding or (is_stage_complete and not is_function_stage):
                continue

            origin_node = labels[label.origin].node
            for arc in range(arc_start[node], arc_start[node + 1]):
                link, neighbor = arc_link[arc], arc_node[arc]
                cost, delay, hops = label.cost + link_cost[link], label.delay + delay_ms[link], label.hops + 1
                key = cost + remaining_cost[neighbor]
                if key >= cutoff or free_mbps[link] < problem.bandwidth - SLACK or neighbor == origin_node:
                    continue
                if hops > max_hops or hops + remaining_hops[neighbor] > problem.max_links:
                    continue
                if delay + remaining_delay[neighbor] > problem.max_delay_ms:
                    continue
                # It competes with the label from its own chain if the node has one, else with the most expensive.
                replaced_slot = neighbor * labels_per_node
                for slot in range(neighbor * labels_per_node, (neighbor + 1) * labels_per_node):
                    if kept[slot] != _NO_LABEL and labels[kept[slot]].origin == label.origin:
                        replaced_slot = slot
                        break
                    if kept_key[slot] > kept_key[replaced_slot]:
                        replaced_slot = slot
                is_cheaper = key < kept_key[replaced_slot]
                if not (
                    is_cheaper or (keep_pareto_labels and (delay < min_delay[neighbor] or hops < min_hops[neighbor]))
                ):
                    continue
                if label.link_bits >> (link & 63) & 1:
                    crossings = _count_crossings(labels, index, link)
                    if free_mbps[link] < (crossings + 1) * problem.bandwidth - SLACK:
                        continue
                    cost, key = cost + crossings * link_cost[link], key + crossings * link_cost[link]
                if key < kept_key[replaced_slot]:
                    kept_key[replaced_slot], kept[replaced_slot] = key, label_count
                child = labels[label_count]
                child.cost, child.delay, child.hops = cost, delay, hops
                child.function_bits, child.link_bits = label.function_bits, label.link_bits | 1 << (link & 63)
                child.parent, child.origin, child.node, child.link = index, label.origin, neighbor, link
                heap_push(keys, items, size, key, label_count)
                label_count, size = label_count + 1, size + 1

        size = 0
        if is_function_stage:
            for chain in range(chain_count):
                label, child = labels[beam[chain]], labels[label_count]
                child.cost, child.delay, child.hops = label.cost + node_cost[stage, label.node], label.delay, label.hops
                child.function_bits, child.link_bits = label.function_bits | 1 << (label.node & 63), label.link_bits
                child.parent, child.origin, child.node, child.link = beam[chain], label_count, label.node, _NO_LINK
                beam[chain] = label_count
                heap_push(keys, items, size, -beam_keys[chain], label_count)
                label_count, size = label_count + 1, size + 1

    for row in range(chain_count - 1, -1, -1):
        index = as_int(beam[0])
        heap_replace_top(beam_keys, beam, row, beam_keys[row], as_int(beam[row]))
        rows[row, LENGTH] = labels[index].hops
        function = function_count
        while labels[index].parent != _NO_LABEL:
            label = labels[index]
            if label.link == _NO_LINK:
                function -= 1
                rows[row, FIRST_FUNCTION_COLUMN + function] = label.node
            else:
                rows[row, FIRST_FUNCTION_COLUMN + function_count + label.hops - 1] = label.link
            index = label.parent
        rows[row, START] = labels[index].node
    return chain_count


@inner_in_place_kernel
def _has_function_on(labels: Any, index: int, node: int) -> bool:
    while labels[index].parent != _NO_LABEL:
        if labels[index].link == _NO_LINK and labels[index].node == node:
            return True
        index = labels[index].parent
    return False


@inner_in_place_kernel
def _count_crossings(labels: Any, index: int, link: int) -> int:
    count = 0
    while index != _NO_LABEL:
        count += labels[index].link == link
        index = labels[index].parent
    return count
