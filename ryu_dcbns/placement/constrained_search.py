"""Routes what the compiled searches cannot express: `via`, unequal directions, and nodes or routes that must stay.

It is an A* search over (node, functions placed, `via` nodes passed) for the fewest links and then the least delay.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import Embedding, Path, Route, compute_rtt_ms
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.placement.chain_validation import find_placement_violation
from ryu_dcbns.placement.problem import DELAY_SLACK_MS, SLACK, Floats, get_usable_links
from ryu_dcbns.placement.shortest_paths import run_dijkstra
from ryu_dcbns.placement.validation import find_constraint_violation

# In links. A link off the previous route loses a tie, and costs more than any detour if that route is to be kept.
_COST_PER_MS, _NEW_LINK_COST, _KEPT_ROUTE_COST = 1e-3, 1e-9, 1e3
# What a walk has used limits how it can go on, so a state keeps some walks that a cheaper one dominates.
_MAX_DOMINATED_LABELS, _MAX_STATE_LABELS = 4, 24
# The shortest route may leave no backup. Each of this many of its links is then excluded in turn.
_MAX_TRAP_TRIALS = 8


class _Walk(NamedTuple):
    """What to find. Without a `source` it starts at its first function, and without a `target` ends at its last."""

    source: str | None
    target: str | None
    send_mbps: float
    receive_mbps: float
    max_rtt_ms: float | None
    max_links: int | None
    via: Sequence[str] = ()
    # For each function, whether each node may host it.
    function_masks: Sequence[Sequence[bool]] = ()
    # By number of functions placed: the links of the previous route, and the surcharge on any other.
    preferences: Mapping[int, tuple[Container[str], float]] = {}
    excluded_links: Container[str] = ()


class _Label(NamedTuple):
    node: int
    via_count: int
    cost: float
    delay_ms: float
    route: tuple[int, ...]
    # Twice the index of each link, plus 1 if it was crossed in its reverse direction.
    crossings: tuple[int, ...]
    function_nodes: tuple[int, ...]
    # The offsets in `route` of the last function, and of the last function or `via` node.
    segment_offset: int
    stage_offset: int


def find_chain_embedding(
    residual: Residual,
    demand: Demand,
    pins: Mapping[str, str] = {},
    previous: Embedding | None = None,
    keeps_routes: bool = True,
) -> Embedding | None:
    """Embed a chain whose functions in `pins` are on those nodes. Each backup passes its segment's `via` nodes."""
    request, spec, topology = demand.request, demand.spec, residual.topology
    masks = []
    for node_id, cores in spec.functions.items():
        mask = residual.free_cpu >= cores - SLACK
        if node_id in pins:
            mask &= np.arange(len(mask)) == topology.node_index.get(pins[node_id])
        masks.append(mask)
    if masks and demand.destination is None and demand.end_nodes is not None:
        masks[-1] &= demand.end_nodes
    router, preferences = _Router(residual, demand), {}
    for index, route in enumerate(previous.link_mapping if previous else (), demand.source is None):
        is_kept = keeps_routes and bool(pins) and router.is_usable(route)
        preferences[index] = frozenset(route.links), _KEPT_ROUTE_COST if is_kept else _NEW_LINK_COST
    rates = request.bandwidth_mbps, request.reverse_bandwidth_mbps or request.bandwidth_mbps
    bounds, lists = (request.max_rtt_ms, request.max_links), [mask.tolist() for mask in masks]
    walk = _Walk(demand.source, demand.destination, *rates, *bounds, request.via or (), lists, preferences)
    placement = router.reserve_walk(walk, request.protected)
    if placement is None or find_placement_violation(residual, demand, placement):
        return None
    embedding = placement.to_embedding(spec)
    return None if residual.find_shortfall(compute_resources(spec, embedding)) else embedding


def route_virtual_links(
    residual: Residual, demand: Demand, node_mapping: dict[str, str], previous: Embedding, keeps_routes: bool = True
) -> Embedding | None:
    """Embed a graph on `node_mapping`. With `keeps_routes`, each route of `previous` that still fits stays."""
    spec, router = demand.spec, _Router(residual, demand)
    bounds = {each.link_indices[0]: (each.max_rtt_ms, each.max_links) for each in spec.path_constraints}
    walks, placements = {}, {}
    for index, ((source, target), protected, _) in enumerate(spec.links):
        ends = node_mapping[source.node_id], node_mapping[target.node_id]
        walk = walks[index] = _Walk(*ends, source.send_mbps, source.receive_mbps, *bounds.get(index, (None, None)))
        if index < len(previous.link_mapping) and (route := previous.link_mapping[index]).links:
            backup = (Path(*previous.backups[index][:2]),) if protected and index in previous.backups else ()
            old = Placement(route.nodes, route.links, (), backup)
            if keeps_routes and protected == bool(backup) and router.reserve_placement(walk, old):
                placements[index] = old
            surcharge = _KEPT_ROUTE_COST if keeps_routes and router.is_usable(route) else _NEW_LINK_COST
            walks[index] = walk._replace(preferences={0: (route.links, surcharge)})
    for index in sorted(walks.keys() - placements.keys(), key=lambda index: (-max(walks[index][2:4]), index)):
        if (placement := router.reserve_walk(walks[index], spec.links[index].protected)) is None:
            return None
        placements[index] = placement
    ordered = [placements[index] for index in walks]
    backups = {index: each.backup[0] for index, each in enumerate(ordered) if each.backup}
    embedding = Embedding(node_mapping, tuple([Path(each.route, each.route_links) for each in ordered]), backups)
    return None if find_constraint_violation(residual, demand, embedding) else embedding


class _Router:
    """Keeps count of the bandwidth that one embedding's routes have taken."""

    def __init__(self, residual: Residual, demand: Demand) -> None:
        self._topology = residual.topology
        self._is_usable = get_usable_links(residual, demand)
        # Indexed as `_Label.crossings`.
        free_mbps = np.where(self._is_usable, (residual.forward_mbps, residual.reverse_mbps), -1.0)
        self._free_mbps: list[float] = free_mbps.T.ravel().tolist()

    def is_usable(self, route: Route) -> bool:
        link_index = self._topology.link_index
        return all(link in link_index and self._is_usable[link_index[link]] for link in route.links)

    def reserve_placement(self, walk: _Walk, placement: Placement) -> bool:
        """Reserve a route without functions and its backup, if they still satisfy `walk`."""
        primary, free_mbps = Path(placement.route, placement.route_links), self._free_mbps.copy()
        for path in (primary, *placement.backup):
            if not (
                (path.nodes[0], path.nodes[-1]) == walk[:2]
                and self.is_usable(path)
                and (walk.max_links is None or len(path.links) <= walk.max_links)
                and (walk.max_rtt_ms is None or compute_rtt_ms(self._topology, path.links) <= walk.max_rtt_ms + SLACK)
                and self._reserve_path(_widen_rates(walk) if placement.backup and path is primary else walk, path)
            ):
                self._free_mbps = free_mbps
                return False
        return True

    def reserve_walk(self, walk: _Walk, is_protected: bool) -> Placement | None:
        primary_walk, free_mbps = _widen_rates(walk) if is_protected else walk, self._free_mbps
        if (shortest := self._find_walk(primary_walk)) is None:
            return None
        detours = (
            self._find_walk(primary_walk._replace(excluded_links=(link,)))
            for link in shortest.route_links[:_MAX_TRAP_TRIALS]
        )
        for placement in filter(None, itertools.chain((shortest,), detours)):
            self._free_mbps = free_mbps.copy()
            self._reserve_path(primary_walk, Path(placement.route, placement.route_links))
            if not is_protected:
                return placement
            backups = tuple(self._reserve_backups(walk, placement))
            if len(backups) == len(placement.split_segments()):
                return Placement(placement.route, placement.route_links, placement.function_nodes, backups)
        return None

    def _reserve_backups(self, walk: _Walk, placement: Placement) -> Iterator[Path]:
        """Yield the backup of each segment, up to the first that has none."""
        remaining_via, rtt_ms = list(walk.via), compute_rtt_ms(self._topology, placement.route_links)
        for nodes, links in placement.split_segments():
            via = []
            for node in nodes:
                while remaining_via[:1] == [node]:
                    via.append(remaining_via.pop(0))
            max_rtt_ms, max_links = walk.max_rtt_ms, walk.max_links
            if max_rtt_ms is not None:
                max_rtt_ms -= rtt_ms - compute_rtt_ms(self._topology, links)
            if max_links is not None:
                max_links -= len(placement.route_links) - len(links)
            rates = walk.send_mbps, walk.receive_mbps
            found = self._find_walk(_Walk(nodes[0], nodes[-1], *rates, max_rtt_ms, max_links, via, (), {}, links))
            if found is None:
                return
            self._reserve_path(walk, backup := Path(found.route, found.route_links))
            yield backup

    def _reserve_path(self, walk: _Walk, path: Path) -> bool:
        """Return whether it fitted."""
        free_mbps, fits = self._free_mbps, True
        for link, (tail, head) in zip(path.links, itertools.pairwise(path.nodes), strict=True):
            crossing = 2 * self._topology.link_index[link] + (tail > head)
            free_mbps[crossing] -= walk.send_mbps
            free_mbps[crossing ^ 1] -= walk.receive_mbps
            fits &= min(free_mbps[crossing], free_mbps[crossing ^ 1]) >= -SLACK
        return fits

    def _compute_lower_bounds(self, walk: _Walk, link_cost: Floats) -> list[list[float]]:
        """Return, by number of `via` nodes passed and by node, the least cost of the rest of `walk`."""
        topology, node_count = self._topology, len(self._topology.node_ids)
        graph = topology.arc_start, topology.arc_node, topology.arc_link, link_cost.take(topology.arc_link)
        rows, is_usable = [np.zeros(node_count)], self._is_usable.astype(np.float64)
        for node in reversed((*walk.via, walk.target)):
            if node is None:
                rows.append(rows[0])
                continue
            root = topology.node_index[node]
            rows.append(run_dijkstra(*graph, is_usable, 1.0, root, np.inf, node_count)[0] + rows[-1][root])
        return [row.tolist() for row in rows[:0:-1]]

    def _find_walk(self, walk: _Walk) -> Placement | None:
        topology, masks = self._topology, walk.function_masks
        if any(node not in topology.node_index for node in (*walk.via, *filter(None, walk[:2]))):
            return None
        via, target = [topology.node_index[node] for node in walk.via], topology.node_index.get(walk.target or "")
        max_delay_ms = math.inf if walk.max_rtt_ms is None else walk.max_rtt_ms / 2 + DELAY_SLACK_MS
        max_links = min(MAX_ROUTE_LINKS, MAX_ROUTE_LINKS if walk.max_links is None else walk.max_links)
        min_costs = self._compute_lower_bounds(walk, 1 + _COST_PER_MS * topology.delay_ms)
        min_delays = None if walk.max_rtt_ms is None else self._compute_lower_bounds(walk, topology.delay_ms.copy())
        heap: list[tuple[float, int, _Label]] = []
        # Of equal costs the newest label is first, so that the search goes deep.
        serial_numbers = itertools.count(0, -1)

        def push_label(label: _Label) -> None:
            while label.via_count < len(via) and via[label.via_count] == label.node:
                label = label._replace(via_count=label.via_count + 1, stage_offset=len(label.crossings))
            min_delay_ms = label.delay_ms + (min_delays[label.via_count][label.node] if min_delays else 0.0)
            estimate = label.cost + min_costs[label.via_count][label.node]
            if estimate < math.inf and min_delay_ms <= max_delay_ms and len(label.crossings) <= max_links:
                heapq.heappush(heap, (round(estimate, 11), next(serial_numbers), label))

        for node in [topology.node_index[walk.source]] if walk.source else np.flatnonzero(masks[0]).tolist():
            push_label(_Label(node, 0, 0.0, 0.0, (node,), (), () if walk.source else (node,), 0, 0))
        settled: defaultdict[tuple[int, int, int], list[_Label]] = defaultdict(list)
        while heap:
            label = heapq.heappop(heap)[2]
            node, placed_count, is_past_via = label.node, len(label.function_nodes), label.via_count == len(via)
            if placed_count == len(masks) and (target is None or node == target) and is_past_via:
                return self._build_placement(label)
            others = settled[node, placed_count, label.via_count]
            if (target is None and placed_count == len(masks)) or _is_dominated(walk, label, others):
                continue
            others.append(label)
            for successor in self._iterate_crossings(walk, label):
                push_label(successor)
            # `Placement` puts a function at its segment's first visit to its node.
            is_free = node not in label.function_nodes and node not in label.route[label.segment_offset : -1]
            if is_free and placed_count < len(masks) and masks[placed_count][node]:
                offset, nodes = len(label.crossings), (*label.function_nodes, node)
                push_label(label._replace(function_nodes=nodes, segment_offset=offset, stage_offset=offset))
        return None

    def _iterate_crossings(self, walk: _Walk, label: _Label) -> Iterator[_Label]:
        topology, free_mbps, node = self._topology, self._free_mbps, label.node
        preferred_links, surcharge = walk.preferences.get(len(label.function_nodes), ((), 0.0))
        arcs, visited = slice(*topology.arc_start[node : node + 2].tolist()), label.route[label.stage_offset :]
        for head, link in zip(topology.arc_node[arcs].tolist(), topology.arc_link[arcs].tolist(), strict=True):
            if head in visited or (link_id := topology.link_ids[link]) in walk.excluded_links:
                continue
            crossing = 2 * link + (topology.node_ids[node] > topology.node_ids[head])
            along, against = label.crossings.count(crossing) + 1, label.crossings.count(crossing ^ 1)
            if (
                along * walk.send_mbps + against * walk.receive_mbps <= free_mbps[crossing] + SLACK
                and along * walk.receive_mbps + against * walk.send_mbps <= free_mbps[crossing ^ 1] + SLACK
            ):
                delay_ms = topology.delay_ms.item(link)
                cost = label.cost + 1 + _COST_PER_MS * delay_ms + surcharge * (link_id not in preferred_links)
                route, crossings = (*label.route, head), (*label.crossings, crossing)
                yield _Label(head, label.via_count, cost, label.delay_ms + delay_ms, route, crossings, *label[6:])

    def _build_placement(self, label: _Label) -> Placement:
        get_node, link_ids = self._topology.node_ids.__getitem__, self._topology.link_ids
        links = tuple([link_ids[crossing // 2] for crossing in label.crossings])
        return Placement(tuple(map(get_node, label.route)), links, tuple(map(get_node, label.function_nodes)))


def _is_dominated(walk: _Walk, label: _Label, cheaper_labels: Collection[_Label]) -> bool:
    dominating_count = sum(
        (walk.max_rtt_ms is None or other.delay_ms <= label.delay_ms)
        and (walk.max_links is None or len(other.crossings) <= len(label.crossings))
        for other in cheaper_labels
    )
    limit = _MAX_DOMINATED_LABELS if walk.via or walk.function_masks else 1
    return dominating_count >= limit or len(cheaper_labels) >= _MAX_STATE_LABELS


def _widen_rates(walk: _Walk) -> _Walk:
    """A protected primary route carries turned-back packets against their direction, so it takes the higher rate."""
    mbps = max(walk.send_mbps, walk.receive_mbps)
    return walk._replace(send_mbps=mbps, receive_mbps=mbps)
