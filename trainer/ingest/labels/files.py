"""Which of the files in data.path count, and the ones that the params name."""

import posixpath
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import filterfalse, groupby
from pathlib import Path

from pathspec import GitIgnoreSpec

from ...core.errors import UserError, listed, nearest
from ...data.images.walk import Tree, refuse_links
from ..audit import Audit
from ..config import DataParams
from ..tables import cells
from ..tables.pattern import Pattern
from ..tables.read import has_table_suffix


def without(tree: Tree, names: set[str]) -> Tree:
    images, others = ([n for n in kind if n not in names] for kind in (tree.images, tree.others))
    return replace(tree, images=images, others=others)


def hidden_from_dvc(root: Path, names: list[str]) -> set[str]:
    """The files that the project's .dvcignore hides: DVC neither watches nor shares them."""
    project = next((p for p in (Path.cwd(), *Path.cwd().parents) if (p / ".dvc").is_dir()), None)
    if project is None or not root.absolute().is_relative_to(project):
        return set()
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    ignore, hidden = DvcIgnoreFilter(localfs, str(project)), set(names)
    for folder, inside in groupby(sorted(names, key=posixpath.dirname), posixpath.dirname):
        _, seen = ignore(str(root / folder), [], list(map(posixpath.basename, inside)))
        hidden.difference_update(posixpath.join(folder, name) for name in seen)
    return hidden


def excluded(tree: Tree, params: DataParams, audit: Audit) -> set[str]:
    names: set[str] = set()
    for glob in params.exclude:
        spec = GitIgnoreSpec.from_lines([glob.replace("\\", "/").removeprefix("./")])
        found = {name for name in (*tree.images, *tree.others) if spec.match_file(cells.text(name))}
        if not found:
            audit.add("idle_exclude", f"{glob} fits no file; **/NAME fits at any depth")
        names |= found
    for name in sorted(names):
        audit.add("excluded_file", "it fits data.exclude", name)
    return names


def unmatched(tree: Tree, params: DataParams, audit: Audit) -> set[str]:
    """The images that do not fit data.pattern."""
    if params.pattern is None:
        return set()
    pattern = Pattern(params.pattern, image_folder(tree, params))
    names = [name for name in tree.images if pattern.match(name) is None]
    if names and len(names) == len(tree.images):
        raise UserError(
            f"data.pattern: {params.pattern} fits no image, such as {listed(names, 2)}.",
            hint="Write the whole path from data.path, or from data.image_folder if that is set.",
        )
    fitting, odd = len(tree.images) - len(names), list(filterfalse(pattern.passes_over, names))
    if len(odd) > 3 * fitting and params.format != "market1501":
        raise UserError(
            f"data.pattern: {params.pattern} fits only {fitting:,} of {len(tree.images):,} images, "
            f"and not {listed(odd, 2)}.",
            hint="Change it to fit them, or leave them out with data.exclude.",
        )
    for name in names:
        audit.add("unmatched_image", f"it is not like {params.pattern}", name)
    return set(names)


def within(root: Path, written: str, key: str) -> str:
    """A param's path, relative to data.path."""
    name = posixpath.normpath(written.replace("\\", "/"))
    for base in (root.absolute(), root.resolve()):
        if Path(name).is_relative_to(base):
            return Path(name).relative_to(base).as_posix()
    if Path(name).anchor or name.split("/")[0] == "..":
        raise UserError(
            f"{key}: {written} is outside data.path, so DVC would not see it change. Move it "
            f"into {root}, or set data.path to a folder above both labels and images."
        )
    return name


def image_folder(tree: Tree, params: DataParams) -> str | None:
    """data.image_folder, relative to data.path. None for all of it."""
    folder = within(tree.root, params.image_folder or ".", "data.image_folder")
    if not (tree.root / folder).is_dir():
        raise UserError(f"data.image_folder: there is no folder {folder} in {tree.root}.")
    return None if folder == "." else folder


def matching(tree: Tree, params: DataParams, pattern: str, key: str) -> list[str]:
    name = within(tree.root, pattern, key)
    is_file = (tree.root / name).is_file()
    found = [name] if is_file else [other for other in tree.others if fnmatchcase(other, name)]
    if not found:
        tables = list(filter(has_table_suffix, tree.others))
        hint = f" {nearest(name, tables[:1000])}" if tables else ""
        if key in ("data.labels", "--labels"):
            hint += f" For class folders, set it to {'none' if key == '--labels' else 'null'}."
        raise UserError(f"{key}: there is no file {name} in {tree.root}.{hint}")
    if is_file and name not in tree.others and hidden_from_dvc(tree.root, found):
        raise UserError(f"{key}: .dvcignore hides {name}, so DVC would not see it change.")
    if not params.follow_links:
        refuse_links(tree, found)
    return sorted(found, key=cells.natural)
