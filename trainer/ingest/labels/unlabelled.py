"""The photos in `data.unlabelled`, which join the listing with every label unknown."""

from dataclasses import replace

import numpy as np

from ...core.errors import UserError
from ...core.labels import UNKNOWN
from ...images.walk import Tree
from ...tables import cells
from ..config import DataParams
from ..listing import Entry, Listing
from .columns import Labelling
from .sources import within


def unlabelled_images(tree: Tree, params: DataParams) -> list[str]:
    if params.unlabelled is None:
        return []
    folder = within(tree.root, params.unlabelled, "data.unlabelled")
    names = [name for name in tree.images if folder == "." or name.startswith(f"{folder}/")]
    if not names:
        raise UserError(f"data.unlabelled: there is no folder {folder} with images in {tree.root}.")
    return names


def join_unlabelled(
    listing: Listing, labelling: Labelling, names: list[str], params: DataParams
) -> Labelling:
    """Append them to the listing. One that a table labels is there already, and keeps its row."""
    taken = {entry.file for entry in listing.entries}
    names = [name for name in names if name not in taken]
    if not names or not listing.entries:
        return labelling
    slices = ("",) * len(params.slices)
    listing.entries += [
        Entry(listing.unique(cells.text(name)), "", name, slices=slices, unlabelled=True)
        for name in names
    ]
    listing.notes.append(f"{len(names):,} images without labels join train (data.unlabelled).")
    labels = np.pad(labelling.labels, ((0, len(names)), (0, 0)), constant_values=UNKNOWN)
    return replace(labelling, labels=labels)
