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
from .unlabelled import join_unlabelled, unlabelled_images


def read_listing(params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    """All that needs no image decoded, so that a slip in the labels is told at once."""
    root = Path(params.path)
    if not root.is_dir():
        mend = "Name its folder here, and the file in data.labels." if root.exists() else ""
        raise UserError(f"data.path: {root} is not a folder. {mend}".strip())
    tree = walk(root)
    spare = unlabelled_images(tree, params)
    if params.labels or params.reader:
        listing = list_tables(tree, params, audit)
        used = {*spare, *(entry.file for entry in listing.entries)}
        for name in tree.images if any(entry.file for entry in listing.entries) else ():
            if name not in used:
                audit.add("unused_image", "note", name, "", "no usable row names it")
    else:
        labelled = sorted(set(tree.images) - set(spare))
        listing = list_folders(replace(tree, images=labelled), params, audit)
    take_split_folders(listing)
    names = label_names(tree, params)
    if listing.format == "paddleclas" and listing.attributes:
        names = None  # they named its columns
    labelling = read_labels(listing, params, names, audit)
    labelling = join_unlabelled(listing, labelling, spare, params)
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
