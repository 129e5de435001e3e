from random import Random

import networkx as nx
import numpy as np
import pytest

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.model.embedding import Path
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.placement import chain_search
from ryu_dcbns.placement.chain_search import Beam, ChainSearch
from ryu_dcbns.placement.chain_validation import find_placement_violation
from ryu_dcbns.placement.edmonds_karp import find_viable_chains
from ryu_dcbns.placement.problem import build_problem
from ryu_dcbns.placement.routes import Routes
from tests.support.placement import (
    build_chain_demand,
    build_ledger,
    build_multigraph,
    count_placed_requests,
    generate_demand,
    generate_ledger,
)


def list_placements(ledger, problem, rows):
    routes = Routes.merge_results(problem, [("", rows)])
    return [routes.build_placement(ledger.topology, index) for index in range(len(routes))]


def test_every_search_returns_only_valid_routes():
    random, checked_count = Random(1), 0
    for _ in range(1500):
        ledger = generate_ledger(random, 14, density=2.2)
        is_end_allowed = np.array([random.random() < 0.7 for _ in ledger.get_residual().free_cpu])
        demand = generate_demand(random, ledger, end_nodes=is_end_allowed, avoid=ledger.topology.link_ids[:1])
        problem = build_problem(ledger.get_residual(), demand)
        search, beam = ChainSearch(problem), Beam(random.randint(1, 9), random.randint(1, 3), 4, random.random() < 0.5)
        scores = np.array([random.random() for _ in ledger.get_residual().free_cpu])
        for rows in (
            search.find_shortest(beam),
            search.find_fastest(beam),
            find_viable_chains(problem, scores, 4, 3, 99, 9),
        ):
            for placement in list_placements(ledger, problem, rows):
                assert find_placement_violation(ledger.get_residual(), demand, placement) is None
                checked_count += 1
    assert checked_count > 3000


def test_it_finds_99_in_100_of_what_an_exact_solver_finds():
    assert count_placed_requests(Random(2), 300, max_node_count=9, max_function_count=4) >= 297


@pytest.mark.parametrize("policy", ["dcb", "paper", "shortest", "widest", "priced"])
def test_an_admitted_connection_is_placed_exactly_when_a_route_exists(policy):
    random, engine = Random(3), Engine(policy)
    for _ in range(300):
        ledger = generate_ledger(random, 9, density=2.2)
        topology, graph = ledger.topology, build_multigraph(ledger.topology, 10)
        rtt, max_links = random.randint(0, 8), random.randint(1, 4)
        paths = nx.all_simple_edge_paths(graph, 0, 1, max_links)
        exists = any(2 * sum(topology.delay_ms[link] for *_, link in path) <= rtt + 1e-9 for path in paths)
        demand = build_chain_demand("n0", "n1", max_rtt_ms=rtt, max_links=max_links, is_admitted=True)
        assert (engine.decide(ledger, demand, 0).placement is not None) == exists


def test_the_route_that_is_neither_shortest_nor_fastest():
    ledger = build_ledger("s-m:100:9 s-a:100:2 a-m:100:2 s-b:100:0.1 b-c:100:0.1 c-m:100:0.1 m-x x-t m-t:100:20")
    placement = Engine().decide(ledger, build_chain_demand("s", "t", max_rtt_ms=12, max_links=4), 0).placement
    assert placement.route == ("s", "a", "m", "x", "t")


def test_a_link_crossed_twice_is_reserved_twice():
    demand = build_chain_demand("a", "a", cpu=[20], bandwidth_mbps=30)
    assert Engine().decide(build_ledger("a-b:60", {"b": 20}), demand, 0).placement.route == ("a", "b", "a")
    assert Engine().decide(build_ledger("a-b:59", {"b": 20}), demand, 0).placement is None
    parallel = Engine().decide(build_ledger("a-b:59 a-b:59", {"b": 20}), demand, 0).placement
    assert sorted(parallel.route_links) == ["a-b", "a-b~2"]


def test_a_route_has_at_most_255_links():
    ledger = build_ledger(" ".join(f"n{n}-n{n + 1}" for n in range(256)))
    assert len(Engine().decide(ledger, build_chain_demand("n0", "n255"), 0).placement.route_links) == 255
    assert Engine().decide(ledger, build_chain_demand("n0", "n256"), 0).placement is None


def test_the_workspace_grows_when_it_is_too_small():
    ledger = build_ledger("a-b b-c c-d d-a a-c")
    search = ChainSearch(build_problem(ledger.get_residual(), build_chain_demand("a", cpu=[1, 1, 1])))
    expected = search.find_shortest(Beam(8, 2, 4))
    chain_search.workspace.resize(4)
    assert np.array_equal(search.find_shortest(Beam(8, 2, 4)), expected)
    assert len(expected) == 4


def test_algorithm_2_keeps_the_widest_augmenting_path_within_the_bounds():
    ledger = build_ledger("s-t:20 s-a:50 a-t:50 s-b:90 b-c:90 c-t:90")

    def find_route(segment_links, **bounds):
        problem = build_problem(ledger.get_residual(), build_chain_demand("s", "t", **bounds))
        return "".join(
            list_placements(ledger, problem, find_viable_chains(problem, np.zeros(5), 1, segment_links, 9, 9))[0].route
        )

    assert [find_route(1), find_route(2), find_route(3), find_route(3, max_rtt_ms=5)] == ["st", "sat", "sbct", "sat"]


@pytest.mark.parametrize(
    ("placement", "fields", "expected_text"),
    [
        (Placement(("a", "c"), ("a-b",), ("c",)), {}, "does not follow"),
        (Placement(("a", "c"), ("gone",), ("c",)), {}, "does not follow"),
        (Placement(("b", "c"), ("b-c",), ("c",)), {}, "endpoints"),
        (Placement(("a", "c"), ("a-c",), ("c", "c")), {"cpu": [1, 1]}, "of its own"),
        (Placement(("a", "c"), ("a-c",), ("c", "a")), {"cpu": [1, 1]}, "in order"),
        (Placement(("a", "c"), ("a-c",), ("c",)), {"max_rtt_ms": 1.9}, "over the bound"),
        (Placement(("a", "c"), ("a-c",), ("c",)), {"max_links": 0}, "too long"),
        (Placement(("a", "c"), ("a-c",), ("c",)), {"avoid": ["a-c"]}, "must avoid"),
        (Placement(("a", "c"), ("a-c",), ("c",)), {"end_nodes": np.array([True, True, False])}, "cannot end"),
        (Placement(("a", "c"), ("a-c",), ("c",)), {"protected": True}, "backup"),
        (Placement(("a", "c"), ("a-c",), ("c",), (Path(("a", "c"), ("a-c",)),)), {"protected": True}, "backup"),
        (
            Placement(("a", "c"), ("a-c",), ("c",), (Path(("a", "b", "c"), ("a-b", "b-c")),)),
            {"protected": True, "max_links": 1},
            "too long",
        ),
    ],
)
def test_the_verifier_names_each_violation(placement, fields, expected_text):
    assert expected_text in find_placement_violation(
        build_ledger("a-b b-c a-c").get_residual(), build_chain_demand("a", **{"cpu": [1]} | fields), placement
    )
