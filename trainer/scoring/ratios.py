"""The arithmetic that every score shares."""

from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """top / bottom, and 0 where bottom is 0."""
    top, bottom = np.broadcast_arrays(np.asarray(top, np.float64), bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom != 0)


def harmonic_mean(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    return ratio(2 * np.multiply(a, b), np.add(a, b))


def percent(fraction: SupportsFloat) -> float:
    return round(100 * float(fraction), 4) + 0.0  # the sum turns -0.0 into 0.0
