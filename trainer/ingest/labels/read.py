"""From the `data` params to a listing and its labels."""

from dataclasses import replace
from pathlib import Path

from ...core.errors import UserError
from ...images.walk import walk
from ..config import DataParams
from ..findings import Audit
from ..listing import Listing
from .columns import Labelling, read_labels
from .folders import list_folders
from .from_tables import list_tables
from .locate import split_folder
from .sources import label_names


def read_listing(params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    """All that needs no image decoded, so that a slip in the labels is told at once."""
    root = Path(params.path)
    if not root.is_dir():
        mend = "Name its folder here, and the file in data.labels." if root.exists() else ""
        raise UserError(f"data.path: {root} is not a folder. {mend}".strip())
    tree = walk(root)
    read = list_tables if params.labels or params.reader else list_folders
    listing = read(tree, params, audit)
    take_split_folders(listing)
    names = label_names(tree, params)
    if listing.format == "paddleclas" and listing.attributes:
        names = None  # they named its columns
    labelling = read_labels(listing, params, names, audit)
    for note in listing.notes:
        print(note)
    return listing, labelling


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
