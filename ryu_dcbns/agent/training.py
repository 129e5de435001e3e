"""Trains the bandit's network. It imports PyTorch, so the controller runs this in a child process."""

import numpy as np
import torch
from torch import nn

from ryu_dcbns.agent.bandit import HIDDEN_SIZES, Arrays, compute_hidden_layer

_BATCH_SIZE = 256
# The last layer's prior has the precision of at most this many samples, so that new rewards still change it.
_PRIOR_SAMPLE_COUNT = 2000


def train_model(job: Arrays, steps: int = 200, learning_rate: float = 1e-3) -> Arrays:
    """Run Adam on the mean squared error of `job["samples"]`, from the job's weights. It is deterministic."""
    torch.set_num_threads(1)
    samples = torch.tensor(job["samples"])
    weights = [*(job[f"weight{layer}"] for layer in range(len(HIDDEN_SIZES))), job["head"][:-1, None]]
    biases = [*(job[f"bias{layer}"] for layer in range(len(HIDDEN_SIZES))), job["head"][-1:]]
    layers = [_build_linear_layer(weight, bias) for weight, bias in zip(weights, biases, strict=True)]
    network = nn.Sequential(*(step for layer in layers[:-1] for step in (layer, nn.ReLU())), layers[-1])

    optimizer = torch.optim.Adam(network.parameters(), lr=learning_rate, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for indices in torch.randint(len(samples), (steps, _BATCH_SIZE), generator=torch.Generator().manual_seed(0)):
        batch = samples[indices]
        optimizer.zero_grad()
        nn.functional.mse_loss(network(batch[:, :-1]), batch[:, -1:]).backward()
        optimizer.step()
        schedule.step()

    model = {}
    for index, layer in enumerate(layers[:-1]):
        model[f"weight{index}"] = layer.weight.detach().numpy().T.copy()
        model[f"bias{index}"] = layer.bias.detach().numpy().copy()
    head = np.append(layers[-1].weight.detach().numpy(), layers[-1].bias.item())
    activations, rewards = compute_hidden_layer(model, job["samples"][:, :-1].copy()), job["samples"][:, -1]
    precision = activations.T @ activations * min(_PRIOR_SAMPLE_COUNT / len(rewards), 1) + np.eye(len(head))
    noise = np.sqrt(np.mean((activations @ head - rewards) ** 2))
    return model | {"head": head, "covariance": np.linalg.inv(precision), "noise": np.array(noise)}


def _build_linear_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    layer = nn.Linear(weight.shape[0], weight.shape[1], dtype=torch.float64)
    layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    return layer
