"""With no label file and no data.pattern: the folders in which `{label}/{}` gives the class."""

import re
from dataclasses import replace
from functools import cache

from ...core.errors import UserError, listed
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..tables import cells
from ..tables.read import has_table_suffix
from ..tables.table import Table, path_table
from .files import image_folder
from .sources import split_in_name

_NO_CLASS = re.compile(r"(?i)images?|test|unknown|unlabell?ed|no_label")
_Paths = dict[str, str]  # image: the rest of its path, below some folder


def class_folders(tree: Tree, params: DataParams, audit: Audit) -> Table:
    """Columns `image` and `label`, and `split` where train, val and test folders lie above."""
    if params.classes:
        named = list(map(list, declared_folders(tree.images, params).items()))
        return path_table(tree.root, ("image", "label"), named)
    start = f"{folder}/" if (folder := image_folder(tree, params)) else ""
    tops = _unwrapped({name: name[len(start) :] for name in tree.images if name.startswith(start)})
    inner = {top: set(_folders(paths)) for top, paths in tops.items()}
    rows = [[name, top] for top, paths in tops.items() for name in paths]
    if splits := _split_folders(tree, inner):
        rows = [
            [name, label, split]
            for top, split in splits.items()
            for label, paths in _unwrapped(tops[top], in_split=True).items()
            for name in paths
        ]
        tested, trained = ({row[1] for row in rows if row[2] == side} for side in ("test", "train"))
        if len(tested) == 1 and _NO_CLASS.fullmatch(min(tested)) and not tested & trained:
            rows = [row for row in rows if row[2] != "test"]
    _check(tree, params, {row[1] for row in rows})
    if splits:
        return path_table(tree.root, ("image", "label", "split"), sorted(rows))
    table = path_table(tree.root, ("image", "label"), sorted(rows))
    return replace(table, notes=_check_tops(inner, audit))


def declared_folders(names: list[str], params: DataParams) -> dict[str, str]:
    """image: the innermost of its folders that data.classes names, or blank."""
    classes = {cells.column_key(label) for label in params.classes or ()}

    @cache
    def innermost(path: str) -> str:
        return next((f for f in reversed(path.split("/")) if cells.column_key(f) in classes), "")

    return {name: innermost(name.rpartition("/")[0]) for name in names}


def _folders(paths: _Paths) -> dict[str, _Paths]:
    folders: dict[str, _Paths] = {}
    for name, path in paths.items():
        top, _, rest = path.partition("/")
        if rest:
            folders.setdefault(top, {})[name] = rest
    return folders


def _unwrapped(paths: _Paths, in_split: bool = False) -> dict[str, _Paths]:
    """The folders below those that only wrap the rest, as archives make."""
    while len(folders := _folders(paths)) == 1:
        [(top, paths)] = folders.items()
        # A split may hold a single class; only its own name again is surely a wrapper.
        is_class = in_split and not cells.split_name(top) and cells.key(top) != "images"
        if is_class or 2 * sum("/" in path for path in paths.values()) <= len(paths):
            break
    return folders


def _check_tops(inner: dict[str, set[str]], audit: Audit) -> tuple[str, ...]:
    """`inner` has the folders in each top folder. Returns notes."""
    for top in inner:
        if cells.key(top) in ("images", "test"):
            audit.questions.append(
                f"The folder '{top}' lies beside the class folders. If it is no class, name it in "
                "data.unlabelled or move it away. If it is one, rename it."
            )
    shared = sorted(set.intersection(*inner.values()))
    if len(shared) < 2 or all(map(cells.split_name, shared)):
        return ()
    return (
        f"The classes are {listed(inner, 3)}, though each holds the folders {listed(shared, 3)}. "
        'If those are the classes, set data.pattern: "{}/{label}/{}".',
    )


def _split_folders(tree: Tree, inner: dict[str, set[str]]) -> dict[str, str]:
    """folder: its split. A folder named train may also be a class, next to car and bus."""
    named = {top: split for top in inner if (split := cells.split_name(top))}
    trained = {name for top in inner if split_in_name(top) == "train" for name in inner[top]}
    loosely = {top: side for top in inner if inner[top] & trained and (side := split_in_name(top))}
    if len(set(loosely.values())) > 1:
        named |= loosely  # such as pets_train and pets_test
    splits = [top for top in named if inner[top]]
    classes = {name for top in splits for name in inner[top]}
    if odd := [top for top in inner if top not in splits and inner[top] & classes]:
        raise UserError(
            f"{tree.root}: the folder '{odd[0]}' holds classes, as '{splits[0]}' does, but is "
            "not named as a split. Rename it train, val or test, or move it away."
        )
    return named if len(splits) > 1 or len(classes) > 1 else {}


def _check(tree: Tree, params: DataParams, classes: set[str]) -> None:
    if len(classes) < 2 or all(map(cells.split_name, classes)):
        tables = listed((name for name in tree.others if has_table_suffix(name)), 3)
        raise UserError(
            f"data.path: {tree.root} does not hold two or more class folders of images, such as "
            "cat/1.jpg or train/cat/1.jpg. data.pattern reads other layouts.",
            hint=tables and f"If {tables} holds the labels, name it in data.labels.",
        )
    undeclared = params.attributes != "all" and {*params.attributes} - {*params.values}
    for key, misfit, default in (
        ("attributes", undeclared, "[]"),
        ("slices", params.slices, "[]"),
        ("split.group", params.split.group and not params.split.group_pattern, "null"),
        ("format", params.format != "auto", "auto"),
    ):
        if misfit:
            raise UserError(
                f"data.{key}: with labels: null the classes come from folders, which have no "
                f"columns. Set it to {default}, or name a table in data.labels, or a data.pattern."
            )
