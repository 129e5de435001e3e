"""Pretrains the default policy's bandit network on generated workloads."""

from collections.abc import Callable

import numpy as np

from ryu_dcbns.agent.bandit import NeuralLinear, create_untrained_model
from ryu_dcbns.agent.dcb import Dcb
from ryu_dcbns.agent.features import BANDIT_INPUTS
from ryu_dcbns.agent.training import train_model
from ryu_dcbns.agent.weights import TrainedWeights
from ryu_dcbns.simulation.faults import Faults
from ryu_dcbns.simulation.price_fitting import generate_training_workload
from ryu_dcbns.simulation.simulator import Simulator

# The second pass fits the network to samples collected with the first pass's network.
PASS_COUNT = 2
_STEPS = 1500
_LEARNING_RATE = 3e-3
# One workload in this many has hidden faults, so that the samples include links with a non-zero failure score.
_FAULTY_WORKLOAD_INTERVAL = 7
_FIRST_WORKLOAD = 500_000


def fit_bandit(
    weights: TrainedWeights, workload_count: int, seed: int, on_workload: Callable[[], object] = lambda: None
) -> TrainedWeights:
    model = create_untrained_model(len(BANDIT_INPUTS), seed)
    # A zero covariance freezes the untrained model, so it corrects no score during the first pass.
    model["covariance"] *= 0
    for pass_index in range(PASS_COUNT):
        samples = []
        for workload_index in range(pass_index * workload_count, (pass_index + 1) * workload_count):
            faults = (
                Faults(share=0.05)
                if workload_index % _FAULTY_WORKLOAD_INTERVAL == _FAULTY_WORKLOAD_INTERVAL - 1
                else None
            )
            simulator = Simulator(
                *generate_training_workload(_FIRST_WORKLOAD + workload_index, seed),
                "dcb:setting=balanced",
                faults=faults,
            )
            policy = simulator.engine.strategy
            assert isinstance(policy, Dcb)
            policy.load_weights(weights)
            policy.bandit = NeuralLinear(model, retrain_sample_count=2**62)
            while not simulator.done:
                simulator.step()
            samples.append(policy.bandit.samples)
            on_workload()
        model = train_model(model | {"samples": np.concatenate(samples)}, _STEPS, _LEARNING_RATE)
    return weights._replace(network=model)
