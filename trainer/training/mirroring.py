"""`train.augment.flip: auto`: whether the train split shows that mirroring keeps its labels.

For each value of each label column, a linear head learns to tell its images from the others, on
thumbnails and edge directions. Each image is then scored by the head that did not see it, as it is
and mirrored. A needless 0 costs a little accuracy and a wrong 0.5 destroys labels, so where the
data cannot tell, the answer is 0. The seed plays no part: every run on a pack chooses alike.
"""

from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from ..core.console import printable
from ..core.errors import listed
from ..core.labels import UNKNOWN
from ..data.pack import Pack

_SIDE = 64
# Mirroring turns the angle a into 180° - a, and so reverses this list.
_ANGLES = np.radians(np.arange(-75, 270, 30), dtype=np.float32)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SAMPLE = 4000  # images, divided among the values
_FEWEST, _MOST = 15, 200  # images of one value
_MOST_RARE = 0.1  # the fraction of a column's images whose values may be too rare to judge
_LEAST_FALL = 0.1  # of the margin. On enough images, any asymmetry is significant.
_CLEAR_FALL, _ABOVE_CHANCE = 4.0, 2.0  # standard errors


def choose_flip(pack: Pack) -> tuple[float, str]:
    """The probability of a flip, and the reason for it."""
    space, rows = pack.space, _independent_rows(pack)
    columns = [(pack.label_column, space.classes)]
    columns += [(one.name, one.values or ("no", "yes")) for one in space.attributes]
    count = int(np.clip(_SAMPLE // sum(len(values) for _, values in columns), _FEWEST, _MOST))
    features = lru_cache(2 * _SAMPLE)(lambda row: _features(pack.image(row)))
    kept: dict[str, bool] = {}
    for (name, values), codes in zip(columns, pack.labels[rows].T, strict=True):
        learnt = False
        for value, own, others in _comparisons(codes, count):
            plain, mirrored = _margins(
                np.stack([features(row) for row in rows[np.r_[own, others]]])
            )
            fall = plain - mirrored
            if _z_score(fall) > _CLEAR_FALL and fall.mean() > _LEAST_FALL * plain.mean():
                return 0.0, printable(f"{name} '{values[value]}' is harder to tell when mirrored")
            learnt |= _z_score(mirrored) > _ABOVE_CHANCE
        sizes = np.bincount(codes[codes != UNKNOWN])
        if sizes[sizes < _FEWEST].sum() > _MOST_RARE * sizes.sum():
            kept[name] = False
        elif np.count_nonzero(sizes >= _FEWEST) > 1:  # else it is all but constant
            kept[name] = learnt
    if kept and all(kept.values()):
        return 0.5, "mirroring keeps the labels"
    unproven = listed(name for name in kept if not kept[name]) or "the labels"
    return 0.0, f"the train split does not show that mirroring keeps {unproven}"


def _independent_rows(pack: Pack) -> np.ndarray:
    """The train split, shuffled. One image a group, or a head would know the held-out ones."""
    rows = np.random.default_rng(0).permutation(pack.rows("train"))
    groups = pack.index["group"][rows]
    chosen = groups < 0
    chosen[np.unique(groups, return_index=True)[1]] = True
    return rows[chosen]


def _comparisons(codes: np.ndarray, count: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each value, with the positions of up to `count` of its images and as many others."""
    known = np.flatnonzero(codes != UNKNOWN)
    by_value = known[np.argsort(codes[known], kind="stable")]
    values, starts = np.unique(codes[by_value], return_index=True)
    groups = list(zip(values.tolist(), np.split(by_value, starts)[1:], strict=True))
    for value, own in groups[1:] if len(groups) == 2 else groups:
        size = min(count, len(own), len(known) - len(own))
        first = known[: len(own) + size]  # enough to hold the others, so the time stays linear
        if size > 1:
            yield value, own[:size], first[codes[first] != value][:size]


def _features(image: np.ndarray) -> np.ndarray:
    """[2, features], of the image and of its mirror image.

    They are an 8 x 8 thumbnail, and the strength of each edge direction in 4 x 4 cells and overall.
    """
    small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) / np.float32(255)
    thumbnail = cv2.resize(small, (8, 8), interpolation=cv2.INTER_AREA)
    grey = cv2.GaussianBlur(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    gradient = cv2.merge([cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)])
    edges = np.square(np.square(np.maximum(gradient @ _DIRECTIONS, 0)))
    cells = cv2.resize(edges, (4, 4), interpolation=cv2.INTER_AREA)
    cells /= cells.sum() / 16 + 1e-12
    sides = (thumbnail, cells), (thumbnail[:, ::-1], cells[:, ::-1, ::-1])
    # The overall part is repeated to weigh more: only it sees a shape wherever that stands.
    return np.stack(
        [np.r_[t.ravel(), c.ravel() ** 0.25, c.mean((0, 1)).repeat(8) ** 0.25] for t, c in sides]
    )


def _margins(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression's leave-one-out margins, for the images as they are and mirrored.

    `features` are [images, 2, features], and the first half are the positives.
    """
    centred = features - features.mean(axis=(0, 1), dtype=np.float64)
    scaled = centred / np.sqrt((centred.var(axis=(0, 1)) + 1e-4) * centred.shape[2])
    targets = np.repeat([1.0, -1.0], len(features) // 2)
    plain, mirrored = (scaled[:, side] @ scaled[:, 0].T for side in (0, 1))
    inverse = np.linalg.inv(plain + np.eye(len(plain)))
    weights = inverse @ targets

    def margins(kernel: np.ndarray) -> np.ndarray:
        own_part = (kernel * inverse).sum(axis=1) * weights / inverse.diagonal()
        return targets * (kernel @ weights - own_part)

    return margins(plain), margins(mirrored)


def _z_score(values: np.ndarray) -> float:
    return float(values.mean() * np.sqrt(len(values)) / (values.std(ddof=1) + 1e-6))
