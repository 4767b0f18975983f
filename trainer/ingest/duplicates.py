"""Finding copies: images with the same pixels, and ones that were resized or saved again.

Random projection trees gather similar thumbnails into small leaves, so the time grows as n log n
however alike the images are. Close pairs within a leaf are then compared in finer detail.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

_SIDE = 8
THUMBNAIL_BYTES = _SIDE * _SIDE * 3
_TREES = 5
_LEAF = 96
_FINE_SIDE = 32


@dataclass(frozen=True)
class Copies:
    """For each image, the first one of its set; that is itself where it has no copy."""

    exact: np.ndarray
    near: np.ndarray  # these sets include the exact copies


def fingerprint(pixels: np.ndarray) -> tuple[bytes, np.ndarray]:
    """A 16-byte digest of the pixels, and a thumbnail as uint8 [THUMBNAIL_BYTES]."""
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()[:16], _reduced(pixels, _SIDE).ravel()


def find_copies(
    digests: np.ndarray, thumbnails: np.ndarray, image: Callable[[int], np.ndarray]
) -> Copies:
    """From each image's fingerprint. `image` gives the pixels of one."""
    exact = firsts(digests)
    distinct = np.flatnonzero(exact == np.arange(len(exact)))
    rng = np.random.RandomState(0)  # unlike a Generator's, its numbers never change with NumPy
    leaves = (leaf for _ in range(_TREES) for leaf in _leaves(thumbnails, distinct, rng))
    close = {pair for leaf in leaves for pair in _close_pairs(thumbnails, leaf)}
    pairs = [(a, b) for a, b in sorted(close) if _same_picture(image(a), image(b))]
    return Copies(exact, joined(exact, pairs))


def firsts(keys: np.ndarray) -> np.ndarray:
    """For each item, the position of the first with the same key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def members_of(keys: np.ndarray, least: int = 2) -> list[list[int]]:
    """The positions that share each key, where they are at least so many, in order of the first."""
    sets: dict[int, list[int]] = {}
    for row, key in enumerate(keys.tolist()):
        sets.setdefault(key, []).append(row)
    return [members for members in sets.values() if len(members) >= least]


def joined(first: np.ndarray, links: ArrayLike) -> np.ndarray:
    """The sets of `first`, merged wherever a row of `links` [n, 2] joins two images."""
    count, pairs = len(first), np.asarray(links, np.int64).reshape(-1, 2)
    starts, ends = np.r_[np.arange(count), pairs[:, 0]], np.r_[first, pairs[:, 1]]
    graph = coo_matrix((np.ones(len(starts), bool), (starts, ends)), (count, count))
    return firsts(connected_components(graph, directed=False)[1])


def _reduced(pixels: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def _leaves(
    thumbnails: np.ndarray, rows: np.ndarray, rng: np.random.RandomState
) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF:
        yield np.sort(rows)
        return
    a, b = thumbnails[rows[rng.randint(len(rows), size=2)]].astype(np.float32)
    # These sums are whole numbers below 2**24, so float32 gives the same on every machine.
    blocks = (thumbnails[rows[start : start + 8192]] for start in range(0, len(rows), 8192))
    along = np.concatenate([np.einsum("ij,j->i", x.astype(np.float32), a - b) for x in blocks])
    order = rows[np.argsort(along, kind="stable")]
    cut = int(len(rows) * rng.uniform(0.35, 0.65))
    yield from _leaves(thumbnails, order[:cut], rng)
    yield from _leaves(thumbnails, order[cut:], rng)


def _close_pairs(thumbnails: np.ndarray, leaf: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each image of a leaf with its two nearest, where they are close for their contrast."""
    points = thumbnails[leaf].astype(np.float32)
    # Not `@`: on so small a product, BLAS spends far longer waking its threads than multiplying.
    products = np.einsum("ik,jk->ij", points, points).astype(np.float64)
    norms = np.diag(products)
    distance = np.sqrt((norms[:, None] + norms - 2 * products) / THUMBNAIL_BYTES)
    np.fill_diagonal(distance, np.inf)
    # The spread within each channel, so that a flat colour has no contrast.
    means = np.einsum("ipc->ic", points.reshape(len(leaf), -1, 3)).astype(np.float64) / _SIDE**2
    contrast = np.sqrt((norms / THUMBNAIL_BYTES - np.square(means).mean(axis=1)).clip(0))
    near = distance <= 2 + 0.06 * contrast[:, None]
    for a in np.flatnonzero(near.any(axis=1)):
        for b in np.argsort(distance[a], kind="stable")[:2]:
            if near[a, b]:
                yield int(leaf[min(a, b)]), int(leaf[max(a, b)])


def _same_picture(a: np.ndarray, b: np.ndarray) -> bool:
    """Saving and resizing leave small errors all over; two look-alikes differ in some place."""
    side = min(*a.shape[:2], *b.shape[:2])
    # Resizing blurs the finest detail, so that is compared only between images of one size.
    side = min(_FINE_SIDE, side if a.shape == b.shape else max(_SIDE, side // 3))
    small = [_reduced(image, side).astype(np.float32) for image in (a, b)]
    grey = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in small]
    contrast = min(float(image.std()) for image in grey)
    error = np.abs(grey[0] - grey[1])
    spread = float(np.sqrt(np.square(error).mean()))
    return contrast >= 2 and spread <= 0.1 * contrast and float(error.max()) <= 0.4 * contrast
