"""Convolutions on a CPU, as a few matrix products over the whole batch.

Paddle's CPU kernel multiplies one image at a time, which on small maps leaves the processor
waiting for the weights. This is Winograd's minimal filtering (Lavin and Gray, 2016): m outputs of
a 3-tap filter need m + 2 multiplications in place of 3m, so a 4x4 tile needs a quarter of them.
On a small map, padding, tiling and transforming a side are together one small matrix.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import paddle

# Where polynomials are evaluated, besides infinity. More points would cost float32 its accuracy.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
_LONGEST_TILE = 4


def convolve(maps: paddle.Tensor, weight: paddle.Tensor, stride: int) -> paddle.Tensor:
    """`F.conv2d` of NCHW maps, for a 1x1 kernel, or a 3x3 one with a padding of 1."""
    plan = _plan(maps.shape[2], maps.shape[3], weight.shape[2], stride)
    return _Convolution.apply(maps, weight, plan)


@dataclass(frozen=True)
class _Tiling:
    """A linear map from NCHW maps to [points of a tile, tiles * images, channels]."""

    rows: paddle.Tensor  # [points down * tiles down, height]
    columns: paddle.Tensor  # [points across * tiles across, width]
    down: int
    across: int

    def spread(self, maps: paddle.Tensor) -> paddle.Tensor:
        # Each product moves the axis that it makes to the front, so nothing is ever transposed.
        _, channels, height, width = maps.shape
        half = paddle.matmul(self.columns, maps.reshape([-1, width]), transpose_y=True)
        tiles = paddle.matmul(self.rows, half.reshape([self.across, -1, height]), transpose_y=True)
        return tiles.reshape([self.across * self.down, -1, channels])

    def gather(self, tiles: paddle.Tensor) -> paddle.Tensor:
        """The transpose of `spread`."""
        (rows, height), (columns, width) = self.rows.shape, self.columns.shape
        half = paddle.matmul(tiles.reshape([self.across, rows, -1]), self.rows, transpose_x=True)
        maps = paddle.matmul(half.reshape([columns, -1]), self.columns, transpose_x=True)
        return maps.reshape([-1, tiles.shape[2], height, width])


@dataclass(frozen=True)
class _Plan:
    inputs: _Tiling
    outputs: _Tiling
    taps: paddle.Tensor  # [points of a tile, taps of the kernel]


class _Convolution(paddle.autograd.PyLayer):
    """Left to itself, autograd would keep every product's operands, several times the maps."""

    @staticmethod
    def forward(ctx: Any, maps: paddle.Tensor, weight: paddle.Tensor, plan: _Plan) -> paddle.Tensor:
        tiles = plan.inputs.spread(maps)
        flat = weight.reshape([-1, plan.taps.shape[1]])
        filters = paddle.matmul(plan.taps, flat, transpose_y=True).reshape([-1, *weight.shape[:2]])
        ctx.save_for_backward(tiles, filters)
        ctx.plan, ctx.shape = plan, weight.shape
        ctx.wanted = not maps.stop_gradient, not weight.stop_gradient
        return plan.outputs.gather(paddle.matmul(tiles, filters, transpose_y=True))

    @staticmethod
    def backward(ctx: Any, gradient: paddle.Tensor) -> tuple[paddle.Tensor | None, ...]:
        (tiles, filters), plan = ctx.saved_tensor(), ctx.plan
        spread, of_maps, of_weight = plan.outputs.spread(gradient), None, None
        if ctx.wanted[0]:
            of_maps = plan.inputs.gather(paddle.matmul(spread, filters))
        if ctx.wanted[1]:
            of_filters = paddle.matmul(spread, tiles, transpose_x=True).flatten(1)
            of_weight = paddle.matmul(of_filters, plan.taps, transpose_x=True).reshape(ctx.shape)
        return of_maps, of_weight


@cache
def _plan(height: int, width: int, kernel: int, stride: int) -> _Plan:
    def tensor(array: np.ndarray) -> paddle.Tensor:
        return paddle.to_tensor(array.reshape(-1, array.shape[-1]).astype(np.float32))

    *rows, row_taps = _side(height, kernel, stride)
    *columns, column_taps = _side(width, kernel, stride)
    inputs, outputs = (
        _Tiling(tensor(down), tensor(across), len(down), len(across))
        for down, across in zip(rows, columns, strict=True)
    )
    taps = np.einsum("bx,ay->bayx", column_taps, row_taps).reshape(-1, kernel**2)
    return _Plan(inputs, outputs, tensor(taps))


def whole_map(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_side` for both sides at once, with a 3x3 kernel and a stride of 1.

    `inputs` and `outputs` are [tiles * points, height * width], and `taps` is [points, 9].
    """
    (*rows, row_taps), (*columns, column_taps) = _side(height, 3, 1), _side(width, 3, 1)
    inputs, outputs = (
        np.einsum("aty,bux->tuabyx", down, across).reshape(-1, height * width)
        for down, across in zip(rows, columns, strict=True)
    )
    return inputs, outputs, np.kron(row_taps, column_taps)


def _side(length: int, kernel: int, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one side, y is the sum over points and tiles of outputs * (inputs @ x) * (taps @ w).

    `inputs` and `outputs` are [points, tiles, their length], and `taps` is [points, kernel].
    """
    made = -(-length // stride)
    tiles = made if kernel == 1 else -(-made // _LONGEST_TILE)
    tile = -(-made // tiles)
    inputs, outputs, taps = [], [], []
    # A strided filter is a sum of shorter ones, each over every stride-th input.
    for phase in range(min(stride, kernel)):
        own = np.eye(kernel)[phase::stride]
        points = tile + len(own) - 1
        places = stride * (tile * np.arange(tiles)[:, None] + np.arange(points)) + phase
        picked = places[..., None] - kernel // 2 == np.arange(length)  # padding picks nothing
        interpolation = np.linalg.inv(_evaluation(points, points)).round(12)
        inputs.append(np.einsum("ip,til->ptl", interpolation, picked))
        placed = np.eye(tiles * tile, made).reshape(tiles, tile, made)
        outputs.append(np.einsum("pi,til->ptl", _evaluation(points, tile), placed))
        taps.append(_evaluation(points, len(own)) @ own)
    return np.concatenate(inputs), np.concatenate(outputs), np.concatenate(taps)


def _evaluation(points: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values, of which the last is at infinity."""
    finite = np.vander(_POINTS[: points - 1], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])
