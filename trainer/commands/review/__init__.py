"""`oarlock review`: the command, and merging a file of decisions into corrections.csv."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import click

from ...core.errors import UserError, listed
from ...ingest.corrections import COLUMNS, read_corrections
from ...ingest.curation import CORRECTIONS, FOLDER, PINS, Line, next_step, write_sheet
from ..project.repository import require_project

_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command()
@click.option("--out", metavar="DIR", type=_PATH, help="In place of the project's review/.")
@click.option("--apply", "saved", metavar="FILE", type=_PATH, help="Merge a file of decisions.")
@click.option("--pretrained", metavar="NAME", help="A Hugging Face id, or a path in data/weights.")
@click.option("--size", type=click.IntRange(14, 1024), help="The backbone's input side, in pixels.")
@click.option("--top", type=click.IntRange(1, 10_000), help="Write only so many suspects.")
def review(
    out: Path | None, saved: Path | None, pretrained: str | None, size: int | None, top: int | None
) -> None:
    """Find the labels that are likely wrong, and rank them in suspects.csv.

    `oarlock label` shows them. --apply merges decisions made elsewhere into corrections.csv.
    """
    project = require_project()
    if saved and (out or pretrained or size or top):
        raise click.UsageError("--apply takes no other option.")
    os.chdir(project)
    if not saved:
        from .job import run_review  # slow to import, and --apply has no use for it

        return run_review(out or project / "review", pretrained, size, top)
    counts, refused = apply_decisions(saved, FOLDER / CORRECTIONS)
    done = listed(f"{count:,} {what}" for what, count in counts.items())
    print(f"{FOLDER / CORRECTIONS}: {done or 'the file holds no decision'}.")
    if refused:
        raise UserError(
            "\n".join(["These differ from an earlier decision, and were not applied:", *refused]),
            hint="Settle them in `oarlock label`, or edit the earlier line.",
        )
    if not (FOLDER / PINS).is_file():
        print("A new label can move images between made splits. `oarlock pin` first prevents that.")
    print(next_step(Path()))


def apply_decisions(saved: Path, corrections: Path) -> tuple[Counter[str], list[str]]:
    """Counts what became of the decisions, and lists those refused. It only ever adds lines."""
    if not saved.is_file():
        raise UserError(f"--apply: there is no file {saved}.")
    lines, counts, refused = read_corrections(corrections), Counter[str](), []
    before, earlier = len(lines), defaultdict(list)
    for line in lines:
        earlier[_subject(line)].append(line)
    merges = [line.cells for line in lines if not line.cells["image"] and line.cells["old"]]
    for decision in read_corrections(saved):
        image, column, old, new = (decision.cells[name] for name in COLUMNS)
        is_kept, new = old == new, _after(merges, column, new) if image else new
        same = earlier[_subject(decision)]
        changes = [(line.cells["old"], line.cells["new"]) for line in same]
        last_old, last_new = changes[-1] if same else (None, None)
        if (old, new) in changes or last_new == new:
            counts["there already"] += 1
        elif same and (last_old == old or last_new != old):
            counts["refused"] += 1
            refused.append(f"{decision.place} says '{new}', and {same[-1].place} '{last_new}'.")
        else:
            counts["left out" if not column else "kept" if is_kept else "changed"] += 1
            same.append(replace(decision, cells=decision.cells | {"new": new}))
            lines.append(same[-1])
    if len(lines) > before:
        write_sheet(corrections, COLUMNS, lines)
    return counts, refused


def _after(merges: list[dict[str, str]], column: str, value: str) -> str:
    """What a value that was merged away is now, so that no decision brings it back."""
    now = value
    for merge in (merge for merge in merges if merge["column"] == column):
        now = value if merge["new"] == value else merge["new"] if merge["old"] == now else now
    return now


def _subject(line: Line) -> tuple[str, ...]:
    """What a line decides: a cell, an image, or all of a column's cells with one label."""
    image, column, old = (line.cells[name] for name in ("image", "column", "old"))
    return image, column, "" if image else old
