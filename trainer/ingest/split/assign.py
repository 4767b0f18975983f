"""Which split each image goes to: the one that the data gives, else its pin, else a made one."""

import numpy as np

from ...core.errors import UserError, listed
from ...core.splits import NO_GROUP, SPLITS
from ..config import SplitParams
from ..dataset import Dataset
from ..duplicates import firsts, joined
from ..findings import Audit
from .stratified import OPEN, TEST, TRAIN, VAL, make_split


def choose_splits(
    data: Dataset, params: SplitParams, source: str, audit: Audit
) -> tuple[Dataset, np.ndarray, str]:
    """The images that stay, each one's position in SPLITS, and a sentence on its origin."""
    splits = np.array([SPLITS.index(entry.split or "train") for entry in data.entries], np.int32)
    given = set(splits[data.labelled()].tolist())
    if TRAIN not in given:
        raise UserError(
            f"No usable image is in train: {source} put them in {listed(SPLITS[s] for s in given)}."
            " Add training images, or set data.split.column to null to have a split made."
        )
    data, splits = _without_leaks(data, splits, params, audit)
    by_group = f", by '{params.group}'" if params.group else ""
    origin = f"given by {source}" if len(given) > 1 else f"made with seed {params.seed}{by_group}"
    if VAL not in splits:
        if len(given) > 1 and params.val:
            origin += "; val is cut from train"
        free = data.labelled() & (splits == TRAIN)
        splits[free] = _made(data, free, TEST in given, params)
        data, splits = _without_leaks(data, splits, params, audit)  # by pins, or unlabelled
    origin = f"The split is {origin}."
    pinned = data.labelled() & (data.pins != OPEN)
    if held := int((pinned & (data.pins == splits)).sum()):
        origin += f" Pins hold {held:,} of {data.labelled().sum():,} images."
    if lost := int(pinned.sum()) - held:
        origin += f" The data's own split overrules {lost:,} of the pins."
    return data, splits, origin


def _without_leaks(
    data: Dataset, splits: np.ndarray, params: SplitParams, audit: Audit
) -> tuple[Dataset, np.ndarray]:
    """Drop val's copies of test images, then train's copies and group mates of val and test."""
    labelled, near, keep = data.labelled(), data.copies.near, np.ones(len(splits), bool)
    droppable = ~labelled | (params.leaks == "drop")  # no published split has unlabelled photos
    for side, sets, relation in (
        (VAL, near, "a copy"),
        (TRAIN, near, "a copy"),
        (TRAIN, data.groups(), "a group mate"),
    ):
        later = np.flatnonzero(keep & (splits > side) & (sets != NO_GROUP))
        held_out = dict(zip(sets[later].tolist(), later.tolist(), strict=True))
        leaks = keep & droppable & (splits == side) & np.isin(sets, sets[later])
        for row in np.flatnonzero(leaks):
            other = held_out[sets[row]]
            detail = f"{relation} of {data.entries[other].name} in {SPLITS[splits[other]]}"
            audit.flag("dropped_leak", data.entries[row], detail)
        keep &= ~leaks
    trained = keep[labelled & (splits == TRAIN)]
    if trained.mean() < 0.5:
        raise UserError(
            f"{(~trained).sum():,} of {len(trained):,} train images copy a val or test image or "
            f"share its group, such as {audit.found['dropped_leak'][-1]}.",
            hint="Set data.split.column: null to have a new split made, or data.split.leaks: keep "
            "to reproduce a published one.",
        )
    return (data, splits) if keep.all() else (data.only(keep), splits[keep])


def clusters_of(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Images share a cluster when they are copies or in one group."""
    grouped = np.flatnonzero(groups != NO_GROUP)
    return joined(copies, np.stack([grouped, firsts(groups)[grouped]], axis=1))


def _made(data: Dataset, free: np.ndarray, test_is_given: bool, params: SplitParams) -> np.ndarray:
    """The splits of the images where `free` is true."""
    splits = np.where(free & ~(test_is_given & (data.pins == TEST)), data.pins, OPEN)
    clusters = clusters_of(data.copies.near, data.groups())
    # A new image joins its pinned copy, else its cluster. Where their pins differ train wins, so
    # that val and test stay as they are.
    for sets in (data.copies.near, clusters):
        first = np.full(len(splits), len(SPLITS))
        np.minimum.at(first, sets[splits != OPEN], splits[splits != OPEN])
        splits = np.where((splits == OPEN) & (first[sets] < len(SPLITS)), first[sets], splits)
    clusters = clusters * (1 + len(SPLITS)) + splits - OPEN  # pins may cut a cluster in parts
    keys = [data.entries[row].group or data.entries[row].name for row in np.flatnonzero(free)]
    fractions = (params.val, 0.0 if test_is_given else params.test)
    made = make_split(data.labels[free], clusters[free], keys, fractions, params.seed, splits[free])
    if TRAIN not in made:
        raise UserError("curation/split.csv leaves no image for train. Delete some of its lines.")
    return made
