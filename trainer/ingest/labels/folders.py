"""Class folders, with or without train, val and test folders above them."""

import re

from ...core.errors import UserError, listed
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..listing import Listing, TextColumn
from ..tables import cells
from ..tables.read import has_table_suffix
from .sources import UNLABELLED, image_folder, split_in_name

_Folders = dict[str, list[str]]  # an image's path: the folders in it that are yet to be explained
_NO_CLASS = re.compile(r"(?i)images?|test|unknown|unlabell?ed|no_label")


def list_folders(tree: Tree, params: DataParams, audit: Audit) -> Listing:
    prefix = f"{folder}/" if (folder := image_folder(tree, params)) else ""
    inside = (name for name in tree.images if name.startswith(prefix))
    folders = _unwrapped({name: name[len(prefix) :].split("/")[:-1] for name in inside})
    by_top: dict[str, _Folders] = {}
    for name, parts in folders.items():
        by_top.setdefault(parts[0], {})[name] = parts[1:]
    inner = {top: {parts[0] for parts in below.values() if parts} for top, below in by_top.items()}
    listing = Listing(tree.root, TextColumn("label"), [])
    found: dict[str, tuple[str, str | None]] = {}  # image: its class and its split
    if splits := _split_folders(tree, inner):
        listing.split_source = "the folders"
        for top, side in splits.items():
            found |= {n: (parts[0], side) for n, parts in _unwrapped(by_top[top], top).items()}
        tested = {label for label, split in found.values() if split == "test"}
        trained = {label for label, split in found.values() if split == "train"}
        if len(tested) == 1 and _NO_CLASS.fullmatch(min(tested)) and not tested & trained:
            found = {name: pair for name, pair in found.items() if pair[1] != "test"}
    else:
        _check_tops(inner, listing, audit)
        found = {name: (parts[0], None) for name, parts in folders.items()}
    _check(tree, params, {label for label, _ in found.values()})
    for name in tree.images:
        if name not in found:
            audit.add("unused_image", "it is in no class folder", name)
            continue
        label, split = found[name]
        text = "" if UNLABELLED.fullmatch(label) else cells.text(label)
        listing.add(name, [text], file=name, split=split)
    for name in tree.others:
        audit.add("stray_file", "its suffix is not an image's", name)
    return listing


def _unwrapped(folders: _Folders, split_top: str | None = None) -> _Folders:
    """Without loose images, and without folders that only wrap the rest, as archives make."""
    while True:
        folders = {name: parts for name, parts in folders.items() if parts}
        tops = {parts[0] for parts in folders.values()}
        nested = sum(len(parts) > 1 for parts in folders.values())
        if len(tops) != 1 or 2 * nested <= len(folders):
            return folders
        top = tops.pop()
        # A split may hold a single class; only its own name again is surely a wrapper.
        if split_top and not cells.split_name(top) and cells.key(top) != "images":
            return folders
        folders = {name: parts[1:] for name, parts in folders.items()}


def _check_tops(inner: dict[str, set[str]], listing: Listing, audit: Audit) -> None:
    """`inner` has the folders in each top folder."""
    shared = sorted(set.intersection(*inner.values())) if inner else []
    if len(shared) > 1 and not all(map(cells.split_name, shared)):
        listing.notes.append(
            f"The classes are {listed(inner, 3)}, though each holds the folders "
            f"{listed(shared, 3)}. If those are the classes, set data.image_folder to one, or "
            "name the outer ones train, val and test."
        )
    for top in inner:
        if cells.key(top) in ("images", "test"):
            audit.questions.append(
                f"The folder '{top}' lies beside the class folders. If it is no class, name it in "
                "data.unlabelled or move it away. If it is one, rename it."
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
            f"cat/1.jpg or train/cat/1.jpg.{hint}"
        )
    for key, misfit, hint in (
        ("attributes", params.attributes not in ([], "all"), "[]"),
        ("slices", bool(params.slices), "[]"),
        ("split.group", params.split.group and not params.split.group_pattern, "null"),
        ("format", params.format != "auto", "auto"),
    ):
        if misfit:
            raise UserError(
                f"data.{key}: with labels: null the classes come from folders, which have no "
                f"columns. Set it to {hint}, or name a table in data.labels."
            )
