"""Trains the usage forecaster's network with PyTorch. The controller runs this in a child process."""

import torch
from torch import nn

from ryu_dcbns.agent.bandit import Arrays
from ryu_dcbns.agent.usage_network import LAYER_COUNT, MAX_CORRECTION

_BATCH_SIZE = 256
_STEP_COUNT = 300
_LEARNING_RATE = 4e-3
# The share of the samples, the latest, on which the new weights must beat the old.
_VALIDATION_SHARE = 0.15


def train_usage_model(job: Arrays) -> Arrays:
    """Minimize the Gaussian negative log-likelihood of `job["errors"]`, from the job's weights. It is deterministic."""
    torch.set_num_threads(1)
    features, errors = torch.tensor(job["features"]), torch.tensor(job["errors"])
    is_labelled, errors = ~errors.isnan(), errors.nan_to_num()
    parameters = {
        name: torch.tensor(job[name], dtype=torch.float32, requires_grad=True)
        for layer in range(LAYER_COUNT)
        for name in (f"weight{layer}", f"bias{layer}")
    }

    def compute_loss(indices: torch.Tensor) -> torch.Tensor:
        shifts, log_scales = compute_corrections(parameters, features[indices])
        losses = log_scales + ((errors[indices] - shifts) / log_scales.exp()) ** 2 / 2
        return (losses * is_labelled[indices]).mean()

    training_count = int((1 - _VALIDATION_SHARE) * len(features))
    validation_indices = torch.arange(training_count, len(features))
    initial_loss = compute_loss(validation_indices).item()
    optimizer = torch.optim.AdamW(parameters.values(), lr=_LEARNING_RATE, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEP_COUNT)
    generator = torch.Generator().manual_seed(0)
    for indices in torch.randint(training_count, (_STEP_COUNT, _BATCH_SIZE), generator=generator):
        optimizer.zero_grad()
        compute_loss(indices).backward()
        nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimizer.step()
        schedule.step()
    if not compute_loss(validation_indices).item() < initial_loss:
        return {name: job[name] for name in parameters}
    return {name: parameter.detach().double().numpy() for name, parameter in parameters.items()}


def compute_corrections(parameters: dict[str, torch.Tensor], features: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The differentiable form of `usage_network.compute_corrections`."""
    for layer in range(LAYER_COUNT):
        features = (features.relu() if layer else features) @ parameters[f"weight{layer}"] + parameters[f"bias{layer}"]
    return (MAX_CORRECTION * (features / MAX_CORRECTION).tanh()).chunk(2, dim=1)
