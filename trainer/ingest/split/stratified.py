"""A seeded split that is stratified, keeps groups whole, and hardly moves as images are added."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ...core.labels import UNKNOWN

TRAIN, VAL, TEST = range(3)
OPEN = -1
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
    _fill_empty(splits, clusters, labels[:, 0], by_size[movable[by_size]], fractions)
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


def _fill_empty(
    splits: np.ndarray,
    clusters: np.ndarray,
    classes: np.ndarray,
    by_size: np.ndarray,
    fractions: tuple[float, float],
) -> None:
    """A few large groups can leave a split empty: give it the smallest that train can spare."""
    for split, fraction in ((TEST, fractions[1]), (VAL, fractions[0])):
        if fraction * len(clusters) < 0.5 or split in splits:
            continue
        in_train = splits[clusters] == TRAIN
        for cluster in by_size[splits[by_size] == TRAIN]:
            if np.isin(
                classes[clusters == cluster], classes[in_train & (clusters != cluster)]
            ).all():
                splits[cluster] = split
                break
