"""A seeded split that is stratified, keeps groups whole, and hardly moves as images are added.

Images that must stay together form a unit, and a hash of its name gives each unit a fixed place
in a queue. Labels are served rarest first: each takes what it still lacks for test from the
front of the queue, and for val from the back. A new image moves only a unit at such a cut.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from trainer.core.labels import UNKNOWN

TRAIN, VAL, TEST = range(3)
OPEN = -1


def make_split(
    labels: np.ndarray,
    units: np.ndarray,
    keys: Sequence[str],
    shares: tuple[float, float],
    seed: int,
) -> np.ndarray:
    """A split for each image. `units` numbers them, `keys` names them; shares are (val, test)."""
    units = np.unique(units, return_inverse=True)[1]
    sizes = np.bincount(units)
    places = _places(units, keys, seed)
    sides = np.full(len(sizes), OPEN, np.int32)
    for rows in sorted(_strata(labels), key=len):
        members, weights = np.unique(units[rows], return_counts=True)
        order = np.argsort(places[members], kind="stable")
        _serve(sides, members[order], weights[order], shares)
    _fill_empty(sides, np.argsort(places, kind="stable"), sizes, shares)
    return sides[units]


def _places(units: np.ndarray, keys: Sequence[str], seed: int) -> np.ndarray:
    first: dict[int, str] = {}
    for unit, key in zip(units.tolist(), keys, strict=True):
        first[unit] = min(key, first.get(unit, key))
    digests = (hashlib.sha256(f"{seed}:{first[unit]}".encode()) for unit in range(len(first)))
    return np.frombuffer(b"".join(digest.digest()[:8] for digest in digests), ">u8")


def _strata(labels: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each class, of each attribute value that is not the commonest, and all rows."""
    for number, column in enumerate(labels.T):
        order = np.argsort(column, kind="stable").astype(np.int32)
        order = order[column[order] != UNKNOWN]
        parts = np.split(order, np.flatnonzero(np.diff(column[order])) + 1) if len(order) else []
        yield from parts if number == 0 else (p.copy() for p in sorted(parts, key=len)[:-1])
    yield np.arange(len(labels))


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
            # From five units on, a label gets at least one on each side.
            if weight <= 2 * lack or (not have and len(queue) >= 5 and 2 * weight < total):
                sides[queue[position]] = side
                have, lack, spare = have + weight, lack - weight, spare - 1
    sides[queue[sides[queue] == OPEN]] = TRAIN


def _fill_empty(
    sides: np.ndarray, queue: np.ndarray, sizes: np.ndarray, shares: tuple[float, float]
) -> None:
    """With a few large groups, rounding can leave a split empty: give it train's smallest."""
    for side, share in ((TEST, shares[1]), (VAL, shares[0])):
        train = queue[sides[queue] == TRAIN]
        if share and len(train) > 1 and not (sides == side).any():
            sides[train[np.argmin(sizes[train])]] = side
