"""Scores on each slice of a split: the images that share a value, such as one camera's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..scoring.headline import GATED, every_score
from ..scoring.outcome import Outcome
from .confidence import score_intervals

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
            if (scores := _scores(outcome.take(own), groups[own], resamples, seed))
        ]
        rows.sort(key=_weakness)
        result[column] = {"values": rows, "not_shown": max(0, len(set(values)) - MOST_VALUES)}
    return result


def _weakness(row: dict[str, Any]) -> tuple[float, ...]:
    return (*(row["scores"].get(name, {}).get("score", np.inf) for name in GATED), -row["n"])


def _scores(
    outcome: Outcome, groups: np.ndarray, resamples: int, seed: int
) -> dict[str, dict[str, float]]:
    scores = every_score(outcome, GATED)
    ends = score_intervals(outcome, groups, resamples, seed, GATED)
    return {name: {"score": scores[name], **ends[name]} for name in scores}
