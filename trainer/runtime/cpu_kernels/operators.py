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
from .flat import move_towards
from .onednn import DIFF_DST, DIFF_SRC, DST, SRC, WEIGHTS, Layout, cast, channels_last, dense

_INPUTS = {SRC: DIFF_SRC, dnn.SCALE: dnn.DIFF_SCALE, dnn.SHIFT: dnn.DIFF_SHIFT}  # their gradients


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


class _Operator(PyLayer):
    """Runs a primitive on maps, and on any scale and shift. `back` describes its gradient's.

    Both are also given the tensors in `kept`.
    """

    @staticmethod
    def forward(
        ctx: Any, run: dnn.Primitive, back: Any, kept: Any, shape: Any, *inputs: Any
    ) -> Any:
        ctx.back, ctx.kept, ctx.wanted = (*back, run), kept, _wanted(*inputs)
        ctx.save_for_backward(*(inputs := (cast(inputs[0]), *inputs[1:])))
        return run(kept | dict(zip(_INPUTS, inputs, strict=False)) | {DST: dnn.empty(shape)})

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given = dict(zip(_INPUTS, ctx.saved_tensor(), strict=False))
        found = {_INPUTS[arg]: dnn.empty(tensor.shape) for arg, tensor in given.items()}
        given.pop(dnn.SHIFT, None)  # oneDNN refuses an input that it does not read
        dnn.primitive(*ctx.back)(ctx.kept | given | found | {DIFF_DST: cast(gradient)})
        pairs = zip(found.values(), ctx.wanted, strict=True)
        return tuple(one if wanted else None for one, wanted in pairs)


def batch_norm(layer: nn.BatchNorm2D, maps: Tensor) -> Tensor:
    """By the batch's own statistics, towards which it moves the running ones."""
    layout, running = channels_last(maps.shape), (layer._mean, layer._variance)
    found = {arg: dnn.empty(layer.weight.shape) for arg in (dnn.MEAN, dnn.VARIANCE)}
    how = layout, layout, layer._epsilon, dnn.SCALE_AND_SHIFT
    run = dnn.primitive("batch_normalization_forward", dnn.TRAINING, *how)
    back = "batch_normalization_backward", dnn.BACKWARD, layout, *how
    maps = _Operator.apply(run, back, found, maps.shape, maps, layer.weight, layer.bias)
    for tensor, value in zip(running, found.values(), strict=True):
        move_towards(tensor, value, 1 - layer._momentum)
    return maps


def activation(step: dnn.Step, inputs: Tensor) -> Tensor:
    (function, *constants), flat = step, dense([int(inputs.size)])
    run = dnn.primitive("eltwise_forward", dnn.TRAINING, function, flat, flat, *constants)
    back = "eltwise_backward", function, flat, flat, flat, *constants
    return _Operator.apply(run, back, {}, inputs.shape, inputs)


def max_pool(layer: nn.MaxPool2D, maps: Tensor) -> Tensor:
    kernel, stride, padding = layer.ksize, layer.stride, layer.padding
    sides = [(side + 2 * padding - kernel) // stride + 1 for side in maps.shape[1:3]]
    shape = [maps.shape[0], *sides, maps.shape[3]]
    window = ((length, length) for length in (stride, kernel, 0, padding, padding))
    how = dnn.MAX, channels_last(maps.shape), channels_last(shape), *window
    run = dnn.primitive("pooling_forward", dnn.TRAINING, *how)
    places = {dnn.WORKSPACE: run.layout(dnn.WORKSPACE).empty()}
    return _Operator.apply(run, ("pooling_backward", *how), places, shape, maps)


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
