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
_Levels = tuple[str, np.ndarray, np.ndarray, int]  # a name, integers, steps and the steps' axis


class Quantizer:
    """It calibrates once, on `batches`. `sizes` has each layer's count of weights, by its name."""

    def __init__(self, source: Path, batches: Batches) -> None:
        self._model, self._batches = _folded(source), batches
        graph = _Graph(self._model)
        linear, convolutions = graph.layers("MatMul"), graph.layers("Conv")
        if not (layers := linear + convolutions):
            raise UserError("--int8 needs a backbone with convolutions or linear layers.")
        self.sizes = {node.name: graph.array(node.input[1]).size for node in layers}
        head = next(
            node for node in graph.above(PROBABILITIES) if node.op_type in ("MatMul", "Add")
        )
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
        self._levels = {n.name: [*_in_levels(graph, n, self._grids[n.input[0]][0])] for n in layers}

    def logits(self, layers: Collection[str], batches: Batches) -> np.ndarray:
        """With these layers in 8 bits, and no correction."""
        seen = _watched(self._quantized(layers), [self._logits], batches)
        return np.concatenate([logits for [logits] in seen])

    def corrected(self, layers: Collection[str]) -> bytes:
        """The model with these in 8 bits, given the float model's mean logits (bias correction).

        Much of the rounding error is the same for every photo, as a ViT's class token starts so.
        """
        drift = self._mean_logits - self.logits(layers, self._batches).mean(axis=0)
        _Graph(model := self._quantized(layers)).through(self._logits, "Add", drift)
        return bytes(model.SerializeToString())

    def _quantized(self, layers: Collection[str]) -> ModelProto:
        graph, kept = _Graph(model := deepcopy(self._model)), self.sizes.keys() - layers
        for name, levels, steps, axis in (one for n in sorted(layers) for one in self._levels[n]):
            zeros = np.zeros_like(steps, levels.dtype)
            graph.through(graph.set(name, levels), "DequantizeLinear", steps, zeros, axis=axis)
        ends = {name for layer in layers for name in self._ends[layer]}
        for name in sorted(ends):
            grid = self._grids[name]
            graph.through(graph.through(name, "QuantizeLinear", *grid), "DequantizeLinear", *grid)
        # ONNX Runtime would itself quantise a float layer that lies between two others, coarsely.
        # A node that changes nothing, and that it does not remove, keeps it from seeing one.
        for node in [node for node in model.graph.node if node.name in kept]:
            if ends.intersection(self._ends[node.name]):
                graph.through(node.input[0], "Max", np.array(-np.inf, np.float32), only=node)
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
    """A model's nodes by what they take, and its weights as arrays."""

    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph
        self.tensors = {tensor.name: tensor for tensor in self.graph.initializer}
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
        nodes = (node for node in self.above(FEATURES) if node.op_type == kind)
        own = (node for node in nodes if all(map(self.is_own, node.input[1:])))
        return [node for node in own if kind == "Conv" or self.array(node.input[1]).ndim == 2]

    def next(self, node: NodeProto, *kinds: str) -> NodeProto | None:
        """The one node after this, if it is of such a kind."""
        after = self.takers[node.output[0]]
        return after[0] if len(after) == 1 and after[0].op_type in kinds else None

    def through(self, name: str, op: str, *arrays: Any, only: Any = None, **more: Any) -> str:
        """Put a tensor through `op(tensor, *arrays)`, for all that take it or for one node only."""
        result = f"{op}.new.{len(self.graph.node)}"
        self.takers[result] = takers = [only] if only else self.takers[name]
        for node in takers:
            node.input[:] = [result if one == name else one for one in node.input]
        inputs = [name, *(self.set(f"{result}.{i}", one) for i, one in enumerate(arrays))]
        place = [one.name for one in self.graph.node].index(takers[0].name)
        self.graph.node.insert(place, helper.make_node(op, inputs, [result], result, **more))
        return result


def _grid(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step and the zero point of uint8 levels that span these, and zero."""
    least, most = low.min(initial=0), high.max(initial=1e-6)
    step = (most - least) / 255
    return np.array(step, np.float32), np.array(round(-least / step), np.uint8)


def _in_levels(graph: _Graph, node: NodeProto, input_step: np.ndarray) -> Iterator[_Levels]:
    """Of the weights, and of any bias."""
    weights, *biases = map(graph.array, node.input[1:])
    axis = int(node.op_type == "MatMul")
    weights = np.moveaxis(weights, axis, 0)
    steps = np.abs(weights).reshape(len(weights), -1).max(axis=1).clip(1e-12) / _LEVELS
    for bias in biases:  # which must fit into an int32, even in a dead channel
        steps = np.maximum(steps, np.abs(bias) / input_step / 2**30)
        sums = steps * input_step
        yield node.input[2], (bias / sums).round().astype(np.int32), sums, 0
    yield node.input[1], np.moveaxis(_rounded_by_kernel(weights, steps), 0, axis), steps, axis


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
    weights, maker = graph.array(node.input[1]), next(graph.above(node.input[0]))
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
        graph.through(node.input[0], "Mul", 1 / scale, only=node)
    graph.set(node.input[1], weights * scale[:, None])
    if bias:
        graph.set(bias, graph.array(bias) + centre @ weights)
