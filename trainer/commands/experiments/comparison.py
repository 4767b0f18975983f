"""The paired comparison of two sides' predictions, and the gate that goes by it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.labels import UNKNOWN
from ...metrics.bootstrap import resample
from ...metrics.eval_prediction import EvalPrediction
from ...metrics.intervals import Difference, difference, differences, slice_rows
from ...metrics.predictions import Predictions
from ...metrics.scores import GATED, attribute_table, class_table
from .alignment import AlignedRuns, align
from .runs import repeats

RESAMPLES = 2000
Outcomes = Sequence[EvalPrediction]  # a side's runs


@dataclass(frozen=True)
class Move:
    """One class's recall, or one attribute's mA, on the two sides."""

    name: str
    support: int
    a: float
    b: float


@dataclass(frozen=True)
class Slice:
    """One score on the images that have one value. Its interval allows for all the slices."""

    name: str  # such as camera=night
    images: int
    score: str
    difference: Difference


@dataclass(frozen=True)
class Comparison:
    split: str
    images: int
    clusters: int
    scores: dict[str, Difference]
    slices: list[Slice]  # clear losses first, then the largest
    classes: list[Move]  # those that moved, most first
    attributes: list[Move]
    flips: dict[str, tuple[int, int]]  # by what an image has right: how many B fixed, and broke
    notes: list[str]
    warning: str | None


def compare_predictions(
    a: Sequence[Predictions],
    b: Sequence[Predictions],
    resamples: int = RESAMPLES,
    trained: Sequence[np.ndarray] = (),
    split: str = "test",
) -> Comparison:
    aligned = align({"A": a, "B": b}, trained, split)
    first, second = aligned.sides
    scores = differences(first, second, aligned.clusters, resamples)
    if not scores:
        hint = "\n  ".join(["Run both with the same `data` params.", *aligned.notes])
        raise UserError(f"The runs have no {split} label in common.", hint=hint)
    if len(a) == len(b) and all(map(repeats, aligned.predictions, aligned.predictions[len(a) :])):
        # The sides are one model, which would agree with itself on any number of images.
        scores = {name: replace(one, low=0.0, high=0.0) for name, one in scores.items()}
    return Comparison(
        split=split,
        images=len(aligned.clusters),
        clusters=int(aligned.clusters.max()) + 1,
        scores=scores,
        slices=_slices(aligned, resamples),
        classes=_class_moves(first, second) if "acc1" in scores else [],
        attributes=_moves(first, second, attribute_table, "attribute", "positives", "ma"),
        flips=_flips(first[0], second[0], scores) if len(a) == len(b) == 1 else {},
        notes=aligned.notes,
        warning=aligned.warning,
    )


def gate_failures(result: Comparison, margin: float, slices: bool) -> dict[str, Difference]:
    """By name, the watched scores whose whole interval lies below minus `margin` points."""
    watched = {name: result.scores[name] for name in GATED if name in result.scores}
    if not watched:
        raise UserError("--fail-if-worse watches acc1 and ma, and the runs share neither.")
    if slices:
        watched |= {f"{one.score} of {one.name}": one.difference for one in result.slices}
    return {name: one for name, one in watched.items() if one.high < -margin}


def _slices(aligned: AlignedRuns, resamples: int) -> list[Slice]:
    found = []
    for column, values in aligned.slices.items():
        for value, rows in slice_rows(values):
            sides = [[outcome.take(rows) for outcome in side] for side in aligned.sides]
            for score, pair in resample(sides, aligned.clusters[rows], resamples, 0, GATED).items():
                found.append((f"{column}={value or '(unknown)'}", len(rows), score, pair))
    slices = [Slice(name, n, key, difference(a, b, len(found))) for name, n, key, (a, b) in found]
    return sorted(slices, key=lambda one: (one.difference.high >= 0, one.difference.diff))


def _class_moves(a: Outcomes, b: Outcomes) -> list[Move]:
    """By images gained or lost: a class of one image would otherwise always lead."""
    moves = _moves(a, b, class_table, "class", "support", "recall")
    return sorted(moves, key=lambda move: -round(abs(move.b - move.a) * move.support / 100))


def _moves(
    a: Outcomes,
    b: Outcomes,
    table: Callable[[EvalPrediction], list[dict[str, Any]]],
    name: str,
    support: str,
    score: str,
) -> list[Move]:
    """By points, most first."""
    sides = [[{row[name]: row for row in table(one)} for one in side] for side in (a, b)]
    moves = []
    for key, row in sides[0][0].items():
        if row[score] is not None:
            means = (np.mean([run[key][score] for run in side]).round(4) for side in sides)
            moves.append(Move(key, row[support], *map(float, means)))
    moved = [move for move in moves if move.a != move.b]
    return sorted(moved, key=lambda move: -abs(move.b - move.a))


def _flips(
    first: EvalPrediction, second: EvalPrediction, scores: Collection[str]
) -> dict[str, tuple[int, int]]:
    runs, wrong = (first, second), {}
    if "acc1" in scores:
        wrong["the class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in runs]
    if "attr_f1" in scores:
        cells = [(o.truth != UNKNOWN) & (o.truth != o.found) for o in runs]
        wrong["every attribute"] = [one.any(axis=1) for one in cells]
    return {kind: (int((a & ~b).sum()), int((b & ~a).sum())) for kind, (a, b) in wrong.items()}
