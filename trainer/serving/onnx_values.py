"""Writing ONNX nodes as arithmetic: `(a + 1) * b` adds the nodes, and names their result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper


def _operator(op: str) -> Callable[..., "Value"]:
    return lambda value, *others: value.op(op, *others)


@dataclass(frozen=True)
class Value:
    """A tensor in the graph. A plain number beside it takes its dtype."""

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
        vectors = [
            part.astype(np.int64).with_axes(0)
            if isinstance(part, Value)
            else self._constant([part], np.int64)
            for part in parts
        ]
        return self._add("Concat", np.int64, vectors, axis=0)

    def _constant(self, value: Any, dtype: Any) -> "Value":
        tensor = numpy_helper.from_array(np.array(value, dtype))
        return self._add("Constant", dtype, [], value=tensor)

    def _add(self, op: str, dtype: Any, inputs: list["Value"], **attributes: Any) -> "Value":
        name, names = f"resize.{len(self.nodes)}", [value.name for value in inputs]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return Value(self.nodes, name, dtype)
