"""`oarlock review`: the command, and merging the page's decisions into corrections.csv."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from ...core.errors import UserError, listed
from ...core.paths import find_project
from ...ingest.corrections import COLUMNS, read_corrections
from ...ingest.curation import CORRECTIONS, FOLDER, PINS, Line, next_step, write_sheet

_PATH = click.Path(path_type=Path, resolve_path=True)


@click.command()
@click.option("--out", metavar="DIR", type=_PATH, help="In place of the project's review/.")
@click.option("--apply", "saved", metavar="FILE", type=_PATH, help="Merge the page's decisions.")
@click.option("--pretrained", metavar="NAME", help="A Hugging Face id, or a path in data/weights.")
@click.option("--size", type=click.IntRange(14, 1024), help="The backbone's input side, in pixels.")
@click.option("--top", type=click.IntRange(1, 10_000), help="How many suspects the page shows.")
def review(
    out: Path | None, saved: Path | None, pretrained: str | None, size: int | None, top: int | None
) -> None:
    """Find the labels that are likely wrong, and write a page to keep, change or drop each.

    The page saves a file; --apply merges that into curation/corrections.csv.
    """
    if (project := find_project()) is None:
        raise UserError("There is no dvc.yaml here or above. Run this in a project.")
    if saved and (out or pretrained or size or top):
        raise click.UsageError("--apply takes no other option.")
    os.chdir(project)
    if saved:
        _apply(saved)
    else:
        from .job import run_review  # slow to import, and --apply has no use for it

        run_review(out or project / "review", pretrained, size, top)


def _apply(saved: Path) -> None:
    counts = apply_decisions(saved, FOLDER / CORRECTIONS)
    done = listed(f"{count:,} {what}" for what, count in counts.items())
    print(f"{FOLDER / CORRECTIONS}: {done or 'the file holds no decision'}.")
    if not (FOLDER / PINS).is_file():
        print("A new label can move images between made splits. `oarlock pin` first prevents that.")
    print(next_step(Path()))


def apply_decisions(saved: Path, corrections: Path) -> Counter[str]:
    """Counts what became of the decisions. Applying a file twice changes nothing more."""
    if not saved.is_file():
        raise UserError(f"--apply: there is no file {saved}. The review page saves one with S.")
    before = read_corrections(corrections)
    lines = dict(enumerate(before))
    last = {_subject(line): number for number, line in lines.items()}
    counts: Counter[str] = Counter()
    for fresh, decision in enumerate(read_corrections(saved), len(before)):
        old, new, subject = decision.cells["old"], decision.cells["new"], _subject(decision)
        number, earlier = last.get(subject, -1), lines.get(last.get(subject, -1))
        # The page may have been made before the earlier line: then it is a change of mind.
        revised = earlier if earlier and earlier.cells["old"] == old else None
        if decision.cells["column"] and old == new:
            counts["kept"] += 1
            if revised:
                del lines[number]
        elif revised and revised.cells["new"] == new:
            counts["there already"] += 1
        else:
            counts["changed" if decision.cells["column"] else "left out"] += 1
            if revised:
                lines[number] = replace(revised, cells=revised.cells | {"new": new})
            else:
                lines[fresh], last[subject] = decision, fresh
    if list(lines.values()) != before:
        write_sheet(corrections, COLUMNS, lines.values())
    return counts


def _subject(line: Line) -> tuple[str, ...]:
    """What a line decides: a cell, an image, or all of a column's cells with one label."""
    image, column, old = (line.cells[name] for name in ("image", "column", "old"))
    return image, column, "" if image else old
