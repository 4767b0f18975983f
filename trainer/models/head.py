"""The head: one linear layer, for the class and every attribute."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import nn

_VARIANCE_FLOOR = 0.01  # of a depth's mean, so that a feature that hardly varies stays small
_ROWS_AT_ONCE = 4096


def without_amp() -> AbstractContextManager[object]:
    """Within an AMP block, a part that stays in float32. A traced graph cannot have one."""
    if paddle.in_dynamic_mode() and paddle.get_device() != "cpu":
        return paddle.amp.auto_cast(enable=False)
    return nullcontext()


class Standardizer(nn.Layer):
    """Centres the features, and scales them to equal variances that add up to about 1.

    One learning rate and one weight decay then suit a backbone of any width.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", paddle.zeros([width], "float32"))
        self.register_buffer("scale", paddle.ones([width], "float32"))

    def fit(self, features: np.ndarray, widths: Sequence[int]) -> None:
        """`features` are [images, width], from depths of these `widths`."""
        mean = features.mean(axis=0, dtype=np.float64)
        parts = np.array_split(features, -(-len(features) // _ROWS_AT_ONCE))
        variance = sum(np.square(part - mean).sum(axis=0) for part in parts) / len(features)
        depths = np.split(variance, np.cumsum(widths)[:-1])
        floored = np.concatenate([one + (_VARIANCE_FLOOR * one.mean() or 1) for one in depths])
        self.mean.set_value(mean.astype(np.float32))
        self.scale.set_value(((floored * len(mean)) ** -0.5).astype(np.float32))

    def forward(self, features: paddle.Tensor) -> paddle.Tensor:
        return (features.astype("float32") - self.mean) * self.scale


class Head(nn.Linear):
    first_feature = 0  # it ignores those before this one

    def __init__(self, width: int, outputs: int, standardized: bool = False) -> None:
        # A head that starts near zero does not shake pretrained features in the first updates.
        super().__init__(width, outputs, nn.initializer.Normal(std=0.01))
        self.standardizer = Standardizer(width) if standardized else None

    def forward(self, features: paddle.Tensor) -> paddle.Tensor:
        if self.first_feature:
            features = features[:, self.first_feature :]
        if self.standardizer is not None:
            with without_amp():  # a feature's mean can be a hundred times its spread
                features = self.standardizer(features)
        return nn.Linear.forward(self, features)
