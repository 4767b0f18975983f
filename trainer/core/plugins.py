"""A user's `module:callable`: importing it, and checking by its source that DVC sees it change."""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from .errors import UserError, nearest
from .paths import is_installed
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


def check_plugin(name: str, key: str, stage: str, root: Path = Path()) -> None:
    """Refuse a part that does not exist, or whose code could change without `stage` rerunning."""
    module, attribute = name.split(":")
    importlib.invalidate_caches()
    if (files := _files(module, root)) is None:
        raise UserError(
            f"{key}: there is no module {module}. Modules are named from the project's folder: "
            f"plugins/{stage}/mine.py is plugins.{stage}.mine."
        )
    if not files:
        return
    names = _names(_parse(list(files)[-1], root))
    if not names & {attribute, "*", "__getattr__"}:
        raise UserError(
            f"{key}: {module} has no '{attribute}'. {nearest(attribute, sorted(names))}"
        )
    if not (root / "dvc.yaml").is_file():
        return
    watched = [path.resolve() for path in stage_dependencies(stage, root)]
    for file in _reachable(module, root):
        if not any(file.resolve().is_relative_to(path) for path in watched):
            raise UserError(
                f"{key}: {name} uses {_shown(file, root)}, which the {stage} stage does not depend "
                f"on, so DVC would not see it change. Move it to plugins/{stage}/, or add it to "
                "that stage's deps in dvc.yaml."
            )


def _files(module: str, root: Path) -> dict[Path, str] | None:
    """The files that importing `module` runs, its own last, each with the package that it is in.

    None if it is absent, and empty if it is installed.
    """
    parts, files, places = module.split("."), {}, [str(root.resolve()), *sys.path]
    if parts[0] == "oarlock" or parts[0] in sys.builtin_module_names:
        return {}  # in a clone too, Oarlock counts as installed
    for depth, part in enumerate(parts):
        # Each part by itself, as a dotted name would import the packages above it.
        if not (spec := PathFinder.find_spec(part, places) or (None if depth else find_spec(part))):
            return None
        places = list(spec.submodule_search_locations or ())
        if is_installed(file := Path(spec.origin or places[0])):
            return {}
        if file.suffix == ".py":
            files[file] = ".".join(parts[: depth + bool(places)])
    return files


def _reachable(module: str, root: Path) -> Iterator[Path]:
    """The files with code in them that `module` runs or imports, installed ones aside."""
    pending, seen = [module], set()
    while pending:
        name = pending.pop()
        for file, package in (_files(name, root) or {}).items():
            if file in seen:
                continue
            seen.add(file)
            tree = _parse(file, root)
            if len(tree.body) > (ast.get_docstring(tree) is not None):
                yield file
            if not name.startswith("trainer."):  # dvc.yaml already follows the pipeline's imports
                pending.extend(_imports(tree, package))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # the real import will say so
                yield (base := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)  # these may be modules


def _names(tree: ast.Module) -> set[str]:
    """Every name that the module may bind."""
    nodes = list(ast.walk(tree))
    return (
        {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        | {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        | {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    )


def _parse(file: Path, root: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise UserError(f"{_shown(file, root)}{line}: {error.args[0]}.") from None


def _shown(file: Path, root: Path) -> str:
    file, root = file.resolve(), root.resolve()
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
