"""Merging the decisions that the page saved into curation/corrections.csv."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...core.errors import UserError
from ...ingest.curation.corrections import COLUMNS, read_corrections
from ...ingest.curation.sheet import Line, write_sheet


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
    return (
        line.cells["image"],
        line.cells["column"],
        "" if line.cells["image"] else line.cells["old"],
    )
