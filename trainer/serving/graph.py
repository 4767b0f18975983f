"""A model as a static graph, in Paddle's format or ONNX."""

import errno
import shutil
import sys
import tempfile
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from ..core.errors import UserError
from ..inference.load import held_output, load_onnxruntime
from ..inference.manifest import DISTANCE, INPUT, ONNX_FILE, OPSET
from ..inference.network_model import NetworkModel
from ..inference.ood import TINY

_ONNX_EXTRA = {"onnx": ">=1.16", "onnxruntime": ">=1.20", "paddle2onnx": ">=2.1,<3"}
_GRAPH_BYTES = 4 << 20  # room for a graph without its weights
_STEM = "inference"  # Paddle 3 writes STEM.json, which must not be taken for a model.json


class Deployed(nn.Layer):
    """uint8 RGB [images, height, width, 3] to probabilities, distances if it rejects, features."""

    def __init__(self, model: NetworkModel) -> None:
        super().__init__()
        manifest, space = model.manifest, model.manifest.space
        self.network = model.network
        self.names = replace(manifest, feature_width=model.network.last_width).graph_outputs
        self.size = [manifest.preprocessing.height, manifest.preprocessing.width]
        arrays = {"scale": manifest.decisions.scaled(space, np.ones((1, space.width)))}
        if ood := model.ood:
            arrays |= asdict(ood) | {"lengths": (ood.means.astype(np.float64) ** 2).sum(axis=1)}
        for name, values in arrays.items():
            self.register_buffer(name, paddle.to_tensor(values, "float32"))
        spans = space.class_spans + space.spans
        self.pieces = [(span.start, span.stop, span in space.binary) for span in spans]
        self.eval()

    def forward(self, images: paddle.Tensor) -> Any:
        features = self.network.features(images)
        logits = self.network.classify(features) * self.scale
        pieces = [_activate(logits[:, start:stop], binary) for start, stop, binary in self.pieces]
        probabilities = paddle.concat(pieces, axis=1)
        own = self.network.last_features(features)
        if DISTANCE in self.names:
            return probabilities, self._distances(own), own
        return probabilities, own

    def _distances(self, features: paddle.Tensor) -> paddle.Tensor:
        """`MahalanobisOOD.distances`."""
        length = ((features * features).sum(axis=1, keepdim=True) + TINY).sqrt()
        offsets = features / length - self.centre
        along = paddle.matmul(offsets, self.directions) * self.gains
        points = offsets * self.gain + paddle.matmul(along, self.directions, transpose_y=True)
        others = self.lengths - 2 * paddle.matmul(points, self.means, transpose_y=True)
        return functional.relu((points * points).sum(axis=1) + others.min(axis=1)).sqrt()


def _activate(logits: paddle.Tensor, binary: bool) -> paddle.Tensor:
    return functional.sigmoid(logits) if binary else functional.softmax(logits, axis=1)


def write_paddle(deployed: Deployed, folder: Path) -> None:
    # Paddle writes from C++, and does not report a full disk as one.
    weights_size = sum(4 * int(tensor.size) for tensor in deployed.state_dict().values())
    if shutil.disk_usage(folder).free < weights_size + _GRAPH_BYTES:
        raise OSError(errno.ENOSPC, "No space left on device", str(folder))
    spec = paddle.static.InputSpec([None, *deployed.size, 3], "uint8", INPUT)
    with held_output("Paddle could not turn the model into a static graph."):
        paddle.jit.save(deployed, str(folder / _STEM), input_spec=[spec])
    (folder / f"{_STEM}.pdiparams.info").unlink(missing_ok=True)  # a pickle, and not needed


def write_onnx(deployed: Deployed, folder: Path) -> None:
    load_onnxruntime()
    import onnx
    import paddle2onnx

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_paddle(deployed, Path(scratch))
        files = (str(Path(scratch, _STEM + suffix)) for suffix in (".json", ".pdiparams"))
        with held_output("The model could not be converted to ONNX. Try --format paddle."):
            # With no file to save it runs no optimiser, which would install packages unasked.
            data = paddle2onnx.export(*files, opset_version=OPSET, optimize_tool=None)
            model = onnx.load_from_string(data)
            if not model.graph.output:
                raise ValueError("The converter gave an empty graph.")
    for output, name in zip(model.graph.output, deployed.names, strict=True):
        model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
    # ONNX Runtime would warn of each unused constant. A branch or a loop may use any of them.
    nodes = model.graph.node
    if not any(attribute.HasField("g") for node in nodes for attribute in node.attribute):
        used = {name for node in nodes for name in node.input}
        for number in reversed(range(len(nodes))):
            if nodes[number].op_type == "Constant" and nodes[number].output[0] not in used:
                del nodes[number]
    (folder / ONNX_FILE).write_bytes(model.SerializeToString())


def require_onnx() -> None:
    if sys.platform == "win32":
        raise UserError(
            "ONNX export needs paddle2onnx, which does not load with Paddle 3.3 on Windows. "
            "Export the same model folder on Linux (WSL will do), or use --format paddle."
        )
    if paddle.__version__.startswith("2."):
        raise UserError(
            "ONNX export needs Paddle 3. Export the same model folder where that is installed "
            "(the CPU build will do), or use --format paddle."
        )
    if all(map(find_spec, _ONNX_EXTRA)):
        return
    if sys.version_info >= (3, 13):
        raise UserError("ONNX export needs paddle2onnx, which runs on Python 3.10 to 3.12 only.")
    wanted = " ".join(f'"{name}{versions}"' for name, versions in _ONNX_EXTRA.items())
    raise UserError(f"This needs the onnx extra. Run\n  {sys.executable} -m pip install {wanted}")
