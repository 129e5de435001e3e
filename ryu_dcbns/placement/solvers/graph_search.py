"""The entry point of the built-in solver for graph and multipoint requests."""

from functools import partial

import numpy as np

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import Embedding, Path
from ryu_dcbns.model.ledger import Ledger, Residual
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import SliceSpec
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.graph_candidate import GraphCandidate, measure_embedding
from ryu_dcbns.placement.graph_pricing import ResourcePrices, compute_prices
from ryu_dcbns.placement.problem import Ints
from ryu_dcbns.placement.solvers.graph_local_search import run_search
from ryu_dcbns.placement.solvers.graph_state import (
    CANDIDATE,
    FIRST_CANDIDATE,
    SearchSettings,
    build_state,
)
from ryu_dcbns.placement.solvers.tree_search import find_tree_embeddings

DEFAULT_SETTINGS = SearchSettings()
# For callers that only ask whether a request fits, many times over. The default search finds whatever this does.
PROBE_SETTINGS = SearchSettings(repair_work=3e4, improve_work=0.0)
# The bound that ranks hosts ignores that a backup is disjoint, so local search has more to gain for a protected slice.
_PROTECTED_ITERATION_FACTOR = 8


def find_graph_embeddings(
    residual: Residual,
    demand: Demand,
    *,
    count: int = 4,
    prices: ResourcePrices | None = None,
    settings: SearchSettings = DEFAULT_SETTINGS,
) -> list[GraphCandidate]:
    """Return up to `count` distinct embeddings of a graph or multipoint request, cheapest first.

    The result depends only on the arguments. `prices` defaults to `compute_prices(residual, demand)`.
    """
    topology, spec = residual.topology, demand.spec
    if not topology.node_ids or not all(node in topology.node_index for node in demand.endpoint_nodes.values()):
        return []
    prices = prices or compute_prices(residual, demand)
    if spec.is_multipoint:
        embeddings = find_tree_embeddings(residual, demand, prices.link_prices)
        candidates = [measure_embedding(residual, spec, embedding, prices) for embedding in embeddings]
        return sorted(candidates, key=lambda candidate: candidate.price)[:count]

    if spec.request.protected:
        settings = settings._replace(improve_iterations=_PROTECTED_ITERATION_FACTOR * settings.improve_iterations)
    state = build_state(residual, demand, spec, prices, FIRST_CANDIDATE + count)
    free = residual.forward_mbps, residual.reverse_mbps, residual.free_tags
    records = np.empty(count, CANDIDATE)
    run_search(state, settings, np.array((*free, prices.link_prices, prices.link_slopes, topology.delay_ms)), records)
    found = sorted([(*record, slot) for slot, record in enumerate(records.tolist()) if record[0] < np.inf])
    # A copy, so that a candidate does not keep the search's arrays alive.
    paths = state.paths[:, :, : state.scalars[0]["max_length"]].copy()
    build = partial(_build_embedding, topology, spec, state.hosts, state.lengths, paths)
    return [GraphCandidate._make((*values, partial(build, FIRST_CANDIDATE + slot))) for *values, _, slot in found]


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    nodes, edges = [{"id": name} for name in "abc"], [{"source": a, "target": b} for a, b in ("ab", "bc", "ca")]
    residual = Ledger(Topology(Network.parse({"nodes": nodes, "edges": edges}))).get_residual()
    for endpoints in (["a", "b"], ["a", "b", "c"]):
        request = SliceRequest.parse({"type": "embb", "endpoints": endpoints, "bandwidth_mbps": 1})
        find_graph_embeddings(residual, Demand(request, None, None))


def _build_embedding(
    topology: Topology, spec: SliceSpec, hosts: Ints, lengths: Ints, paths: Ints, slot: int
) -> Embedding:
    node_ids, link_ids = topology.node_ids, topology.link_ids
    get_head, get_link = topology.arc_node.item, topology.arc_link.item
    nodes = [node_ids[host] for host in hosts[slot].tolist()]
    node_mapping = dict(zip((*spec.functions, *spec.endpoints), nodes, strict=True))
    protected = [index for index, link in enumerate(spec.links) if link.protected]
    virtual_links = (*spec.links, *[spec.links[index] for index in protected])
    routes = []
    for link, length, arcs in zip(virtual_links, lengths[slot].tolist(), paths[slot].tolist(), strict=True):
        path_nodes, path_links = [node_mapping[link.members[0].node_id]], []
        for arc in arcs[:length]:
            path_nodes.append(node_ids[get_head(arc)])
            path_links.append(link_ids[get_link(arc)])
        routes.append(Path(tuple(path_nodes), tuple(path_links)))
    backups = {index: path for index, path in zip(protected, routes[len(spec.links) :], strict=True) if path.links}
    return Embedding(node_mapping, tuple(routes[: len(spec.links)]), backups)
