"""Which code a model folder may have run. It may come from anyone, and names its backbone."""

from pathlib import Path

from ..core.errors import UserError
from ..core.params import read_params
from ..core.plugins import is_plugin, is_projects_own
from .backbones.families.plugin import supplies
from .card import Architecture


def check_backbone(architecture: Architecture, folder: Path) -> None:
    """Allow what is built in, defined under this project's plugins/, or set in its params.yaml."""
    name = architecture.type
    if not is_plugin(name) or _in_params(architecture) or is_projects_own(name, str(folder)):
        return
    raise UserError(
        f"{folder} needs the backbone {name}, and a model folder does not choose code to run. "
        "Run this in a project that defines it under plugins/, or whose params.yaml has the same "
        "model.type and model.args. An exported model needs no code."
    )


def _in_params(architecture: Architecture) -> bool:
    model = read_params().get("model") if Path("params.yaml").is_file() else None
    if not isinstance(model, dict) or model.get("type") != architecture.type:
        return False
    # A backbone that reads hub configs takes its args from the weights' files anyway.
    return model.get("args", {}) == architecture.args or supplies(architecture.type, "read_config")
