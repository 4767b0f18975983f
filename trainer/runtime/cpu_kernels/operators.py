"""oneDNN's operators with their gradients. Maps are NHWC, and all that goes in or out is float32.

`dtype` is what a product's two factors are rounded to. Sums are always in float32.
"""

from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor, float32, nn
from paddle.autograd import PyLayer

from . import onednn as dnn
from .onednn import DIFF_DST, DIFF_SRC, DST, SRC, WEIGHTS, Layout, cast, channels_last, dense


@dataclass(frozen=True)
class Geometry:
    """A convolution's shapes."""

    inputs: list[int]
    outputs: list[int]
    weights: tuple[int, ...]
    window: tuple[tuple[int, ...], ...]  # strides, dilations, and the padding before and after

    @staticmethod
    def of(layer: nn.Conv2D, inputs: list[int]) -> "Geometry":
        (after, *rest), groups = layer.weight.shape, layer._groups
        stride, padding = tuple(layer._stride), tuple(layer._updated_padding)
        sides = [(inputs[1 + i] + 2 * padding[i] - rest[1 + i]) // stride[i] + 1 for i in (0, 1)]
        weights = (after, *rest) if groups == 1 else (groups, after // groups, *rest)
        window = stride, (0, 0), padding, padding
        return Geometry(inputs, [inputs[0], *sides, after], weights, window)

    def forward(
        self, dtype: Any, result: Any, biased: bool, steps: tuple[dnn.Step, ...] = ()
    ) -> dnn.Primitive:
        source, target = channels_last(self.inputs, dtype), channels_last(self.outputs, result)
        bias = dense(self.outputs[3:]) if biased else None
        layouts = source, Layout(self.weights, dtype), bias, target
        how = dnn.TRAINING, dnn.DIRECT, *layouts, *self.window
        return dnn.primitive("convolution_forward", *how, steps=steps)


class Convolution(PyLayer):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, shapes: Geometry, dtype: Any) -> Tensor:
        ctx.shapes, ctx.dtype, ctx.wanted = shapes, dtype, _wanted(maps, weight)
        ctx.save_for_backward(maps := cast(maps, dtype), weight)
        run, result = shapes.forward(dtype, float32, False), dnn.empty(shapes.outputs)
        packed = dnn.reordered(weight, dense(shapes.weights), run.layout(WEIGHTS))
        run({SRC: maps, WEIGHTS: packed, DST: result})
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), shapes, dtype = ctx.saved_tensor(), ctx.shapes, ctx.dtype
        gradient, plain = cast(gradient, dtype), dense(shapes.weights)
        of_maps = of_weight = None
        rest = channels_last(shapes.outputs, dtype), *shapes.window, None
        if ctx.wanted[0]:
            layouts = channels_last(shapes.inputs), Layout(shapes.weights, dtype)
            run = dnn.primitive("convolution_backward_data", dnn.DIRECT, *layouts, *rest)
            packed = dnn.reordered(weight, plain, run.layout(WEIGHTS))
            run({DIFF_DST: gradient, WEIGHTS: packed, DIFF_SRC: (of_maps := dnn.empty(maps.shape))})
        if ctx.wanted[1]:
            layouts = channels_last(shapes.inputs, dtype), Layout(shapes.weights, float32)
            run = dnn.primitive("convolution_backward_weights", dnn.DIRECT, *layouts, None, *rest)
            chosen, of_weight = run.layout(dnn.DIFF_WEIGHTS), dnn.empty(weight.shape)
            run({SRC: maps, DIFF_DST: gradient, dnn.DIFF_WEIGHTS: (packed := chosen.empty())})
            dnn.primitive("reorder", chosen, plain)({SRC: packed, DST: of_weight})
        return of_maps, of_weight


class BatchNorm(PyLayer):
    """By the batch's own statistics, which it writes into `mean` and `variance`."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, scale: Tensor, shift: Tensor, statistics: dict, epsilon: float
    ) -> Tensor:
        ctx.wanted, ctx.statistics = _wanted(maps, scale, shift), statistics
        ctx.save_for_backward(maps := cast(maps, float32), scale)
        layout, result = channels_last(maps.shape), dnn.empty(maps.shape)
        ctx.how = layout, layout, epsilon, dnn.SCALE_AND_SHIFT
        ctx.run = dnn.primitive("batch_normalization_forward", dnn.TRAINING, *ctx.how)
        ctx.run({SRC: maps, dnn.SCALE: scale, dnn.SHIFT: shift, DST: result} | statistics)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, scale = ctx.saved_tensor()
        found = [dnn.empty(one.shape) for one in (maps, scale, scale)]
        given = {SRC: maps, dnn.SCALE: scale, DIFF_DST: cast(gradient, float32)} | ctx.statistics
        how = dnn.BACKWARD, ctx.how[0], *ctx.how, ctx.run
        outputs = dict(zip((DIFF_SRC, dnn.DIFF_SCALE, dnn.DIFF_SHIFT), found, strict=True))
        dnn.primitive("batch_normalization_backward", *how)(given | outputs)
        return tuple(one if wanted else None for one, wanted in zip(found, ctx.wanted, strict=True))


class Activation(PyLayer):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, step: dnn.Step) -> Tensor:
        ctx.save_for_backward(inputs := cast(inputs, float32))
        flat, result = dense([int(inputs.size)]), dnn.empty(inputs.shape)
        ctx.run = dnn.primitive("eltwise_forward", dnn.TRAINING, step[0], flat, flat, *step[1:])
        ctx.how = step[0], flat, flat, flat, *step[1:]
        ctx.run({SRC: inputs, DST: result})
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        [inputs], result = ctx.saved_tensor(), dnn.empty(gradient.shape)
        run = dnn.primitive("eltwise_backward", *ctx.how, ctx.run)
        run({SRC: inputs, DIFF_DST: cast(gradient, float32), DIFF_SRC: result})
        return result


class MaxPool(PyLayer):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
        (images, *sides, channels), ctx.shape = maps.shape, maps.shape
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        result = dnn.empty([images, *sides, channels])
        window = ((length, length) for length in (stride, kernel, 0, padding, padding))
        ctx.how = dnn.MAX, channels_last(maps.shape), channels_last(result.shape), *window
        ctx.run = dnn.primitive("pooling_forward", dnn.TRAINING, *ctx.how)
        ctx.places = ctx.run.layout(dnn.WORKSPACE).empty()
        ctx.run({SRC: cast(maps, float32), DST: result, dnn.WORKSPACE: ctx.places})
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        run, result = dnn.primitive("pooling_backward", *ctx.how, ctx.run), dnn.empty(ctx.shape)
        run({DIFF_DST: cast(gradient, float32), DIFF_SRC: result, dnn.WORKSPACE: ctx.places})
        return result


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
    layout, result = channels_last(maps.shape), dnn.empty(maps.shape)
    factor = channels_last([gains.shape[0], 1, 1, gains.shape[1]])
    run = dnn.primitive("binary", dnn.MULTIPLY, layout, factor, layout)
    run({SRC: cast(maps, float32), dnn.SRC_1: cast(gains, float32), DST: result})
    return result


def summed(maps: Tensor, factor: float = 1) -> Tensor:
    """Over each map, times `factor`: [images, channels]. A product is quicker than Paddle's sum."""
    images, height, width, channels = maps.shape
    row = paddle.full([images, 1, height * width], factor)
    return paddle.bmm(row, maps.reshape([images, -1, channels])).reshape([images, channels])


class Product(PyLayer):
    """[rows, before] times [before, after]."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, dtype: Any) -> Tensor:
        ctx.dtype, ctx.wanted = dtype, _wanted(rows, weight)
        ctx.save_for_backward(*(factors := (cast(rows, dtype), cast(weight, dtype))))
        return _product(*factors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradient = ctx.saved_tensor(), cast(gradient, ctx.dtype)
        of_rows = _product(gradient, weight, transposed=1) if ctx.wanted[0] else None
        return of_rows, _product(rows, gradient, transposed=0) if ctx.wanted[1] else None


def _product(left: Tensor, right: Tensor, transposed: int | None = None) -> Tensor:
    layouts = [dense(one.shape, one.dtype) for one in (left, right)]
    if transposed is not None:
        rows, columns = layouts[transposed].dims
        layouts[transposed] = Layout((columns, rows), left.dtype, (1, columns))
    result = dnn.empty([layouts[0].dims[0], layouts[1].dims[1]])
    run = dnn.primitive("matmul", *layouts, None, dense(result.shape))
    run({SRC: left, WEIGHTS: right, DST: result})
    return result


def _wanted(*inputs: Tensor) -> list[bool]:
    return [not one.stop_gradient for one in inputs]
