"""The one way to open a trained model. It imports Paddle only for a Paddle model."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from ..core.errors import UserError
from ..models.model_folder import read_model_config
from ..runtime.config import DeviceName
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle_as_guest
from .exported import ExportedModel
from .manifest import is_export
from .model import Model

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
    `exports=False` is for callers that need logits, features or gradients, which an export lacks.
    `fast_layers=False` keeps Paddle's own layers, which load sooner and give gradients.
    """
    if is_export(path):
        if not exports or device == "gpu":
            raise UserError(
                f"{path} is an export, which Oarlock only predicts with, on the CPU.",
                hint="Name the model folder that it was made from, such as artifacts/release.",
            )
        return ExportedModel(path)
    read_model_config(path)  # so that a wrong path is refused before Paddle loads
    load_paddle_as_guest()
    import paddle

    from ..models.store import load_network
    from ..runtime.device import choose_device, using
    from .network_model import NetworkModel

    chosen = choose_device(device, "The device option") if device else paddle.get_device()
    if device and chosen != "cpu":
        forbid_tf32()
    with using(chosen):
        return NetworkModel(*load_network(path), path, fast_layers)
