"""Working on [images, outputs] a few rows at a time, since with many classes it is too large."""

from collections.abc import Iterable

import numpy as np

_CELLS = 1 << 20


def block_rows(width: int) -> int:
    return max(1, _CELLS // max(1, width))


def row_blocks(matrix: np.ndarray) -> list[slice]:
    """At least one, so that an empty matrix keeps its shape."""
    step = block_rows(matrix.shape[1])
    return [slice(start, start + step) for start in range(0, max(1, len(matrix)), step)]


def joined(blocks: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """np.concatenate of blocks with so many rows in all, which never holds the matrix twice."""
    start, result = 0, np.empty(0)
    for block in blocks:
        if start == 0:
            result = np.empty((rows, *block.shape[1:]), block.dtype)
        result[start : start + len(block)] = block
        start += len(block)
    return result
