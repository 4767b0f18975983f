"""The confusion matrix, cut down to what can be read."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..scoring.classes import class_table, confusion
from ..scoring.outcome import Outcome

_WHOLE_UP_TO = 32  # classes
_SHOWN_BEYOND = 24
_PAIRS = 12


@dataclass(frozen=True)
class Matrix:
    names: list[str]
    rows: list[list[int]]  # [true][predicted]
    elsewhere: list[int]  # by row: images taken for a class that is not shown
    whole: bool


def matrix(outcome: Outcome) -> Matrix:
    """Every class where they fit, else those of the most frequent confusions, pair by pair."""
    cells, names = confusion(outcome), outcome.space.classes
    shown = list(range(len(names)))
    if len(names) > _WHOLE_UP_TO:
        involved = [side for cell, _ in _errors(cells) for side in cell]
        shown = list(dict.fromkeys(involved + [true for true, _ in cells]))[:_SHOWN_BEYOND]
    support = Counter(outcome.label.tolist())
    rows = [[cells.get((true, predicted), 0) for predicted in shown] for true in shown]
    elsewhere = [support[true] - sum(row) for true, row in zip(shown, rows, strict=True)]
    return Matrix([names[i] for i in shown], rows, elsewhere, len(shown) == len(names))


def frequent_pairs(outcome: Outcome) -> list[dict[str, Any]]:
    names, support = outcome.space.classes, Counter(outcome.label.tolist())
    return [
        {"true": names[a], "predicted": names[b], "images": n, "share": 100 * n / support[a]}
        for (a, b), n in _errors(confusion(outcome))[:_PAIRS]
    ]


def class_rows(outcome: Outcome) -> list[dict[str, Any]]:
    """The class table, with what each class is most often taken for."""
    rows = [row | {"taken_for": None, "times": None} for row in class_table(outcome)]
    for (true, predicted), images in reversed(_errors(confusion(outcome))):
        rows[true] |= {"taken_for": outcome.space.classes[predicted], "times": images}
    return rows


def _errors(cells: dict[tuple[int, int], int]) -> list[tuple[tuple[int, int], int]]:
    return Counter({cell: n for cell, n in cells.items() if cell[0] != cell[1]}).most_common()
