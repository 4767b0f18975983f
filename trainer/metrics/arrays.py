"""Ratios, and working on [images, outputs] within memory, a few rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsFloat

import numpy as np
import psutil
from numpy.typing import ArrayLike

from ..core.errors import UserError

_CELLS = 1 << 20
# Bytes for one image and one attribute output, at the least: its probability, truth and decision,
# and its places in the bootstrap's matrices.
ATTRIBUTE_CELL = 12


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """top / bottom, and 0 where bottom is 0."""
    top, bottom = np.broadcast_arrays(np.asarray(top, np.float64), bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom != 0)


def harmonic_mean(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    return ratio(2 * np.multiply(a, b), np.add(a, b))


def percent(fraction: SupportsFloat) -> float:
    return round(100 * float(fraction), 4) + 0.0  # the sum turns -0.0 into 0.0


def block_rows(width: int) -> int:
    return max(1, _CELLS // max(1, width))


def row_blocks(matrix: np.ndarray) -> list[slice]:
    """At least one, so that an empty matrix keeps its shape."""
    step = block_rows(matrix.shape[1])
    return [slice(start, start + step) for start in range(0, max(1, len(matrix)), step)]


def spread(items: Sequence[Any] | np.ndarray, most: int) -> list[Any]:
    """At most `most` of them, evenly spaced."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def with_rows(blocks: Iterable[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """Each block, with its rows in the matrix that they make together."""
    start = 0
    for block in blocks:
        yield slice(start, start + len(block)), block
        start += len(block)


def joined(blocks: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """np.concatenate of blocks with so many rows in all, which never holds the matrix twice."""
    result = np.empty(0)
    for own, block in with_rows(blocks):
        if own.start == 0:
            result = np.empty((rows, *block.shape[1:]), block.dtype)
        result[own] = block
    return result


def require_memory(needed: int, work: str, hint: str) -> None:
    """`needed` is a lower bound in bytes, so nothing that would fit is refused."""
    total = psutil.virtual_memory().total
    if needed > total:
        sizes = f"{needed / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f}"
        raise UserError(f"{work} needs over {sizes}.", hint=hint)
