"""From a backbone's features to logits: a linear head, and one that first pools by attention."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

_VARIANCE_FLOOR = 0.01  # of a depth's mean, so that a feature that hardly varies stays small
_ROWS_AT_ONCE = 4096
_PATCHES_SAMPLED = 8192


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


class QueryHead(Head):
    """Each output averages the patches that its learned query attends to (attention pooling).

    Features are colours, every patch, and the backbone's own output. The rows of `weight`, and of
    the standardizer, are the colours', the queries, the pooled patch's, and that output's.
    """

    def __init__(self, colours: int, patches: Sequence[int], last: int, outputs: int) -> None:
        """`patches` is their count and their width."""
        self.widths, self._patches = [colours, patches[1], patches[1], last], list(patches)
        super().__init__(sum(self.widths), outputs, standardized=True)

    def sample(self, features: np.ndarray) -> np.ndarray:
        """Rows to fit the standardizer on: each image with one of its patches, or a few times."""
        first, last = self.widths[0], self.widths[-1]
        images = np.arange(max(len(features), _PATCHES_SAMPLED)) % len(features)
        places = np.random.RandomState(0).randint(self._patches[0], size=len(images))
        patch = features[:, first:-last].reshape(-1, *self._patches)[images, places]
        return np.hstack([features[images, :first], patch, patch, features[images, -last:]])

    def forward(self, features: paddle.Tensor) -> paddle.Tensor:
        assert self.standardizer
        first, last = self.widths[0], self.widths[-1]
        with without_amp():
            # The weights take the standardizer's scale, since the patches are far more numbers.
            weight = self.weight.astype("float32") * self.standardizer.scale.unsqueeze(1)
            of_colours, queries, values, of_last = weight.split(self.widths)
            shifts = (self.standardizer.mean.unsqueeze(1) * weight).split(self.widths)
            shift = shifts[0].sum(0) + shifts[2].sum(0) + shifts[3].sum(0)  # softmax has none
            patches = features[:, first:-last].reshape([-1, *self._patches])
            scores, answers = (patches @ paddle.concat([queries, values], 1)).split(2, axis=2)
            pooled = (F.softmax(scores, axis=1) * answers).sum(axis=1)
            whole = features[:, :first] @ of_colours + features[:, -last:] @ of_last
            return pooled + whole + (self.bias.astype("float32") - shift)
