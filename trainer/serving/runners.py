"""Running a model folder or an export on a batch of pixels. An ONNX export loads no Paddle."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.threads import core_count
from ..decisions.reject import TrainingFeatures
from ..runtime.config import DeviceName
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle_as_guest
from ..scoring.outcome import to_probabilities
from .held_output import held_output
from .manifest import EXPORT_FILE, INPUT, ONNX_FILE, Manifest


@dataclass(frozen=True)
class Outputs:
    probabilities: np.ndarray  # [images, outputs], with the temperature and no post-process
    distances: np.ndarray | None = None  # [images], from a model that rejects

    def fit(self, manifest: Manifest) -> bool:
        """Whether they are numbers, and the very outputs that the manifest names."""
        return (
            self.probabilities.shape[1:] == (manifest.space.width,)
            and bool(np.isfinite(self.probabilities).all())
            and (self.distances is not None or not manifest.rejects)
            and (self.distances is None or bool(np.isfinite(self.distances).all()))
        )

    @staticmethod
    def joined(parts: list["Outputs"]) -> "Outputs":
        distances = [part.distances for part in parts if part.distances is not None]
        return Outputs(
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate(distances) if distances else None,
        )


Runner = Callable[[np.ndarray], Outputs]  # takes uint8 RGB [images, height, width, 3]


def open_runner(
    folder: Path, manifest: Manifest, device: DeviceName, fast_layers: bool = True
) -> Runner:
    if manifest.format is None:
        return _model_runner(folder, manifest, device, fast_layers)
    if device == "gpu":
        raise UserError(
            f"{folder} is an export, which Oarlock runs on the CPU. For a GPU, name the model "
            "folder, such as artifacts/release."
        )
    if manifest.format == "onnx":
        return onnx_runner(folder / ONNX_FILE, manifest.input_shape)
    return _paddle_runner(folder, manifest)


def _model_runner(folder: Path, manifest: Manifest, name: DeviceName, fast_layers: bool) -> Runner:
    load_paddle_as_guest()
    from ..cpu_kernels.fast_layers import speed_up
    from ..inference.loop import infer
    from ..inference.saved import logits_and_features
    from ..models.store import load_model
    from ..runtime.device import choose_device, using

    device, space = choose_device(name, "The device option"), manifest.space
    if device != "cpu":
        forbid_tf32()
    with using(device):
        _, network = load_model(folder)
        if fast_layers:
            speed_up(network, fixed=True)
    training = TrainingFeatures.read(folder, network.last_width) if manifest.rejects else None
    forward = logits_and_features(network) if training else network

    def run(images: np.ndarray) -> Outputs:
        with using(device):
            [outputs] = infer(forward, [images])
        logits, features = np.split(outputs, [space.width], axis=1)
        with np.errstate(invalid="ignore"):  # the caller explains outputs that are not numbers
            probabilities = to_probabilities(space, manifest.decisions.scaled(space, logits))
            return Outputs(probabilities, training.distances(features) if training else None)

    return run


def _paddle_runner(folder: Path, manifest: Manifest) -> Runner:
    load_paddle_as_guest()
    import paddle

    files = sorted(manifest.files, key=lambda name: name.endswith(".pdiparams"))
    with held_output(f"Paddle could not load the export {folder}."):
        config = paddle.inference.Config(*(str(folder / name) for name in files))
        config.disable_gpu()
        config.disable_glog_info()
        config.disable_mkldnn()  # with it, a ViT's logits are wrong in the first decimal
        config.set_cpu_math_library_num_threads(_threads())
        predictor = paddle.inference.create_predictor(config)

    def run(images: np.ndarray) -> Outputs:
        predictor.get_input_handle(INPUT).copy_from_cpu(images)
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        return Outputs(*(np.array(handle.copy_to_cpu()) for handle in handles))

    return run


def onnx_runner(model: Path | bytes, shape: list[int | None] | None = None) -> Runner:
    """`shape` is the input's, as export.json has it."""
    session = onnx_session(model)
    inputs = {one.name: one.shape for one in session.get_inputs()}
    found = [side if isinstance(side, int) else None for side in inputs.get(INPUT, ())]
    if shape not in (None, found):
        raise UserError(
            f"{model!s} is not the graph that {EXPORT_FILE} describes: it takes {inputs}. Copy the "
            "whole folder again."
        )
    return lambda images: Outputs(*session.run(None, {INPUT: images}))


def onnx_session(model: Path | bytes, options: Any = None) -> Any:
    runtime = load_onnxruntime()
    options = options or runtime.SessionOptions()
    options.intra_op_num_threads = _threads()  # its own count ignores a container's limits
    try:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its kinds of error share no other base
        name = model if isinstance(model, Path) else "the export"
        raise UserError(f"ONNX Runtime could not load {name}: {error}") from None


def load_onnxruntime() -> Any:
    if "onnxruntime" not in sys.modules:  # else the host program has made its own choice
        if not find_spec("onnxruntime"):
            raise UserError(
                "An ONNX export needs ONNX Runtime, which is the serve extra. Run\n"
                f"  {sys.executable} -m pip install onnxruntime"
            )
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it would report its use
    import onnxruntime

    return onnxruntime


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdigit() else 0) or core_count()
