"""What prepare tells the user: why it stops, or what it packed."""

from pathlib import Path

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, LabelSpace
from ..dataset import Dataset
from ..findings import Audit


def bad_rows(audit: Audit, usable: int, path: Path) -> UserError:
    """The error that stops the stage. The audit is written, so that it can list every row."""
    bad = audit.count("bad")
    if not bad:
        return UserError("data.labels: there are no rows below the header.")
    audit.write(path)
    mend = "Mend them, or set data.bad_rows: skip." if usable else "Check data.path and data.image."
    head = f"{bad:,} of {bad + usable:,} rows cannot be used."
    return UserError("\n".join([head, *audit.lines("bad", 3), f"{path} lists them all. {mend}"]))


def check_learnable(data: Dataset, audit: Audit) -> None:
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        raise UserError("Every label is unknown. Check data.label and data.attributes.")
    if len(data.space.classes) == 1 and not data.space.attributes:
        why = audit.lines("bad", 1) + audit.lines("dropped", 1)
        head = f"data.label: every usable image has the class '{data.space.classes[0]}'"
        raise UserError("\n".join([f"{head}, and a classifier needs two.", *why]))


def summary(space: LabelSpace, counts: dict[str, int], audit: Audit, path: Path) -> list[str]:
    lines = []
    if space.classes:
        lines.append(f"Classes ({len(space.classes):,}): {listed(space.classes)}")
    if space.attributes:
        kinds = (
            f"{a.name} ({len(a.values)} values)" if a.values else a.name for a in space.attributes
        )
        lines.append(f"Attributes ({len(space.attributes):,}): {listed(kinds, 8)}")
    if not counts["test"]:
        lines.append("There is no test split, so there will be no test scores.")
    for title, found in (
        ("Skipped:", audit.lines("bad", 1)),
        ("Dropped:", audit.lines("dropped", 1)),
        ("Warnings:", audit.lines("warning", 1)),
        ("Left alone:", audit.lines("note", 1)),
    ):
        lines += [title, *found] if found else []
    return [
        *lines,
        f"All findings are in {path}." if audit.findings else "The audit found nothing.",
    ]
