"""A model as a static graph, in Paddle's format or ONNX, and running such a graph again."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from ..core.errors import UserError
from ..decisions.rules import Decisions
from ..models.card import Card
from ..models.network import Network

INPUT = "images"
OUTPUT = "probabilities"
_OPSET = 17
_STEM = "inference"  # Paddle 3 writes STEM.json, which must not be taken for a model.json
Run = Callable[[np.ndarray], np.ndarray]


class _Deployed(nn.Layer):
    """uint8 RGB [images, height, width, 3] to probabilities, with the temperature applied."""

    def __init__(self, card: Card, network: Network) -> None:
        super().__init__()
        space = card.space
        self.network = network
        scale = Decisions.of(card).scaled(space, np.ones((1, space.width)))
        self.register_buffer("scale", paddle.to_tensor(scale, "float32"))
        self.pieces = [
            (span.start, span.stop, span in space.binary)
            for span in space.class_spans + space.spans
        ]

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        logits = self.network(images) * self.scale
        return paddle.concat(
            [_activate(logits[:, start:stop], binary) for start, stop, binary in self.pieces], 1
        )


def _activate(logits: paddle.Tensor, binary: bool) -> paddle.Tensor:
    return functional.sigmoid(logits) if binary else functional.softmax(logits, axis=1)


def write_paddle(card: Card, network: Network, folder: Path) -> Run:
    """Write the graph into `folder`, and give a function that runs what was written."""
    config = paddle.inference.Config(*map(str, _save(card, network, folder)))
    config.disable_gpu()
    config.disable_glog_info()
    config.disable_mkldnn()  # with it, a ViT's logits are wrong in the first decimal
    with _held_output():
        predictor = paddle.inference.create_predictor(config)

    def run(images: np.ndarray) -> np.ndarray:
        predictor.get_input_handle(INPUT).copy_from_cpu(images)
        predictor.run()
        return np.array(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())

    return run


def write_onnx(card: Card, network: Network, folder: Path) -> Run:
    """Like `write_paddle`."""
    _require_onnx()
    import onnx
    import onnxruntime
    import paddle2onnx

    with tempfile.TemporaryDirectory() as scratch:
        files = _save(card, network, Path(scratch))
        with _held_output("The model could not be converted to ONNX. Try --format paddle."):
            # With no file to save it runs no optimiser, which would install packages unasked.
            data = paddle2onnx.export(*map(str, files), opset_version=_OPSET, optimize_tool=None)
            model = onnx.load_from_string(data)
            old = model.graph.output[0].name
    model.graph.node.append(onnx.helper.make_node("Identity", [old], [OUTPUT]))
    model.graph.output[0].name = OUTPUT
    _drop_unused_constants(model.graph)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    return lambda images: session.run([OUTPUT], {INPUT: images})[0]


def _drop_unused_constants(graph: Any) -> None:
    """ONNX Runtime would warn of each one, every time that it loads the model."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # a branch or a loop may use them
    used = {name for node in graph.node for name in node.input}
    for number in reversed(range(len(graph.node))):
        if graph.node[number].op_type == "Constant" and graph.node[number].output[0] not in used:
            del graph.node[number]


def _require_onnx() -> None:
    if paddle.__version__.startswith("2."):
        raise UserError(
            "ONNX export needs Paddle 3. Export the same model folder where that is installed "
            "(the CPU build will do), or use --format paddle."
        )
    if all(map(find_spec, ("paddle2onnx", "onnxruntime"))):
        return
    if sys.version_info >= (3, 13):
        raise UserError("ONNX export needs paddle2onnx, which runs on Python 3.10 to 3.12 only.")
    raise UserError(
        "ONNX export needs the onnx extra. Run\n"
        f'  {sys.executable} -m pip install "paddle2onnx>=2.1,<3" onnxruntime'
    )


def _save(card: Card, network: Network, folder: Path) -> tuple[Path, Path]:
    """The graph's file and its weights' file."""
    deployed = _Deployed(card, network)
    deployed.eval()
    spec = paddle.static.InputSpec(
        [None, card.preprocessing.height, card.preprocessing.width, 3], "uint8", INPUT
    )
    with _held_output("Paddle could not turn the model into a static graph."):
        paddle.jit.save(deployed, str(folder / _STEM), input_spec=[spec])
    (folder / f"{_STEM}.pdiparams.info").unlink(missing_ok=True)  # a pickle, and not needed
    graph = folder / f"{_STEM}.json"
    return graph if graph.exists() else graph.with_suffix(".pdmodel"), graph.with_suffix(
        ".pdiparams"
    )


@contextmanager
def _held_output(failure: str = "Paddle could not load the export.") -> Iterator[None]:
    """Keep back what the converters print from C++, and show its end only if they fail."""
    streams = {1: sys.stdout, 2: sys.stderr}
    with tempfile.TemporaryFile() as log, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = {number: os.dup(number) for number in streams}
        for number, stream in streams.items():
            stream.flush()
            os.dup2(log.fileno(), number)
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # the converters raise many kinds on a layer that they lack
            log.seek(0)
            lines = [*log.read().decode(errors="replace").splitlines(), *str(error).splitlines()]
            raise UserError("\n  ".join([failure, *filter(None, lines[-15:])])) from None
        finally:
            for number, stream in streams.items():
                stream.flush()
                os.dup2(saved[number], number)
                os.close(saved[number])
