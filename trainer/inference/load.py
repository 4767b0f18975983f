"""The one way to open a trained model or an export. An ONNX export loads no Paddle."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ..core.errors import UserError
from ..core.process import compute_threads
from ..models.model_folder import read_model_config
from ..runtime.config import DeviceName
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle_as_guest
from .manifest import DISTANCE, EXPORT_FILE, FEATURES, INPUT, ONNX_FILE, Manifest, is_export
from .model import Model, Outputs, Runner

if TYPE_CHECKING:
    from .network_model import NetworkModel


@overload
def load_model(
    path: Path, device: DeviceName | None = ..., *, exports: Literal[False], fast_layers: bool = ...
) -> "NetworkModel": ...
@overload
def load_model(
    path: Path, device: DeviceName | None = ..., *, fast_layers: bool = ...
) -> Model: ...
def load_model(
    path: Path, device: DeviceName | None = None, *, exports: bool = True, fast_layers: bool = True
) -> Model:
    """Open a model folder or an export.

    With no `device` it takes the current one, which a stage has reserved and set up.
    `exports=False` is for callers that need logits or gradients, which an export lacks.
    `fast_layers=False` keeps Paddle's own layers, which load sooner and give gradients.
    """
    if is_export(path):
        if not exports or device == "gpu":
            raise UserError(
                f"{path} is an export, which Oarlock only predicts with, on the CPU.",
                hint="Name the model folder that it was made from, such as artifacts/release.",
            )
        model = Model(path)
        if model.manifest.format == "onnx":
            model.run = onnx_runner(path / ONNX_FILE, model.manifest.input_shape)
        else:
            model.run = _paddle_runner(path, model.manifest)
        return model
    read_model_config(path)  # so that a wrong path is refused before Paddle loads
    load_paddle_as_guest()
    import paddle

    from ..models.store import load_network
    from ..runtime.cpu_kernels.fast_layers import speed_up
    from ..runtime.device import choose_device, using
    from .network_model import NetworkModel

    chosen = choose_device(device, "The device option") if device else paddle.get_device()
    if device and chosen != "cpu":
        forbid_tf32()
    with using(chosen):
        config, network = load_network(path)
        if fast_layers:
            speed_up(network, fixed=True)
        return NetworkModel(config, network, path)


def _paddle_runner(folder: Path, manifest: Manifest) -> Runner:
    load_paddle_as_guest()
    import paddle

    files = sorted(manifest.files, key=lambda name: name.endswith(".pdiparams"))
    with held_output(f"Paddle could not load the export {folder}."):
        config = paddle.inference.Config(*(str(folder / name) for name in files))
        config.disable_gpu()
        config.disable_glog_info()
        config.disable_mkldnn()  # with it, a ViT's logits are wrong in the first decimal
        config.set_cpu_math_library_num_threads(compute_threads())
        predictor = paddle.inference.create_predictor(config)

    def run(images: np.ndarray) -> Outputs:
        predictor.get_input_handle(INPUT).copy_from_cpu(images)
        predictor.run()
        handles = map(predictor.get_output_handle, predictor.get_output_names())
        return _named(manifest.graph_outputs, [np.array(one.copy_to_cpu()) for one in handles])

    return run


def onnx_runner(model: Path | bytes, shape: list[int | None] | None = None) -> Runner:
    """`shape` is the input's, as export.json has it."""
    session = onnx_session(model)
    given, names = session.get_inputs()[0], [one.name for one in session.get_outputs()]
    if shape not in (None, [side if isinstance(side, int) else None for side in given.shape]):
        fault = f"is not the graph that {EXPORT_FILE} describes: it takes {given.shape}"
        raise UserError(f"{model!s} {fault}. Copy the whole folder again.")

    def run(images: np.ndarray) -> Outputs:
        if given.type == "tensor(float)":
            images = images.transpose(0, 3, 1, 2).astype(np.float32, "C") / 255
        return _named(names, session.run(None, {given.name: images}))

    return run


def _named(names: list[str], arrays: list[np.ndarray]) -> Outputs:
    by_name = dict(zip(names, arrays, strict=False))
    return Outputs(arrays[0], by_name.get(DISTANCE), by_name.get(FEATURES))


def onnx_session(model: Path | bytes, options: Any = None) -> Any:
    runtime = load_onnxruntime()
    options = options or runtime.SessionOptions()
    options.intra_op_num_threads = compute_threads()  # its own count ignores a container's limits
    try:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its kinds of error share no other base
        name = model if isinstance(model, Path) else "the export"
        raise UserError(f"ONNX Runtime could not load {name}: {error}") from None


def load_onnxruntime() -> Any:
    if "onnxruntime" not in sys.modules:  # else the host program has made its own choice
        if not find_spec("onnxruntime"):
            install = f"{sys.executable} -m pip install onnxruntime"
            raise UserError(f"An ONNX export needs ONNX Runtime, the serve extra. Run\n  {install}")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it would report its use
    import onnxruntime

    return onnxruntime


@contextmanager
def held_output(failure: str) -> Iterator[None]:
    """Keep back what is printed from C++, and show its end only if the block fails."""
    with tempfile.TemporaryFile() as log, warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore")
        for number, stream in enumerate((sys.stdout, sys.stderr), 1):
            stream.flush()
            undo.callback(os.close, saved := os.dup(number))
            undo.callback(os.dup2, saved, number)
            undo.callback(stream.flush)
            os.dup2(log.fileno(), number)
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # the converters raise many kinds on a layer that they lack
            log.seek(0)
            lines = [*log.read().decode(errors="replace").splitlines(), *str(error).splitlines()]
            raise UserError("\n  ".join([failure, *filter(None, lines[-15:])])) from None
