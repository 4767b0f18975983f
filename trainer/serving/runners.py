"""Replaced by `inference.load.load_model`."""

from pathlib import Path

from ..inference.exported import Runner as Runner
from ..inference.exported import load_onnxruntime as load_onnxruntime
from ..inference.exported import onnx_runner as onnx_runner
from ..inference.exported import onnx_session as onnx_session
from ..inference.load import load_model
from ..inference.model import Outputs as Outputs
from ..runtime.config import DeviceName
from .manifest import Manifest


def open_runner(
    folder: Path, manifest: Manifest, device: DeviceName, fast_layers: bool = True
) -> Runner:
    return load_model(folder, device, fast_layers=fast_layers).outputs
