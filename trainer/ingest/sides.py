"""Which split each image goes to: the one that the data gives, else a made one."""

from dataclasses import replace

import numpy as np

from trainer.core.errors import UserError, listed
from trainer.core.pack_format import NO_GROUP, SPLITS
from trainer.ingest.config import SplitParams
from trainer.ingest.dataset import Dataset
from trainer.ingest.duplicates import firsts, joined
from trainer.ingest.listing import Listing
from trainer.ingest.locate import split_folder
from trainer.ingest.split import TEST, TRAIN, VAL, make_split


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


def choose_sides(data: Dataset, params: SplitParams, source: str) -> tuple[np.ndarray, str]:
    """Each image's position in SPLITS, and a sentence on where that came from."""
    sides = np.array([SPLITS.index(entry.split or "train") for entry in data.entries], np.int32)
    given = set(sides.tolist())
    if TRAIN not in given:
        raise UserError(
            f"No usable image is in train: {source} put them in {listed(SPLITS[s] for s in given)}."
            " Add training images, or set data.split.column to null to have a split made."
        )
    if VAL in given:
        return sides, f"The split is given by {source}."
    shares = (params.val, 0.0 if TEST in given else params.test)
    units, free = _units(data), sides == TRAIN
    keys = [entry.group or entry.name for entry in data.entries if entry.split != "test"]
    sides[free] = make_split(data.labels[free], units[free], keys, shares, params.seed)
    if TEST in given:
        return sides, f"The split is given by {source}" + "; val is cut from train" * bool(
            params.val
        ) + "."
    by_group = f", by '{params.group}'" if params.group else ""
    return sides, f"The split is made with seed {params.seed}{by_group}."


def _units(data: Dataset) -> np.ndarray:
    """Images share a unit when they are copies or in one group."""
    groups = data.groups()
    grouped = np.flatnonzero(groups != NO_GROUP)
    return joined(data.copies.near, np.stack([grouped, firsts(groups)[grouped]], axis=1))
