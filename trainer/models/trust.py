"""Which code a model folder may have run. It may come from anyone, and names its backbone."""

from pathlib import Path

from ..core.errors import UserError
from ..core.params import read_params
from ..core.plugins import is_plugin, load_plugin
from .card import Architecture


def check_backbone(architecture: Architecture, folder: Path) -> None:
    """Allow what is built in, defined under this project's plugins/, or set in its params.yaml."""
    name = architecture.type
    if not is_plugin(name) or _in_params(architecture):
        return
    module = name.split(":")[0]
    path = Path(*module.split("."))
    if path.parts[0] == "plugins" and (path.with_suffix(".py").is_file() or path.is_dir()):
        # What a plug-in merely imports, such as os.system, is not the user's own.
        home = getattr(load_plugin(name, str(folder)), "__module__", None) or ""
        if home.startswith("plugins."):
            return
    raise UserError(
        f"{folder} needs the backbone {name}, and a model folder does not choose code to run. "
        "Run this in a project that defines it under plugins/, or whose params.yaml has the same "
        "model.type and model.args. An exported model needs no code."
    )


def _in_params(architecture: Architecture) -> bool:
    model = read_params().get("model") if Path("params.yaml").is_file() else None
    return (
        isinstance(model, dict)
        and model.get("type") == architecture.type
        and model.get("args", {}) == architecture.args
    )
