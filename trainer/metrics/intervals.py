"""95% confidence intervals, in points: of a score, and of the difference between two sets of runs.

Each end has up to three parts, which add in quadrature: the bootstrap's percentile, the error that
no resample can show, and the luck of training seeds.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from .arrays import percent
from .bootstrap import Z95, Resampled, Runs, clusters_of, effective_sizes, resample
from .eval_prediction import EvalPrediction
from .scores import GATED, Only, every_score

MOST_VALUES = 100  # of one column; an id column would otherwise give a slice an image
Slices = Mapping[str, Sequence[str]]  # by column, each image's value


@dataclass(frozen=True)
class Difference:
    a: float  # the mean of A's runs
    b: float
    diff: float  # b - a
    low: float
    high: float
    sd_a: float | None  # the standard deviation between A's runs, if it has several
    sd_b: float | None
    is_same: bool  # whether the sides score alike in every resample

    def to_json(self) -> dict[str, float]:
        return {k: v for k, v in asdict(self).items() if v is not None and k != "is_same"}


def score_intervals(
    outcome: EvalPrediction, groups: np.ndarray, resamples: int, seed: int, only: Only = None
) -> dict[str, dict[str, float]]:
    """{score: {low, high}} for one run."""
    intervals = {}
    for name, (one,) in resample([[outcome]], groups, resamples, seed, only).items():
        reach = np.hypot(_percentile_reach(one.scores[0], one.draws[0]), one.unseen[0])
        intervals[name] = _ends(one.scores[0], reach, least=0)
    return intervals


def proportion_interval(hits: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Wilson's score interval of the mean of bool [images], at the effective sample size."""
    (size,) = effective_sizes(hits[None], np.ones_like(hits)[None], clusters_of(groups))
    rate, pull = hits.mean(), Z95**2 / size
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return _ends((rate + pull / 2) / (1 + pull), np.full(2, half / (1 + pull)), least=0)


def differences(a: Runs, b: Runs, groups: np.ndarray, resamples: int) -> dict[str, Difference]:
    """By score, for two sides whose runs all have the same images and labels."""
    sampled = resample([a, b], groups, resamples)
    return {name: difference(first, second) for name, (first, second) in sampled.items()}


def difference(a: Resampled, b: Resampled, comparisons: int = 1) -> Difference:
    """With more `comparisons`, the interval widens so that all hold together (Bonferroni)."""
    level, middle = 1 - 0.025 / comparisons, b.scores.mean() - a.scores.mean()
    drawn = _percentile_reach(middle, b.draws.mean(axis=0) - a.draws.mean(axis=0))
    # An unseen case may go either way between the sides. The side whose groups vary knows best
    # what they are worth.
    fraction = min(side.unseen.sum(axis=1).mean() for side in (a, b))
    images = np.hypot(drawn, fraction * np.array([1 + middle, 1 - middle])) * ndtri(level) / Z95
    is_same = sorted(map(bytes, a.draws)) == sorted(map(bytes, b.draws))
    reach = np.hypot(images, 0 if is_same else _seed_reach(a, b, level))
    first, second = (percent(side.scores.mean()) for side in (a, b))
    sd_a, sd_b = (percent(s.scores.std(ddof=1)) if len(s.scores) > 1 else None for s in (a, b))
    low, high = _ends(middle, reach, least=-1).values()
    return Difference(first, second, round(second - first, 4), low, high, sd_a, sd_b, is_same)


def _percentile_reach(middle: float, draws: np.ndarray) -> np.ndarray:
    """How far the central 95% of `draws` reach below and above `middle`."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return np.maximum(0, [middle - low, high - middle])


def _ends(middle: float, reach: np.ndarray, least: float) -> dict[str, float]:
    low, high = np.clip([middle - reach[0], middle + reach[1]], least, 1)
    return {"low": percent(low), "high": percent(high)}


def _seed_reach(a: Resampled, b: Resampled, level: float) -> float:
    """What the seeds add. A side of one run is taken to vary as the other side does.

    As in the multi-bootstrap (Sellam et al. 2021), each resample draws the images once for every
    run. Drawing the runs too would be far too narrow with two to five of them, so this part comes
    from Student's t with Welch's degrees of freedom.
    """
    several = [side for side in (a, b) if len(side.scores) > 1]
    runs = np.array([len(side.scores) for side in several])
    weights = 1 / runs + (len(several) == 1)
    variances = weights * [side.scores.var(ddof=1) for side in several]
    if not variances.any():
        return 0.0
    t = stdtrit(variances.sum() ** 2 / (variances**2 / (runs - 1)).sum(), level)
    # Runs also differ by which images each gets right, and the resamples have counted that part.
    # Taking it off at t² would cover too seldom when a few seeds agree by chance, and at z² too
    # often; benchmarks/intervals.py measures the middle way.
    moves = [side.draws - side.draws.mean(axis=1, keepdims=True) for side in several]
    counted = (weights * [one.var(axis=0, ddof=1).mean() for one in moves]).sum()
    return float(np.sqrt(max(0, t * (t * variances.sum() - ndtri(level) * counted))))


def slice_rows(values: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The commonest values of a column, each with its images' positions."""
    column = np.array(values, object)
    for value, _ in Counter(values).most_common(MOST_VALUES):
        yield value, np.flatnonzero(column == value)


def score_slices(
    outcome: EvalPrediction, groups: np.ndarray, slices: Slices, resamples: int, seed: int
) -> dict[str, dict[str, Any]]:
    """By column: its `values`, weakest first, and how many rarer ones are `not_shown`.

    Each has `value` (blank for unknown), `n`, and `scores` as {name: {score, low, high}}.
    """
    result = {}
    for column, values in slices.items():
        rows: list[dict[str, Any]] = []
        for value, own in slice_rows(values):
            part = outcome.take(own)
            ends = score_intervals(part, groups[own], resamples, seed, GATED)
            scores = {k: {"score": v, **ends[k]} for k, v in every_score(part, GATED).items()}
            if scores:
                rows.append({"value": value, "n": len(own), "scores": scores})
        rows.sort(key=_weakness)
        result[column] = {"values": rows, "not_shown": max(0, len(set(values)) - MOST_VALUES)}
    return result


def _weakness(row: dict[str, Any]) -> tuple[float, ...]:
    return (*(row["scores"].get(name, {}).get("score", np.inf) for name in GATED), -row["n"])
