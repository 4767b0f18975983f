"""A split that the data brings along: taken from folders, pointed out where unused, checked."""

import posixpath
import re
from dataclasses import replace

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN
from ...images.walk import Tree
from ...tables import cells
from ...tables.read import has_table_suffix
from ...tables.table import OWN_READER
from ..config import DataParams
from ..listing import Listing
from .columns import Labelling
from .locate import split_folder
from .sources import split_in_name

_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(splits?|partition|k?folds?|subset|setid)(?![a-z])")


def _is_named_as_split(column: str) -> bool:
    return bool(_SPLIT_WORD.search(column) or cells.flagged_split(column))


def take_split_folders(listing: Listing) -> None:
    """Where nothing else gives a split and all images lie in split folders, those give it."""
    if listing.split_source:
        return
    splits = [split_folder(entry.file or "") for entry in listing.entries]
    found = set(splits)
    if "train" not in found or len(found - {None}) < 2:
        return
    if None in found:
        listing.notes.append("Not every image lies in a split folder, so those are ignored.")
        return
    listing.entries = [replace(e, split=s) for e, s in zip(listing.entries, splits, strict=True)]
    listing.split_source = "the images' folders"


def note_unused_split(listing: Listing, tree: Tree, params: DataParams) -> None:
    """`split.column: null` says that the user knows."""
    if listing.split_source or params.split.column is None or not listing.entries:
        return
    places = [f"the column '{name}'" for name in listing.unread if _is_named_as_split(name)]
    for name in tree.others:
        stem = posixpath.splitext(posixpath.basename(name))[0]
        hinted = _SPLIT_WORD.search(stem) or split_in_name(stem) in ("val", "test")
        if hinted and has_table_suffix(name) and name not in listing.files:
            places.append(name)
    folders = {posixpath.dirname(entry.file or "") for entry in listing.entries}
    by_split = {split_in_name(folder): folder for folder in sorted(folders)}
    if len(by_split) > 1 and None not in by_split:
        places += [f"{folder}/" for folder in by_split.values()]
    if places:
        listing.notes.append(
            f"A new split is made, though {listed(places, 3)} may hold one. A given split needs a "
            "column of train, val and test (data.split.column), a label file a split "
            "(data.labels), or folders with those names."
        )


def check_val_classes(listing: Listing, labelling: Labelling, tree: Tree) -> None:
    """Every val image would count as wrong, and the best epoch would be chosen by that."""
    classes: dict[str | None, set[str]] = {"train": set(), "val": set()}
    for entry, code in zip(listing.entries, labelling.labels[:, 0].tolist(), strict=True):
        if code != UNKNOWN and entry.split in classes:
            classes[entry.split].add(labelling.space.classes[code])
    train, val = sorted(classes["train"]), sorted(classes["val"])
    if not train or not val or set(train) & set(val):
        return
    lists = [name for name in tree.others if split_in_name(name) == "val"]
    mend = "Give both the same names."
    if listing.format == "folders":
        mend = "Sort val's images into folders named as train's, or move val away to have one made."
        mend += f" Its classes may be in {listed(lists, 2)}. {OWN_READER}" if lists else ""
    raise UserError(
        f"data.path: val has no class that train has. By {listing.split_source}, val has "
        f"{listed(map(repr, val), 3)} and train has {listed(map(repr, train), 3)}. {mend}"
    )
