"""What evaluate shows: its tables, and its lines on the console."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core import paths
from ..core.console import printable
from ..core.errors import listed
from ..core.files import csv_line, write_csv, write_text
from ..core.params import flatten
from ..metrics import scores
from ..metrics.eval_prediction import EvalPrediction
from ..metrics.scores import COLUMN_ACC, COLUMN_BASELINE, GATED, confusion, count, worth_showing

Found = dict[str, Any]  # as it goes into a JSON file
_ATTRIBUTES_PRINTED, _UNLEARNED_PRINTED = 8, 15
_ACCEPTED = "  Accepted for {attribute}: {coverage:.2f}%, at precision {precision:.2f}"
_INTERVAL = "(95%: {low:.2f} to {high:.2f})"


def write_tables(folder: Path, split: str, outcome: EvalPrediction) -> None:
    for kind, table in (("classes", scores.class_table), ("attributes", scores.attribute_table)):
        if rows := table(outcome):
            write_csv(folder / f"{split}-{kind}.csv", list(rows[0]), rows)


def confusion_cells(outcome: EvalPrediction) -> list[tuple[str, str, int]]:
    """The non-empty cells of the classes, or else of each attribute: actual, predicted, count."""
    if names := outcome.space.classes:
        cells = confusion(outcome)
        # A class on one axis alone would push the plot's diagonal askew.
        cells |= {(i, i): 0 for i in {a for a, _ in cells} ^ {b for _, b in cells}}
        return [(names[a], names[b], images) for (a, b), images in sorted(cells.items())]
    kinds = [(actual, predicted) for actual in ("yes", "no") for predicted in ("yes", "no")]
    return [
        (f"{name}: {actual}", predicted, int(images))
        for name, *counts in zip(outcome.space.attribute_names, *count(outcome), strict=True)
        for (actual, predicted), images in zip(kinds, counts, strict=True)
        if images
    ]


def write_confusion(cells: list[tuple[str, str, str, int]]) -> None:
    rows = [(split, _inert(a), _inert(b), n) for split, a, b, n in cells]
    rows = rows or [("none", "none", "none", 0)]  # `dvc plots show` fails on a table with no rows
    header = ("split", "actual", "predicted", "count")
    write_text(paths.CONFUSION, "".join(map(csv_line, [header, *rows])))


def _inert(name: str) -> str:
    """`dvc plots` pastes its data into a script element, which `</script>` or `<!--` would break.

    A word joiner is invisible, and after it `<` opens no tag.
    """
    return re.sub(r"<(?=[A-Za-z/!?])", "<\N{WORD JOINER}", printable(name))


def print_results(metrics: Found, details: Found, notes: list[str | None]) -> None:
    lines = [line for split in metrics for line in _scores(split, metrics[split], details[split])]
    lines = lines or ["Val and test are empty, so there is nothing to score."]
    last = "test" if "test" in details else "val"
    unlearned = _unlearned(last, details[last]["columns"]) if details else ()
    for line in filter(None, [*lines, *notes, *unlearned]):
        print(printable(line))


def _scores(split: str, metrics: Found, details: Found) -> Iterator[str]:
    yield f"{split}: {metrics['n']:,} images, loss {metrics['loss']:.4f}"
    flat = flatten(metrics)
    width = max(14, *map(len, worth_showing(flat))) + 1
    for name in worth_showing(flat):
        if ends := details["intervals"].get(name):
            yield f"  {name:<{width}}{flat[name]:7.2f}  {_INTERVAL.format(**ends)}"
        elif name != "loss":
            yield f"  {name:<{width}}{flat[name]:7.4f}"
    if COLUMN_BASELINE in metrics:
        yield f"  The constant answer has a {COLUMN_ACC} of {metrics[COLUMN_BASELINE]:.2f}."
    if "pooled.n" in flat:
        keys = [key for key in (*GATED, "map", COLUMN_ACC) if key in metrics["pooled"]]
        pooled = ", ".join(f"{key} {metrics['pooled'][key]:.2f}" for key in keys)
        yield f"  Pooled over each of {flat['pooled.n']:,} groups: {pooled or 'no score'}"
    # The class is among the metrics.
    rows = [row for row in details.get("accept", []) if row["attribute"] and "precision" in row]
    for row in rows[:_ATTRIBUTES_PRINTED]:
        yield _ACCEPTED.format(**row)
    if len(rows) > _ATTRIBUTES_PRINTED:
        yield f"  The report has {len(rows) - _ATTRIBUTES_PRINTED:,} more attributes."
    if names := details["unscorable"]:
        yield f"  Left out of ma and map, with no positive or no negative: {listed(names)}."
    for column, found in details["slices"].items():
        for row in found["values"][:1]:
            name, one = next(iter(row["scores"].items()))
            weakest = f"Weakest {column}: {row['value'] or '(unknown)'}, n = {row['n']:,}"
            yield f"  {weakest}, {name} {one['score']:.2f}  {_INTERVAL.format(**one)}"


def _unlearned(split: str, columns: dict[str, Found]) -> Iterator[str]:
    if rows := [row for row in columns.values() if not row["learned"]]:
        count = f"{len(rows):,} of {len(columns):,} columns"
        yield f"Learned nothing (no better than the constant answer on {split}), {count}:"
    for row in rows[:_UNLEARNED_PRINTED]:
        images, groups = row["train_positives"], row["train_positive_groups"]
        text = "  {title}: {acc:.2f} against {baseline:.2f}; positives in train: ".format(**row)
        yield f"{text}{images:,}" + (f", from {groups:,} of its groups" if groups < images else "")
    if len(rows) > _UNLEARNED_PRINTED:
        yield f"  The report has {len(rows) - _UNLEARNED_PRINTED:,} more."
