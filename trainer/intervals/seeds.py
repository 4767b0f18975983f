"""The interval of a difference between two sets of runs, over test images and seeds together.

As in the multi-bootstrap (Sellam et al. 2021), each resample draws the images once for every run.
Drawing the runs too would be far too narrow with two to five of them, so the seeds' part comes
from Student's t with Welch's degrees of freedom, and the two half-widths add in quadrature.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from ..scoring.ratios import percent
from .bootstrap import Z95, interval


@dataclass(frozen=True)
class Seeds:
    """One score of one side's runs, as shares."""

    scores: np.ndarray  # [runs]
    draws: np.ndarray  # [runs, resamples], on the same resamples as the other side's

    @property
    def spread(self) -> float | None:
        """The standard deviation between runs, in points. One run has none."""
        return percent(self.scores.std(ddof=1)) if len(self.scores) > 1 else None


def pooled_interval(a: Seeds, b: Seeds, comparisons: int = 1) -> dict[str, float]:
    """The 95% interval of mean(b) - mean(a), in points.

    With more `comparisons` it widens so that all of them hold together (Bonferroni).
    """
    ends = interval(b.draws.mean(axis=0) - a.draws.mean(axis=0))
    if (comparisons == 1 and len(a.scores) == len(b.scores) == 1) or _alike(a, b):
        return ends
    level, middle = 1 - 0.025 / comparisons, b.scores.mean() - a.scores.mean()
    images = np.maximum(0, [middle - ends["low"] / 100, ends["high"] / 100 - middle])
    below, above = np.hypot(images * ndtri(level) / Z95, _seed_half_width(a, b, level))
    low, high = np.clip([middle - below, middle + above], -1, 1)
    return {"low": percent(low) + 0.0, "high": percent(high) + 0.0}


def _alike(a: Seeds, b: Seeds) -> bool:
    """Whether the sides hold the very same answers, so that their seeds' luck cancels."""
    return sorted(run.tobytes() for run in a.draws) == sorted(run.tobytes() for run in b.draws)


def _seed_half_width(a: Seeds, b: Seeds, level: float) -> float:
    """What the seeds add. A side of one run is taken to vary as the other side does."""
    several = [side for side in (a, b) if len(side.scores) > 1]
    if not several:
        return 0.0
    runs = np.array([len(side.scores) for side in several])
    weights = 1 / runs + (len(several) == 1)
    variances = weights * [side.scores.var(ddof=1) for side in several]
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / (runs - 1)).sum()
    t = stdtrit(freedom, level)
    # Runs also differ by which images each gets right, and the resamples have counted that part.
    # Taking it off at t² would cover too seldom when a few seeds agree by chance, and at z² too
    # often; benchmarks/intervals.py measures the middle way.
    counted = (weights * [_by_images(side) for side in several]).sum()
    return float(np.sqrt(max(0, t * (t * variances.sum() - ndtri(level) * counted))))


def _by_images(side: Seeds) -> float:
    """The variance between runs that the sampling of images alone would cause."""
    moves = side.draws - np.nanmean(side.draws, axis=1, keepdims=True)
    return float(np.nanmean(moves.var(axis=0, ddof=1)))
