"""Inference with fixed weights: a product, its norm, its shortcut and its activation in one call.

A layer keeps its folded weights, in the layouts that oneDNN has asked for.
"""

from typing import Any

import numpy as np
import paddle
from paddle import Tensor, float32, nn

from . import onednn as dnn
from .flat import as_array
from .onednn import BIAS, DST, SRC, WEIGHTS, Layout, cast, dense
from .operators import Geometry
from .winograd import whole_map


class Folded:
    """A layer's weights, with the BatchNorm or the gain that follows it multiplied in."""

    def __init__(self, layer: nn.Conv2D | nn.Linear, after: nn.Layer | None = None) -> None:
        self._weight, self._packed = layer.weight, dict[dnn.Chosen, Tensor]()
        outputs = layer.weight.shape[0 if layer.weight.ndim == 4 else 1]
        bias = np.zeros(outputs, np.float32) if layer.bias is None else _values(layer.bias)
        self._gain = np.ones_like(bias)
        if isinstance(after, nn.BatchNorm2D):
            self._gain = _values(after.weight) / np.sqrt(_values(after._variance) + after._epsilon)
            bias = (bias - _values(after._mean)) * self._gain + _values(after.bias)
        elif after is not None:
            self._gain = _values(after.gamma)
            bias = bias * self._gain
        self.bias = paddle.to_tensor(bias)
        self.tiled: dict[tuple[int, ...], _Tiled | None] = {}  # by the map's sides

    def weight(self) -> Tensor:
        weight = self._weight.detach().clone()
        values = as_array(weight)
        values *= self._gain if weight.ndim == 2 else self._gain[:, None, None, None]
        return weight

    def run(
        self, run: dnn.Primitive, dims: tuple[int, ...], inputs: Tensor, result: Tensor
    ) -> None:
        wanted = run.layout(WEIGHTS)
        if wanted not in self._packed:
            self._packed[wanted] = dnn.reordered(self.weight(), dense(dims), wanted)
        run({SRC: inputs, WEIGHTS: self._packed[wanted], BIAS: self.bias, DST: result})


class _Tiled:
    """A 3x3 convolution of small maps by Winograd's method, in a half to a quarter of the time.

    One product spreads each image over its tiles' points, a 1x1 convolution with a group for each
    point mixes the channels, and another product gathers the result.
    """

    def __init__(self, folded: Folded, height: int, width: int) -> None:
        inputs, outputs, taps = whole_map(height, width)
        self._spread, self._gather, self._taps = (
            paddle.to_tensor(np.ascontiguousarray(one, np.float32))
            for one in (inputs, outputs.T, taps)
        )
        self._folded, self._packed = folded, dict[dnn.Chosen, Tensor]()

    @staticmethod
    def gains(shapes: Geometry) -> bool:
        """Its weights are up to four times as many, so a few images cannot pay for reading them."""
        images, height, width, channels = shapes.inputs
        plain = shapes.weights[2:] == (3, 3) and shapes.window[0] == shapes.window[2] == (1, 1)
        return plain and images >= 8 and height * width <= 64 and channels >= 128

    def __call__(self, maps: Tensor, steps: tuple[dnn.Step, ...], result: Tensor) -> None:
        images, before, after = maps.shape[0], maps.shape[3], result.shape[3]
        (places, pixels), points = self._spread.shape, self._taps.shape[0]
        tiles = images * places // points
        shapes = Geometry(
            inputs=[1, tiles, 1, points * before],
            outputs=[1, tiles, 1, points * after],
            weights=(points, after, before, 1, 1),
            window=((1, 1), (0, 0), (0, 0), (0, 0)),
        )
        spread, mixed = dnn.empty(shapes.inputs), dnn.empty(shapes.outputs)

        factors = dense((1, places, pixels)), dense((images, pixels, before))
        run = dnn.primitive("matmul", *factors, None, dense((images, places, before)))
        run({SRC: self._spread, WEIGHTS: maps, DST: spread})

        run = shapes.forward(float32, float32, False)
        if (wanted := run.layout(WEIGHTS)) not in self._packed:
            flat = self._folded.weight().reshape([-1, 9])
            filters = paddle.matmul(self._taps, flat, transpose_y=True)
            self._packed[wanted] = dnn.reordered(filters, dense(shapes.weights), wanted)
        run({SRC: spread, WEIGHTS: self._packed[wanted], DST: mixed})

        factors = dense((1, pixels, places)), dense((images, places, after))
        outputs = dense((1, 1, after)), dense((images, pixels, after))
        run = dnn.primitive("matmul", *factors, *outputs, steps=steps)
        run({SRC: self._gather, WEIGHTS: mixed, BIAS: self._folded.bias, DST: result})


def _values(tensor: Tensor) -> np.ndarray:
    return as_array(tensor).copy()


def _output(shape: list[int], dtype: Any, shortcut: Tensor | None) -> Tensor:
    if shortcut is None:
        return dnn.empty(shape, dtype)
    return dnn.copied(cast(shortcut, shortcut.dtype), dtype)


def convolve(
    layer: nn.Conv2D,
    folded: Folded,
    maps: Tensor,
    steps: tuple[dnn.Step, ...],
    shortcut: Tensor | None,
    dtypes: tuple[Any, Any],
) -> Tensor:
    """`dtypes` are those of the factors and of the result. `steps` has SUM for a `shortcut`."""
    shapes, maps = Geometry.of(layer, maps.shape), cast(maps, dtypes[0])
    sides = tuple(shapes.inputs[1:3])

    def made(tiled: _Tiled | None) -> Tensor:
        result = _output(shapes.outputs, dtypes[1], shortcut)
        if tiled:
            tiled(maps, steps, result)
        else:
            folded.run(shapes.forward(*dtypes, True, steps), shapes.weights, maps, result)
        return result

    if dtypes[0] != float32 or not _Tiled.gains(shapes):
        return made(None)
    if sides not in folded.tiled:  # the check of the whole network, on one image, never came here
        tiled = _Tiled(folded, *sides)
        found, expected = made(tiled).numpy(), made(None).numpy()
        differs = np.linalg.norm(found - expected) > 1e-3 * np.linalg.norm(expected)
        folded.tiled[sides] = None if differs else tiled
    return made(folded.tiled[sides])


def linear(
    layer: nn.Linear,
    folded: Folded,
    inputs: Tensor,
    steps: tuple[dnn.Step, ...],
    shortcut: Tensor | None,
    dtypes: tuple[Any, Any],
) -> Tensor:
    """As `convolve`, along the last axis."""
    before, after = dims = tuple(layer.weight.shape)
    rows = int(inputs.size) // before
    result = _output([*inputs.shape[:-1], after], dtypes[1], shortcut)
    factors = dense((rows, before), dtypes[0]), Layout(dims, dtypes[0])
    outputs = dense((1, after)), dense((rows, after), dtypes[1])
    run = dnn.primitive("matmul", *factors, *outputs, steps=steps)
    folded.run(run, dims, cast(inputs, dtypes[0]), result)
    return result


def layer_norm(layer: nn.LayerNorm, inputs: Tensor, dtype: Any) -> Tensor:
    inputs, result = cast(inputs, float32), dnn.empty(inputs.shape, dtype)
    dims = int(inputs.size) // inputs.shape[-1], inputs.shape[-1]
    how = dense(dims), dense(dims, dtype), None, layer._epsilon, dnn.SCALE_AND_SHIFT
    run = dnn.primitive("layer_normalization_forward", dnn.INFERENCE, *how)
    run({SRC: inputs, dnn.SCALE: layer.weight, dnn.SHIFT: layer.bias, DST: result})
    return result


def attend(stacked: Tensor, heads: int) -> Tensor:
    """Self-attention, from [images, tokens, query + key + value] to [images, tokens, width]."""
    (images, tokens, tripled), dtype = stacked.shape, stacked.dtype
    width, narrow = tripled // 3, tripled // 3 // heads
    dims, square = (images, heads, tokens, narrow), (images, heads, tokens, tokens)
    parts = dnn.empty([3, *dims], dtype)
    by_token = Layout((3, *dims), dtype, (width, tokens * tripled, narrow, tripled, 1))
    dnn.primitive("reorder", by_token, dense(parts.shape, dtype))({SRC: stacked, DST: parts})
    query, key, value = (parts._slice(index, index + 1) for index in range(3))
    by_head = dense(dims, dtype)
    turned = Layout(
        (images, heads, narrow, tokens),
        dtype,
        (heads * tokens * narrow, tokens * narrow, 1, narrow),
    )
    scores, attention = dnn.empty(square), dnn.empty(square, dtype)
    scaled = ((dnn.LINEAR, narrow**-0.5, 0.0),)
    run = dnn.primitive("matmul", by_head, turned, None, dense(square), steps=scaled)
    run({SRC: query, WEIGHTS: key, DST: scores})
    how = dnn.INFERENCE, dnn.SOFTMAX, dense(square), dense(square, dtype), 3
    dnn.primitive("softmax_forward", *how)({SRC: scores, DST: attention})
    mixed, result = dnn.empty(dims, dtype), dnn.empty([images, tokens, width], dtype)
    run = dnn.primitive("matmul", dense(square, dtype), by_head, None, by_head)
    run({SRC: attention, WEIGHTS: value, DST: mixed})
    joined = Layout(dims, dtype, (tokens * width, narrow, width, 1))
    dnn.primitive("reorder", by_head, joined)({SRC: mixed, DST: result})
    return result
