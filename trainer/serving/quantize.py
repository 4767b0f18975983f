"""An ONNX model in 8 bits. ONNX Runtime quantises it, once it is made ready for that.

Convolutions and a backbone's linear layers are quantised. The head and the rejecting distance stay
in float32: they cost little, and decide much.
"""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from ..core.errors import UserError
from ..core.files import scratch_folder
from ..inference.load import load_onnxruntime, onnx_session
from ..inference.manifest import INPUT, PROBABILITIES

# Weights get 7 bits: with 8, a processor without VNNI overflows as it adds their products.
_LEVELS = 64
_SMOOTHING = 0.7  # SmoothQuant's alpha. On DINOv2 it leaves three quarters of the error of 0.5
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "MaxPool", "Add")


def quantized(source: Path, batches: list[np.ndarray]) -> bytes:
    """`batches` are uint8 [images, height, width, 3], to calibrate on."""
    with scratch_folder(Path(tempfile.gettempdir())) as scratch:
        folded, result = scratch / "folded.onnx", scratch / "int8.onnx"
        model = _folded(source, folded)
        graph = _Graph(model)
        linear, convolutions = graph.linear_layers(), graph.with_weights("Conv")
        if _size(graph, linear) > _size(graph, convolutions):
            convolutions = []  # the few that cut out patches would lose much, and gain nothing
        for node in convolutions:
            graph.set(node.input[1], _rounded_by_kernel(graph.array(node.input[1])))
        for node, ends in zip(linear, _channel_ranges(model, linear, batches), strict=True):
            _rebalance(graph, node, *ends)
            _fold_layer_scale(graph, node)
        chosen = [*linear, *convolutions, *graph.following(convolutions, _BETWEEN_CONVOLUTIONS)]
        if not chosen:
            raise UserError(
                "--int8 shrinks convolutions and transformers, and this backbone is neither."
            )
        onnx.save(model, folded)
        _quantize(folded, result, chosen, batches)
        small = onnx.load(result)
    _cancel_drift(model, small, graph.head().output[0], batches)
    return bytes(small.SerializeToString())


def _folded(source: Path, target: Path) -> ModelProto:
    """With BatchNorm inside its convolution, and every constant worked out."""
    runtime = load_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnx_session(source, options)
    model = onnx.load(target)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}.{number}"  # nodes are chosen by name
    standard = [one for one in model.opset_import if not one.domain]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    return model


class _Graph:
    """A model's nodes by what they make and take, and its weights as arrays."""

    def __init__(self, model: ModelProto) -> None:
        self.graph = model.graph
        self.tensors = {tensor.name: tensor for tensor in self.graph.initializer}
        self.makers = {name: node for node in self.graph.node for name in node.output}
        self.takers: dict[str, list[NodeProto]] = {}
        for node in self.graph.node:
            for name in node.input:
                self.takers.setdefault(name, []).append(node)

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.tensors[name])

    def set(self, name: str, values: np.ndarray) -> None:
        if name not in self.tensors:
            self.tensors[name] = self.graph.initializer.add()
        self.tensors[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))

    def is_own(self, name: str) -> bool:
        """Whether it is a weight that one node alone uses, so that it may be changed."""
        return name in self.tensors and len(self.takers[name]) == 1

    def with_weights(self, kind: str) -> list[NodeProto]:
        return [n for n in self.graph.node if n.op_type == kind and self.is_own(n.input[1])]

    def linear_layers(self) -> list[NodeProto]:
        """Those of the backbone, which are the ones before its last LayerNorm."""
        nodes = list(self.graph.node)
        norms = [i for i, node in enumerate(nodes) if node.op_type == "LayerNormalization"]
        before = {node.name for node in nodes[: max(norms, default=0)]}
        products = self.with_weights("MatMul")
        return [n for n in products if n.name in before and len(self.tensors[n.input[1]].dims) == 2]

    def head(self) -> NodeProto:
        """The last linear layer on the way to the probabilities."""
        waiting = [self.makers[PROBABILITIES]]
        while (node := waiting.pop(0)).op_type not in ("MatMul", "Gemm"):
            waiting += [self.makers[name] for name in node.input if name in self.makers]
        return node

    def insert(self, node: NodeProto, before: NodeProto) -> None:
        self.graph.node.insert([one.name for one in self.graph.node].index(before.name), node)

    def following(self, nodes: list[NodeProto], kinds: tuple[str, ...]) -> list[NodeProto]:
        """The nodes of these kinds that can carry on in 8 bits from `nodes`."""
        small, found = {node.output[0] for node in nodes}, []
        for node in self.graph.node:
            inputs = node.input if node.op_type == "Add" else node.input[:1]
            if node.op_type in kinds and small.issuperset(inputs):
                small.add(node.output[0])
                found.append(node)
        return found

    def next_weight(self, node: NodeProto, kind: str) -> tuple[NodeProto, str] | None:
        """The one node after this, if it is of this kind and has a weight for each channel."""
        after = self.takers.get(node.output[0], [])
        if len(after) == 1 and after[0].op_type == kind:
            for name in after[0].input:
                if self.is_own(name) and len(self.tensors[name].dims) == 1:
                    return after[0], name
        return None


def _size(graph: _Graph, nodes: list[NodeProto]) -> int:
    return sum(int(np.prod(graph.tensors[node.input[1]].dims)) for node in nodes)


def _rounded_by_kernel(weights: np.ndarray) -> np.ndarray:
    """Already on the quantiser's grid, and rounded so that each kernel's errors cancel.

    Neighbouring pixels are alike, so a kernel's summed error is what counts. This halves the change
    in a ResNet's probabilities.
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    if kernels.shape[2] == 1:  # a filter of single weights counts as one kernel
        kernels = kernels.transpose(0, 2, 1)
    step = np.abs(kernels).max(axis=(1, 2), keepdims=True).clip(1e-12) / _LEVELS
    levels = (kernels / step).round()
    errors = kernels / step - levels
    owed = errors.sum(axis=2, keepdims=True).round()
    closest = np.argsort(np.argsort(-errors * np.sign(owed), axis=2, kind="stable"), axis=2)
    levels += np.sign(owed) * (closest < np.abs(owed))
    return (levels.clip(-_LEVELS, _LEVELS) * step).reshape(weights.shape)


def _watched(
    model: ModelProto, names: list[str], batches: list[np.ndarray]
) -> Iterator[list[np.ndarray]]:
    """The tensors of these names, for each batch."""
    count = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = onnx_session(model.SerializeToString())
    del model.graph.output[count:]
    return (session.run(names, {INPUT: batch}) for batch in batches)


def _cancel_drift(
    model: ModelProto, small: ModelProto, logits: str, batches: list[np.ndarray]
) -> None:
    """Give `small` the mean logits of `model` (bias correction).

    Much of the rounding error is the same for every photo, as a ViT's class token starts the same.
    """
    wanted, got = (
        np.concatenate([one for [one] in _watched(each, [logits], batches)]).mean(axis=0)
        for each in (model, small)
    )
    graph = _Graph(small)
    graph.set("drift", wanted - got)
    graph.makers[logits].output[0] = "drifted"
    graph.insert(
        helper.make_node("Add", ["drifted", "drift"], [logits], "drift"), graph.takers[logits][0]
    )


def _channel_ranges(
    model: ModelProto, nodes: list[NodeProto], batches: list[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The least and the greatest value in each channel of each node's input."""
    if not nodes:
        return []
    seen: list[list[np.ndarray]] = [[] for _ in nodes]
    for tensors in _watched(model, [node.input[0] for node in nodes], batches):
        for ends, values in zip(seen, tensors, strict=True):
            rows = values.reshape(-1, values.shape[-1])
            ends += [rows.min(axis=0), rows.max(axis=0)]
    return [(np.min(ends, axis=0), np.max(ends, axis=0)) for ends in seen]


def _rebalance(graph: _Graph, node: NodeProto, low: np.ndarray, high: np.ndarray) -> None:
    """Even out a linear layer's input channels, and have its weights make up for it.

    A transformer has a few channels far larger than the rest, and one scale for all would leave the
    rest no levels (SmoothQuant, Xiao et al. 2023). Where a norm makes the input, it does this free.
    """
    weights, maker = graph.array(node.input[1]), graph.makers[node.input[0]]
    bias = graph.next_weight(node, "Add")
    in_norm = (
        maker.op_type == "LayerNormalization"
        and len(graph.takers[node.input[0]]) == 1
        and sum(map(graph.is_own, maker.input)) == 2
    )
    centre = (low + high) / 2 if in_norm and bias else np.zeros_like(low)
    reach = np.maximum(high - centre, centre - low).clip(1e-5)
    scale = reach**_SMOOTHING / np.abs(weights).max(axis=1).clip(1e-5) ** (1 - _SMOOTHING)
    if in_norm:
        gain, shift = maker.input[1:]
        graph.set(gain, graph.array(gain) / scale)
        graph.set(shift, (graph.array(shift) - centre) / scale)
    else:
        factor, evened = f"{node.name}.factor", f"{node.name}.evened"
        graph.set(factor, 1 / scale)
        graph.insert(helper.make_node("Mul", [node.input[0], factor], [evened], evened), node)
        node.input[0] = evened
    graph.set(node.input[1], weights * scale[:, None])
    if bias:
        graph.set(bias[1], graph.array(bias[1]) + centre @ weights)


def _fold_layer_scale(graph: _Graph, node: NodeProto) -> None:
    """Multiply the gain that follows a linear layer into it. Each output has its own scale."""
    bias = graph.next_weight(node, "Add")
    if bias and (gain := graph.next_weight(bias[0], "Mul")):
        for name in (node.input[1], bias[1]):
            graph.set(name, graph.array(name) * graph.array(gain[1]))
        bias[0].output[0] = gain[0].output[0]
        graph.graph.node.remove(gain[0])
        graph.graph.initializer.remove(graph.tensors[gain[1]])


def _quantize(
    source: Path, target: Path, nodes: list[NodeProto], batches: list[np.ndarray]
) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = ({INPUT: batch} for batch in batches)
    logging.disable(logging.WARNING)  # it logs that the model should be folded first, which it is
    try:
        quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
    finally:
        logging.disable(logging.NOTSET)
