"""A 3x3 convolution of small NHWC maps as matrix products, by Winograd's minimal filtering.

m outputs of a 3-tap filter need m + 2 multiplications in place of 3m, so a 4x4 tile needs a quarter
of them (Lavin and Gray, 2016). Products spread each image over its tiles' points, one for each
point mixes the channels, and the last gather the result.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, matmul

from .onednn import permuted
from .operators import Geometry

# Where polynomials are evaluated, besides infinity. More points would cost float32 its accuracy.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
_LONGEST_TILE = 4


class _Transform(NamedTuple):
    """A linear map from maps to [points, tiles * images, channels], one side at a time."""

    rows: Tensor  # [points down, tiles down, height]
    columns: Tensor  # [points across, tiles across, width]

    def spread(self, maps: Tensor) -> Tensor:
        # Each product takes the last axis, and puts the one that it makes in front.
        (_, height, width, channels), across = maps.shape, self.columns.shape[0]
        lines = permuted(maps, (0, 3, 1, 2)).reshape([-1, width])
        half = matmul(self.columns.flatten(0, 1), lines, transpose_y=True)
        tiles = matmul(self.rows.flatten(0, 1), half.reshape([across, -1, height]), False, True)
        return tiles.reshape([across * self.rows.shape[0], -1, channels])

    def gather(self, tiles: Tensor) -> Tensor:
        """The transpose of `spread`."""
        rows, columns = self.rows.flatten(0, 1), self.columns.flatten(0, 1)
        half = matmul(tiles.reshape([self.columns.shape[0], rows.shape[0], -1]), rows, True)
        maps = matmul(half.reshape([columns.shape[0], -1]), columns, transpose_x=True)
        maps = maps.reshape([-1, tiles.shape[2], rows.shape[1], columns.shape[1]])
        return permuted(maps, (0, 2, 3, 1))

    def whole(self) -> np.ndarray:
        """Both sides as one matrix, [tiles * points, pixels], which suits the smallest maps."""
        both = np.einsum("aty,bux->tubayx", self.rows.numpy(), self.columns.numpy())
        return both.reshape(-1, self.rows.shape[2] * self.columns.shape[2])


class Tiling(NamedTuple):
    inputs: _Transform
    outputs: _Transform
    taps: Tensor  # [points, 9]

    def filters(self, weight: Tensor) -> Tensor:
        """[points, channels after, channels before]."""
        flat = matmul(self.taps, weight.reshape([-1, 9]), transpose_y=True)
        return flat.reshape([-1, *weight.shape[:2]])


class TiledConvolution(paddle.autograd.PyLayer):
    """Left to itself, autograd would keep every product's operands, several times the maps."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, tiling: Tiling) -> Tensor:
        ctx.tiling, ctx.wanted = tiling, (not maps.stop_gradient, not weight.stop_gradient)
        tiles, filters = tiling.inputs.spread(maps), tiling.filters(weight)
        ctx.save_for_backward(tiles, filters)
        return tiling.outputs.gather(matmul(tiles, filters, transpose_y=True))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (tiles, filters), (inputs, outputs, taps) = ctx.saved_tensor(), ctx.tiling
        spread = outputs.spread(gradient)
        of_maps = inputs.gather(matmul(spread, filters)) if ctx.wanted[0] else None
        if not ctx.wanted[1]:
            return of_maps, None
        of_filters = matmul(spread, tiles, transpose_x=True).flatten(1)
        return of_maps, matmul(of_filters, taps, True).reshape([*filters.shape[1:], 3, 3])


def tiling_for(shapes: Geometry, dtype: paddle.dtype) -> Tiling | None:
    """None where it does not gain: a few images cannot pay for up to four times the weights."""
    images, height, width, channels = shapes.inputs
    plain = shapes.weights[2:] == (3, 3) and shapes.stride == shapes.padding == (1, 1)
    gains = images >= 8 and channels >= max(64, 2 * height, 2 * width)
    return _tiling(height, width) if plain and gains and dtype == paddle.float32 else None


@cache
def _tiling(height: int, width: int) -> Tiling | None:
    """None if it differs from Paddle's convolution. A network's check, on one image, omits it."""
    (*rows, row_taps), (*columns, column_taps) = _side(height), _side(width)
    noise = np.random.default_rng(0).standard_normal
    taps = np.einsum("bx,ay->bayx", column_taps, row_taps).reshape(-1, 9)
    arrays = *rows, *columns, taps, noise((8, height, width, 16)), noise((16, 16, 3, 3))
    *sides, taps, maps, weight = (paddle.to_tensor(one.astype(np.float32, "C")) for one in arrays)
    tiling = Tiling(_Transform(*sides[::2]), _Transform(*sides[1::2]), taps)
    found = TiledConvolution.apply(maps, weight, tiling)
    expected = paddle.nn.functional.conv2d(maps, weight, padding=1, data_format="NHWC")
    return tiling if paddle.allclose(found, expected, atol=1e-2) else None


def _side(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one side, y is the sum over points and tiles of outputs * (inputs @ x) * (taps @ w).

    `inputs` and `outputs` are [points, tiles, length], and `taps` is [points, 3].
    """
    tiles = -(-length // _LONGEST_TILE)
    tile = -(-length // tiles)
    points = tile + 2
    places = tile * np.arange(tiles)[:, None] + np.arange(points) - 1
    picked = places[..., None] == np.arange(length)  # padding picks nothing
    placed = np.eye(tiles * tile, length).reshape(tiles, tile, length)
    inputs = np.einsum("ip,til->ptl", np.linalg.inv(_evaluation(points, points)).round(12), picked)
    outputs = np.einsum("pi,til->ptl", _evaluation(points, tile), placed)
    return inputs, outputs, _evaluation(points, 3)


def _evaluation(points: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values, of which the last is at infinity."""
    finite = np.vander(_POINTS[: points - 1], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])
