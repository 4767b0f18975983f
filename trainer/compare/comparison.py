"""The paired comparison of two runs' predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..intervals.bootstrap import draw, interval
from ..scoring.attributes import attribute_table
from ..scoring.classes import class_table, true_rank
from ..scoring.headline import headline
from ..scoring.outcome import Outcome
from ..scoring.predictions import Predictions
from .pairing import Pair, pair

RESAMPLES = 2000
# Even if they all move one way, fewer changes than this fail a two-sided sign test at 5%.
# The bootstrap, which cannot draw a change that it has not seen, would be convinced by four.
_FEWEST_CHANGES = 6


@dataclass(frozen=True)
class Difference:
    a: float
    b: float
    diff: float  # b - a
    low: float
    high: float


@dataclass(frozen=True)
class Move:
    """One class's recall, or one attribute's mA, in the two runs."""

    name: str
    support: int
    a: float
    b: float


@dataclass(frozen=True)
class Comparison:
    images: int
    clusters: int
    scores: dict[str, Difference]
    verdicts: dict[str, str]
    classes: list[Move]  # those that moved, most first
    attributes: list[Move]
    flips: dict[str, tuple[int, int]]  # for "class" and "attributes": images fixed, and broken
    notes: list[str]


def compare_predictions(
    a: Predictions, b: Predictions, resamples: int = RESAMPLES, seed: int = 0
) -> Comparison:
    both = pair(a, b)
    first, second = headline(both.a), headline(both.b)
    if not first.keys() & second.keys():
        reasons = "".join(f"\n  {note}" for note in both.notes)
        raise UserError(
            f"The runs have no test label in common. Run both with the same `data` params.{reasons}"
        )
    draws_a, draws_b = draw([both.a, both.b], both.clusters, resamples, seed)
    scores = {
        name: Difference(
            first[name],
            second[name],
            round(second[name] - first[name], 4),
            **interval(draws_b[name] - draws_a[name]),
        )
        for name in first
        if name in second
    }
    return Comparison(
        images=len(both.clusters),
        clusters=int(both.clusters.max()) + 1,
        scores=scores,
        verdicts={name: _verdict(one, _changes(both, name)) for name, one in scores.items()},
        classes=_class_moves(both) if "acc1" in scores else [],
        attributes=_attribute_moves(both),
        flips=_flips(both, "acc1" in scores, "attr_f1" in scores),
        notes=both.notes,
    )


def _verdict(score: Difference, changes: int) -> str:
    if score.low == score.high == score.diff == 0:
        return "the same"
    if score.low <= 0 <= score.high:
        return "no clear difference"
    if changes < _FEWEST_CHANGES:
        return "too few changes to tell"
    return "B is better" if score.low > 0 else "B is worse"


def _changes(both: Pair, score: str) -> int:
    """How many units differ in anything that this score reads."""

    def read(outcome: Outcome) -> np.ndarray:
        if score in ("acc1", "acc5"):
            return ((true_rank(outcome) < int(score[-1])) & (outcome.label != UNKNOWN))[:, None]
        said = outcome.probability if score == "map" else outcome.found
        return np.where(outcome.truth == UNKNOWN, 0, said)

    return len(np.unique(both.clusters[(read(both.a) != read(both.b)).any(axis=1)]))


def _class_moves(both: Pair) -> list[Move]:
    """By images gained or lost: a class of one image would otherwise always lead."""
    moves = _moves(class_table(both.a), class_table(both.b), "class", "support", "recall")
    return sorted(moves, key=lambda move: -round(abs(move.b - move.a) * move.support / 100))


def _attribute_moves(both: Pair) -> list[Move]:
    """By points of mA, since each attribute has the same weight in it."""
    return _moves(attribute_table(both.a), attribute_table(both.b), "attribute", "positives", "ma")


def _moves(
    a: list[dict[str, Any]], b: list[dict[str, Any]], name: str, support: str, score: str
) -> list[Move]:
    after = {row[name]: row[score] for row in b}
    moves = [
        Move(row[name], row[support], row[score], after[row[name]])
        for row in a
        if row[score] is not None and row[score] != after[row[name]]
    ]
    return sorted(moves, key=lambda move: -abs(move.b - move.a))


def _flips(both: Pair, classes: bool, attributes: bool) -> dict[str, tuple[int, int]]:
    runs, wrong = (both.a, both.b), {}
    if classes:
        wrong["class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in runs]
    if attributes:
        wrong["attributes"] = [((o.truth != UNKNOWN) & (o.truth != o.found)).any(1) for o in runs]
    return {kind: (int((a & ~b).sum()), int((b & ~a).sum())) for kind, (a, b) in wrong.items()}
