"""The resizing of `steps`, as ONNX nodes whose weights follow from the input's shape.

They round where Pillow and OpenCV round, since a grey level in every other pixel is enough to
change a close answer. Sizes are float64 scalars, so that a half rounds as it does in Python.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ..models.preprocessing import LETTERBOX_GREY, Preprocessing
from .manifest import INPUT
from .onnx_values import Nodes, Value
from .steps import LONGEST_SIDE, REDUCING_GAP

RESIZED = "resized"
_ROWS, _COLUMNS = 2, 3  # axes, with the channels first
_ONE = 2048  # in the fixed-point weights of OpenCV's bilinear


def resizer(pack: Mapping[str, Any], view: Preprocessing, opset: int) -> ModelProto:
    """A model from uint8 RGB [images, any height, any width, 3] to the network's input."""
    nodes = Nodes("resize")
    pixels = _shrunk(Value(nodes, INPUT, np.uint8), pack["size"])
    if view.center_crop is not None:
        pixels = _cropped(pixels, view, view.center_crop)
    result = _fitted(pixels, view).op("Transpose", perm=[0, 2, 3, 1]).astype(np.uint8)
    graph = helper.make_graph(
        [*nodes.written, helper.make_node("Identity", [result.name], [RESIZED])],
        "resize",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", "height", "width", 3])],
        [
            helper.make_tensor_value_info(
                RESIZED, TensorProto.UINT8, ["batch", view.height, view.width, 3]
            )
        ],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def with_resizer(model: ModelProto, front: ModelProto) -> ModelProto:
    joined = ModelProto()
    joined.CopyFrom(model)
    for node in joined.graph.node:
        node.input[:] = [RESIZED if name == INPUT else name for name in node.input]
    nodes = [*front.graph.node, *joined.graph.node]
    del joined.graph.node[:], joined.graph.input[:]
    joined.graph.node.extend(nodes)
    joined.graph.input.extend(front.graph.input)
    return joined


def _shrunk(images: Value, short_side: int) -> Value:
    """float32 [images, 3, rows, columns], by Pillow's bicubic."""
    height, width = images.side(1), images.side(2)
    scale = (short_side / height.at_most(width)).at_most(1)
    scale = scale.at_most(LONGEST_SIDE / height.at_least(width))
    rows, columns = ((side * scale).round().at_least(1) for side in (height, width))
    down, across = (
        (side / target / REDUCING_GAP).floor().at_least(1)
        for side, target in ((height, rows), (width, columns))
    )
    pixels = _block_means(images, down, across)
    horizontal = _bicubic(pixels.side(_COLUMNS), width / across, columns).op("Transpose")
    pixels = _grey_levels(pixels @ horizontal)
    return _grey_levels(_bicubic(pixels.side(_ROWS), height / down, rows) @ pixels)


def _block_means(images: Value, down: Value, across: Value) -> Value:
    """Channels first. This is all that touches every pixel of a large photo."""
    integers = images.nodes.integers
    height, width = images.side(1), images.side(2)
    rows, columns = (height / down).op("Ceil"), (width / across).op("Ceil")
    padding = integers(0, 0, 0, 0, 0, rows * down - height, columns * across - width, 0)
    sums = images.op("Pad", padding).astype(np.float32)
    sums = sums.op("Reshape", integers(0, rows, down, -1)).op("ReduceSum", integers(2))
    sums = sums.op("Reshape", integers(0, rows, columns, across, 3))
    sums = sums.op("Transpose", perm=[0, 3, 4, 1, 2]).op("ReduceSum", integers(1), keepdims=0)
    tall = (height - rows.positions() * down).at_most(down)  # the last block may be cut short
    wide = (width - columns.positions() * across).at_most(across)
    return _grey_levels(sums / (tall.with_axes(1) * wide).astype(np.float32))


def _bicubic(length: Value, extent: Value, target: Value) -> Value:
    """[target, length]. The picture covers `extent` of the `length` pixels."""
    step = extent / target
    centres = ((target.positions() + 0.5) * step).with_axes(1)
    x = ((length.positions() + 0.5 - centres) / step.at_least(1)).astype(np.float32).op("Abs")
    near, far = (x * 1.5 - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
    weights = far.where(x > 1, near)
    weights = weights.like(0).where(x > 2, weights)
    return weights / weights.op("ReduceSum", x.nodes.integers(1))


def _grey_levels(pixels: Value) -> Value:
    return (pixels + 0.5).floor().op("Clip", 0, 255)


def _cropped(pixels: Value, view: Preprocessing, share: float) -> Value:
    integers = pixels.nodes.integers
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    scale = (height / view.height).at_most(width / view.width) * share
    rows, columns = ((scale * side).round().at_least(1) for side in (view.height, view.width))
    top, left = ((height - rows) / 2).floor(), ((width - columns) / 2).floor()
    ends = integers(top + rows, left + columns)
    return pixels.op("Slice", integers(top, left), ends, integers(_ROWS, _COLUMNS))


def _fitted(pixels: Value, view: Preprocessing) -> Value:
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    if not view.letterbox:
        return _resized(pixels, height.like(view.height), height.like(view.width))
    rows = (height * view.width / width + 0.5).floor().at_most(view.height).at_least(1)
    columns = (width * view.height / height + 0.5).floor().at_most(view.width).at_least(1)
    top, left = ((view.height - rows) / 2).floor(), ((view.width - columns) / 2).floor()
    bottom, right = view.height - rows - top, view.width - columns - left
    padding = pixels.nodes.integers(0, 0, top, left, 0, 0, bottom, right)
    return _resized(pixels, rows, columns).op("Pad", padding, LETTERBOX_GREY)


def _resized(pixels: Value, rows: Value, columns: Value) -> Value:
    """By OpenCV's rules. Both methods are cheap at this size, so the graph needs no branch."""
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    by_area = (height > rows * 2) | (width > columns * 2)
    # Where one side grows, OpenCV's area method is bilinear, with other weights.
    is_bilinear = by_area.op("Not") | (rows > height) | (columns > width)
    sums = _overlaps(height, rows) @ (pixels @ _overlaps(width, columns).op("Transpose"))
    area = (sums * (rows * columns / (height * width)).astype(np.float32)).round()

    left, right = _neighbours(pixels, _COLUMNS, columns, by_area)
    upper, lower = _neighbours(((left + right) / 16).floor(), _ROWS, rows, by_area)
    bilinear = (((upper / 65536).floor() + (lower / 65536).floor() + 2) / 4).floor()
    return bilinear.where(is_bilinear, area).op("Clip", 0, 255)


def _overlaps(length: Value, target: Value) -> Value:
    """[target, length]: how much of each old pixel lies in each new one."""
    step, old = length / target, length.positions()
    starts = (target.positions() * step).with_axes(1)
    shared = (starts + step).at_most(old + 1) - starts.at_least(old)
    return shared.astype(np.float32).where(shared > 1e-3, 0)


def _neighbours(pixels: Value, axis: int, target: Value, by_area: Value) -> list[Value]:
    """The two old pixels around each new one along `axis`, each times its weight out of _ONE."""
    length, new = pixels.side(axis), target.positions()
    gain = target / length
    step = 1 / gain
    place = ((new + 0.5) * step - 0.5).astype(np.float32).astype(np.float64)
    first = (new * step).where(by_area, place).floor()
    rest = (new + 1 - (first + 1) * gain).astype(np.float32).at_least(0)
    share = (rest - rest.floor()).where(by_area, (place - first).astype(np.float32))
    parts = []
    for offset, weight in enumerate((1 - share, share)):
        index = (first + offset).at_least(0).at_most(length - 1).astype(np.int64)
        weight = (weight * _ONE).round()
        taken = pixels.op("Gather", index, axis=axis)
        parts.append(taken * (weight.with_axes(1) if axis == _ROWS else weight))
    return parts
