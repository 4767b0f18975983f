"""The built-in losses.

Each takes logits and targets of [images, outputs], and the training set's LabelCounts for those
outputs, and gives the loss of each cell. `objective` smooths the targets, masks and sums.
"""

from collections.abc import Callable
from dataclasses import dataclass

import paddle
from paddle.nn import functional as F

Loss = Callable[..., paddle.Tensor]


@dataclass(frozen=True)
class LabelCounts:
    """float32 [outputs], over the known cells of the training split."""

    positives: paddle.Tensor
    negatives: paddle.Tensor
    rate: paddle.Tensor  # positives / (positives + negatives)


def cross_entropy(
    logits: paddle.Tensor, targets: paddle.Tensor, counts: LabelCounts
) -> paddle.Tensor:
    return -targets * F.log_softmax(logits, axis=1)


def bce(logits: paddle.Tensor, targets: paddle.Tensor, counts: LabelCounts) -> paddle.Tensor:
    return F.softplus(logits) - targets * logits


def weighted_bce(
    logits: paddle.Tensor, targets: paddle.Tensor, counts: LabelCounts
) -> paddle.Tensor:
    weight = paddle.exp(targets * (1 - counts.rate) + (1 - targets) * counts.rate)
    return weight * bce(logits, targets, counts)


SOFTMAX_LOSSES: dict[str, Loss] = {"cross_entropy": cross_entropy}
BINARY_LOSSES: dict[str, Loss] = {"bce": bce, "weighted_bce": weighted_bce}
