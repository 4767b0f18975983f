"""A seeded split that is stratified, keeps groups whole, and hardly moves as images are added.

Images that must stay together form a unit, and a hash of its name gives each unit a fixed place
in a queue. Labels are served in turn, the rarest first: each takes what it still lacks for test
from the front of the queue, and for val from the back. A new image moves only a unit at such a cut.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from trainer.core.labels import UNKNOWN

TRAIN, VAL, TEST = range(3)
OPEN = -1
_FEW_UNITS = 5  # from this many on, a label gets at least one unit in each split


def make_split(
    labels: np.ndarray,
    units: np.ndarray,
    keys: Sequence[str],
    shares: tuple[float, float],
    seed: int,
) -> np.ndarray:
    """A split for each image. `units` numbers them, `keys` names them; shares are (val, test)."""
    units = np.unique(units, return_inverse=True)[1]
    places = _places(units, keys, seed)
    sides = np.full(len(places), OPEN, np.int32)
    for rows in _strata(labels):
        members, weights = np.unique(units[rows], return_counts=True)
        order = np.argsort(places[members], kind="stable")
        if len(members) < _FEW_UNITS:
            _draw(sides, members[order], places, shares)
        else:
            _serve(sides, members[order], weights[order], shares)
    _fill_empty(sides, units, labels[:, 0], places, shares)
    return sides[units]


def _places(units: np.ndarray, keys: Sequence[str], seed: int) -> np.ndarray:
    """Each unit's place in the queue, from 0 to 1."""
    first: dict[int, str] = {}
    for unit, key in zip(units.tolist(), keys, strict=True):
        first[unit] = min(key, first.get(unit, key))
    digests = (hashlib.sha256(f"{seed}:{first[unit]}".encode()) for unit in range(len(first)))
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
    sides: np.ndarray, queue: np.ndarray, places: np.ndarray, shares: tuple[float, float]
) -> None:
    """Too few units to divide: their places decide, since rounding would err alike for all."""
    free = queue[sides[queue] == OPEN]
    sides[free] = TRAIN
    sides[free[places[free] < shares[1]]] = TEST
    sides[free[places[free] > 1 - shares[0]]] = VAL
    if len(free) and TRAIN not in sides[queue]:
        sides[free[0]] = TRAIN


def _serve(
    sides: np.ndarray, queue: np.ndarray, weights: np.ndarray, shares: tuple[float, float]
) -> None:
    """Decide the open units of one label. Train always keeps one of them."""
    total = int(weights.sum())
    for side, share, step in ((TEST, shares[1], 1), (VAL, shares[0], -1)):
        now = sides[queue]
        have = int(weights[now == side].sum())
        free = np.flatnonzero(now == OPEN)[::step]
        spare = len(free) - (0 if (now == TRAIN).any() else 1)
        lack = share * total - have
        for position in free.tolist() if share else ():
            if spare <= 0 or (have and lack < 0.5):
                break
            weight = int(weights[position])
            if weight <= 2 * lack or (not have and 2 * weight < total):
                sides[queue[position]] = side
                have, lack, spare = have + weight, lack - weight, spare - 1
    sides[queue[sides[queue] == OPEN]] = TRAIN


def _fill_empty(
    sides: np.ndarray,
    units: np.ndarray,
    classes: np.ndarray,
    places: np.ndarray,
    shares: tuple[float, float],
) -> None:
    """A few large groups can leave a split empty: give it the smallest that train can spare."""
    by_size = np.lexsort((places, np.bincount(units)))
    for side, share in ((TEST, shares[1]), (VAL, shares[0])):
        if share * len(units) < 0.5 or side in sides:
            continue
        in_train = sides[units] == TRAIN
        for unit in by_size[sides[by_size] == TRAIN]:
            if np.isin(classes[units == unit], classes[in_train & (units != unit)]).all():
                sides[unit] = side
                break
