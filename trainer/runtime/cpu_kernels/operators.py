"""oneDNN's operators with their gradients. Maps are NHWC, and all that goes in or out is float32.

`dtype` is what a product's two factors are rounded to. Sums are always in float32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, float32, nn
from paddle.autograd import PyLayer

from . import onednn as dnn
from .onednn import DIFF_DST, DIFF_SRC, DST, SRC, WEIGHTS, Layout, cast, channels_last, dense


class Geometry(NamedTuple):
    """A convolution's shapes."""

    inputs: dnn.Dims
    outputs: dnn.Dims
    weights: dnn.Dims
    stride: dnn.Dims = (1, 1)
    padding: dnn.Dims = (0, 0)

    @staticmethod
    def of(layer: nn.Conv2D, inputs: Sequence[int]) -> "Geometry":
        (after, *rest), groups = layer.weight.shape, layer._groups
        stride, padding = tuple(layer._stride), tuple(layer._updated_padding)
        sides = [(inputs[1 + i] + 2 * padding[i] - rest[1 + i]) // stride[i] + 1 for i in (0, 1)]
        weights = (after, *rest) if groups == 1 else (groups, after // groups, *rest)
        return Geometry(tuple(inputs), (inputs[0], *sides, after), weights, stride, padding)

    def forward(
        self, dtype: Any, result: Any, biased: bool = False, steps: dnn.Steps = ()
    ) -> dnn.Primitive:
        source, target = channels_last(self.inputs, dtype), channels_last(self.outputs, result)
        bias = dense(self.outputs[3:]) if biased else None
        layouts = source, Layout(self.weights, dtype), bias, target
        how = dnn.TRAINING, dnn.DIRECT, *layouts, self.stride, (0, 0), self.padding, self.padding
        return dnn.primitive("convolution_forward", *how, steps=steps)


class Convolution(PyLayer):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, shapes: Geometry, dtype: Any) -> Tensor:
        ctx.shapes, ctx.wanted = shapes, _wanted(maps, weight)
        ctx.save_for_backward(maps := cast(maps, dtype), weight)
        run = shapes.forward(dtype, float32)
        packed = dnn.reordered(weight, dense(shapes.weights), run.layout(WEIGHTS))
        return run({SRC: maps, WEIGHTS: packed, DST: dnn.empty(shapes.outputs)})

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), (inputs, outputs, dims, stride, padding) = ctx.saved_tensor(), ctx.shapes
        gradient, of_maps, of_weight = cast(gradient, maps.dtype), None, None
        rest = channels_last(outputs, maps.dtype), stride, (0, 0), padding, padding, None
        if ctx.wanted[0]:
            layouts = channels_last(inputs), Layout(dims, maps.dtype)
            run = dnn.primitive("convolution_backward_data", dnn.DIRECT, *layouts, *rest)
            packed = dnn.reordered(weight, dense(dims), run.layout(WEIGHTS))
            of_maps = run({DIFF_DST: gradient, WEIGHTS: packed, DIFF_SRC: dnn.empty(inputs)})
        if ctx.wanted[1]:
            layouts = channels_last(inputs, maps.dtype), Layout(dims, float32)
            run = dnn.primitive("convolution_backward_weights", dnn.DIRECT, *layouts, None, *rest)
            chosen = run.layout(dnn.DIFF_WEIGHTS)
            packed = run({SRC: maps, DIFF_DST: gradient, dnn.DIFF_WEIGHTS: chosen.empty()})
            of_weight = dnn.reordered(packed, chosen, dense(dims)).reshape_(weight.shape)
        return of_maps, of_weight


class BatchNorm(PyLayer):
    """By the batch's own statistics, which it writes into `mean` and `variance`."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, scale: Tensor, shift: Tensor, statistics: dict, epsilon: float
    ) -> Tensor:
        ctx.wanted, ctx.statistics = _wanted(maps, scale, shift), statistics
        ctx.save_for_backward(maps := cast(maps), scale)
        layout, result = channels_last(maps.shape), dnn.empty(maps.shape)
        ctx.how = layout, layout, epsilon, dnn.SCALE_AND_SHIFT
        ctx.run = dnn.primitive("batch_normalization_forward", dnn.TRAINING, *ctx.how)
        return ctx.run(statistics | {SRC: maps, dnn.SCALE: scale, dnn.SHIFT: shift, DST: result})

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, scale = ctx.saved_tensor()
        found = [dnn.empty(one.shape) for one in (maps, scale, scale)]
        given = {SRC: maps, dnn.SCALE: scale, DIFF_DST: cast(gradient)} | ctx.statistics
        how = dnn.BACKWARD, ctx.how[0], *ctx.how, ctx.run
        outputs = dict(zip((DIFF_SRC, dnn.DIFF_SCALE, dnn.DIFF_SHIFT), found, strict=True))
        dnn.primitive("batch_normalization_backward", *how)(given | outputs)
        return tuple(one if wanted else None for one, wanted in zip(found, ctx.wanted, strict=True))


class Activation(PyLayer):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, step: dnn.Step) -> Tensor:
        ctx.save_for_backward(inputs := cast(inputs))
        flat = dense([int(inputs.size)])
        ctx.run = dnn.primitive("eltwise_forward", dnn.TRAINING, step[0], flat, flat, *step[1:])
        ctx.how = step[0], flat, flat, flat, *step[1:]
        return ctx.run({SRC: inputs, DST: dnn.empty(inputs.shape)})

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        [inputs], run = ctx.saved_tensor(), dnn.primitive("eltwise_backward", *ctx.how, ctx.run)
        return run({SRC: inputs, DIFF_DST: cast(gradient), DIFF_SRC: dnn.empty(inputs.shape)})


class MaxPool(PyLayer):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
        (images, *sides, channels), ctx.shape = maps.shape, maps.shape
        shape = [images, *((side + 2 * padding - kernel) // stride + 1 for side in sides), channels]
        window = ((length, length) for length in (stride, kernel, 0, padding, padding))
        ctx.how = dnn.MAX, channels_last(maps.shape), channels_last(shape), *window
        ctx.run = dnn.primitive("pooling_forward", dnn.TRAINING, *ctx.how)
        ctx.places = {dnn.WORKSPACE: ctx.run.layout(dnn.WORKSPACE).empty()}
        return ctx.run({**ctx.places, SRC: cast(maps), DST: dnn.empty(shape)})

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        run = dnn.primitive("pooling_backward", *ctx.how, ctx.run)
        return run({**ctx.places, DIFF_DST: cast(gradient), DIFF_SRC: dnn.empty(ctx.shape)})


class Permute(PyLayer):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, order: dnn.Dims) -> Tensor:
        ctx.order = order
        return dnn.permuted(inputs, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return dnn.permuted(gradient, np.argsort(ctx.order).tolist())


class Gate(PyLayer):
    """Maps times gains of [images, channels]. Paddle broadcasts one number at a time."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, gains: Tensor) -> Tensor:
        ctx.wanted = _wanted(maps, gains)
        ctx.save_for_backward(maps, gains)
        return _gated(maps, gains)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, gains = ctx.saved_tensor()
        of_maps = _gated(gradient, gains) if ctx.wanted[0] else None
        return of_maps, summed(gradient * maps) if ctx.wanted[1] else None


def _gated(maps: Tensor, gains: Tensor) -> Tensor:
    layout, factor = channels_last(maps.shape), channels_last([maps.shape[0], 1, 1, maps.shape[3]])
    run = dnn.primitive("binary", dnn.MULTIPLY, layout, factor, layout)
    return run({SRC: cast(maps), dnn.SRC_1: cast(gains), DST: dnn.empty(maps.shape)})


def summed(maps: Tensor, factor: float = 1) -> Tensor:
    """Over each map, times `factor`: [images, channels]. A product is quicker than Paddle's sum."""
    images, height, width, channels = maps.shape
    row = paddle.full([images, 1, height * width], factor)
    return paddle.bmm(row, maps.reshape([images, -1, channels])).reshape([images, channels])


class Product(PyLayer):
    """[rows, before] times [before, after]."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, dtype: Any) -> Tensor:
        ctx.wanted = _wanted(rows, weight)
        ctx.save_for_backward(*(factors := (cast(rows, dtype), cast(weight, dtype))))
        return dnn.matmul(*factors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensor()
        gradient = cast(gradient, rows.dtype)
        of_rows = dnn.matmul(gradient, weight, transposed=1) if ctx.wanted[0] else None
        return of_rows, dnn.matmul(rows, gradient, transposed=0) if ctx.wanted[1] else None


def _wanted(*inputs: Tensor) -> list[bool]:
    return [not one.stop_gradient for one in inputs]
