"""Looking up a user's `module:callable`, in a place where DVC will see it change."""

import importlib
import re
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainer.core.errors import UserError, nearest
from trainer.core.yaml12 import read_yaml


def is_plugin(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def load_plugin(name: str, key: str) -> Callable[..., Any]:
    """Import `module:callable`. `key` is the param that names it, for messages."""
    module_name, attribute = name.split(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name == "paddle":
            raise
        raise UserError(
            f"{key}: cannot import '{name}' ({error}). Modules are named from the project's "
            "folder: plugins/train/mine.py is plugins.train.mine."
        ) from None
    found = getattr(module, attribute, None)
    if not callable(found):
        public = [item for item in vars(module) if not item.startswith("_")]
        raise UserError(
            f"{key}: {module_name} has no callable '{attribute}'. {nearest(attribute, public)}"
        )
    return found


def stage_dependencies(stage: str) -> list[Path]:
    """The fixed paths on which dvc.yaml makes `stage` depend; none outside a project."""
    if not Path("dvc.yaml").is_file():
        return []
    deps = read_yaml(Path("dvc.yaml")).get("stages", {}).get(stage, {}).get("deps", [])
    return [Path(dep) for dep in deps if "${" not in dep]


def is_installed(path: Path) -> bool:
    """Whether a module's file belongs to Python or to an installed package."""
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)
