"""A 3x3 convolution of small NHWC maps as three products, by Winograd's minimal filtering.

m outputs of a 3-tap filter need m + 2 multiplications in place of 3m, so a 4x4 tile needs a quarter
of them (Lavin and Gray, 2016). One product spreads each image over its tiles' points, one for each
point mixes the channels, and a last one gathers the result.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from .operators import Geometry, Permute

# Where polynomials are evaluated, besides infinity. More points would cost float32 its accuracy.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
_LONGEST_TILE = 4


class Tiling(NamedTuple):
    spread: Tensor  # [tiles * points, pixels]
    gather: Tensor  # [pixels, tiles * points]
    taps: Tensor  # [points, 9]

    def filters(self, weight: Tensor) -> Tensor:
        """[points, channels after, channels before]."""
        flat = paddle.matmul(self.taps, weight.reshape([-1, 9]), transpose_y=True)
        return flat.reshape([-1, *weight.shape[:2]])

    def convolve(self, maps: Tensor, weight: Tensor) -> Tensor:
        images, (after, before), points = maps.shape[0], weight.shape[:2], self.taps.shape[0]
        tiles = paddle.matmul(self.spread, maps.reshape([images, -1, before]))
        by_point = Permute.apply(tiles.reshape([-1, points, before]), (1, 0, 2))
        mixed = paddle.matmul(by_point, self.filters(weight), transpose_y=True)
        by_image = Permute.apply(mixed, (1, 0, 2)).reshape([images, -1, after])
        return paddle.matmul(self.gather, by_image).reshape([*maps.shape[:3], after])


def tiling_for(shapes: Geometry, dtype: paddle.dtype) -> Tiling | None:
    """None where it does not gain: a few images cannot pay for up to four times the weights."""
    images, height, width, channels = shapes.inputs
    plain = shapes.weights[2:] == (3, 3) and shapes.stride == shapes.padding == (1, 1)
    gains = images >= 8 and height * width <= 64 and channels >= 128
    return _tiling(height, width) if plain and gains and dtype == paddle.float32 else None


@cache
def _tiling(height: int, width: int) -> Tiling | None:
    """None if it differs from Paddle's convolution. A network's check, on one image, omits it."""
    (*rows, row_taps), (*columns, column_taps) = _side(height), _side(width)
    spread, gather = (
        np.einsum("aty,bux->tuabyx", down, across).reshape(-1, height * width)
        for down, across in zip(rows, columns, strict=True)
    )
    noise = np.random.default_rng(0).standard_normal
    samples = noise((8, height, width, 16)), noise((16, 16, 3, 3))
    arrays = spread, gather.T, np.kron(row_taps, column_taps), *samples
    *matrices, maps, weight = (paddle.to_tensor(one.astype(np.float32, "C")) for one in arrays)
    tiling = Tiling(*matrices)
    expected = paddle.nn.functional.conv2d(maps, weight, padding=1, data_format="NHWC")
    return tiling if paddle.allclose(tiling.convolve(maps, weight), expected, atol=1e-2) else None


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
