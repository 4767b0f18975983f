"""The paired comparison of two sides' predictions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..intervals.bootstrap import clusters_of, draw
from ..intervals.seeds import Seeds, pooled_interval
from ..intervals.slices import slice_rows
from ..scoring.attributes import attribute_table
from ..scoring.classes import class_table, in_top
from ..scoring.columns import column_of
from ..scoring.headline import GATED, every_score
from ..scoring.outcome import Outcome
from ..scoring.predictions import Predictions
from .pairing import Lineup, line_up

RESAMPLES = 2000
WORSE = "B is worse"
Outcomes = Sequence[Outcome]  # a side's runs


@dataclass(frozen=True)
class Difference:
    a: float  # the mean of A's runs
    b: float
    diff: float  # b - a
    low: float
    high: float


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

    column: str
    value: str
    images: int
    score: str
    difference: Difference
    verdict: str


@dataclass(frozen=True)
class Comparison:
    split: str
    images: int
    clusters: int
    scores: dict[str, Difference]
    spreads: dict[str, tuple[float | None, float | None]]  # between each side's runs
    verdicts: dict[str, str]
    slices: list[Slice]  # the surest loss first
    classes: list[Move]  # those that moved, most first
    attributes: list[Move]
    flips: dict[str, tuple[int, int]]  # for "class" and "attributes": images fixed, and broken
    notes: list[str]
    warning: str | None


def compare_predictions(
    a: Sequence[Predictions],
    b: Sequence[Predictions],
    resamples: int = RESAMPLES,
    trained: Sequence[np.ndarray] = (),
    split: str = "test",
) -> Comparison:
    lineup = line_up({"A": a, "B": b}, trained, split)
    first, second = lineup.sides
    sampled = sample(lineup.sides, lineup.clusters, resamples)
    if not sampled:
        reasons = "".join(f"\n  {note}" for note in lineup.notes)
        raise UserError(
            f"The runs have no {split} label in common. Run both with the same `data` params."
            + reasons
        )
    scores = {name: difference(one, other) for name, (one, other) in sampled.items()}
    changes = {name: _changes(first, second, lineup.clusters, name) for name in scores}
    return Comparison(
        split=split,
        images=len(lineup.clusters),
        clusters=int(lineup.clusters.max()) + 1,
        scores=scores,
        spreads={name: (one.spread, other.spread) for name, (one, other) in sampled.items()},
        verdicts={name: _verdict(one, changes[name]) for name, one in scores.items()},
        slices=_slices(lineup, resamples),
        classes=_class_moves(first, second) if "acc1" in scores else [],
        attributes=_moves(first, second, attribute_table, "attribute", "positives", "ma"),
        flips=_flips(first[0], second[0], scores) if len(first) == len(second) == 1 else {},
        notes=list(dict.fromkeys(lineup.notes)),
        warning=lineup.warning,
    )


def sample(
    sides: Sequence[Outcomes],
    clusters: np.ndarray,
    resamples: int,
    only: Collection[str] | None = None,
) -> dict[str, list[Seeds]]:
    """For each score that every run has, each side's runs on the same resamples."""
    outcomes = [outcome for side in sides for outcome in side]
    scores = [every_score(outcome, only) for outcome in outcomes]
    draws = draw(outcomes, clusters, resamples, 0, only)
    cuts, sampled = np.cumsum([len(side) for side in sides])[:-1], {}
    for name in draws[0]:
        if all(name in own for own in draws):
            shares = np.split(np.array([own[name] for own in scores]) / 100, cuts)
            drawn = np.split(np.array([own[name] for own in draws]), cuts)
            sampled[name] = list(map(Seeds, shares, drawn))
    return sampled


def difference(a: Seeds, b: Seeds, comparisons: int = 1) -> Difference:
    first, second = (round(100 * float(side.scores.mean()), 4) for side in (a, b))
    ends = pooled_interval(a, b, comparisons)
    return Difference(first, second, round(second - first, 4), **ends)


def _verdict(score: Difference, changes: int, comparisons: int = 1) -> str:
    if score.low == score.high == score.diff == 0:
        return "the same"
    if score.low <= 0 <= score.high:
        return "no clear difference"
    # Even if they all move one way, so few changes fail a two-sided sign test: under six, at 5%.
    # The bootstrap, which cannot draw a change that it has not seen, would be convinced by four.
    if 2 * 0.5**changes > 0.05 / comparisons:
        return "too few changes to tell"
    return "B is better" if score.low > 0 else WORSE


def _changes(a: Outcomes, b: Outcomes, clusters: np.ndarray, score: str) -> int:
    """How many units differ in anything that this score reads."""

    def read(outcome: Outcome) -> np.ndarray:
        if column := column_of(score):
            return outcome.columns[column][:, None]
        if score in ("acc1", "acc5"):
            return in_top(outcome, int(score[-1]))[:, None]
        said = outcome.probability if score == "map" else outcome.found
        return np.where(outcome.truth == UNKNOWN, 0, said)

    first, second = (sum(read(one).astype(float) for one in side) / len(side) for side in (a, b))
    return len(np.unique(clusters[np.any(first != second, axis=1)]))


def _slices(lineup: Lineup, resamples: int) -> list[Slice]:
    found = []
    for column, values in lineup.slices.items():
        for value, rows in slice_rows(values):
            a, b = ([outcome.take(rows) for outcome in side] for side in lineup.sides)
            clusters = clusters_of(lineup.clusters[rows])
            for name, sides in sample([a, b], clusters, resamples, GATED).items():
                about = (column, value, len(rows), name)
                found.append((about, sides, _changes(a, b, clusters, name)))
    slices = []
    for about, (first, second), changes in found:
        one = difference(first, second, len(found))
        slices.append(Slice(*about, one, _verdict(one, changes, len(found))))
    return sorted(slices, key=lambda one: (one.verdict != WORSE, one.difference.diff))


def _class_moves(a: Outcomes, b: Outcomes) -> list[Move]:
    """By images gained or lost: a class of one image would otherwise always lead."""
    moves = _moves(a, b, class_table, "class", "support", "recall")
    return sorted(moves, key=lambda move: -round(abs(move.b - move.a) * move.support / 100))


def _moves(
    a: Outcomes,
    b: Outcomes,
    table: Callable[[Outcome], list[dict[str, Any]]],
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


def _flips(first: Outcome, second: Outcome, scores: Collection[str]) -> dict[str, tuple[int, int]]:
    runs, wrong = (first, second), {}
    if "acc1" in scores:
        wrong["class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in runs]
    if "attr_f1" in scores:
        wrong["attributes"] = [((o.truth != UNKNOWN) & (o.truth != o.found)).any(1) for o in runs]
    return {kind: (int((a & ~b).sum()), int((b & ~a).sum())) for kind, (a, b) in wrong.items()}
