"""With no label file and no data.pattern: the folders in which `{label}/{}` gives the class."""

import re
from collections.abc import Collection
from functools import cache

from ...core.errors import UserError, listed
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..tables import cells
from ..tables.pattern import Pattern
from ..tables.read import has_table_suffix
from ..tables.table import Table, path_table
from .files import image_folder
from .sources import split_in_name

_NO_CLASS = re.compile(r"(?i)images?|test|unknown|unlabell?ed|no_label")


def class_folders(tree: Tree, params: DataParams, audit: Audit) -> Table:
    """Columns `image` and `label`, and `split` where train, val and test folders lie above."""
    if params.classes:
        named = list(map(list, declared_folders(tree.images, params).items()))
        return path_table(tree.root, ("image", "label"), named)
    start = f"{folder}/" if (folder := image_folder(tree, params)) else ""
    start = _unwrapped(start, tree.images)
    below: dict[str, list[str]] = {}
    for name in tree.images:
        if top := _top(start, name):
            below.setdefault(top, []).append(name)
    inner = {top: {_top(f"{start}{top}/", n) for n in names} - {""} for top, names in below.items()}
    splits = _split_folders(tree, inner)
    notes = () if splits else _check_tops(inner, audit)
    rows: list[list[str]] = []
    for top in splits or below:
        base = _unwrapped(f"{start}{top}/", below[top], in_split=True) if splits else start
        pattern = Pattern("{label}/{}", base.rstrip("/"))
        found = ((name, pattern.match(name)) for name in below[top])
        rows += [[name, *label, splits.get(top, "")] for name, label in found if label]
    tested, trained = ({row[1] for row in rows if row[2] == side} for side in ("test", "train"))
    if len(tested) == 1 and _NO_CLASS.fullmatch(min(tested)) and not tested & trained:
        rows = [row for row in rows if row[2] != "test"]
    _check(tree, params, {row[1] for row in rows})
    columns = ("image", "label", "split") if splits else ("image", "label")
    return path_table(tree.root, columns, sorted(rows), notes)


def declared_folders(names: list[str], params: DataParams) -> dict[str, str]:
    """image: the innermost of its folders that data.classes names, or blank."""
    classes = {cells.column_key(label) for label in params.classes or ()}

    @cache
    def innermost(path: str) -> str:
        return next((f for f in reversed(path.split("/")) if cells.column_key(f) in classes), "")

    return {name: innermost(name.rpartition("/")[0]) for name in names}


def _top(start: str, name: str) -> str:
    """The folder right inside `start` that holds the image, if any."""
    top, slash, _ = name[len(start) :].partition("/")
    return top if slash and name.startswith(start) else ""


def _unwrapped(start: str, names: Collection[str], in_split: bool = False) -> str:
    """`start` and the folders below it that only wrap the rest, as archives make."""
    while True:
        names = [name for name in names if _top(start, name)]
        tops = {_top(start, name) for name in names}
        nested = sum(name.count("/", len(start)) > 1 for name in names)
        if len(tops) != 1 or 2 * nested <= len(names):
            return start
        top = tops.pop()
        # A split may hold a single class; only its own name again is surely a wrapper.
        if in_split and not cells.split_name(top) and cells.key(top) != "images":
            return start
        start += f"{top}/"


def _check_tops(inner: dict[str, set[str]], audit: Audit) -> tuple[str, ...]:
    """`inner` has the folders in each top folder. Returns notes."""
    for top in inner:
        if cells.key(top) in ("images", "test"):
            audit.questions.append(
                f"The folder '{top}' lies beside the class folders. If it is no class, name it in "
                "data.unlabelled or move it away. If it is one, rename it."
            )
    shared = sorted(set.intersection(*inner.values())) if inner else []
    if len(shared) < 2 or all(map(cells.split_name, shared)):
        return ()
    return (
        f"The classes are {listed(inner, 3)}, though each holds the folders {listed(shared, 3)}. "
        'If those are the classes, set data.pattern: "{}/{label}/{}".',
    )


def _split_folders(tree: Tree, inner: dict[str, set[str]]) -> dict[str, str]:
    """folder: its split. A folder named train may also be a class, next to car and bus."""
    named = {top: split for top in inner if (split := cells.split_name(top))}
    loosely = {top: split for top in inner if (split := split_in_name(top)) and inner[top]}
    trained = {name for top in loosely if loosely[top] == "train" for name in inner[top]}
    loosely = {top: split for top, split in loosely.items() if inner[top] & trained}
    if len(set(loosely.values())) > 1:
        named |= loosely  # such as pets_train and pets_test
    splits = [top for top in named if inner[top]]
    classes = {name for top in splits for name in inner[top]}
    for top in inner:
        if top not in splits and inner[top] & classes:
            raise UserError(
                f"{tree.root}: the folder '{top}' holds classes, as '{splits[0]}' does, but is "
                "not named as a split. Rename it train, val or test, or move it away."
            )
    return named if len(splits) > 1 or len(classes) > 1 else {}


def _check(tree: Tree, params: DataParams, classes: set[str]) -> None:
    if len(classes) < 2 or all(map(cells.split_name, classes)):
        tables = list(filter(has_table_suffix, tree.others))
        hint = (
            f" If {listed(tables, 3)} holds the labels, name it in data.labels." if tables else ""
        )
        raise UserError(
            f"data.path: {tree.root} does not hold two or more class folders of images, such as "
            f"cat/1.jpg or train/cat/1.jpg. data.pattern reads other layouts.{hint}"
        )
    for key, misfit, hint in (
        (
            "attributes",
            params.attributes != "all" and {*params.attributes} - {*params.values},
            "[]",
        ),
        ("slices", bool(params.slices), "[]"),
        ("split.group", params.split.group and not params.split.group_pattern, "null"),
        ("format", params.format != "auto", "auto"),
    ):
        if misfit:
            raise UserError(
                f"data.{key}: with labels: null the classes come from folders, which have no "
                f"columns. Set it to {hint}, or name a table in data.labels, or a data.pattern."
            )
