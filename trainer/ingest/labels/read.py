"""From the `data` params to a listing and its labels."""

import re
from dataclasses import replace
from pathlib import Path

from ...core.console import printable
from ...core.errors import UserError
from ...images.walk import Tree, refuse_links, walk
from ...tables import cells
from ..config import DataParams
from ..findings import Audit
from ..listing import Listing
from .columns import Labelling, read_labels
from .folders import list_folders
from .from_tables import list_tables
from .given_split import check_val_classes, note_unused_split, take_split_folders
from .sources import label_names
from .unlabelled import join_unlabelled, unlabelled_images


def read_listing(params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    """All that needs no image decoded, so that a slip in the labels is told at once."""
    root = Path(params.path)
    if not root.is_dir():
        mend = "Name its folder here, and the file in data.labels." if root.exists() else ""
        raise UserError(f"data.path: {root} is not a folder. {mend}".strip())
    listing, labelling = read_tree(walk(root), params, audit)
    for note in listing.notes:
        print(printable(note))
    return listing, labelling


def read_tree(tree: Tree, params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    spare = unlabelled_images(tree, params)
    if params.labels or params.reader:
        listing = list_tables(tree, params, audit)
        used = {*spare, *(entry.file for entry in listing.entries)}
        if any(entry.file for entry in listing.entries):
            for name in (name for name in tree.images if name not in used):
                audit.add("unused_image", "note", name, "", "no usable row names it")
    else:
        labelled = sorted(set(tree.images) - set(spare))
        listing = list_folders(replace(tree, images=labelled), params, audit)
    if not params.follow_links:
        refuse_links(tree, [*spare, *(entry.file for entry in listing.entries if entry.file)])
    take_split_folders(listing)
    note_unused_split(listing, tree, params)
    if pattern := params.split.group_pattern:
        _take_groups(listing, pattern)
    names = label_names(tree, params, listing.classes.texts if listing.classes else ())
    labelling = read_labels(listing, params, names, audit)
    check_val_classes(listing, labelling, tree)
    return listing, join_unlabelled(listing, labelling, spare, params)


def _take_groups(listing: Listing, pattern: re.Pattern[str]) -> None:
    found = [pattern.search(entry.file or entry.name) for entry in listing.entries]
    if found and not any(found):
        raise UserError(
            f"data.split.group: /{pattern.pattern}/ is in no image's path, such as "
            f"{listing.entries[0].name}."
        )
    listing.entries = [
        replace(entry, group=cells.key(match[0]) if match else "")
        for entry, match in zip(listing.entries, found, strict=True)
    ]
