"""Writing ONNX nodes as arithmetic: `(a + 1) * b` adds the nodes, and names their result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper


class Nodes:
    """The nodes written so far. `prefix` keeps their names apart from a model's own."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.written: list[NodeProto] = []

    def add(self, op: str, dtype: Any, *inputs: "Value", **attributes: Any) -> "Value":
        name = f"{self.prefix}.{len(self.written)}"
        names = [value.name for value in inputs]
        self.written.append(helper.make_node(op, names, [name], name, **attributes))
        return Value(self, name, dtype)

    def constant(self, value: Any, dtype: Any) -> "Value":
        return self.add("Constant", dtype, value=numpy_helper.from_array(np.array(value, dtype)))

    def integers(self, *parts: "Value | int") -> "Value":
        """An int64 vector of these numbers, for a shape or for axes."""
        vectors = [
            part.astype(np.int64).with_axes(0)
            if isinstance(part, Value)
            else self.constant([part], np.int64)
            for part in parts
        ]
        return self.add("Concat", np.int64, *vectors, axis=0)


@dataclass(frozen=True)
class Value:
    """A tensor in the graph. A plain number beside it takes its dtype."""

    nodes: Nodes
    name: str
    dtype: Any

    def op(
        self, op: str, *others: "Value | float", dtype: Any = None, **attributes: Any
    ) -> "Value":
        """Any ONNX operator, with this as its first input. `dtype` is the result's, if another."""
        inputs = [self, *map(self.like, others)]
        return self.nodes.add(op, dtype or self.dtype, *inputs, **attributes)

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.nodes.constant(other, self.dtype)

    def astype(self, dtype: Any) -> "Value":
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def with_axes(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", self.nodes.constant(axes, np.int64))

    def side(self, axis: int) -> "Value":
        """The length of an axis, as a float64 scalar."""
        shape = self.op("Shape", dtype=np.int64)
        return shape.op("Gather", axis).astype(np.float64)

    def positions(self) -> "Value":
        """0, 1, ... up to this scalar."""
        return self.like(0).op("Range", self, 1)

    def floor(self) -> "Value":
        return self.op("Floor")

    def round(self) -> "Value":
        """Halves go to the even number, as in Python."""
        return self.op("Round")

    def at_least(self, other: "Value | float") -> "Value":
        return self.op("Max", other)

    def at_most(self, other: "Value | float") -> "Value":
        return self.op("Min", other)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return self.nodes.add("Where", self.dtype, condition, self, self.like(otherwise))

    def __add__(self, other: "Value | float") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.op("Div", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __matmul__(self, other: "Value") -> "Value":
        return self.op("MatMul", other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.op("Greater", other, dtype=bool)

    def __or__(self, other: "Value") -> "Value":
        return self.op("Or", other)
