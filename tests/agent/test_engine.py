import io
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.learning_curve import MAX_POINTS, LearningCurve
from ryu_dcbns.agent.policy import MAX_CANDIDATES
from ryu_dcbns.agent.registry import POLICY_NAMES
from ryu_dcbns.formats.generators import generate_network, generate_workload
from ryu_dcbns.model.decision import Demand, Outcome
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.viability import Centrality
from ryu_dcbns.simulation.simulator import Simulator
from tests.support.placement import (
    build_chain_demand,
    build_ledger,
    generate_demand,
    generate_ledger,
    reserve_placement,
)


def run_simulation(policy="dcb", count=300, **options):
    simulator = Simulator(*generate_workload("mixed", 30, count, 2.0, 1), policy, **options)
    while not simulator.done:
        simulator.step()
    return simulator


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_a_dry_run_predicts_the_decision_and_changes_nothing(policy):
    random, engine, reference, accepted_count = Random(1), Engine(policy), Engine(policy), 0
    # The solvers are much slower than the compiled searches.
    request_count = 60 if policy in ("grc", "milp") else 300
    for now in range(request_count):
        if now % 6 == 0:
            ledger = generate_ledger(random, 12, density=2.5)
        demand = generate_demand(random, ledger, protected=random.random() < 0.1, lifetime_s=random.choice((None, 3)))
        dry_run_decision = engine.decide(ledger, demand, now, dry_run=True)
        decision = engine.decide(ledger, demand, now)
        assert dry_run_decision.explain() == decision.explain() == reference.decide(ledger, demand, now).explain()
        assert decision.failure is None
        assert len(decision.explain()) <= MAX_CANDIDATES
        assert all(np.isfinite([each.score, each.uncertainty]).all() for each in decision.explain())
        if decision.placement:
            reserve_placement(ledger, demand.request, decision.placement)
            accepted_count += 1
    assert accepted_count > request_count / 10


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_networks_without_nodes_links_or_capacity(policy):
    engine = Engine(policy)
    for ledger in (build_ledger(""), build_ledger("", {"a": 0}, lone="a"), build_ledger("a-b:0:0", {"a": 0, "b": 0})):
        engine.refresh_centrality(ledger)
        for demand in (build_chain_demand(cpu=[1]), build_chain_demand("a", "b"), build_chain_demand("a", cpu=[0, 0])):
            decision = engine.decide(ledger, demand, 0)
            assert (decision.placement, decision.declined) == (None, False)
            assert engine.explain_rejection(ledger, demand, decision).reason
    assert engine.decide(ledger, build_chain_demand("a", cpu=[0]), 0).placement.route == ("a",)
    assert engine.decide(ledger, build_chain_demand("b", "b"), 0).placement.route == ("b",)
    Engine(policy).restore_state(engine.export_state())


def test_frozen_decisions_do_not_depend_on_the_clock():
    network, requests = generate_workload("mixed", 30, 300, 2.0, 1)
    ledger, early, late = Ledger(Topology(network)), Engine(learning=False), Engine(learning=False)
    for request in requests:
        demand = Demand(request, request.source, request.destination)
        decision = early.decide(ledger, demand, request.arrival_s)
        assert decision.explain() == late.decide(ledger, demand, 1.8e9 + request.arrival_s / 50).explain()
        if decision.placement:
            reserve_placement(ledger, request, decision.placement)
            late.record_outcome(Outcome(request, decision.placement, True, decision.placement.route_links), 1.8e9)


def test_an_explanation_outlives_the_topology():
    ledger = build_ledger("a-b b-c a-c")
    decision = Engine().decide(ledger, build_chain_demand("a", cpu=[1, 1]), 0)
    ledger.set_topology(build_ledger("x-y").topology)
    (chosen,) = (candidate for candidate in decision.explain() if candidate.chosen)
    assert (tuple(chosen.route), chosen.rtt_ms) == (decision.placement.route, 2)
    assert chosen.uncertainty > 0


def test_a_decision_on_a_changed_network_does_not_wait_for_betweenness(monkeypatch):
    network, engine, measured_topologies = generate_network("mixed", 400), Engine(), []
    ledger = Ledger(Topology(network))
    engine.refresh_centrality(ledger)
    measure_in_steps = Centrality.measure_in_steps
    monkeypatch.setattr(
        Centrality,
        "measure_in_steps",
        lambda topology: measured_topologies.append(topology) or measure_in_steps(topology),
    )
    ledger.set_topology(Topology(type(network)(nodes=network.nodes[::-1], edges=network.edges[1:])))
    assert engine.decide(ledger, build_chain_demand("a1", cpu=[1, 1]), 0).placement
    assert not measured_topologies
    done = [engine.refresh_centrality(ledger) for _ in range(20)]
    assert 3 < done.index(True) == done.count(False)
    assert measured_topologies == [ledger.topology]


@pytest.mark.parametrize("policy", ["dcb", "paper"])
def test_saved_learning_gives_the_same_decisions(policy):
    simulator, file = run_simulation(policy), io.BytesIO()
    np.savez(file, **simulator.engine.export_state())
    file.seek(0)
    restored = Engine(policy)
    restored.restore_state(dict(np.load(file, allow_pickle=False)))

    def compute_scores(engine):
        decision = engine.decide(
            simulator.ledger, build_chain_demand("a1", cpu=[1, 1], bandwidth_mbps=1), 999, dry_run=True
        )
        return [candidate.score for candidate in decision.explain()]

    assert compute_scores(restored) == pytest.approx(compute_scores(simulator.engine), rel=1e-9)
    assert compute_scores(restored) != compute_scores(Engine(policy))
    assert restored.get_learning_curve() == simulator.engine.get_learning_curve()


def test_an_incompatible_state_is_rejected_and_changes_nothing():
    state, engine = run_simulation().engine.export_state(), Engine()
    before = engine.export_state()
    # The learning that release 0.1.0 saved has no contexts.
    required = state.keys() - {"chain_context", "graph_context"}
    corrupt_states = [{name: array for name, array in state.items() if name != missing} for missing in required]
    corrupt_states += [state | {name: np.ones((3, 5, 2))} for name in state]
    corrupt_states += [
        state | {"version": np.array(99)},
        state | {"head": state["head"] * np.nan},
        Engine("paper").export_state(),
    ]
    for each in corrupt_states:
        with pytest.raises(InvalidInputError, match="does not fit"):
            engine.restore_state(each)
    assert all(np.array_equal(array, before[name]) for name, array in engine.export_state().items())


def test_an_admitted_slice_is_not_counted_as_an_arrival():
    engine = Engine()
    assert engine.decide(build_ledger("a-b"), replace(build_chain_demand("a", "b"), is_admitted=True), 0).placement
    assert engine.get_learning_curve() == []


def test_the_learning_curve_stays_bounded_and_counts_everything():
    curve = LearningCurve()
    for index in range(20_001):
        curve.add_decision(2.0, 0.5, index % 4 > 0)
    rows = curve.to_rows()
    assert MAX_POINTS / 2 <= len(rows) <= MAX_POINTS
    assert rows[-1]["decisions"] == 20_001
    assert rows[3] == {"decisions": 640, "reward": 2.0, "error": 0.5, "acceptance": 0.75}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("nonesuch", "paper-thompson"),
        ("paper:z=1", "it has x, y, c"),
        ("paper:x=many", "should be a number"),
        ("dcb:weights=/no/such.npz", "cannot read"),
        (f"dcb:weights={__file__}", "not a weights file"),
    ],
)
def test_an_invalid_policy_gets_a_specific_error(policy, expected):
    with pytest.raises(InvalidInputError, match=expected):
        Engine(policy)


def test_deciding_imports_no_heavy_library():
    script = "import sys; from ryu_dcbns.agent.engine import Engine; Engine().warm_up(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numba" in loaded
    assert not loaded & {"torch", "networkx", "scipy.optimize", "scipy.stats"}
