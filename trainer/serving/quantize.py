"""An ONNX model with any choice of its layers in 8 bits, as QuantizeLinear and DequantizeLinear.

Convolutions and a backbone's linear layers can be chosen. The head and the rejecting distance stay
in float32: they cost little, and decide much.
"""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from ..core.errors import UserError
from ..core.files import scratch_folder
from ..inference.load import load_onnxruntime, onnx_session
from ..inference.manifest import FEATURES, INPUT, PROBABILITIES

# Weights get 7 bits: with 8, a processor without VNNI overflows as it adds their products.
_LEVELS = 64
_SMOOTHING = 0.7  # SmoothQuant's alpha. On DINOv2 it leaves three quarters of the error of 0.5
Batches = list[np.ndarray]  # of uint8 [images, height, width, 3]


class Quantizer:
    """It calibrates once, on `batches`. `sizes` has each layer's count of weights, by its name."""

    def __init__(self, source: Path, batches: Batches) -> None:
        self._model, self._batches = _folded(source), batches
        graph = _Graph(self._model)
        linear, convolutions = graph.layers("MatMul"), graph.layers("Conv")
        if not (layers := linear + convolutions):
            raise UserError("--int8 needs a backbone with convolutions or linear layers.")
        self.sizes = {node.name: graph.array(node.input[1]).size for node in layers}
        head = next(node for node in graph.above(PROBABILITIES) if node.op_type == "MatMul")
        self._logits = head.output[0]
        ranges = _ranges(self._model, [node.input[0] for node in linear], batches)
        for node in linear:
            _rebalance(graph, node, *ranges[node.input[0]])
        # ONNX Runtime has a convolution in 8 bits only if its output is, after any ReLU.
        self._ends = {node.name: [node.input[0]] for node in layers}
        for node in convolutions:
            self._ends[node.name].append((graph.next(node, "Relu", "Clip") or node).output[0])
        ends = sorted({name for names in self._ends.values() for name in names})
        self._grids = {n: _grid(*own) for n, own in _ranges(self._model, ends, batches).items()}
        self._mean_logits = self.logits([], batches).mean(axis=0)
        self._weights = {n.name: _in_levels(graph, n, self._grids[n.input[0]][0]) for n in layers}

    def logits(self, layers: Collection[str], batches: Batches) -> np.ndarray:
        """With these layers in 8 bits, and no correction."""
        seen = _watched(self._quantized(layers), [self._logits], batches)
        return np.concatenate([logits for [logits] in seen])

    def corrected(self, layers: Collection[str]) -> bytes:
        """The model with these in 8 bits, given the float model's mean logits (bias correction).

        Much of the rounding error is the same for every photo, as a ViT's class token starts so.
        """
        drift = self._mean_logits - self.logits(layers, self._batches).mean(axis=0)
        _Graph(model := self._quantized(layers)).after(self._logits, "Add", drift)
        return bytes(model.SerializeToString())

    def _quantized(self, layers: Collection[str]) -> ModelProto:
        graph = _Graph(model := deepcopy(self._model))
        for node in [node for node in model.graph.node if node.name in layers]:
            for place, (levels, steps, axis) in enumerate(self._weights[node.name], 1):
                node.input[place] = graph.set(f"{node.name}.{place}", levels)
                zeros = np.zeros_like(steps, levels.dtype)
                graph.before(node, place, "DequantizeLinear", steps, zeros, axis=axis)
        for name in sorted({name for layer in layers for name in self._ends[layer]}):
            graph.after(name, "QuantizeLinear", *self._grids[name])
            graph.after(name, "DequantizeLinear", *self._grids[name])
        used = {name for node in model.graph.node for name in node.input}
        for number in reversed(range(len(model.graph.initializer))):
            if model.graph.initializer[number].name not in used:
                del model.graph.initializer[number]
        return model


def _folded(source: Path) -> ModelProto:
    """With BatchNorm inside its convolution, and every constant worked out."""
    runtime = load_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    # A linear layer stays a MatMul and an Add, whatever its input's shape.
    options.add_session_config_entry("optimization.disable_specified_optimizers", "MatMulAddFusion")
    with scratch_folder(Path(tempfile.gettempdir())) as scratch:
        options.optimized_model_filepath = str(scratch / "folded.onnx")
        onnx_session(source, options)
        model = onnx.load(options.optimized_model_filepath)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}.{number}"  # nodes are chosen by name
    standard = [one for one in model.opset_import if not one.domain]
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.extend(standard)
    return model


class _Graph:
    """A model's nodes by what they make and take, and its weights as arrays."""

    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph
        self.tensors = {tensor.name: tensor for tensor in self.graph.initializer}
        self.makers = {name: node for node in self.graph.node for name in node.output}
        self.takers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.graph.node:
            for name in node.input:
                self.takers[name].append(node)

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.tensors[name])

    def set(self, name: str, values: np.ndarray) -> str:
        if name not in self.tensors:
            self.tensors[name] = self.graph.initializer.add()
        self.tensors[name].CopyFrom(numpy_helper.from_array(values, name))
        return name

    def is_own(self, name: str) -> bool:
        """Whether it is a weight that one node alone uses, so that it may be changed."""
        return name in self.tensors and len(self.takers[name]) == 1

    def above(self, output: str) -> Iterator[NodeProto]:
        """The nodes that lead to an output, last first."""
        needed = {output}
        for node in reversed(self.graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                yield node

    def layers(self, kind: str) -> list[NodeProto]:
        """The backbone's nodes of this kind that have their own matrix or kernels."""
        nodes = (n for n in self.above(FEATURES) if n.op_type == kind and self.is_own(n.input[1]))
        return [node for node in nodes if self.array(node.input[1]).ndim == 2 or kind == "Conv"]

    def next(self, node: NodeProto, *kinds: str) -> NodeProto | None:
        """The one node after this, if it is of such a kind."""
        after = self.takers[node.output[0]]
        return after[0] if len(after) == 1 and after[0].op_type in kinds else None

    def before(self, node: NodeProto, place: int, op: str, *arrays: Any, **more: Any) -> None:
        """Put one of a node's inputs through an operator, whose other inputs are `arrays`."""
        old, node.input[place] = node.input[place], f"{node.name}.{place}.{op}"
        self._insert(node, 0, helper.make_node(op, [old], [node.input[place]], **more), arrays)

    def after(self, name: str, op: str, *arrays: np.ndarray) -> None:
        """Likewise for a tensor, for all that take it."""
        maker, old = self.makers[name], f"{name}.{op}.input"
        maker.output[list(maker.output).index(name)] = old
        self._insert(maker, 1, helper.make_node(op, [old], [name]), arrays)

    def _insert(self, near: NodeProto, offset: int, node: NodeProto, arrays: Any) -> None:
        node.name = f"{node.output[0]}.{node.op_type}"
        node.input.extend(self.set(f"{node.name}.{i}", one) for i, one in enumerate(arrays))
        place = [one.name for one in self.graph.node].index(near.name) + offset
        self.graph.node.insert(place, node)
        self.makers[node.output[0]] = self.graph.node[place]


def _grid(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step and the zero point of uint8 levels that span these, and zero."""
    least, most = low.min(initial=0), high.max(initial=1e-6)
    step = (most - least) / 255
    return np.array(step, np.float32), np.array(round(-least / step), np.uint8)


def _in_levels(
    graph: _Graph, node: NodeProto, input_step: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """The weights and any bias: their integers, a step for each output, and the outputs' axis."""
    weights, *biases = map(graph.array, node.input[1:])
    axis = int(node.op_type == "MatMul")
    weights = np.moveaxis(weights, axis, 0)
    steps = np.abs(weights).reshape(len(weights), -1).max(axis=1).clip(1e-12) / _LEVELS
    for bias in biases:  # which must fit into an int32, even in a dead channel
        steps = np.maximum(steps, np.abs(bias) / input_step / 2**30)
    levels = np.moveaxis(_rounded_by_kernel(weights, steps), 0, axis)
    sums = steps * input_step
    return [(levels, steps, axis), *(((b / sums).round().astype("i4"), sums, 0) for b in biases)]


def _rounded_by_kernel(weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """int8, rounded so that each kernel's errors cancel.

    Neighbouring pixels are alike, so a kernel's summed error is what counts. This halves the change
    in a ResNet's probabilities.
    """
    kernels = weights.reshape(*weights.shape[:2], -1) / steps[:, None, None]
    if kernels.shape[2] == 1:  # a filter of single weights counts as one kernel
        kernels = kernels.transpose(0, 2, 1)
    levels = kernels.round()
    errors = kernels - levels
    owed = errors.sum(axis=2, keepdims=True).round()
    closest = np.argsort(np.argsort(-errors * np.sign(owed), axis=2, kind="stable"), axis=2)
    levels += np.sign(owed) * (closest < np.abs(owed))
    return levels.clip(-_LEVELS, _LEVELS).astype(np.int8).reshape(weights.shape)


def _watched(model: ModelProto, names: list[str], batches: Batches) -> Iterator[list[np.ndarray]]:
    """The tensors of these names, for each batch."""
    count = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = onnx_session(model.SerializeToString())
    del model.graph.output[count:]
    return (session.run(names, {INPUT: batch}) for batch in batches)


def _ranges(model: ModelProto, names: list[str], batches: Batches) -> dict[str, np.ndarray]:
    """[2, last axis] for each of these tensors: the least and the greatest values."""
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    for tensors in _watched(model, names, batches) if names else ():
        for name, values in zip(names, tensors, strict=True):
            rows = values.reshape(-1, values.shape[-1])
            seen[name] += [rows.min(axis=0), rows.max(axis=0)]
    return {name: np.array([np.min(own, 0), np.max(own, 0)]) for name, own in seen.items()}


def _rebalance(graph: _Graph, node: NodeProto, low: np.ndarray, high: np.ndarray) -> None:
    """Even out a linear layer's input channels, and have its weights make up for it.

    A transformer has a few channels far larger than the rest, and one scale for all would leave the
    rest no levels (SmoothQuant, Xiao et al. 2023). Where a norm makes the input, it does this free.
    """
    weights, maker = graph.array(node.input[1]), graph.makers[node.input[0]]
    add = graph.next(node, "Add")
    owned = filter(graph.is_own, add.input if add else ())
    bias = next((name for name in owned if graph.array(name).ndim == 1), None)
    is_norm = maker.op_type == "LayerNormalization" and sum(map(graph.is_own, maker.input)) == 2
    in_norm = is_norm and graph.next(maker, "MatMul")
    centre = (low + high) / 2 if in_norm and bias else np.zeros_like(low)
    reach = np.maximum(high - centre, centre - low).clip(1e-5)
    scale = reach**_SMOOTHING / np.abs(weights).max(axis=1).clip(1e-5) ** (1 - _SMOOTHING)
    if in_norm:
        gain, shift = maker.input[1:]
        graph.set(gain, graph.array(gain) / scale)
        graph.set(shift, (graph.array(shift) - centre) / scale)
    else:
        graph.before(node, 0, "Mul", 1 / scale)
    graph.set(node.input[1], weights * scale[:, None])
    if bias:
        graph.set(bias, graph.array(bias) + centre @ weights)
