import random
from itertools import pairwise

import networkx as nx
import pytest

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.constrained_search import find_chain_embedding


@pytest.mark.parametrize("seed", range(5))
def test_the_route_is_the_shortest_that_an_enumeration_finds(seed):
    """Each leg between `via` nodes is enumerated, with the delay bound on their sum and each direction's capacity."""
    rng = random.Random(seed)
    graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(7, 4, 0.5, seed=seed), str)
    edges = [{"source": u, "target": v, "delay_ms": rng.randint(1, 9)} for u, v in graph.edges]
    topology = Topology(Network.parse({"nodes": [{"id": node} for node in graph], "edges": edges}))
    delays = {frozenset(ends): edge["delay_ms"] for ends, edge in zip(graph.edges, edges, strict=True)}
    outcomes = set()
    for _ in range(30):
        # Each direction has room for every crossing, or only for the low rate.
        full = {ends for u, v in graph.edges for ends in ((u, v), (v, u)) if rng.random() < 0.4}
        taken = [
            {f"{u}-{v}": 95 for u, v in graph.edges if tuple(sorted((u, v), reverse=side)) in full}
            for side in (False, True)
        ]
        residual = Ledger(topology).get_residual().add_resources(ResourceVector({}, *taken), -1)
        stops, max_rtt_ms = rng.sample(sorted(graph), rng.randint(2, 4)), rng.randint(10, 60)
        usable = nx.restricted_view(graph.to_directed(), [], full)
        walks = {(0, 0)}
        for leg in pairwise(stops):
            paths = nx.all_simple_edge_paths(usable, *leg)
            costs = {(len(path), sum(delays[frozenset(ends)] for ends in path)) for path in paths}
            walks = {(links + more_links, ms + more_ms) for links, ms in walks for more_links, more_ms in costs}
        expected = min((links for links, ms in walks if 2 * ms <= max_rtt_ms), default=None)
        fields = {"source": stops[0], "via": stops[1:-1], "destination": stops[-1], "max_rtt_ms": max_rtt_ms}
        request = SliceRequest(type="embb", bandwidth_mbps=10, reverse_bandwidth_mbps=1, **fields)
        embedding = find_chain_embedding(residual, Demand(request, stops[0], stops[-1]))
        assert (embedding and len(embedding.primary_links)) == expected
        outcomes.add(expected is None)
    assert outcomes == {False, True}
