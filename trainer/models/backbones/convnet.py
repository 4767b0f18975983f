"""A small convolutional backbone, for small images and quick runs."""

from itertools import pairwise

import numpy as np
import paddle
from paddle import nn

from .family import Family
from .stack import Staged

_GRID = 4


class ConvNet(Staged):
    """3x3 convolutions that halve the map after the first, pooled to a 4x4 grid."""

    def __init__(
        self, size: tuple[int, int], *, widths: list[int], batch_norm: bool, dropout: float
    ) -> None:
        super().__init__()
        bias = False if batch_norm else None  # None asks Paddle for its default bias
        # Strides take the place of max pooling, which is slow on Paddle's CPU kernels.
        self.blocks = nn.Sequential()
        for index, (before, after) in enumerate(pairwise([3, *widths])):
            conv = nn.Conv2D(before, after, 3, 2 if index else 1, 1, bias_attr=bias)
            norm = nn.BatchNorm2D(after) if batch_norm else nn.Identity()
            self.blocks.add_sublayer(str(index), nn.Sequential(conv, norm, nn.ReLU()))
        self.follow(self.blocks)
        # Adaptive pooling as a matrix: ONNX has no such operator where the grid does not divide.
        rows, columns = (-(-side // 2 ** (len(widths) - 1)) for side in size)
        self._pools = (rows, columns) != (_GRID, _GRID)
        pool = paddle.to_tensor(np.kron(_bins(rows), _bins(columns)), "float32")
        self.register_buffer("pool", pool, persistable=False)
        self.dropout = nn.Dropout(dropout)

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        if self.data_format == "NHWC":  # the head's weights expect the features channel by channel
            maps = maps.transpose([0, 3, 1, 2])
        if self._pools:
            maps = paddle.matmul(maps.flatten(2), self.pool)
        return self.dropout(maps.flatten(1))


def _bins(length: int) -> np.ndarray:
    """[length, _GRID]: each column averages the positions that touch its part of the side."""
    position, cell = np.ogrid[:length, :_GRID]
    inside = ((position + 1) * _GRID > cell * length) & (position * _GRID < (cell + 1) * length)
    return inside / inside.sum(axis=0)


FAMILY = Family("convnet", lambda config: ConvNet(config.size, **config.args))
