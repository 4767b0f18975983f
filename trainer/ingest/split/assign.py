"""Which split each image goes to: the one that the data gives, else its pin, else a made one."""

import numpy as np

from ...core.errors import UserError, listed
from ...core.splits import NO_GROUP, SPLITS
from ..config import SplitParams
from ..dataset import Dataset
from ..duplicates import Copies, firsts, joined
from ..findings import Audit
from .stratified import OPEN, TEST, TRAIN, VAL, make_split


def choose_splits(
    data: Dataset, params: SplitParams, source: str, audit: Audit
) -> tuple[np.ndarray, str]:
    """Each image's position in SPLITS, and a sentence on where that came from."""
    splits = np.array([SPLITS.index(entry.split or "train") for entry in data.entries], np.int32)
    labelled = np.array([not entry.unlabelled for entry in data.entries])
    given = set(splits[labelled].tolist())
    if TRAIN not in given:
        raise UserError(
            f"No usable image is in train: {source} put them in {listed(SPLITS[s] for s in given)}."
            " Add training images, or set data.split.column to null to have a split made."
        )
    if VAL in given:
        origin = f"The split is given by {source}."
    else:
        free = labelled & (splits == TRAIN)
        splits[free] = _made(data, free, TEST in given, params, audit)
        if TEST in given:
            origin = (
                f"The split is given by {source}{'; val is cut from train' if params.val else ''}."
            )
        else:
            by_group = f", by '{params.group}'" if params.group else ""
            origin = f"The split is made with seed {params.seed}{by_group}."
    pinned = labelled & (data.pins != OPEN)
    if held := int((pinned & (data.pins == splits)).sum()):
        origin += f" Pins hold {held:,} of {labelled.sum():,} images."
    if lost := int(pinned.sum()) - held:
        origin += f" The data's own split overrules {lost:,} of the pins."
    return splits, origin


def without_unlabelled_leaks(
    data: Dataset, splits: np.ndarray, audit: Audit
) -> tuple[Dataset, np.ndarray]:
    """An image of data.unlabelled would carry its copy in val or test into train."""
    near, keep = data.copies.near, np.ones(len(splits), bool)
    held_out = {int(near[row]): row for row in np.flatnonzero(splits != TRAIN)}
    for row, entry in enumerate(data.entries):
        if entry.unlabelled and (twin := held_out.get(int(near[row]))) is not None:
            keep[row] = False
            detail = (
                f"unlabelled, and a copy of {data.entries[twin].name} in {SPLITS[splits[twin]]}"
            )
            audit.add("dropped_duplicate", "dropped", entry.name, entry.place, detail)
    return (data, splits) if keep.all() else (data.only(keep), splits[keep])


def clusters_of(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Images share a cluster when they are copies or in one group."""
    grouped = np.flatnonzero(groups != NO_GROUP)
    return joined(copies, np.stack([grouped, firsts(groups)[grouped]], axis=1))


def _made(
    data: Dataset, free: np.ndarray, test_is_given: bool, params: SplitParams, audit: Audit
) -> np.ndarray:
    """The splits of the images where `free` is true."""
    pins = np.where(free & ~(test_is_given & (data.pins == TEST)), data.pins, OPEN)
    groups = data.groups()
    clusters = clusters_of(data.copies.near, groups)
    _report_leaks(data, pins, clusters, audit)
    groups = np.where(groups == NO_GROUP, np.arange(len(groups)), firsts(groups))
    splits = _spread(pins, clusters, data.copies, groups)
    clusters = clusters * (1 + len(SPLITS)) + splits - OPEN  # pins may cut a cluster in parts
    keys = [data.entries[row].group or data.entries[row].name for row in np.flatnonzero(free)]
    shares = (params.val, 0.0 if test_is_given else params.test)
    made = make_split(data.labels[free], clusters[free], keys, shares, params.seed, splits[free])
    if TRAIN not in made:
        raise UserError("curation/split.csv leaves no image for train. Delete some of its lines.")
    return made


def _spread(
    pins: np.ndarray, clusters: np.ndarray, copies: Copies, groups: np.ndarray
) -> np.ndarray:
    """Give each image the split of those it is tied to. Where ties disagree, a copy's wins.

    A group that straddles the split already decides last, so that it breaks no other.
    """
    splits = pins
    for sets, if_whole in ((clusters, True), (copies.exact, False), (copies.near, False)):
        splits = np.where(splits == OPEN, _split_of_set(sets, splits, if_whole), splits)
    while True:
        for if_whole in (True, False):
            offered = np.where(splits == OPEN, _split_of_set(groups, splits, if_whole), OPEN)
            if (offered != OPEN).any():
                splits = np.where(
                    splits == OPEN, _split_of_set(copies.near, offered, False), splits
                )
                break
        else:
            return splits


def _split_of_set(sets: np.ndarray, splits: np.ndarray, if_whole: bool) -> np.ndarray:
    """For each image, the first split that its set has, or OPEN; with `if_whole`, the only one."""
    placed = splits != OPEN
    low, high = np.full(len(splits), len(SPLITS)), np.full(len(splits), OPEN)
    np.minimum.at(low, sets[placed], splits[placed])
    np.maximum.at(high, sets[placed], splits[placed])
    return np.where(low == high if if_whole else high != OPEN, low, OPEN)[sets]


def _report_leaks(data: Dataset, pins: np.ndarray, clusters: np.ndarray, audit: Audit) -> None:
    seen: dict[int, dict[int, str]] = {}  # cluster: a pinned image of it in each split
    for row in np.flatnonzero(pins != OPEN).tolist():
        seen.setdefault(int(clusters[row]), {}).setdefault(int(pins[row]), data.entries[row].name)
    for images in seen.values():
        if len(images) > 1:
            places = listed(f"{name} to {SPLITS[side]}" for side, name in sorted(images.items()))
            detail = f"copies or group-mates are pinned apart: {places}"
            audit.add("pin_leak", "warning", images[max(images)], "curation/split.csv", detail)
