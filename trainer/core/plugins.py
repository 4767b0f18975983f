"""Looking up a user's `module:callable`, in a place where DVC will see it change."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .errors import UserError, nearest
from .places import is_installed
from .yaml12 import read_yaml


def is_plugin(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def load_plugin(name: str, key: str) -> Callable[..., Any]:
    """Import `module:callable`. `key` is the param that names it, for messages."""
    module_name, attribute = name.split(":")
    _search_working_folder()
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


def is_projects_own(name: str, key: str) -> bool:
    """Whether `name` is a callable defined under this project's plugins/.

    A model folder may come from anyone, and names code to run. Importing a module already runs
    it, so its place is checked first. What it merely imports, such as os.system, is not its own.
    """
    if not (is_plugin(name) and name.startswith("plugins.")):
        return False
    _search_working_folder()
    parts = name.split(":")[0].split(".")
    for depth in range(1, len(parts) + 1):
        try:
            spec = find_spec(".".join(parts[:depth]))  # imports only the packages above it
        except ModuleNotFoundError:
            return False
        if spec is None or (spec.origin and is_installed(Path(spec.origin))):
            return False
    home = inspect.getmodule(load_plugin(name, key))
    file = home and home.__name__.startswith("plugins.") and home.__file__
    return bool(file and not is_installed(Path(file)))


def _search_working_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def stage_dependencies(stage: str, root: Path = Path()) -> list[Path]:
    """The fixed paths on which dvc.yaml makes `stage` depend; none outside a project."""
    if not (root / "dvc.yaml").is_file():
        return []
    deps = read_yaml(root / "dvc.yaml").get("stages", {}).get(stage, {}).get("deps", [])
    return [root / dep for dep in deps if "${" not in dep]
