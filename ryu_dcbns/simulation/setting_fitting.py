"""Trains the setting selector: runs every setting and baseline on the same generated workloads."""

import heapq
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from ryu_dcbns.agent.dcb import Dcb
from ryu_dcbns.agent.dcb_settings import CHAIN_SETTINGS, GRAPH_SETTINGS, Setting
from ryu_dcbns.agent.engine import Engine
from ryu_dcbns.agent.setting_selector import BASELINE_POLICIES, RewardModel
from ryu_dcbns.agent.weights import TrainedWeights
from ryu_dcbns.formats.generators import generate_backbone, generate_network, generate_trace
from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Ledger
from ryu_dcbns.model.resources import ResourceVector, compute_resources
from ryu_dcbns.model.spec import DESTINATION, SOURCE, compile_request
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.placement.problem import Floats
from ryu_dcbns.simulation.metrics import compute_revenue
from ryu_dcbns.simulation.price_fitting import FIRST_TRAINING_SEED, Workload

_FIRST_WORKLOAD = 700_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class _Scenario(NamedTuple):
    trace_kind: str
    network_kind: str
    node_count: int
    request_count: int
    loads: tuple[float, float]


# A `shifting` trace of this length has one or two phases, so it serves as a random request mix with hot spots.
# The last scenario of each tuple adds samples in heavy overload, where the rewards vary most.
_CHAIN_SCENARIOS = (
    _Scenario("mixed", "mixed", 30, 1000, (0.8, 8)),
    _Scenario("backbone", "backbone", 50, 1200, (0.9, 5)),
    _Scenario("waxman", "waxman", 40, 600, (0.7, 5)),
    _Scenario("shifting", "mixed", 25, 700, (1, 5)),
    _Scenario("shifting", "backbone", 50, 900, (1.3, 5)),
    _Scenario("paper", "paper", 80, 300, (0.5, 5)),
    _Scenario("waxman", "waxman", 45, 700, (2.5, 6)),
)
_GRAPH_SCENARIOS = (
    _Scenario("graphs", "waxman", 35, 500, (0.5, 5)),
    _Scenario("multisite", "mixed", 35, 500, (0.7, 6)),
    _Scenario("multipoint", "mixed", 30, 400, (0.7, 5)),
    _Scenario("multisite", "mixed", 45, 450, (2.5, 6)),
)
SCENARIO_COUNT = len(_CHAIN_SCENARIOS) + len(_GRAPH_SCENARIOS)


def fit_settings(
    weights: TrainedWeights, workload_count: int, seed: int, on_workload: Callable[[], object] = lambda: None
) -> TrainedWeights:
    """Return `weights` with reward models that are fitted to `workload_count` workloads of each scenario."""

    def fit_model(scenarios: Sequence[_Scenario], settings: Sequence[Setting]) -> RewardModel:
        samples = []
        for scenario in scenarios:
            for index in range(workload_count):
                samples.append(_measure_gains(_generate_workload(scenario, index, seed), weights, settings))
                on_workload()
        return RewardModel.fit_rewards(*map(np.array, zip(*samples, strict=True)))

    return weights._replace(
        chain_rewards=fit_model(_CHAIN_SCENARIOS, CHAIN_SETTINGS),
        graph_rewards=fit_model(_GRAPH_SCENARIOS, GRAPH_SETTINGS),
    )


def _generate_workload(scenario: _Scenario, index: int, seed: int) -> Workload:
    trace_kind, network_kind, node_count, request_count, (low, high) = scenario
    seed = FIRST_TRAINING_SEED * (seed + 1) + _FIRST_WORKLOAD + index
    node_count = round(node_count * Random(seed).uniform(0.75, 1.35))
    is_backbone = network_kind == "backbone"
    network = generate_backbone(seed=seed) if is_backbone else generate_network(network_kind, node_count, seed)
    # Multiples of the golden ratio spread any number of loads evenly.
    load = low * (high / low) ** (index * _GOLDEN_RATIO % 1)
    return network, generate_trace(network, trace_kind, request_count, load, seed)


def _measure_gains(workload: Workload, weights: TrainedWeights, settings: Sequence[Setting]) -> tuple[Floats, Floats]:
    """Return the workload's mean context, and the relative gains of each setting and baseline over the default."""
    totals, contexts = [], []
    for setting in settings:
        # The network is pretrained on chains only, so on graphs its online updates change how much it declines.
        engine = Engine(f"dcb:setting={setting.name}", learning=not workload[1][0].is_chain)
        policy = engine.strategy
        assert isinstance(policy, Dcb)
        policy.load_weights(weights)
        totals.append(_run_workload(workload, engine))
        contexts.append(policy.get_selector(workload[1][0]).compute_context())
    totals += [_run_workload(workload, Engine(policy)) for policy in BASELINE_POLICIES]
    return np.mean(contexts, axis=0), np.subtract(totals, totals[0]) / np.maximum(np.mean(totals, axis=0), 1)


def _run_workload(workload: Workload, engine: Engine) -> tuple[int, float]:
    """Return the accepted count and their revenue. It keeps no slices, so it takes half the simulator's time."""
    ledger, accepted_count, revenue = Ledger(Topology(workload[0])), 0, 0.0
    while not engine.refresh_centrality(ledger):
        pass
    departures: list[tuple[float, int, ResourceVector]] = []
    for index, request in enumerate(workload[1]):
        now, spec = request.arrival_s or 0.0, compile_request(request)
        while departures and departures[0][0] <= now:
            ledger.release_reservation(heapq.heappop(departures)[2])
        demand = Demand(request, spec.endpoints.get(SOURCE), spec.endpoints.get(DESTINATION), compiled_spec=spec)
        if embedding := engine.decide(ledger, demand, now).embedding:
            ledger.restore_reservation(resources := compute_resources(spec, embedding))
            heapq.heappush(departures, (now + (request.lifetime_s or math.inf), index, resources))
            accepted_count, revenue = accepted_count + 1, revenue + compute_revenue(request)
    return accepted_count, revenue
