"""The file that holds the default policy's price weights, network and reward models."""

import os
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from ryu_dcbns.agent.bandit import Arrays, NeuralLinear, create_untrained_model
from ryu_dcbns.agent.dcb_settings import CHAIN_SETTINGS, GRAPH_SETTINGS
from ryu_dcbns.agent.features import BANDIT_INPUTS
from ryu_dcbns.agent.prices import Weights
from ryu_dcbns.agent.setting_selector import BASELINE_POLICIES, CONTEXT_NAMES, RewardModel
from ryu_dcbns.model.errors import InvalidInputError

DEFAULT_WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
FORMAT_VERSION = 2
_MAX_BYTES = 2**20


class TrainedWeights(NamedTuple):
    prices: Weights
    network: Arrays
    chain_rewards: RewardModel
    graph_rewards: RewardModel


def load_weights(path: str | Path = DEFAULT_WEIGHTS_PATH) -> TrainedWeights:
    """A file of version 1 has no reward models, so with it the default setting is always selected."""
    try:
        with open(os.path.expanduser(path), "rb") as file, ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
                raise ValueError(f"it expands to more than {_MAX_BYTES} bytes")
            arrays = dict(np.lib.npyio.NpzFile(file))
        if arrays["version"].item() not in (1, FORMAT_VERSION):
            raise ValueError(
                f"it has format version {arrays['version']}, and this release reads 1 and {FORMAT_VERSION}"
            )
        prices = arrays["prices"].astype(float)
        if prices.shape != (len(Weights._fields),) or not ((prices > 0) & np.isfinite(prices)).all():
            raise ValueError(f"prices should hold {len(Weights._fields)} positive, finite values")
        bandit = NeuralLinear(create_untrained_model(len(BANDIT_INPUTS), 0), 0)
        bandit.load_model(arrays)
        chain_rewards = _read_reward_model(arrays, "chain", len(CHAIN_SETTINGS))
        graph_rewards = _read_reward_model(arrays, "graph", len(GRAPH_SETTINGS))
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except (BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InvalidInputError(f"{path} is not a weights file from `dcbns train`: {error}") from None
    return TrainedWeights(Weights(*prices.tolist()), bandit.model, chain_rewards, graph_rewards)


def save_weights(file: BinaryIO, weights: TrainedWeights) -> None:
    arrays = weights.network | {"version": np.array(FORMAT_VERSION), "prices": np.array(weights.prices)}
    for prefix, model in (("chain", weights.chain_rewards), ("graph", weights.graph_rewards)):
        arrays |= {f"{prefix}_{field}": array for field, array in model._asdict().items()}
    np.savez(file, **arrays)  # type: ignore[arg-type]


def _read_reward_model(arrays: Arrays, prefix: str, setting_count: int) -> RewardModel:
    row_shapes = (len(CONTEXT_NAMES),), (setting_count + len(BASELINE_POLICIES), 2)
    if arrays["version"].item() == 1:
        return RewardModel(*(np.empty((0, *shape)) for shape in row_shapes))
    model = RewardModel(*(arrays[f"{prefix}_{field}"].astype(float) for field in RewardModel._fields))
    for field, array, row_shape in zip(RewardModel._fields, model, row_shapes, strict=True):
        if array.shape != (shape := (len(model.contexts), *row_shape)) or not np.isfinite(array).all():
            raise ValueError(f"{prefix}_{field} should be finite with shape {shape}, and has shape {array.shape}")
    return model
