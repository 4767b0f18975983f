"""A backbone put together from a stem, stages of blocks and a pooled head, and its small parts."""

from itertools import accumulate

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from .staged import LaidOut, Staged


class Stack(Staged):
    """`top` finishes the last maps, and `head` their average. `data_format` is the blocks'."""

    def __init__(
        self,
        stem: nn.Layer,
        stages: list[list[nn.Layer]],
        top: nn.Layer | None = None,
        head: nn.Layer | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.data_format = data_format
        self.stem = stem
        self.blocks = nn.Sequential(*(block for stage in stages for block in stage))
        self.top = nn.Identity() if top is None else top
        self.head = nn.Identity() if head is None else head
        self._stage_starts = set(accumulate(len(stage) for stage in stages[:-1]))

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        maps, stages = self.stem(images), []
        for index in range(len(self.blocks)):
            if index in self._stage_starts:
                stages.append(maps)
            maps = self.blocks[index](maps)
        return [*stages, self.top(maps)]

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.averaged(maps))


class Residual(nn.Sequential):
    def __init__(self, drop_path: float, *layers: tuple[str, nn.Layer]) -> None:
        super().__init__(*layers)
        self._drop_path = drop_path

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        branch = nn.Sequential.forward(self, maps)
        return maps + dropped(branch, self._drop_path if self.training else 0)


def dropped(branch: paddle.Tensor, rate: float) -> paddle.Tensor:
    """Stochastic depth: this share of the images skips the whole branch. It has 3 or 4 axes."""
    if rate == 0:
        return branch
    corner = branch[:, :1, :1] if branch.ndim == 3 else branch[:, :1, :1, :1]
    return branch * F.dropout(paddle.ones_like(corner), rate)


def drop_rates(last: float, blocks: int) -> list[float]:
    """Each block's rate of stochastic depth. It rises evenly from 0 at the first."""
    return [last * index / max(blocks - 1, 1) for index in range(blocks)]


class LayerScale(nn.Layer):
    def __init__(self, width: int, start: float = 1) -> None:
        super().__init__()
        constant = nn.initializer.Constant(start)
        self.gamma = self.create_parameter([width], default_initializer=constant)

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        return tokens * self.gamma


class ChannelsLast(nn.Layer):
    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        return maps.transpose([0, 2, 3, 1])


class PerPixel(LaidOut, nn.Sequential):
    """Layers that work on the last axis, applied to each pixel's channels."""

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        if self.data_format == "NHWC":
            return nn.Sequential.forward(self, maps)
        return nn.Sequential.forward(self, maps.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])


class Gather(nn.Layer):
    """Of an image's `cells` rows of `width`, those in `order`: [images, *order.shape, width].

    The number `cells` gives a row of zeros.
    """

    def __init__(self, order: np.ndarray, cells: int, width: int) -> None:
        super().__init__()
        self._before, self._after = [-1, cells, width], [-1, *order.shape, width]
        self._pads = bool((order == cells).any())
        self.register_buffer("order", paddle.to_tensor(order.ravel(), "int64"), persistable=False)

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        rows = maps.reshape(self._before)
        if self._pads:
            rows = paddle.concat([rows, paddle.zeros_like(rows[:, :1])], axis=1)
        return paddle.gather(rows, self.order, axis=1).reshape(self._after)
