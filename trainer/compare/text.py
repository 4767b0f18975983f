"""What `oarlock compare` says."""

import json
from collections.abc import Sequence
from typing import Any

from ..core.errors import listed
from .comparison import Comparison, Difference, Move, Slice
from .gate import Gate
from .layout import Block, Commands, Line, Name, Table
from .revisions import differing
from .sides import Side

_MOST_ROWS = 5
_FLIPS = {"class": "the class", "attributes": "every attribute"}
_RESCORE = "That may mislead: --rescore runs A's model on all of B's images."


def describe(
    a: Side, b: Side, result: Comparison, more_seeds: Sequence[str], every_slice: bool = False
) -> list[Block]:
    """`more_seeds` are the commands that give each side three runs."""
    return [
        _warning(result),
        [(f"{letter}: ", Name(listed(side.names, 10))) for letter, side in (("A", a), ("B", b))],
        *_causes(a, b),
        _scores(result),
        *_scope(a, b, result.split, more_seeds),
        [
            f"Images with {_FLIPS[kind]} right: B fixed {fixed:,} and broke {broken:,}."
            for kind, (fixed, broken) in result.flips.items()
        ],
        _slices(result.slices, every_slice),
        _moves("Classes that moved most, by recall", "images", result.classes),
        _moves("Attributes that moved most, by mA", "positives", result.attributes),
        [("Note: ", Name(note)) for note in _notes(a, b, result)],
    ]


def cautions(a: Side, b: Side, result: Comparison) -> list[Line]:
    """What goes beside JSON."""
    return [*_warning(result), *(f"Note: {note}" for note in _notes(a, b, result))]


def gate_lines(gate: Gate, result: Comparison) -> list[Line]:
    by = f" by more than the margin of {gate.margin:g}" if gate.margin else ""
    if not gate.fails:
        return [f"The gate passes: B is not clearly worse{by} in {' or '.join(gate.watched)}."]
    lines: list[Line] = [f"The gate fails: B is clearly worse{by}."]
    lines += [f"  {name}: {interval_text(result.scores[name])}" for name in gate.scores]
    for one in gate.slices:
        lines.append((f"  {one.score} of ", _slice_name(one), f": {interval_text(one.difference)}"))
    return lines


def shown(values: Sequence[Any]) -> Name:
    """A param's values, each once."""
    return Name(", ".join(dict.fromkeys(json.dumps(v, ensure_ascii=False) for v in values)))


def _warning(result: Comparison) -> list[Line]:
    return [f"Warning: {result.warning}", _RESCORE] if result.warning else []


def _notes(a: Side, b: Side, result: Comparison) -> list[str]:
    notes = [*a.notes, *b.notes, *result.notes]
    if result.split == "val":
        notes.append("Val chose the epochs and any tuned setting, so its scores are optimistic.")
    return list(dict.fromkeys(notes))


def _causes(a: Side, b: Side) -> list[Block]:
    params = [[run.params for run in side.runs] for side in (a, b)]
    rows = [
        [Name(key), *(shown([run.get(key) for run in side]) for side in params)]
        for key in differing(*params[0], *params[1])
    ]
    table = Table(["Params that differ", "A", "B"], [r for r in rows if r[1] != r[2]], "<<<")
    lines: list[Line] = [] if table.rows else ["The params are the same."]
    if changed := differing(*(run.inputs for run in (*a.runs, *b.runs))):
        lines.append(("Code or data that differs: ", Name(listed(changed, 8)), "."))
    return [table, lines]


def _scores(result: Comparison) -> Table:
    rows = []
    for name, score in result.scores.items():
        means = [
            f"{mean:.2f}" if spread is None else f"{mean:.2f} \N{PLUS-MINUS SIGN} {spread:.2f}"
            for mean, spread in zip((score.a, score.b), result.spreads[name], strict=True)
        ]
        change = [f"{score.diff:+.2f}", interval_text(score)]
        rows.append([Name(name), *means, *change, result.verdicts[name]])
    groups = f" in {result.clusters:,} groups" if result.clusters < result.images else ""
    title = f"{result.split.capitalize()}, {result.images:,} images{groups}"
    return Table([title, "A", "B", "B - A", "95% interval", ""], rows, "<>>>><")


def _scope(a: Side, b: Side, split: str, more_seeds: Sequence[str]) -> list[Block]:
    """What the verdicts are about."""
    lone = [letter for letter, side in (("A", a), ("B", b)) if len(side.runs) == 1]
    if len(lone) < 2:
        lines: list[Line] = [
            f"The intervals cover {split} images and seeds together; \N{PLUS-MINUS SIGN} is the "
            "standard deviation between seeds."
        ]
        lines += [f"{letter} is one run, taken to vary as the other side does." for letter in lone]
        return [lines]
    first, second = a.runs[0], b.runs[0]
    lines = [
        "These verdicts are about these two models, not about the change: the intervals cover",
        f"the sampling of {split} images, not training seeds.",
    ]
    title = "To judge the change, run more seeds"
    if first.recipe == second.recipe and first.params != second.params:
        lines.append("The runs differ in their seed alone, so any difference is the seed's luck.")
        title = "To see the seeds' spread, run more"
    elif first.inputs != second.inputs:
        title += ", queueing each side's with its own code and data checked out"
    return [lines, Commands(f"{title}:", more_seeds)]


def _slices(slices: list[Slice], every: bool) -> Table:
    rows = [
        [_slice_name(one), f"{one.images:,}", one.score, *_cells(one.difference), one.verdict]
        for one in (slices if every else slices[:_MOST_ROWS])
    ]
    title = "Slices" if len(rows) == len(slices) else "Slices that fell most"
    head = [title, "images", "", "A", "B", "B - A", "95% for all slices", ""]
    return Table(head, rows, "<><>>>><")


def _slice_name(one: Slice) -> Name:
    return Name(f"{one.column}={one.value or '(unknown)'}")


def _cells(score: Difference) -> list[str]:
    return [f"{score.a:.2f}", f"{score.b:.2f}", f"{score.diff:+.2f}", interval_text(score)]


def interval_text(score: Difference) -> str:
    return f"{score.low:+.2f} to {score.high:+.2f}"


def _moves(title: str, support: str, moves: list[Move]) -> Table:
    rows = [
        [
            Name(one.name),
            f"{one.support:,}",
            f"{one.a:.2f}",
            f"{one.b:.2f}",
            f"{one.b - one.a:+.2f}",
        ]
        for one in moves[:_MOST_ROWS]
    ]
    return Table([title, support, "A", "B", "B - A"], rows, "<>>>>")
