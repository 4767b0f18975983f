"""The built-in losses.

Each takes logits and targets of [images, outputs], and the training set's LabelCounts for those
outputs, and gives the loss of each cell. `objective` smooths the targets, masks and sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from ..runtime.device import on_gpu

Loss = Callable[..., Tensor]
_TINY = 1e-12
_FEW_CLASSES = 256


@dataclass(frozen=True)
class LabelCounts:
    """float32 [outputs], over the known cells of the training split."""

    positives: Tensor
    negatives: Tensor
    rate: Tensor  # positives / (positives + negatives)


def cross_entropy(logits: Tensor, targets: Tensor, counts: LabelCounts) -> Tensor:
    return -targets * log_softmax(logits)


def log_softmax(logits: Tensor) -> Tensor:
    """Paddle's own takes time quadratic in the classes on a CPU."""
    if logits.shape[1] <= _FEW_CLASSES or on_gpu():
        return F.log_softmax(logits, axis=1)
    return logits - paddle.logsumexp(logits, axis=1, keepdim=True)


def bce(logits: Tensor, targets: Tensor, counts: LabelCounts) -> Tensor:
    return F.softplus(logits) - targets * logits


def weighted_bce(logits: Tensor, targets: Tensor, counts: LabelCounts) -> Tensor:
    weight = paddle.exp(targets * (1 - counts.rate) + (1 - targets) * counts.rate)
    return weight * bce(logits, targets, counts)


def focal(logits: Tensor, targets: Tensor, counts: LabelCounts, gamma: float) -> Tensor:
    """Lin et al. 2017: what is already right counts (1 - p)^gamma as much."""
    return _power(1 - F.softmax(logits, axis=1), gamma) * cross_entropy(logits, targets, counts)


def binary_focal(
    logits: Tensor, targets: Tensor, counts: LabelCounts, gamma: float, alpha: float | None = None
) -> Tensor:
    """`alpha` weighs the positives, and 1 - alpha the negatives."""
    positive, negative = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
    of_positives = positive * targets * _missed(logits, gamma)
    return of_positives + negative * (1 - targets) * _missed(-logits, gamma)


def class_balanced(
    logits: Tensor, targets: Tensor, counts: LabelCounts, beta: float, gamma: float
) -> Tensor:
    """Cui et al. 2019. The weights of the classes that have training images average 1."""
    present = (counts.positives > 0).astype("float32")
    weights = present * _rarity(counts.positives, beta)
    weights = weights * present.sum() / weights.sum().clip(min=_TINY)
    # By the true class: through smoothing, every image would otherwise pull towards rare classes.
    true = F.one_hot(targets.argmax(axis=1), targets.shape[1])
    return (true * weights).sum(axis=1, keepdim=True) * focal(logits, targets, counts, gamma)


def binary_class_balanced(
    logits: Tensor, targets: Tensor, counts: LabelCounts, beta: float, gamma: float
) -> Tensor:
    """Each attribute is two classes, its positives and its negatives."""
    positive, negative = _rarity(counts.positives, beta), _rarity(counts.negatives, beta)
    weight = 2 * paddle.where(targets > 0.5, positive, negative) / (positive + negative)
    return weight * binary_focal(logits, targets, counts, gamma)


def asymmetric(
    logits: Tensor,
    targets: Tensor,
    counts: LabelCounts,
    gamma_positive: float,
    gamma_negative: float,
    margin: float,
) -> Tensor:
    """Ridnik et al. 2021: a negative's probability is lowered by `margin`, so easy ones cost 0."""
    if margin:
        shifted = F.relu(F.sigmoid(logits) - margin)
        negative = -_power(shifted, gamma_negative) * paddle.log((1 - shifted).clip(min=_TINY))
    else:
        negative = _missed(-logits, gamma_negative)
    return targets * _missed(logits, gamma_positive) + (1 - targets) * negative


def _missed(logits: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p, for p the sigmoid, in a form that is finite for any logit."""
    return paddle.exp(-gamma * F.softplus(logits)) * F.softplus(-logits)


def _power(base: Tensor, exponent: float) -> Tensor:
    # At 0 the slope of a power below 1 is infinite, and Paddle's of the power 0 is NaN.
    return paddle.exp(exponent * paddle.log(base.clip(min=_TINY)))


def _rarity(count: Tensor, beta: float) -> Tensor:
    """One over the effective number of images, (1 - beta^count) / (1 - beta)."""
    return (beta - 1) / paddle.expm1(count.clip(min=1) * math.log(beta))


SOFTMAX_LOSSES: dict[str, Loss] = {
    "cross_entropy": cross_entropy,
    "focal": focal,
    "class_balanced": class_balanced,
}
BINARY_LOSSES: dict[str, Loss] = {
    "bce": bce,
    "weighted_bce": weighted_bce,
    "focal": binary_focal,
    "class_balanced": binary_class_balanced,
    "asymmetric": asymmetric,
}
