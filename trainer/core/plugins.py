"""Looking up a user's `module:callable`, in a place where DVC will see it change."""

import importlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .errors import UserError, nearest
from .yaml12 import read_yaml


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


def bind_plugin(name: str, args: Mapping[str, Any], key: str, *passed: str) -> Callable[..., Any]:
    """The callable with `args` filled in. `passed` names what each call gives it before those."""
    found = load_plugin(name, f"{key}.type")
    try:
        inspect.signature(found).bind(*passed, **args)
    except TypeError as error:
        call = ", ".join([*passed, *(f"{arg}=..." for arg in args)])
        raise UserError(f"{key}.args: {name} cannot be called with ({call}): {error}.") from None
    except ValueError:
        pass  # a callable written in C may not tell its signature
    return partial(found, **args)


def stage_dependencies(stage: str, root: Path = Path()) -> list[Path]:
    """The fixed paths on which dvc.yaml makes `stage` depend; none outside a project."""
    if not (root / "dvc.yaml").is_file():
        return []
    deps = read_yaml(root / "dvc.yaml").get("stages", {}).get(stage, {}).get("deps", [])
    return [root / dep for dep in deps if "${" not in dep]


def is_installed(path: Path) -> bool:
    """Whether a module's file belongs to Python or to an installed package."""
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)
