"""Which split each image goes to: the one that the data gives, else its pin, else a made one."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import NO_GROUP, SPLITS, UNKNOWN
from .config import SplitParams
from .dataset import OPEN, TEST, TRAIN, VAL, Dataset
from .duplicates import firsts, joined, members_of

_FEW_CLUSTERS = 5  # from this many on, a label gets at least one cluster in each split


def make_split(
    labels: np.ndarray,
    clusters: np.ndarray,
    keys: Sequence[str],
    fractions: tuple[float, float],
    seed: int,
    pinned: np.ndarray | int = OPEN,
) -> np.ndarray:
    """A split for each image. `clusters` numbers the clusters, and `keys` names them.

    Images that must stay together form a cluster, and a hash of its name gives it a fixed place in
    a queue. Labels are served in turn, the rarest first: each takes what it lacks for test from the
    front of the queue, and for val from the back. A new image moves only a cluster at such a cut.

    Fractions are (val, test). `pinned` gives the settled splits, the same throughout a cluster.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    places = _places(clusters, keys, seed)
    splits = np.full(len(places), OPEN, np.int32)
    splits[clusters] = pinned
    movable = splits == OPEN
    for rows in _strata(labels):
        members, weights = np.unique(clusters[rows], return_counts=True)
        order = np.argsort(places[members], kind="stable")
        if len(members) < _FEW_CLUSTERS:
            _draw(splits, members[order], places, fractions)
        else:
            _serve(splits, members[order], weights[order], fractions)
    by_size = np.lexsort((places, np.bincount(clusters)))
    # A few large groups can leave a split empty: give it the smallest that train can spare.
    for split, fraction in ((TEST, fractions[1]), (VAL, fractions[0])):
        if fraction * len(clusters) >= 0.5 and split not in splits:
            in_train = splits[clusters] == TRAIN
            for cluster in by_size[(movable & (splits == TRAIN))[by_size]]:
                own = clusters == cluster
                if np.isin(labels[own, 0], labels[in_train & ~own, 0]).all():
                    splits[cluster] = split
                    break
    return splits[clusters]


def _places(clusters: np.ndarray, keys: Sequence[str], seed: int) -> np.ndarray:
    """Each cluster's place in the queue, from 0 to 1."""
    first: dict[int, str] = {}
    for cluster, key in zip(clusters.tolist(), keys, strict=True):
        first[cluster] = min(key, first.get(cluster, key))
    digests = (hashlib.sha256(f"{seed}:{first[cluster]}".encode()) for cluster in range(len(first)))
    return np.frombuffer(b"".join(digest.digest()[:8] for digest in digests), ">u8") / 2.0**64


def _strata(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label in its turn: classes and rare values, common values, then all."""
    first = _by_value(labels[:, 0])
    later: list[np.ndarray] = []
    for column in labels.T[1:]:
        for rows in sorted(_by_value(column), key=len)[:-1]:  # the commonest gets what is left
            is_rare = len(rows) < max(20, 0.05 * len(labels))
            (first if is_rare else later).append(rows.copy())
    return [*sorted(first, key=len), *sorted(later, key=len), np.arange(len(labels))]


def _by_value(column: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(column, kind="stable").astype(np.int32)
    order = order[column[order] != UNKNOWN]
    return np.split(order, np.flatnonzero(np.diff(column[order])) + 1) if len(order) else []


def _draw(
    splits: np.ndarray, queue: np.ndarray, places: np.ndarray, fractions: tuple[float, float]
) -> None:
    """Too few clusters to divide: their places decide, since rounding would err alike for all."""
    free = queue[splits[queue] == OPEN]
    splits[free] = TRAIN
    splits[free[places[free] < fractions[1]]] = TEST
    splits[free[places[free] > 1 - fractions[0]]] = VAL
    if len(free) and TRAIN not in splits[queue]:
        splits[free[0]] = TRAIN


def _serve(
    splits: np.ndarray, queue: np.ndarray, weights: np.ndarray, fractions: tuple[float, float]
) -> None:
    """Decide the open clusters of one label. Train always keeps one of them."""
    total = int(weights.sum())
    for split, fraction, step in ((TEST, fractions[1], 1), (VAL, fractions[0], -1)):
        if not fraction:
            continue
        now = splits[queue]
        have = int(weights[now == split].sum())
        free = np.flatnonzero(now == OPEN)[::step]
        spare = len(free) - (0 if (now == TRAIN).any() else 1)
        lack = fraction * total - have
        for position in free.tolist():
            if spare <= 0 or (have and lack < 0.5):
                break
            weight = int(weights[position])
            if weight <= 2 * lack or (not have and 2 * weight < total):
                splits[queue[position]] = split
                have, lack, spare = have + weight, lack - weight, spare - 1
    splits[queue[splits[queue] == OPEN]] = TRAIN


def choose_splits(data: Dataset, params: SplitParams, source: str) -> tuple[Dataset, str]:
    """The images that stay, with their splits, and a sentence on the split's origin."""
    given = set(data.splits[data.labelled].tolist())
    if TRAIN not in given:
        raise UserError(
            f"No usable image is in train: {source} put them in {listed(SPLITS[s] for s in given)}."
            " Add training images, or set data.split.column to null to have a split made."
        )
    data = _without_leaks(data, params)
    by_group = f", by '{params.group}'" if params.group else ""
    origin = f"given by {source}" if len(given) > 1 else f"made with seed {params.seed}{by_group}"
    if VAL not in data.splits:
        if data.by_time and len(given) == 1 and params.val + params.test:
            origin = "made by time: val and test are the end of each video"
        if len(given) > 1 and params.val:
            origin += "; val is cut from train"
        free = data.labelled & (data.splits == TRAIN)
        fractions = (params.val, 0.0 if TEST in given else params.test)
        if data.by_time:
            data = _cut_by_time(data, free, fractions)
        else:
            data.splits[free] = _made(data, free, TEST in given, fractions, params.seed)
        data = _without_leaks(data, params)  # by pins, or unlabelled
    origin = f"The split is {origin}."
    pinned = data.labelled & (data.pins != OPEN)
    if held := int((pinned & (data.pins == data.splits)).sum()):
        origin += f" Pins hold {held:,} of {data.labelled.sum():,} images."
    if lost := int(pinned.sum()) - held:
        origin += f" The data's own split overrules {lost:,} of the pins."
    return data, origin


def _without_leaks(data: Dataset, params: SplitParams) -> Dataset:
    """Drop val's copies of test images, then train's copies and group mates of val and test."""
    splits, keep, reasons = data.splits, np.ones(len(data.splits), bool), {}
    droppable = ~data.labelled | (params.leaks == "drop")  # a published split has labels
    for side, sets, relation in (
        (VAL, data.copies.near, "a copy"),
        (TRAIN, data.copies.near, "a copy"),
        (TRAIN, data.groups(), "a group mate"),
    ):
        later = np.flatnonzero(keep & (splits > side) & (sets != NO_GROUP))
        held_out = dict(zip(sets[later].tolist(), later.tolist(), strict=True))
        for row in np.flatnonzero(keep & droppable & (splits == side) & np.isin(sets, sets[later])):
            other, keep[row] = held_out[sets[row]], False
            reasons[row] = f"{relation} of {data.entries[other].name} in {SPLITS[splits[other]]}"
    trained = keep[data.labelled & (splits == TRAIN)]
    data = data.without("dropped_leak", reasons) if reasons else data
    if trained.mean() < 0.5:
        raise UserError(
            f"{(~trained).sum():,} of {len(trained):,} train images copy a val or test image or "
            f"share its group, such as {data.audit.found['dropped_leak'][-1]}.",
            hint="Set data.split.column: null to have a new split made, or data.split.leaks: keep "
            "to reproduce a published one.",
        )
    return data


def clusters_of(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Images share a cluster when they are copies or in one group."""
    grouped = np.flatnonzero(groups != NO_GROUP)
    return joined(copies, np.c_[grouped, firsts(groups)[grouped]])


def _made(
    data: Dataset, free: np.ndarray, test_is_given: bool, fractions: tuple[float, float], seed: int
) -> np.ndarray:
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
    made = make_split(data.labels[free], clusters[free], keys, fractions, seed, splits[free])
    if TRAIN not in made:
        raise UserError("curation/split.csv leaves no image for train. Delete some of its lines.")
    return made


def _cut_by_time(data: Dataset, free: np.ndarray, fractions: tuple[float, float]) -> Dataset:
    """Give each video's last frames to val and test, and drop the tracks that cross a cut."""
    frames, splits = np.array([entry.frame or 0 for entry in data.entries]), data.splits
    videos = np.array([entry.video for entry in data.entries])
    cuts, rows = [1 - sum(fractions), 1 - fractions[1]], np.flatnonzero(free)
    for video in members_of(videos[rows], least=1):
        times, places = np.unique(frames[rows[video]], return_inverse=True)
        splits[rows[video]] = np.searchsorted(cuts, (places + 0.5) / len(times))
    pinned, groups = free & (data.pins != OPEN), data.groups()
    splits[pinned] = data.pins[pinned]
    sides = np.unique(np.c_[groups, splits][free & (groups != NO_GROUP)], axis=0)
    crossing = free & ~pinned & np.isin(groups, sides[1:, 0][np.diff(sides[:, 0]) == 0])
    if TRAIN not in splits[free & ~crossing]:
        raise UserError(
            "Every track in train goes on into val or test, so a cut by time leaves none to learn.",
            hint="Add videos, give the split in data.split.column, or set data.split.val and "
            "data.split.test to 0.",
        )
    why = "its track crosses a cut between two splits"
    return data.without("dropped_leak", dict.fromkeys(np.flatnonzero(crossing).tolist(), why))
