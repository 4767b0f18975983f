"""Inference with fixed weights: a product, its norm, its shortcut and its activation at once."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, float32, nn

from . import onednn as dnn
from .flat import as_array
from .onednn import BIAS, DST, SRC, WEIGHTS, cast, dense
from .operators import Geometry
from .winograd import Tiling, tiling_for

Fill = Callable[[Tensor, Tensor], Tensor]  # from the inputs, the result


class Fused:
    """A convolution or a linear layer, with the BatchNorm or the gain `after` it multiplied in.

    `steps` follow, with SUM for a shortcut. `dtypes` are those of the factors and of the result.
    """

    def __init__(
        self, layer: nn.Layer, after: nn.Layer | None, steps: dnn.Steps, dtypes: tuple[Any, Any]
    ) -> None:
        self._layer, self._steps, self._dtypes = layer, steps, dtypes
        self._packed: dict[dnn.Chosen, Tensor] = {}  # in the layouts that oneDNN has asked for
        self._planned = lru_cache(maxsize=8)(self._plan)
        outputs = layer.weight.shape[0 if layer.weight.ndim == 4 else 1]
        bias = np.zeros(outputs, np.float32) if layer.bias is None else layer.bias.numpy()
        self._gain = np.ones_like(bias)
        if isinstance(after, nn.BatchNorm2D):
            self._gain = after.weight.numpy() / np.sqrt(after._variance.numpy() + after._epsilon)
            bias = (bias - after._mean.numpy()) * self._gain + after.bias.numpy()
        elif after is not None:
            self._gain = after.gamma.numpy()
            bias = bias * self._gain
        self._bias = paddle.to_tensor(bias)

    def __call__(self, inputs: Tensor, shortcut: Tensor | None) -> Tensor:
        shape, fill = self._planned(tuple(inputs.shape), threading.get_ident())
        factors, dtype = self._dtypes
        result = dnn.copied(shortcut, dtype) if dnn.SUM in self._steps else dnn.empty(shape, dtype)
        return fill(cast(inputs, factors), result)

    def _plan(self, inputs: dnn.Dims, thread: int) -> tuple[dnn.Dims, Fill]:
        """The result's shape, and what fills it. Choosing takes longer than a small layer runs."""
        (factors, dtype), layer = self._dtypes, self._layer
        if isinstance(layer, nn.Conv2D):
            shapes = Geometry.of(layer, inputs)
            outputs, is_small = shapes.outputs, inputs[1] * inputs[2] <= 64 and inputs[3] >= 128
            if is_small and (tiling := tiling_for(shapes, factors)):
                return outputs, self._by_tiles(tiling, shapes)
        else:  # as a 1x1 convolution: with AVX2, a product would pack its weights at every call
            (before, after), rows = layer.weight.shape, (1, math.prod(inputs[:-1]), 1)
            shapes = Geometry((*rows, before), (*rows, after), (after, before, 1, 1))
            outputs = (*inputs[:-1], after)
        run = shapes.forward(factors, dtype, biased=True, steps=self._steps)
        fixed = {WEIGHTS: self._weights(run, shapes.weights), BIAS: self._bias}
        return outputs, lambda source, result: run({**fixed, SRC: source, DST: result})

    def _by_tiles(self, tiling: Tiling, shapes: Geometry) -> Fill:
        """The channels are mixed by a 1x1 convolution with a group for each point."""
        images, (after, before) = shapes.inputs[0], shapes.weights[:2]
        matrices = tiling.inputs.whole()[None], tiling.outputs.whole().T.copy()
        to_tiles, to_maps = map(paddle.to_tensor, matrices)
        (pixels, places), points = to_maps.shape, tiling.taps.shape[0]
        tiles, dims = (1, images * places // points, 1), (points, after, before, 1, 1)
        mixing = Geometry((*tiles, points * before), (*tiles, points * after), dims)
        mix = mixing.forward(float32, float32)
        filters = self._weights(mix, dims, tiling)
        factors = dense((1, pixels, places)), dense((images, places, after))
        outputs = dense((1, 1, after)), dense((images, pixels, after))
        gather = dnn.primitive("matmul", *factors, *outputs, steps=self._steps)

        def fill(maps: Tensor, result: Tensor) -> Tensor:
            spread = dnn.matmul(to_tiles, maps.reshape([images, pixels, before]))
            mixed = mix({SRC: spread, WEIGHTS: filters, DST: dnn.empty(mixing.outputs)})
            return gather({SRC: to_maps, WEIGHTS: mixed, BIAS: self._bias, DST: result})

        return fill

    def _weights(self, run: dnn.Primitive, dims: dnn.Dims, tiling: Tiling | None = None) -> Tensor:
        if (wanted := run.layout(WEIGHTS)) not in self._packed:
            weight = self._layer.weight.detach()
            weight = dnn.permuted(weight, (1, 0)) if weight.ndim == 2 else weight.clone()
            as_array(weight).reshape(len(self._gain), -1)[:] *= self._gain[:, None]
            weight = tiling.filters(weight) if tiling else weight
            self._packed[wanted] = dnn.reordered(weight, dense(dims), wanted)
        return self._packed[wanted]


def layer_norm(layer: nn.LayerNorm, inputs: Tensor, dtype: Any = float32) -> Tensor:
    dims = math.prod(inputs.shape[:-1]), inputs.shape[-1]
    how = dense(dims), dense(dims, dtype), None, layer._epsilon, dnn.SCALE_AND_SHIFT
    run = dnn.primitive("layer_normalization_forward", dnn.INFERENCE, *how)
    given = {SRC: cast(inputs), dnn.SCALE: layer.weight, dnn.SHIFT: layer.bias}
    return run({**given, DST: dnn.empty(inputs.shape, dtype)})


def attend(stacked: Tensor, heads: int) -> Tensor:
    """Self-attention, from [images, tokens, query + key + value] to [images, tokens, width]."""
    (images, tokens, _), dtype = stacked.shape, stacked.dtype
    parts = dnn.permuted(stacked.reshape([images, tokens, 3, heads, -1]), (2, 0, 3, 1, 4))
    query, key, value = (parts._slice(index, index + 1).squeeze(0) for index in range(3))
    scaled = (dnn.LINEAR, query.shape[-1] ** -0.5, 0.0)
    scores = dnn.matmul(query, key, transposed=1, steps=(scaled,))
    square = dense(scores.shape, dtype)
    run = dnn.primitive(
        "softmax_forward", dnn.INFERENCE, dnn.SOFTMAX, dense(square.dims), square, 3
    )
    mixed = dnn.matmul(run({SRC: scores, DST: square.empty()}), value, dtype)
    return dnn.permuted(mixed, (0, 2, 1, 3)).reshape([images, tokens, -1])
