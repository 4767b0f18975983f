"""Class folders, with or without train, val and test folders above them."""

from pathlib import PurePosixPath

from ...core.errors import UserError, listed
from ...images.walk import Tree, refuse_link
from ...tables import cells
from ...tables.read import TABLE_SUFFIXES
from ..config import DataParams
from ..findings import Audit
from ..listing import Column, Entry, Listing

_Folders = dict[str, list[str]]  # an image's path: the folders in it that are yet to be explained


def list_folders(tree: Tree, params: DataParams, audit: Audit) -> Listing:
    prefix = f"{PurePosixPath(params.image_folder)}/" if params.image_folder else ""
    inside = (name for name in tree.images if name.startswith(prefix))
    folders = _unwrapped({name: name[len(prefix) :].split("/")[:-1] for name in inside})
    by_top: dict[str, _Folders] = {}
    for name, parts in folders.items():
        by_top.setdefault(parts[0], {})[name] = parts[1:]
    classes = Column("label")
    listing = Listing(tree.root, classes, [])
    found: dict[str, tuple[str, str | None]] = {}  # image: its class and its split
    if _has_split_folders(tree, by_top):
        listing.split_source = "the folders"
        for top, below in by_top.items():
            if split := cells.split_name(top):
                found |= {n: (parts[0], split) for n, parts in _unwrapped(below, top).items()}
    else:
        found = {name: (parts[0], None) for name, parts in folders.items()}
    _check(tree, params, {label for label, _ in found.values()})
    for name in tree.images:
        if name not in found:
            audit.add("unused_image", "warning", name, "", "it is in no class folder")
            continue
        if not params.follow_links:
            refuse_link(tree, name)
        label, split = found[name]
        listing.entries.append(Entry(listing.unique(cells.text(name)), "", name, split))
        classes.append(cells.text(label))
    for name in tree.others:
        audit.add("stray_file", "note", name, "", "its suffix is not an image's")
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


def _has_split_folders(tree: Tree, by_top: dict[str, _Folders]) -> bool:
    """A folder named train may also be a class, next to car and bus."""
    inner = {top: {parts[0] for parts in below.values() if parts} for top, below in by_top.items()}
    splits = [top for top in by_top if cells.split_name(top) and inner[top]]
    classes = {name for top in splits for name in inner[top]}
    for top in by_top:
        if top not in splits and inner[top] & classes:
            raise UserError(
                f"{tree.root}: the folder '{top}' holds classes, as '{splits[0]}' does, but is "
                "not named as a split. Rename it train, val or test, or move it away."
            )
    return len(splits) > 1 or len(classes) > 1


def _check(tree: Tree, params: DataParams, classes: set[str]) -> None:
    if len(classes) < 2 or all(map(cells.split_name, classes)):
        tables = [name for name in tree.others if PurePosixPath(name).suffix in TABLE_SUFFIXES]
        mend = (
            f" If {listed(tables, 3)} holds the labels, name it in data.labels." if tables else ""
        )
        raise UserError(
            f"data.path: {tree.root} does not hold two or more class folders of images, such as "
            f"cat/1.jpg or train/cat/1.jpg.{mend}"
        )
    for key, misfit, mend in (
        ("attributes", params.attributes not in ([], "all"), "[]"),
        ("slices", bool(params.slices), "[]"),
        ("split.group", params.split.group is not None, "null"),
        ("format", params.format != "auto", "auto"),
    ):
        if misfit:
            raise UserError(
                f"data.{key}: with labels: null the classes come from folders, which have no "
                f"columns. Set it to {mend}, or name a table in data.labels."
            )
