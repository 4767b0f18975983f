"""The files behind a user's `module:callable`, found by reading them: nothing is imported."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from .errors import UserError, nearest
from .places import is_installed
from .plugins import stage_dependencies


def check_plugin(name: str, key: str, stage: str, root: Path = Path()) -> None:
    """Refuse a part that does not exist, or whose code could change without `stage` rerunning."""
    module, attribute = name.split(":")
    files = _files(module, root)
    if files is None:
        raise UserError(
            f"{key}: there is no module {module}. Modules are named from the project's folder: "
            f"plugins/{stage}/mine.py is plugins.{stage}.mine."
        )
    if not files:
        return
    names = _names(_parse(files[-1]))
    if not names & {attribute, "*", "__getattr__"}:
        raise UserError(
            f"{key}: {module} has no '{attribute}'. {nearest(attribute, sorted(names))}"
        )
    if not (root / "dvc.yaml").is_file():
        return
    watched = [path.resolve() for path in stage_dependencies(stage, root)]
    for file in _reachable(module, root):
        if not any(file.resolve().is_relative_to(path) for path in watched):
            shown = file.resolve()
            shown = shown.relative_to(root.resolve()) if root.resolve() in shown.parents else shown
            raise UserError(
                f"{key}: {name} uses {shown.as_posix()}, which the {stage} stage does not depend "
                f"on, so DVC would not see it change. Move it to plugins/{stage}/, or add it to "
                "that stage's deps in dvc.yaml."
            )


def _files(module: str, root: Path) -> list[Path] | None:
    """The files that importing `module` runs, its own last. [] if installed; None if absent."""
    top, *rest = module.split(".")
    if top == "oarlock":  # in a clone too, it counts as installed
        return []
    found = _entry(root / top)
    if found is None or found.is_dir():  # a folder with no __init__.py yields to any real module
        if top in sys.stdlib_module_names:
            return []
        spec = importlib.util.find_spec(top)
        if spec and spec.origin:
            found = Path(spec.origin)
        elif spec and spec.submodule_search_locations:
            found = Path(next(iter(spec.submodule_search_locations)))
    if found is None:
        return None
    if is_installed(found):
        return []
    chain = [found]
    for part in rest:
        package = chain[-1].parent if chain[-1].name == "__init__.py" else chain[-1]
        if (found := _entry(package / part)) is None:
            return None
        chain.append(found)
    return [path for path in chain if path.suffix == ".py"]


def _entry(path: Path) -> Path | None:
    options = (path / "__init__.py", path.with_name(f"{path.name}.py"))
    return next((file for file in options if file.is_file()), path if path.is_dir() else None)


def _reachable(module: str, root: Path) -> Iterator[Path]:
    """The files with code in them that `module` runs or imports, installed ones aside."""
    pending, seen = [module], set()
    while pending:
        name = pending.pop()
        for file in _files(name, root) or []:
            if file in seen:
                continue
            seen.add(file)
            tree = _parse(file)
            if len(tree.body) > (ast.get_docstring(tree) is not None):
                yield file
            if not name.startswith("trainer."):  # dvc.yaml already follows the pipeline's imports
                pending.extend(_imports(tree, _package(name, file)))


def _package(module: str, file: Path) -> str:
    """The package that `file` lies in. It is one of those that importing `module` runs."""
    parts = module.split(".")
    for count in range(len(parts), 0, -1):
        if file.parent.parts[-count:] == tuple(parts[:count]):
            return ".".join(parts[:count])
    return ""


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue  # the real import will say so
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)  # these may be modules


def _names(tree: ast.Module) -> set[str]:
    """Every name that the module may bind."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise UserError(f"{file}{line}: {error.args[0]}.") from None
