"""A comparison as plain text, to read in a terminal or paste into a pull request."""

import json
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from ..core.console import printable
from ..core.errors import listed
from .comparison import Comparison, Move
from .revisions import Run, differing

_MOST_MOVES = 5
_FLIPS = {"class": "the class", "attributes": "every attribute"}


def describe(a: Run, b: Run, result: Comparison) -> str:
    blocks = [
        [f"A: {a.name}", f"B: {b.name}"],
        _causes(a, b),
        _scores(result),
        [
            f"Images with {_FLIPS[kind]} right: B fixed {fixed:,} and broke {broken:,}."
            for kind, (fixed, broken) in result.flips.items()
        ],
        _moves("Classes that moved most, by recall", "images", result.classes),
        _moves("Attributes that moved most, by mA", "positives", result.attributes),
        [f"Note: {note}" for note in notes(a, b, result)],
        [
            "The intervals cover the sampling of test images, not training seeds.",
            "To see what a seed alone does, compare two runs that differ in train.seed.",
        ],
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def notes(a: Run, b: Run, result: Comparison) -> list[str]:
    return list(dict.fromkeys([*a.notes, *b.notes, *result.notes]))


def _causes(a: Run, b: Run) -> list[str]:
    rows = [
        [key, *(json.dumps(run.params.get(key), ensure_ascii=False) for run in (a, b))]
        for key in differing(a.params, b.params)
    ]
    lines = list(_table(["Params that differ", "A", "B"], rows, "<<<"))
    lines = lines if rows else ["The params are the same."]
    if changed := differing(a.inputs, b.inputs):
        lines.append(f"Code or data that differs: {listed(changed, 8)}.")
    return lines


def _scores(result: Comparison) -> list[str]:
    rows = [
        [
            name,
            f"{score.a:.2f}",
            f"{score.b:.2f}",
            f"{score.diff:+.2f}",
            f"{score.low:+.2f} to {score.high:+.2f}",
            result.verdicts[name],
        ]
        for name, score in result.scores.items()
    ]
    groups = f" in {result.clusters:,} groups" if result.clusters < result.images else ""
    head = [f"Test, {result.images:,} images{groups}", "A", "B", "B - A", "95% interval", ""]
    return list(_table(head, rows, "<>>>><"))


def _moves(title: str, support: str, moves: list[Move]) -> list[str]:
    rows = [
        [
            move.name,
            f"{move.support:,}",
            f"{move.a:.2f}",
            f"{move.b:.2f}",
            f"{move.b - move.a:+.2f}",
        ]
        for move in moves[:_MOST_MOVES]
    ]
    return list(_table([title, support, "A", "B", "B - A"], rows, "<>>>>")) if rows else []


def _table(head: list[str], rows: Sequence[list[str]], sides: str) -> Iterator[str]:
    """`sides` has < or > for each column. Widths are in terminal cells, for wide scripts."""
    table = [head, *([f"  {printable(row[0])}", *row[1:]] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = []
        for cell, width, side in zip(row, widths, sides, strict=True):
            gap = " " * (width - cell_len(cell))
            cells.append(cell + gap if side == "<" else gap + cell)
        yield "  ".join(cells).rstrip()
