import json
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from ryu_dcbns.agent.registry import POLICY_NAMES
from ryu_dcbns.agent.weights import load_weights
from ryu_dcbns.cli import dcbns
from ryu_dcbns.formats import write_network, write_trace
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.simulation import price_fitting, setting_fitting
from ryu_dcbns.simulation.faults import Faults, LossyLinks
from ryu_dcbns.simulation.simulator import Simulator, simulate
from tests.support.placement import build_chain_demand, build_network
from tests.support.replay_check import check_decisions


def make_request(arrival_s=None, **fields):
    return build_chain_demand("a", "b", arrival_s=arrival_s, **{"bandwidth_mbps": 60} | fields).request


def list_accepted(report):
    return [record.accepted for record in report.records]


@pytest.fixture
def simulate_arguments(tmp_path):
    network, requests = generate_workload("mixed", 30, 300, 2.0, 5)
    write_network(network, tmp_path / "network.json")
    write_trace(requests, tmp_path / "requests.jsonl")
    return ["simulate", "--network", str(tmp_path / "network.json"), "--requests", str(tmp_path / "requests.jsonl")]


def test_a_slice_expires_before_a_simultaneous_arrival():
    requests = [
        make_request(0.1, lifetime_s=0.2),
        make_request(0.2, lifetime_s=1),
        make_request(0.3, lifetime_s=0.8, type="mmtc"),
    ]
    report = simulate(build_network("a-b"), requests)
    summary = report.summary()
    assert list_accepted(report) == [True, False, True]
    assert (summary["acceptance"], summary["revenue_share"]) == pytest.approx((2 / 3, 0.5))
    assert [summary["by_type"][name]["acceptance"] for name in ("embb", "mmtc")] == [0.5, 1]
    assert [summary["by_state"][state]["requests"] for state in "13"] == [2, 1]


def test_requests_may_name_hosts_and_omit_id_time_and_lifetime():
    hosts = [{"id": "h1", "node": "a", "ip": "10.0.0.1"}, {"id": "h2", "node": "b", "mac": "aa:00:00:00:00:02"}]
    network = Network.parse(build_network("a-b").model_dump() | {"hosts": hosts})
    requests = [
        build_chain_demand("10.0.0.1", "h2", id="r1").request,
        build_chain_demand("h1", "AA:00:00:00:00:02", direct=False).request,
    ]
    records = simulate(network, requests).records
    assert [(record.id, record.placement.route) for record in records] == [("r1", ("a", "b")), ("r1'", ("a", "b"))]
    with pytest.raises(InvalidInputError, match=r"request r0: source 'H1' is no node or host.*'h1'"):
        simulate(network, [build_chain_demand("H1", "b").request])
    with pytest.raises(InvalidInputError, match="before the previous request"):
        simulate(network, [make_request(2), make_request(1)])


def test_max_concurrent_rejects_requests():
    report = simulate(
        build_network("a-b"), [make_request(n, bandwidth_mbps=1, lifetime_s=2.5) for n in range(4)], max_concurrent=2
    )
    assert [record.capped for record in report.records] == [False, False, True, False]
    assert list_accepted(report) == [True, True, False, True]


def test_a_preempted_slice_has_no_revenue_until_it_is_placed_again():
    requests = [
        make_request(0, lifetime_s=8),
        make_request(1, priority=1),
        make_request(2, priority=1, preempt=True, lifetime_s=1),
        make_request(9),
    ]
    report = simulate(build_network("a-b"), requests)
    assert list_accepted(report) == [True, False, True, True]
    assert (report.records[0].revenue_served, report.summary()["evicted"]) == (420, 1)


def test_apply_action_matches_an_equivalent_policy():
    class Last:
        def choose(self, offer):
            return offer.candidates[-1]

    workload = generate_workload("mixed", 30, 200, 2.0, 3)
    simulator = Simulator(*workload)
    while not simulator.done:
        count = len(simulator.get_offer().candidates)
        with pytest.raises(InvalidInputError, match="no candidate"):
            simulator.apply_action(count)
        simulator.apply_action(count - 1 if count else None)
    assert [each.placement for each in simulator.records] == [
        each.placement for each in simulate(*workload, Last()).records
    ]


@pytest.mark.parametrize("policy", ["dcb", "random", "paper-thompson"])
def test_the_same_seed_gives_the_same_decisions(policy):
    workload = generate_workload("mixed", 60, 200, 1.0, 3)
    runs = [[each.placement for each in simulate(*workload, policy, seed).records] for seed in (1, 1, 2)]
    assert runs[0] == runs[1]
    assert policy != "random" or runs[0] != runs[2]


def test_lossy_links_change_but_their_count_is_constant():
    links = LossyLinks(Faults(0.1, 50), [str(number) for number in range(100)], 0)
    first = set(links.link_ids)
    links.advance_to(500)
    assert len(first) == len(links.link_ids) == 10
    assert len(first & links.link_ids) < 5


def test_dcb_learns_from_outcomes_to_avoid_lossy_links():
    workload = generate_workload("mixed", 60, 700, 0.4, 6)
    unreported, reported, remediated = (
        simulate(*workload, faults=Faults(heal=heal, report=report)).summary()
        for heal, report in ((False, False), (False, True), (True, True))
    )
    assert (
        remediated["violated_slice_seconds"]
        < reported["violated_slice_seconds"]
        < unreported["violated_slice_seconds"] / 2
    )
    assert remediated["moves"] > 0 == reported["moves"]


@pytest.mark.parametrize("policy", POLICY_NAMES)
def test_decisions_and_metrics_match_an_independent_replay(simulate_arguments, tmp_path, policy):
    if policy == "milp":
        network, requests = generate_workload("mixed", 8, 30, 20.0, 5)
        write_network(network, tmp_path / "network.json")
        write_trace(requests, tmp_path / "requests.jsonl")
    result = CliRunner().invoke(
        dcbns, [*simulate_arguments, "--policy", policy, "--decisions", str(tmp_path / "decisions.jsonl"), "--json"]
    )
    requests, decisions = (
        list(map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines()))
        for name in ("requests", "decisions")
    )
    expected = check_decisions(json.loads((tmp_path / "network.json").read_text()), requests, decisions)
    summary = json.loads(result.stdout)
    assert 0 < summary["acceptance"] < 1
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary["rejections"] == Counter(each["constraint"] for each in decisions if not each["accepted"])


def test_each_rejection_names_its_constraint():
    requests = [
        make_request(0, bandwidth_mbps=101),
        make_request(1, cpu=11),
        make_request(2, max_rtt_ms=1),
        make_request(3),
        make_request(4, bandwidth_mbps=1),
    ]
    report = simulate(build_network("a-b"), requests, max_concurrent=1)
    constraints = [record.as_decision().get("constraint") for record in report.records]
    assert constraints == ["bandwidth_mbps", "cpu", "max_rtt_ms", None, "max_concurrent"]
    [record] = simulate(build_network("a-b"), requests[:1], diagnose=True).records
    assert record.as_decision()["would_fit"] == {"bandwidth_mbps": 100}


def test_a_backup_counts_towards_cost_but_not_path_length():
    summary = simulate(build_network("a-b a-c c-b"), [make_request(protected=True)], "shortest").summary()
    assert (summary["revenue_to_cost"], summary["path_length"], summary["path_rtt_ms"]) == pytest.approx((1 / 3, 1, 2))


def test_simulate_prints_the_summary_tables(simulate_arguments):
    result = CliRunner().invoke(dcbns, [*simulate_arguments, "--lossy-share", "0.1"])
    assert result.exit_code == 0
    for text in ("REVENUE/COST", "LINK UTILIZATION", "REJECTED BY", "urllc", "state 1", "slice-seconds violated"):
        assert text in result.stdout


def test_remediation_and_outcome_reports_can_be_disabled(simulate_arguments):
    def run_simulation(*options):
        return json.loads(
            CliRunner().invoke(dcbns, [*simulate_arguments, "--json", "--lossy-share", "0.1", *options]).stdout
        )

    default, unremediated, unreported = (
        run_simulation(),
        run_simulation("--no-heal"),
        run_simulation("--no-heal", "--no-outcomes"),
    )
    assert default["moves"] > 0 == unremediated["moves"]
    assert (
        default["violated_slice_seconds"]
        < unremediated["violated_slice_seconds"]
        < unreported["violated_slice_seconds"]
    )


def test_an_output_that_cannot_be_written_is_reported_before_the_run(simulate_arguments, monkeypatch):
    monkeypatch.delattr(Simulator, "step")
    assert "cannot write" in str(
        CliRunner().invoke(dcbns, [*simulate_arguments, "--decisions", f"{simulate_arguments[-1]}/out"]).exception
    )


def test_an_input_is_never_overwritten(simulate_arguments):
    before = Path(simulate_arguments[-1]).read_bytes()
    assert isinstance(
        CliRunner().invoke(dcbns, [*simulate_arguments, "--decisions", simulate_arguments[-1]]).exception,
        InvalidInputError,
    )
    assert Path(simulate_arguments[-1]).read_bytes() == before


def test_a_policy_that_prints_and_fails_leaves_the_json_clean_and_is_reported(simulate_arguments, tmp_path):
    (tmp_path / "my.py").write_text(
        "class Mine:\n    def choose(self, offer):\n        print('hi')\n        offer.oops\n"
    )
    result = CliRunner().invoke(dcbns, [*simulate_arguments, "--policy", f"{tmp_path}/my.py:Mine", "--json"])
    assert json.loads(result.stdout)["acceptance"] == 0
    assert isinstance(result.exception, DcbnsError)
    assert "my.py, line 4" in str(result.exception)


def test_training_repeats_exactly_and_its_weights_can_be_used(simulate_arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(price_fitting, "TRAINING_WORKLOADS", (("mixed", 20, 200), ("paper", 40, 60)))
    monkeypatch.setattr("ryu_dcbns.simulation.pretraining._STEPS", 50)
    scenario = setting_fitting._CHAIN_SCENARIOS[0]._replace(node_count=10, request_count=70, loads=(9, 20))
    monkeypatch.setattr(setting_fitting, "_CHAIN_SCENARIOS", [scenario])
    monkeypatch.setattr(
        setting_fitting, "_GRAPH_SCENARIOS", [scenario._replace(trace_kind="multisite", request_count=9)]
    )
    options = ["--rounds", "2", "--workloads", "2", "--setting-workloads", "1"]
    outputs = [tmp_path / name for name in ("one.npz", "two.npz")]
    for output in outputs:
        assert CliRunner().invoke(dcbns, ["train", "-o", str(output), *options]).exit_code == 0
    (prices, model, rewards, _), (prices_again, model_again, rewards_again, _) = map(load_weights, outputs)
    assert rewards.coefficients.any() and (rewards.coefficients == rewards_again.coefficients).all()
    assert prices == prices_again != pytest.approx(type(prices)())
    assert all((model[name] == model_again[name]).all() for name in model)
    result = CliRunner().invoke(dcbns, [*simulate_arguments, "--policy", f"dcb:weights={outputs[0]}", "--json"])
    assert json.loads(result.stdout)["acceptance"] > 0.5
