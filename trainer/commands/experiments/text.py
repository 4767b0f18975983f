"""What `oarlock compare` says, as plain text for a terminal or Markdown for a pull request."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ...core.console import printable, shell_words
from ...core.errors import listed
from ...core.params import flatten
from ...metrics.intervals import Difference
from ...metrics.scores import worth_showing
from ...report.summary import literal, table
from .comparison import Comparison
from .runs import SEED, Run, Side, differing

_MOST_ROWS = 5
_MORE_SEEDS = 2  # three a side is the fewest that gives a useful interval


@dataclass(frozen=True)
class Style:
    """Writes the parts of a page. Whatever holds a user's text must go through `name`."""

    markdown: bool = False

    def name(self, text: str) -> str:
        return literal(text) if self.markdown else printable(text)

    def lines(self, *lines: str) -> str:
        return ("  \n" if self.markdown else "\n").join(lines)

    def commands(self, title: str, commands: Sequence[str]) -> str:
        # Indented code, which unlike a fence nothing inside can end.
        gap, indent = ("\n", "    ") if self.markdown else ("", "  ")
        return "\n".join([title + gap, *(indent + printable(line) for line in commands)])

    def table(self, head: Sequence[str], rows: Sequence[Sequence[str]], sides: str) -> str:
        """`sides` has < or > for each column. With no rows there is no table."""
        if self.markdown or not rows:
            return table([head, *rows], sides) if rows else ""
        columns = (Column(justify="left" if side == "<" else "right") for side in sides)
        grid, out = Table.grid(*columns, padding=(0, 2)), io.StringIO()
        for row in (head, *([f"  {row[0]}", *row[1:]] for row in rows)):
            grid.add_row(*map(Text, row))
        Console(file=out, width=100_000, color_system=None).print(grid)
        return "\n".join(map(str.rstrip, out.getvalue().splitlines()))


def page(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def describe(
    a: Side, b: Side, result: Comparison, more_seeds: Sequence[str], every_slice: bool, style: Style
) -> str:
    """`more_seeds` are the commands that give each side three runs."""
    warning, notes = cautions(a, b, result, style)
    names = [style.name(listed(side.names, 10)) for side in (a, b)]
    flips = (
        f"Images with {kind} right: B fixed {fixed:,} and broke {broken:,}."
        for kind, (fixed, broken) in result.flips.items()
    )
    return page(
        warning,
        style.lines(f"A: {names[0]}", f"B: {names[1]}"),
        *_causes(a, b, style),
        scores_table(result, style),
        _scope(a, b, result.split, more_seeds, style),
        style.lines(*flips),
        *_movers(result, every_slice, style),
        notes,
    )


def scores_table(result: Comparison, style: Style) -> str:
    groups = f" in {result.clusters:,} groups" if result.clusters < result.images else ""
    title = f"{result.split.capitalize()}, {result.images:,} images{groups}"
    rows = [[style.name(key), *_cells(result.scores[key])] for key in worth_showing(result.scores)]
    return style.table([title, "A", "B", "B - A", "95% interval", ""], rows, "<>>>><")


def cautions(a: Side, b: Side, result: Comparison, style: Style) -> tuple[str, str]:
    """The warning and the notes."""
    notes = dict.fromkeys([*a.notes, *b.notes, *result.notes])
    lines = [f"Note: {style.name(note)}" for note in notes]
    if result.split == "val":
        lines.append("Note: Val chose the epochs and any tuned setting, so it is optimistic.")
    warning = [f"Warning: {result.warning}", "--rescore runs A's model on all of B's images."]
    return style.lines(*warning) if result.warning else "", style.lines(*lines)


def gate_text(failures: dict[str, Difference], margin: float, style: Style) -> str:
    by = f" by more than the margin of {margin:g}" if margin else ""
    if not failures:
        return f"The gate passes: B is not clearly worse{by}."
    lines = (f"  {style.name(name)}: {interval_text(one)}" for name, one in failures.items())
    return style.lines(f"The gate fails: B is clearly worse{by}.", *lines)


def verdict(score: Difference) -> str:
    if score.low <= 0 <= score.high:
        return "the same" if score.is_same else "no clear difference"
    return "B is better" if score.low > 0 else "B is worse"


def interval_text(score: Difference) -> str:
    return f"{score.low:+.2f} to {score.high:+.2f}"


def mean_text(mean: float, sd: float | None) -> str:
    return f"{mean:.2f}" if sd is None else f"{mean:.2f} ± {sd:.2f}"


def values_text(values: Sequence[Any]) -> str:
    """A param's values, each once."""
    return ", ".join(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in values))


def _cells(score: Difference) -> list[str]:
    means = mean_text(score.a, score.sd_a), mean_text(score.b, score.sd_b)
    return [*means, f"{score.diff:+.2f}", interval_text(score), verdict(score)]


def _causes(a: Side, b: Side, style: Style) -> Iterator[str]:
    params, rows = [[run.params for run in side.runs] for side in (a, b)], []
    for key in differing(*params[0], *params[1]):
        first, second = (values_text([run.get(key) for run in side]) for side in params)
        if first != second:
            rows.append(list(map(style.name, (key, first, second))))
    yield style.table(["Params that differ", "A", "B"], rows, "<<<") or "The params are the same."
    if changed := differing(*(run.inputs for run in (*a.runs, *b.runs))):
        yield f"Code or data that differs: {style.name(listed(changed, 8))}."


def _scope(a: Side, b: Side, split: str, more_seeds: Sequence[str], style: Style) -> str:
    """What the verdicts are about."""
    lone = [letter for letter, side in (("A", a), ("B", b)) if len(side.runs) == 1]
    if len(lone) < 2:
        return style.lines(
            f"The intervals cover {split} images and seeds together; ± is the standard deviation "
            "between seeds.",
            *(f"{letter} is one run, taken to vary as the other side does." for letter in lone),
        )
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
    return page(style.lines(*lines), style.commands(f"{title}:", more_seeds))


def _movers(result: Comparison, every_slice: bool, style: Style) -> Iterator[str]:
    rows = [
        [style.name(one.name), f"{one.images:,}", one.score, *_cells(one.difference)]
        for one in result.slices[: None if every_slice else _MOST_ROWS]
    ]
    title = "Slices" if len(rows) == len(result.slices) else "Slices that fell most"
    head = [title, "images", "", "A", "B", "B - A", "95% for all slices", ""]
    yield style.table(head, rows, "<><>>>><")
    for title, support, moves in (
        ("Classes that moved most, by recall", "images", result.classes),
        ("Attributes that moved most, by mA", "positives", result.attributes),
    ):
        rows = [
            [style.name(m.name), f"{m.support:,}", f"{m.a:.2f}", f"{m.b:.2f}", f"{m.b - m.a:+.2f}"]
            for m in moves[:_MOST_ROWS]
        ]
        yield style.table([title, support, "A", "B", "B - A"], rows, "<>>>>")


def seed_commands(sides: Sequence[Side], written: dict[str, Any], options: str) -> list[str]:
    """What brings each side of one run to three, from a workspace whose params are `written`."""
    commands, arguments = [], []
    # No seed serves both sides, since the interval takes their luck to be independent.
    unused = count(1 + max(int(run.params.get(SEED, 0)) for side in sides for run in side.runs))
    for side, letter in zip(sides, "ab", strict=True):
        names = side.names
        if len(names) == 1:
            run = side.runs[0]
            stem = re.sub(r"\W+", "-", run.name).strip("-") or letter
            seeds = ",".join(map(str, islice(unused, _MORE_SEEDS)))
            changes = [*_overrides(run, written), f"{SEED}={seeds}"]
            words = [word for change in changes for word in ("-S", change)]
            commands.append(f"dvc exp run --queue -n {stem}-seed {shell_words(*words)}")
            names = [*names, f"{stem}-seed-*"]
        arguments.append(",".join(names))
    again = f"oarlock compare {shell_words(*arguments)}{options}"
    return [*commands, "dvc exp run --run-all", again]


def _overrides(run: Run, written: dict[str, Any]) -> list[str]:
    """The -S options that turn the workspace's params into this run's."""
    want = run.recipe[0]
    have = flatten({name: written.get(name, {}) for name in run.sections})
    changes = [f"~{key}" for key, value in have.items() if key not in (*want, SEED) and value != {}]
    for key, value in want.items():
        if value != {} and (key not in have or have[key] != value):
            changes.append(f"{'' if key in have else '++'}{key}={_as_override(value)}")
    return changes


def _as_override(value: Any) -> str:
    """A param as `dvc exp run -S` reads it, which is Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_word = re.fullmatch(r"[A-Za-z/][\w./-]*", value, re.ASCII)
    if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return '"' + value.replace('"', r"\"") + '"'
