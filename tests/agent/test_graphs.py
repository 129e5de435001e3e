from dataclasses import replace

import numpy as np
import pytest

from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.features import FEATURE_NAMES
from ryu_dcbns.agent.link_health import INITIAL_HOLD_DOWN_S
from ryu_dcbns.agent.policy import Policy
from ryu_dcbns.agent.registry import POLICY_NAMES
from ryu_dcbns.model.decision import Outcome
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.placement.validation import find_constraint_violation
from tests.agent.demands import build_demand, build_site_demand, build_triangle_demand
from tests.support.placement import build_chain_demand, build_ledger, reserve

MESH = "s-t s-a a-t a-b b-t b-c c-s"
LINE = "s-a a-b b-t t-c c-d d-e e-f"


@pytest.mark.parametrize("name", POLICY_NAMES)
def test_every_policy_embeds_graphs_and_a_dry_run_changes_nothing(name):
    policy = f"{name}:length_rule=0" if name.startswith("paper") else name
    engine, reference, ledger = Engine(policy), Engine(policy), build_ledger(MESH)
    demands = [
        build_triangle_demand(lifetime_s=1),
        build_demand(endpoints=["s", "t", "b"], bandwidth_mbps=5, lifetime_s=1),
        build_site_demand(protected=True, max_rtt_ms=6),
    ]
    for now, demand in enumerate(demands):
        dry_run, decision = engine.decide(ledger, demand, now, dry_run=True), engine.decide(ledger, demand, now)
        assert dry_run.explain() == decision.explain() == reference.decide(ledger, demand, now).explain()
        assert find_constraint_violation(ledger.get_residual(), demand, decision.embedding) is None
        (chosen,) = (candidate for candidate in decision.explain() if candidate.chosen)
        assert (decision.placement, chosen.route, chosen.node_mapping) == (None, [], decision.embedding.node_mapping)
        assert chosen.link_mapping == decision.embedding.to_document()["link_mapping"]
        ledger.commit_reservation(compute_resources(demand.spec, decision.embedding))
    for empty_ledger in (build_ledger(""), build_ledger("a-b")):
        decision = engine.decide(empty_ledger, demands[0], 9)
        assert engine.explain_rejection(empty_ledger, demands[0], decision).constraint == "route"


@pytest.mark.parametrize(("policy", "expected"), [("shortest", "st"), ("widest", "sbct"), ("priced", "sat")])
def test_each_baseline_applies_its_rule_to_a_graph(policy, expected):
    ledger = build_ledger("s-t s-a:150 a-t:150 s-b:160 b-c:160 c-t:160")
    reserve(ledger, mbps={"s-t": 80})
    assert Engine(policy).decide(ledger, build_site_demand(), 0).embedding.link_mapping[0].nodes == tuple(expected)


def test_the_bandit_scores_several_candidates():
    candidates = Engine().decide(build_ledger(MESH), build_triangle_demand(), 0).explain()
    assert len({str(candidate.node_mapping) + str(candidate.link_mapping) for candidate in candidates}) > 1
    assert max(candidates, key=lambda candidate: candidate.score + candidate.uncertainty).chosen
    assert all(candidate.uncertainty > 0 for candidate in candidates)


@pytest.mark.parametrize("demand", [build_site_demand(), build_chain_demand("s", "t")])
def test_equation_6_can_be_turned_off(demand):
    engine, ledger = Engine("paper"), build_ledger(LINE)
    rejection = engine.explain_rejection(ledger, demand, engine.decide(ledger, demand, 0))
    assert (rejection.constraint, engine.strategy.get_statistics()) == ("policy", {"length_rule_refusals": 1})
    assert "mean path" in rejection.reason
    assert engine.decide(ledger, replace(demand, is_admitted=True), 0).embedding
    assert len(Engine("paper:length_rule=0").decide(ledger, demand, 0).embedding.primary_links) == 3


def test_a_user_policy_selects_among_graph_candidates():
    class Last(Policy):
        def choose(self, offer):
            return offer.candidates[-1]

        def learn(self, offer, chosen):
            selected.append(chosen)

    selected, ledger = [], build_ledger("s-a:50:2 s-b:50:2 a-b:50:2", {"s": 0})
    embedding = Engine(Last()).decide(ledger, build_triangle_demand(max_rtt_ms=5), 0).embedding
    (candidate,) = selected
    assert (candidate.node_mapping, candidate.link_mapping) == embedding[:2]
    assert (candidate.hops, candidate.rtt_ms, candidate.bottleneck_mbps, candidate.spare_cpu) == (3, 4, 50, 6)
    features = dict(zip(FEATURE_NAMES, candidate.features, strict=True))
    assert (features["embb"], features["share_of_delay_bound"], features["fullest_link"]) == pytest.approx(
        (1, 0.8, 0.2)
    )


@pytest.mark.parametrize("demand", [build_site_demand(), build_demand(endpoints=["s", "t", "x"], bandwidth_mbps=1)])
def test_a_graph_avoids_a_faulty_link_until_its_hold_down_ends(demand):
    def get_links(now):
        return engine.decide(ledger, demand, now).embedding.primary_links

    engine, ledger = Engine(), build_ledger("x-s s-t s-a a-b b-t")
    embedding = engine.decide(ledger, demand, 0).embedding
    assert "s-t" in embedding.primary_links
    engine.record_outcome(Outcome(demand.request, None, True, ("s-t", "x-s"), embedding=embedding), 1)
    assert "s-t" not in get_links(2)
    assert "s-t" in get_links(2 + INITIAL_HOLD_DOWN_S)
    assert "s-t" not in get_links(3 + INITIAL_HOLD_DOWN_S)


def create_congested_engine(blocked_mbps):
    engine, ledger = Engine(), build_ledger("s-t s-a:100:9 a-b b-t", {"a": 0, "b": 0})
    reserve(ledger, mbps={"s-t": 95, "a-b": 50})
    for now in range(60):
        engine.decide(ledger, build_site_demand(blocked_mbps if now % 2 else 1, lifetime_s=1e4), now)
    return engine, ledger


def test_a_costly_graph_is_declined_only_under_congestion():
    demand = build_site_demand(50, lifetime_s=1e5)
    engine, ledger = create_congested_engine(blocked_mbps=60)
    rejection = engine.explain_rejection(ledger, demand, engine.decide(ledger, demand, 60))
    assert (rejection.constraint, rejection.would_fit["priority"]) == ("policy", 1)
    assert all(candidate.score < 0 for candidate in rejection.candidates)
    engine, ledger = create_congested_engine(blocked_mbps=500)
    assert engine.decide(ledger, demand, 60).embedding


def test_graph_statistics_are_saved_and_checked():
    (engine, ledger), restored, demand = create_congested_engine(60), Engine(), build_site_demand(lifetime_s=5)
    restored.restore_state(state := engine.export_state())
    assert restored.decide(ledger, demand, 60).explain() == engine.decide(ledger, demand, 60).explain()
    with pytest.raises(InvalidInputError, match="graph_means"):
        restored.restore_state(state | {"graph_means": np.ones(2)})


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_a_function_is_placed_only_on_its_allowed_nodes(policy):
    ledger, engine = build_ledger("s-a a-b b-c c-d d-e e-f f-g g-h"), Engine(policy)
    for node in ("b", None):
        is_allowed = np.array([each == node for each in ledger.topology.node_ids])
        demand = replace(build_site_demand(cpu=1), allowed_nodes={"peer": is_allowed})
        decision = engine.decide(ledger, demand, 0)
        assert (decision.embedding and decision.embedding.node_mapping["peer"], decision.failure) == (node, None)
    assert "peer" in engine.explain_rejection(ledger, demand, decision).reason
