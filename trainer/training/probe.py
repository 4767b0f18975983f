"""A head on a frozen backbone (a linear probe): its scaling, its weight decay, and its features."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import paddle

from ..core.labels import LabelSpace
from ..metrics.eval_prediction import plain_loss
from ..models.heads import Head, QueryHead
from ..models.network import Network
from ..models.tensors import Tensors
from .config import OptimizerParams, TrainParams

# The precision of a Gaussian prior on the weights, for features whose variances add up to 1.
PRIOR = 0.03
# Of that variance, the least that the last features get. They say the most for their number.
_LAST_FRACTION = 1 / 3
_COLOUR_FRACTION = 0.2  # likewise, what the colour histograms of `features: bands` get
_SECOND_HEAD = "rival"  # its name in stored checkpoints
STRONGER_HEADS = {"prior5": 5, "prior25": 25}  # likewise, with their multiples of PRIOR


def _add_head(network: Network, name: str, make: Callable[[int, bool], Head]) -> Head:
    with paddle.utils.unique_name.guard(name):  # optimizer state is keyed by these names
        return network.add_sublayer(name, make(network.head.weight.shape[1], True))


def add_second_head(network: Network) -> None:
    """For `features: auto`. It reads only the last features and trains beside the first head."""
    head = _add_head(network, _SECOND_HEAD, partial(Head, network.last_width))
    head.first_feature = network.feature_width - network.last_width


def heads_of(network: Network) -> dict[str, Head]:
    """The heads among which val chooses, by the features that they read. A lone one has no name."""
    second = getattr(network, _SECOND_HEAD, None)
    return {"": network.head} if second is None else {"layers": network.head, "last": second}


def add_stronger_heads(network: Network) -> None:
    """Heads under stronger priors, which train beside the first. Each attribute takes its best."""
    for name in STRONGER_HEADS:
        _add_head(network, name, network.new_head)


def stronger_heads_of(network: Network) -> dict[str, Head]:
    return {name: getattr(network, name) for name in STRONGER_HEADS if hasattr(network, name)}


def best_by_attribute(
    space: LabelSpace, labels: np.ndarray, logits: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """For each attribute that a stronger head suits, that head, by the loss on val.

    `logits` are each head's for the attributes alone. The first head wins a tie.
    """
    attributes, chosen = LabelSpace((), space.attributes), {}
    for attribute, span in zip(attributes.attributes, attributes.spans, strict=True):
        alone, own = LabelSpace((), (attribute,)), labels[:, [0, span.column]]
        losses = {
            k: plain_loss(alone, own, v[:, span.start : span.stop]) for k, v in logits.items()
        }
        if (best := min(losses, key=losses.__getitem__)) in STRONGER_HEADS:
            chosen[attribute.name] = best
    return chosen


def outputs_by_head(space: LabelSpace, chosen: Mapping[str, str]) -> dict[str, np.ndarray]:
    """From what `best_by_attribute` gave: bool [outputs], for each stronger head that has any."""
    masks = {name: np.zeros(space.width, bool) for name in chosen.values()}
    for attribute, span in zip(space.attributes, space.spans, strict=True):
        if attribute.name in chosen:
            masks[chosen[attribute.name]][span.start : span.stop] = True
    return masks


def keep_one_head(
    weights: Tensors, features: str | None, stronger: Mapping[str, np.ndarray], shift: np.ndarray
) -> Tensors:
    """One head that gives what val chose, less the loss's `shift`.

    A second head that won has weights of 0 for the earlier depths. The saved model so has the
    features that train had, and evaluate finds them in the cache.
    """
    others = (_SECOND_HEAD, *STRONGER_HEADS)
    kept = {name: t for name, t in weights.items() if name.split(".")[0] not in others}
    kept |= {name: kept[name].copy() for name in ("head.weight", "head.bias")}

    def rescaled(head: str) -> np.ndarray:
        """Its weights, for features as the first head's standardizer scales them."""
        own, scale = weights[f"{head}.standardizer.scale"], weights["head.standardizer.scale"]
        weight = weights[f"{head}.weight"] * (own / scale[-len(own) :])[:, None]
        return np.pad(weight, [(len(scale) - len(own), 0), (0, 0)])

    second = {_SECOND_HEAD: np.ones(len(shift), bool)} if features == "last" else {}
    for head, outputs in (second | dict(stronger)).items():
        kept["head.weight"][:, outputs] = rescaled(head)[:, outputs]
        kept["head.bias"][outputs] = weights[f"{head}.bias"][outputs]
    kept["head.bias"] -= shift
    return kept


def fit_standardizers(network: Network, features: np.ndarray) -> None:
    """`features` are those of the train split."""
    first, *second = (head.standardizer for head in heads_of(network).values() if head.standardizer)
    widths, queried = network.depth_widths, isinstance(network.head, QueryHead)
    if queried:
        features, widths = network.head.sample(features), network.head.widths
    first.fit(features, widths)
    even = first.scale.numpy()
    if (fraction := network.last_width / len(even)) < _LAST_FRACTION:
        gains = np.full(len(even), (1 - _LAST_FRACTION) / (1 - fraction), np.float32)
        gains[-network.last_width :] = _LAST_FRACTION / fraction
        first.scale.set_value(first.scale.numpy() * np.sqrt(gains))
    if network.colours is not None:
        # One scale for all bins, or a hue that hardly occurs would count as much as the rest.
        bins, scale = network.colours.width, first.scale.numpy() * (1 - _COLOUR_FRACTION) ** 0.5
        variance = features[:, :bins].var(axis=0, dtype=np.float64).sum()
        scale[:bins] = (_COLOUR_FRACTION / max(variance, 0.01)) ** 0.5
        if queried:  # one patch gets a variance of 1, since an average of several has far less
            scale[bins : -widths[-1]] = even[bins : -widths[-1]] * (len(even) / widths[1]) ** 0.5
        first.scale.set_value(scale)
    for standardizer in second:
        standardizer.fit(network.last_features(features), [network.last_width])
    for name, head in stronger_heads_of(network).items():
        # Under one weight decay, smaller features are as a stronger prior.
        assert head.standardizer
        head.standardizer.mean.set_value(first.mean.numpy())
        head.standardizer.scale.set_value(first.scale.numpy() * STRONGER_HEADS[name] ** -0.5)


def with_weight_decay(params: TrainParams, images: int) -> TrainParams:
    """`weight_decay: auto` as a number. One prior weighs less against a mean over more images."""
    if not params.optimizer.decays_by_count:
        return params
    args = params.optimizer.args | {"weight_decay": PRIOR / max(images, 1)}
    optimizer = OptimizerParams.model_validate(params.optimizer.model_dump() | {"args": args})
    return params.model_copy(update={"optimizer": optimizer})
