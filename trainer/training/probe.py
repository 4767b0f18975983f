"""A head on a frozen backbone (a linear probe): its scaling, its weight decay, and its features."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import paddle

from ..core.labels import UNKNOWN
from ..models.config import ModelParams
from ..models.head import Head
from ..models.network import Network
from ..models.tensors import Tensors
from .config import OptimizerParams, TrainParams

# The precision of a Gaussian prior on the weights, for features whose variances add up to 1.
PRIOR = 0.03
# Of that variance, the least that the last features get. They say the most for their number.
_LAST_SHARE = 1 / 3


def is_standardized(model: ModelParams, train: TrainParams) -> bool:
    return model.freeze is True and (model.features != "last" or train.optimizer.decays_by_count)


def has_label(labels: np.ndarray) -> np.ndarray:
    return np.asarray((labels != UNKNOWN).any(axis=1))


def with_weight_decay(params: TrainParams, images: int) -> TrainParams:
    """`weight_decay: auto` as a number. One prior weighs less against a mean over more images."""
    if not params.optimizer.decays_by_count:
        return params
    args = params.optimizer.args | {"weight_decay": PRIOR / max(images, 1)}
    optimizer = OptimizerParams.model_validate(params.optimizer.model_dump() | {"args": args})
    return params.model_copy(update={"optimizer": optimizer})


def add_rival(network: Network) -> None:
    """A second head, on the last features alone. It trains beside the first, and val chooses."""
    with paddle.utils.unique_name.guard("rival"):  # optimizer state is keyed by generated names
        network.rival = Head(network.last_width, network.head.weight.shape[1], standardized=True)


def fit_standardizers(network: Network, features: np.ndarray) -> None:
    """`features` are those of the train split."""
    assert network.head.standardizer
    network.head.standardizer.fit(features, network.depth_widths)
    if (share := network.last_width / network.feature_width) < _LAST_SHARE:
        gains = np.full(network.feature_width, (1 - _LAST_SHARE) / (1 - share), np.float32)
        gains[-network.last_width :] = _LAST_SHARE / share
        scale = network.head.standardizer.scale
        scale.set_value(scale.numpy() * np.sqrt(gains))
    if network.rival is not None:
        assert network.rival.standardizer
        network.rival.standardizer.fit(network.last_features(features), [network.last_width])


@contextmanager
def reading(network: Network, features: str | None) -> Iterator[None]:
    """Let `classify` answer from `last` or from `layers`."""
    network.rival_answers = features == "last"
    try:
        yield
    finally:
        network.rival_answers = False


def keep_one_head(weights: Tensors, features: str | None) -> Tensors:
    """A rival that won takes the head's place, with weights of 0 for the earlier depths.

    The saved model so has the features that train had, and evaluate finds them in the cache.
    """
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("rival.")}
    if features == "last":
        for name in weights.keys() - kept.keys():
            own = f"head.{name.removeprefix('rival.')}"
            kept[own] = np.zeros_like(kept[own])
            kept[own][-len(weights[name]) :] = weights[name]
    return kept
