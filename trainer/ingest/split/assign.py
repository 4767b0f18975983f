"""Which split each image goes to: the one that the data gives, else a made one."""

import numpy as np

from ...core.errors import UserError, listed
from ...core.splits import NO_GROUP, SPLITS
from ..config import SplitParams
from ..dataset import Dataset
from ..duplicates import firsts, joined
from .stratified import TEST, TRAIN, VAL, make_split


def choose_splits(data: Dataset, params: SplitParams, source: str) -> tuple[np.ndarray, str]:
    """Each image's position in SPLITS, and a sentence on where that came from."""
    splits = np.array([SPLITS.index(entry.split or "train") for entry in data.entries], np.int32)
    given = set(splits.tolist())
    if TRAIN not in given:
        raise UserError(
            f"No usable image is in train: {source} put them in {listed(SPLITS[s] for s in given)}."
            " Add training images, or set data.split.column to null to have a split made."
        )
    if VAL in given:
        return splits, f"The split is given by {source}."
    shares = (params.val, 0.0 if TEST in given else params.test)
    clusters, free = _clusters(data), splits == TRAIN
    keys = [entry.group or entry.name for entry in data.entries if entry.split != "test"]
    splits[free] = make_split(data.labels[free], clusters[free], keys, shares, params.seed)
    if TEST in given:
        cut = "; val is cut from train" if params.val else ""
        return splits, f"The split is given by {source}{cut}."
    by_group = f", by '{params.group}'" if params.group else ""
    return splits, f"The split is made with seed {params.seed}{by_group}."


def _clusters(data: Dataset) -> np.ndarray:
    """Images share a unit when they are copies or in one group."""
    groups = data.groups()
    grouped = np.flatnonzero(groups != NO_GROUP)
    return joined(data.copies.near, np.stack([grouped, firsts(groups)[grouped]], axis=1))
