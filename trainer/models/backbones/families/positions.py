"""A transformer's position embeddings, resized to another grid of patches. No Paddle."""

import numpy as np

Grid = tuple[int, int]


def resize_positions(table: np.ndarray, old: Grid, new: Grid, antialias: bool) -> np.ndarray:
    """[1, 1 + patches, width], with the class token's first. Bicubic; timm's way antialiases."""
    if old == new:
        return table
    grid = table[0, 1:].reshape(*old, -1).astype(np.float64)
    # einsum adds in a fixed order, which a BLAS on several threads need not.
    grid = np.einsum("ia,abw->ibw", _cubic(old[0], new[0], antialias), grid)
    grid = np.einsum("jb,ibw->ijw", _cubic(old[1], new[1], antialias), grid)
    patches = grid.reshape(1, new[0] * new[1], -1)
    return np.concatenate([table[:, :1], patches], axis=1).astype(np.float32)


def _cubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """[new, old] weights of Keys' cubic convolution, with samples at the centres of their cells."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # the kernel widens as the grid shrinks, and is cut off at the edges
        weights = _keys((np.arange(old) - centres) / max(old / new, 1), -0.5)
        return weights / weights.sum(axis=1, keepdims=True)
    taps = np.arange(-2, old + 2)  # those beyond an edge repeat the edge
    weights = np.zeros((old, new))
    np.add.at(weights, taps.clip(0, old - 1), _keys(taps - centres, -0.75).T)
    return weights.T


def _keys(distance: np.ndarray, a: float) -> np.ndarray:
    x = np.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.select([x <= 1, x < 2], [near, far], 0)
