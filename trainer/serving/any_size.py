"""Nodes in front of an ONNX model: for a float input, or for the resizing of `input_steps`.

Those round where Pillow and OpenCV round, since a grey level in every other pixel is enough to
change a close answer. Sizes are float64 scalars, so that a half rounds as it does in Python.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper
from PIL import Image

from ..core.errors import UserError
from ..inference.load import onnx_session
from ..inference.manifest import INPUT, OPSET, Manifest
from ..inference.model import Source, packed_pixels
from ..models.preprocessing import LETTERBOX_GREY, Preprocessing
from .export_json import LONGEST_SIDE, REDUCING_GAP

_ROWS, _COLUMNS = 2, 3  # axes, with the channels first
_ONE = 2048  # in the fixed-point weights of OpenCV's bilinear
# On average. Single pixels at a sharp edge may differ more: Pillow 13 takes its two passes in the
# other order for a photo over twice as tall as wide.
_GREY_LEVELS = 0.5
_LARGE = 7  # times the pack's short side: from six, Pillow averages blocks first


def add_resizer(file: Path, manifest: Manifest, photos: Sequence[Source]) -> None:
    """Put the resizing in front of the model in `file`, if it gives these photos' own pixels."""
    raw, transform = {**manifest.pack, "format": "raw"}, manifest.preprocessing
    front = resizer(raw, transform)
    session = onnx_session(front.SerializeToString())
    trials = [packed_pixels({**raw, "size": LONGEST_SIDE}, photo) for photo in photos]
    side = min(_LARGE * manifest.pack["size"], 2000)  # the photos may all be small
    large = Image.fromarray(trials[0]).resize((side * 4 // 3, side), Image.Resampling.NEAREST)
    for pixels in (np.array(large), *trials):
        [[resized]] = session.run(None, {INPUT: pixels[None]})
        levels = np.abs(resized.astype(int) - transform(packed_pixels(raw, pixels))).mean()
        if levels > _GREY_LEVELS:
            raise UserError(
                f"The graph resizes a photo of {pixels.shape[1]} by {pixels.shape[0]} pixels "
                f"{levels:.1f} grey levels away from Oarlock. Nothing was written.",
                hint="Export without --any-size.",
            )
    _put_before(file, front)


def add_float_input(file: Path, transform: Preprocessing) -> None:
    """Make the model in `file` take float32 [images, 3, height, width] in 0..1."""
    levels = Value([], INPUT, np.float32) * 255
    _put_before(file, _model(levels, [3, transform.height, transform.width], np.float32))


def _put_before(file: Path, front: ModelProto) -> None:
    model = onnx.load(file)
    for node in model.graph.node:
        node.input[:] = [front.graph.output[0].name if n == INPUT else n for n in node.input]
    for node in reversed(front.graph.node):
        model.graph.node.insert(0, node)
    model.graph.input[0].CopyFrom(front.graph.input[0])
    onnx.save(model, file)


def resizer(pack: Mapping[str, Any], transform: Preprocessing) -> ModelProto:
    """A model from uint8 RGB [images, any height, any width, 3] to the network's input."""
    pixels = _shrunk(Value([], INPUT, np.uint8), pack["size"])
    if transform.center_crop is not None:
        pixels = _cropped(pixels, transform, transform.center_crop)
    return _model(_fitted(pixels, transform), ["height", "width", 3], np.uint8)


def _model(pixels: "Value", shape: list[Any], dtype: Any) -> ModelProto:
    """From a batch of this shape and type to `pixels`, in that type and with the channels last."""
    result = pixels.op("Transpose", perm=[0, 2, 3, 1]).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    given = helper.make_tensor_value_info(INPUT, kind, ["batch", *shape])
    graph = helper.make_graph(result.nodes, "input", [given], [ValueInfoProto(name=result.name)])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def _operator(op: str) -> Callable[..., "Value"]:
    return lambda value, *others: value.op(op, *others)


@dataclass(frozen=True)
class Value:
    """A tensor in the graph: `(a + 1) * b` adds the nodes. A plain number takes its dtype."""

    nodes: list[NodeProto]  # all that the graph has so far
    name: str
    dtype: Any

    __add__, __sub__, __mul__ = map(_operator, ("Add", "Sub", "Mul"))
    __truediv__, __matmul__ = map(_operator, ("Div", "MatMul"))
    __gt__, __or__ = map(_operator, ("Greater", "Or"))
    at_least, at_most = map(_operator, ("Max", "Min"))
    floor, round = map(_operator, ("Floor", "Round"))  # halves go to the even number, as in Python

    def op(self, op: str, *others: "Value | float", **attributes: Any) -> "Value":
        """Any ONNX operator, with this as its first input."""
        return self._add(op, self.dtype, [self, *map(self.like, others)], **attributes)

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self._constant(other, self.dtype)

    def astype(self, dtype: Any) -> "Value":
        return self._add("Cast", dtype, [self], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def with_axes(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", self._constant(axes, np.int64))

    def side(self, axis: int) -> "Value":
        """The length of an axis, as a float64 scalar."""
        return self._add("Shape", np.int64, [self]).op("Gather", axis).astype(np.float64)

    def positions(self) -> "Value":
        """0, 1, ... up to this scalar."""
        return self.like(0).op("Range", self, 1)

    def where(self, chosen: "Value", otherwise: "Value | float") -> "Value":
        return self._add("Where", chosen.dtype, [self, chosen, chosen.like(otherwise)])

    def integers(self, *parts: "Value | int") -> "Value":
        """An int64 vector of these numbers, for a shape or for axes."""
        scalar = Value(self.nodes, "", np.int64).like
        vectors = [scalar(part).astype(np.int64).with_axes(0) for part in parts]
        return self._add("Concat", np.int64, vectors, axis=0)

    def _constant(self, value: Any, dtype: Any) -> "Value":
        tensor = numpy_helper.from_array(np.array(value, dtype))
        return self._add("Constant", dtype, [], value=tensor)

    def _add(self, op: str, dtype: Any, inputs: list["Value"], **attributes: Any) -> "Value":
        name, names = f"input.{len(self.nodes)}", [value.name for value in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return Value(self.nodes, name, dtype)


def _shrunk(images: Value, short_side: int) -> Value:
    """float32 [images, 3, rows, columns], by Pillow's bicubic."""
    height, width = images.side(1), images.side(2)
    scale = (height.like(short_side) / height.at_most(width)).at_most(1)
    scale = scale.at_most(height.like(LONGEST_SIDE) / height.at_least(width))
    rows, columns = ((side * scale).round().at_least(1) for side in (height, width))
    down = (height / rows / REDUCING_GAP).floor().at_least(1)
    across = (width / columns / REDUCING_GAP).floor().at_least(1)
    pixels = _block_means(images, down, across)
    return _by_pillow(pixels, rows, columns, height / down, width / across)


def _by_pillow(pixels: Value, rows: Value, columns: Value, *extent: Value) -> Value:
    """`extent` is the height and width of the picture, where it ends within the last pixels."""
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    tall, wide = extent or (height, width)
    pixels = _grey_levels(pixels @ _bicubic(width, wide, columns).op("Transpose"))
    return _grey_levels(_bicubic(height, tall, rows) @ pixels)


def _block_means(images: Value, down: Value, across: Value) -> Value:
    """Channels first. This is all that touches every pixel of a large photo."""
    integers = images.integers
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
    weights = (x > 1).where(far, near)
    weights = (x > 2).where(weights.like(0), weights)
    return weights / weights.op("ReduceSum", x.integers(1))


def _grey_levels(pixels: Value) -> Value:
    return (pixels + 0.5).floor().op("Clip", 0, 255)


def _cropped(pixels: Value, transform: Preprocessing, fraction: float) -> Value:
    integers = pixels.integers
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    scale = (height / transform.height).at_most(width / transform.width) * fraction
    rows, columns = ((scale * n).round().at_least(1) for n in (transform.height, transform.width))
    top, left = ((height - rows) / 2).floor(), ((width - columns) / 2).floor()
    ends = integers(top + rows, left + columns)
    return pixels.op("Slice", integers(top, left), ends, integers(_ROWS, _COLUMNS))


def _fitted(pixels: Value, transform: Preprocessing) -> Value:
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    tall, wide = height.like(transform.height), height.like(transform.width)
    resized = _by_pillow if transform.is_bicubic else _by_opencv
    if not transform.letterbox:
        return resized(pixels, tall, wide)
    rows = (height * wide / width + 0.5).floor().at_most(tall).at_least(1)
    columns = (width * tall / height + 0.5).floor().at_most(wide).at_least(1)
    top, left = ((tall - rows) / 2).floor(), ((wide - columns) / 2).floor()
    bottom, right = tall - rows - top, wide - columns - left
    padding = pixels.integers(0, 0, top, left, 0, 0, bottom, right)
    return resized(pixels, rows, columns).op("Pad", padding, LETTERBOX_GREY)


def _by_opencv(pixels: Value, rows: Value, columns: Value) -> Value:
    """Bilinear or by area. Both are cheap at this size, so the graph needs no branch."""
    height, width = pixels.side(_ROWS), pixels.side(_COLUMNS)
    by_area = (height > rows * 2) | (width > columns * 2)
    # Where one side grows, OpenCV's area method is bilinear, with other weights.
    is_bilinear = by_area.op("Not") | (rows > height) | (columns > width)
    sums = _overlaps(height, rows) @ (pixels @ _overlaps(width, columns).op("Transpose"))
    area = (sums * (rows * columns / (height * width)).astype(np.float32)).round()

    left, right = _neighbours(pixels, _COLUMNS, columns, by_area)
    upper, lower = _neighbours(((left + right) / 16).floor(), _ROWS, rows, by_area)
    bilinear = (((upper / 65536).floor() + (lower / 65536).floor() + 2) / 4).floor()
    return is_bilinear.where(bilinear, area).op("Clip", 0, 255)


def _overlaps(length: Value, target: Value) -> Value:
    """[target, length]: how much of each old pixel lies in each new one."""
    step, old = length / target, length.positions()
    starts = (target.positions() * step).with_axes(1)
    overlap = (starts + step).at_most(old + 1) - starts.at_least(old)
    return (overlap > 1e-3).where(overlap.astype(np.float32), 0)


def _neighbours(pixels: Value, axis: int, target: Value, by_area: Value) -> list[Value]:
    """The two old pixels around each new one along `axis`, each times its weight out of _ONE."""
    length, new = pixels.side(axis), target.positions()
    gain = target / length
    step = gain.like(1) / gain
    place = ((new + 0.5) * step - 0.5).astype(np.float32).astype(np.float64)
    first = by_area.where(new * step, place).floor()
    rest = (new + 1 - (first + 1) * gain).astype(np.float32).at_least(0)
    fraction = by_area.where(rest - rest.floor(), (place - first).astype(np.float32))
    parts = []
    for offset, weight in enumerate((fraction.like(1) - fraction, fraction)):
        index = (first + offset).at_least(0).at_most(length - 1).astype(np.int64)
        weight = (weight * _ONE).round()
        taken = pixels.op("Gather", index, axis=axis)
        parts.append(taken * (weight.with_axes(1) if axis == _ROWS else weight))
    return parts
