"""Scores on each slice of a split: the images that share a value, such as one camera's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from ..scoring.headline import GATED, every_score
from ..scoring.outcome import Outcome
from .bootstrap import clusters_of, draw, interval, wilson

MOST_VALUES = 100  # of one column; an id column would otherwise give a slice an image


def slice_rows(values: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The commonest values of a column, each with its images' positions."""
    codes: dict[str, int] = {}
    coded = np.array([codes.setdefault(value, len(codes)) for value in values])
    for value, _ in Counter(values).most_common(MOST_VALUES):
        yield value, np.flatnonzero(coded == codes[value])


def score_slices(
    outcome: Outcome,
    groups: np.ndarray,
    slices: Mapping[str, Sequence[str]],
    resamples: int,
    seed: int,
) -> dict[str, dict[str, Any]]:
    """By column: its `values`, weakest first, and how many rarer ones are `not_shown`.

    Each has `value` (blank for unknown), `n`, and `scores` as {name: {score, low, high}}.
    """
    result = {}
    for column, values in slices.items():
        rows = [
            {"value": value, "n": len(own), "scores": scores}
            for value, own in slice_rows(values)
            if (scores := _scores(outcome.take(own), clusters_of(groups[own]), resamples, seed))
        ]
        rows.sort(key=_weakness)
        result[column] = {"values": rows, "not_shown": max(0, len(set(values)) - MOST_VALUES)}
    return result


def _weakness(row: dict[str, Any]) -> tuple[float, ...]:
    return (*(row["scores"].get(name, {}).get("score", np.inf) for name in GATED), -row["n"])


def _scores(
    outcome: Outcome, clusters: np.ndarray, resamples: int, seed: int
) -> dict[str, dict[str, float]]:
    scores = every_score(outcome, GATED)
    (draws,) = draw([outcome], clusters, resamples, seed, GATED)
    ends = {name: interval(shares) for name, shares in draws.items()}
    if "acc1" in ends:
        # Slices are often small or perfect, where a percentile interval shrinks to a point.
        # Wilson's does not; the bootstrap tells how many independent images the groups are worth.
        known, share = clusters[outcome.label != UNKNOWN], scores["acc1"] / 100
        units, variance = len(np.unique(known)), float(np.nanvar(draws["acc1"]))
        worth = share * (1 - share) / variance if variance > 1e-12 else units
        ends["acc1"] = wilson(share, float(np.clip(worth, units, len(known))))
    return {name: {"score": scores[name], **one} for name, one in ends.items()}
