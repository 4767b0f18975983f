"""A head on a frozen backbone (a linear probe): its scaling, its weight decay, and its features."""

import numpy as np
import paddle

from ..models.network import Head, Network
from ..models.tensors import Tensors
from .config import OptimizerParams, TrainParams

# The precision of a Gaussian prior on the weights, for features whose variances add up to 1.
PRIOR = 0.03
# Of that variance, the least that the last features get. They say the most for their number.
_LAST_FRACTION = 1 / 3
_SECOND_HEAD = "rival"  # its name in stored checkpoints


def add_second_head(network: Network) -> None:
    """For `features: auto`. It reads only the last features and trains beside the first head."""
    with paddle.utils.unique_name.guard(_SECOND_HEAD):  # optimizer state is keyed by these names
        head = Head(network.last_width, network.head.weight.shape[1], standardized=True)
    head.first_feature = network.feature_width - network.last_width
    network.add_sublayer(_SECOND_HEAD, head)


def heads_of(network: Network) -> dict[str, Head]:
    """The heads among which val chooses, by the features that they read. A lone one has no name."""
    second = getattr(network, _SECOND_HEAD, None)
    return {"": network.head} if second is None else {"layers": network.head, "last": second}


def keep_one_head(weights: Tensors, features: str | None) -> Tensors:
    """A second head that won takes the first's place, with weights of 0 for the earlier depths.

    The saved model so has the features that train had, and evaluate finds them in the cache.
    """
    kept = {name: t for name, t in weights.items() if not name.startswith(f"{_SECOND_HEAD}.")}
    if features == "last":
        for name in weights.keys() - kept.keys():
            own = name.replace(_SECOND_HEAD, "head", 1)
            kept[own] = np.zeros_like(kept[own])
            kept[own][-len(weights[name]) :] = weights[name]
    return kept


def fit_standardizers(network: Network, features: np.ndarray) -> None:
    """`features` are those of the train split."""
    first, *second = (head.standardizer for head in heads_of(network).values() if head.standardizer)
    first.fit(features, network.depth_widths)
    if (fraction := network.last_width / network.feature_width) < _LAST_FRACTION:
        gains = np.full(network.feature_width, (1 - _LAST_FRACTION) / (1 - fraction), np.float32)
        gains[-network.last_width :] = _LAST_FRACTION / fraction
        first.scale.set_value(first.scale.numpy() * np.sqrt(gains))
    for standardizer in second:
        standardizer.fit(network.last_features(features), [network.last_width])


def with_weight_decay(params: TrainParams, images: int) -> TrainParams:
    """`weight_decay: auto` as a number. One prior weighs less against a mean over more images."""
    if not params.optimizer.decays_by_count:
        return params
    args = params.optimizer.args | {"weight_decay": PRIOR / max(images, 1)}
    optimizer = OptimizerParams.model_validate(params.optimizer.model_dump() | {"args": args})
    return params.model_copy(update={"optimizer": optimizer})
