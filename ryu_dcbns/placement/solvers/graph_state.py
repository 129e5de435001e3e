"""The arrays that the compiled graph search reads and writes."""

from collections.abc import Callable
from struct import Struct
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numba import njit

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.spec import SliceSpec
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.graph_pricing import ResourcePrices
from ryu_dcbns.placement.problem import DELAY_SLACK_MS, Floats, Ints

# No host, occupant, twin or path.
NONE = -1
# The columns of `State.free`, and the metrics of `State.distances`.
FORWARD, REVERSE, TAGS = 0, 1, 2
PRICE, DELAY, HOPS = 0, 1, 2
# The slots of `State.hosts`, `State.lengths` and `State.paths`.
WORKING, ACCEPTED, FIRST_CANDIDATE = 0, 1, 2
# Distance rows cached for each metric.
_MAX_ROW_COUNT = 256
_KERNEL_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _define_record(floats: str, integers: str) -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()])


# `direction` is the column of `State.free` that traffic along the arc takes.
_ARC = np.dtype([(name, "i4") for name in ("head", "link", "opposite", "direction", "is_dead_end")])
# `load` is the mean rate that the working solution puts on the link. It costs `load * (price + slope * load)`.
_LINK = _define_record("price slope delay load penalty", "mark")
# A substrate node: what its links have free, and its label in the path search that has number `mark`.
_NODE = _define_record("out_mbps in_mbps widest_mbps exit_price cost delay", "hops arc parent mark occupant")
# A virtual node. `mbps` is the sum of its edges' mean rates.
_VERTEX = _define_record("cpu mbps", "pinned_host degree host_count")
# A virtual link or its backup, each the `twin` of the other. `max_delay` is one way.
_EDGE = _define_record("send receive max_delay mbps", "source target max_hops twin tags is_changed is_violated")
# These write the fields that come from the request and zero the rest, in less time than NumPy converts a tuple.
_pack_vertex, _pack_edge = Struct("=d8xq16x").pack, Struct("=3d8x5q16x").pack
_SCALARS = _define_record("mbps unit_price unrouted_cost max_delay max_hops", "random mark work max_length")
CANDIDATE = _define_record("price reserved_mbps max_rtt_ms bottleneck_mbps", "hop_count signature")

type Scalars = Any

_arcs_by_topology: WeakKeyDictionary[Topology, Any] = WeakKeyDictionary()


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile without reference counting, which costs more than the search: a kernel must not allocate."""
    return cast(F, njit(**_KERNEL_OPTIONS)(function))


def compile_inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a short kernel into its callers, which saves passing every array of a `State`."""
    return cast(F, njit(forceinline=True, **_KERNEL_OPTIONS)(function))


class SearchSettings(NamedTuple):
    """Prices and noise are in units of one hop of an edge of mean rate. Work is counted in arcs scanned."""

    # Constructions from scratch, before local search takes over the best.
    start_count: int = 3
    # Iteration limits: per edge until a solution is feasible, and per squared edge count after that.
    repair_iterations: float = 40.0
    improve_iterations: float = 0.12
    # The same limits on work, for a small request.
    repair_work: float = 5e5
    improve_work: float = 1e5
    # For each vertex: iterations without a feasible solution before a restart.
    restart_iterations: float = 8.0
    max_removed_count: int = 7
    host_trial_count: int = 5
    # The probability that a move starts at a violated edge, and that it only reroutes such edges.
    violation_focus: float = 0.7
    reroute_share: float = 0.2
    initial_penalty: float = 6.0
    penalty_step: float = 2.0
    temperature: float = 0.7
    noise: float = 2.0
    unplaced_noise: float = 0.3
    order_noise: float = 2.0
    # The weight of a vertex's total rate in the insertion order, against its rate to placed peers.
    rate_weight: float = 0.3
    # How much a host with little free bandwidth raises the estimate for edges to unplaced peers.
    crowding_weight: float = 2.0


class State(NamedTuple):
    arc_start: Ints
    arcs: Any
    links: Any
    free: Floats
    nodes: Any
    vertices: Any
    edges: Any
    # By vertex, the indices of its edges.
    incident: Ints
    # By vertex and node; infinite where the function cannot be.
    host_costs: Floats
    # By slot: each vertex's node, and each edge's arc count and arcs from its source.
    hosts: Ints
    lengths: Ints
    paths: Ints
    # By metric: rows of distances from a node; and each node's row, then each row's node, then the newest row.
    distances: Floats
    row_indices: Ints
    heap_keys: Floats
    heap_items: Ints
    # By node: a lower bound on the routing cost of the vertex being placed, and its rank among hosts.
    scores: Floats
    scalars: Any


def get_arcs(topology: Topology) -> Any:
    """Return the arcs of `topology` as records, in the order of `topology.arc_node`."""
    arcs = _arcs_by_topology.get(topology)
    if arcs is None:
        node_count = len(topology.node_ids)
        rank = np.argsort(sorted(range(node_count), key=topology.node_ids.__getitem__))
        arcs = _arcs_by_topology[topology] = np.empty(len(topology.arc_node), _ARC)
        arcs["head"], arcs["link"] = topology.arc_node, topology.arc_link
        arcs["direction"] = np.repeat(rank, topology.degree) > rank[topology.arc_node]
        pairs = np.argsort(topology.arc_link).reshape(-1, 2)
        arcs["opposite"][pairs] = pairs[:, ::-1]
        arcs["is_dead_end"] = topology.degree[topology.arc_node] == 1
    return arcs


def build_state(residual: Residual, demand: Demand, spec: SliceSpec, prices: ResourcePrices, slot_count: int) -> State:
    """Vertices are the functions, then the endpoints. Edges are the virtual links, then their backups.

    The search initializes the other arrays. Every endpoint must be in the topology.
    """
    topology, endpoint_nodes = residual.topology, demand.endpoint_nodes
    vertex_index = {node_id: index for index, node_id in enumerate((*spec.functions, *spec.endpoints))}
    vertices = [_pack_vertex(cpu, NONE) for cpu in spec.functions.values()]
    vertices += [_pack_vertex(0.0, topology.node_index[endpoint_nodes[node_id]]) for node_id in spec.endpoints]
    max_delays, max_hops = [np.inf] * len(spec.links), [MAX_ROUTE_LINKS] * len(spec.links)
    for (index,), max_rtt_ms, max_links in spec.path_constraints:
        if max_rtt_ms is not None:
            max_delays[index] = max_rtt_ms / 2 + DELAY_SLACK_MS
        if max_links is not None:
            max_hops[index] = min(max_links, MAX_ROUTE_LINKS)
    packed_edges = [
        _pack_edge(send, receive, max_delay, vertex_index[source], vertex_index[target[0]], hops, NONE, 1)
        for (((source, send, receive), target), _, _), max_delay, hops in zip(
            spec.links, max_delays, max_hops, strict=True
        )
    ]
    edges = np.ndarray(len(packed_edges), _EDGE, bytearray().join(packed_edges))
    if protected := [index for index, link in enumerate(spec.links) if link.protected]:
        backups = edges[protected]
        backups["twin"], edges["twin"][protected] = protected, np.arange(len(protected)) + len(edges)
        edges["tags"][protected] = 2
        edges["send"][protected] = edges["receive"][protected] = np.maximum(backups["send"], backups["receive"])
        edges = np.concatenate((edges, backups))

    node_count, link_count, edge_count = len(topology.node_ids), len(topology.link_ids), len(edges)
    row_count = min(node_count, _MAX_ROW_COUNT)
    return State(
        topology.arc_start,
        get_arcs(topology),
        np.empty(link_count, _LINK),
        np.empty((link_count, 3)),
        np.empty(node_count, _NODE),
        np.ndarray(len(vertices), _VERTEX, bytearray().join(vertices)),
        edges,
        np.empty((len(vertices), edge_count), np.int32),
        prices.host_costs.copy(),
        np.empty((slot_count, len(vertices)), np.int32),
        np.empty((slot_count, edge_count), np.int32),
        np.empty((slot_count, edge_count, min(node_count, MAX_ROUTE_LINKS)), np.int32),
        np.empty((3 * row_count, node_count)),
        np.empty((3, node_count + row_count + 1), np.int32),
        np.empty(2 * link_count + 2),
        np.empty(2 * link_count + 2, np.int32),
        np.empty((2, node_count)),
        np.zeros(1, _SCALARS),
    )
