"""What prepare tells the user: why it stops, or what it packed."""

from pathlib import Path, PurePosixPath

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, LabelSpace
from ..dataset import Dataset
from ..findings import Audit
from ..labels.locate import common_folders


def bad_rows(audit: Audit, usable: int, path: Path) -> UserError:
    """The error that stops the stage. The audit is written, so that it can list every row."""
    bad = audit.count("bad")
    if not bad:
        return UserError("data.labels: there are no rows below the header.")
    audit.write(path)
    mend = "Mend them, or set data.bad_rows: skip." if usable else _common_cause(audit)
    head = f"{bad:,} of {bad + usable:,} rows cannot be used."
    return UserError("\n".join([head, *audit.lines("bad", 3), f"{path} lists them all. {mend}"]))


def _common_cause(audit: Audit) -> str:
    """Where no row can be used."""
    paths = [found.image for found in audit.findings if found.finding == "missing_file"]
    if not paths:
        return "No row can be used, so mend the cause above."
    return f"{common_to_paths(paths)}Check data.path and data.image."


def common_to_paths(paths: list[str]) -> str:
    """What missing files share, as sentences that end in a space; blank if it is nothing."""
    start = "/".join(common_folders(path.replace("\\", "/") for path in paths))
    shared = [f"starts with '{start}/'"] if start else []
    if len(suffixes := {PurePosixPath(path).suffix for path in paths}) == 1:
        shared.append(f"ends in '{min(suffixes)}'" if min(suffixes) else "has no suffix")
    fact = f"Every missing path {' and '.join(shared)}. " if shared else ""
    return fact + ("Nothing is downloaded: put the images in data.path. " if "://" in start else "")


def check_learnable(data: Dataset, audit: Audit) -> None:
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        raise UserError("Every label is unknown. Check data.label and data.attributes.")
    if len(data.space.classes) == 1 and not data.space.attributes:
        why = audit.lines("bad", 1) + audit.lines("dropped", 1)
        head = f"data.label: every usable image has the class '{data.space.classes[0]}'"
        raise UserError("\n".join([f"{head}, and a classifier needs two.", *why]))


def labels_as_read(space: LabelSpace) -> list[str]:
    lines = []
    if space.classes:
        lines.append(f"Classes ({len(space.classes):,}): {listed(space.classes)}")
    if space.attributes:
        kinds = (
            f"{a.name} ({len(a.values)} values)" if a.values else a.name for a in space.attributes
        )
        lines.append(f"Attributes ({len(space.attributes):,}): {listed(kinds, 8)}")
    return lines


def summary(space: LabelSpace, counts: dict[str, int], audit: Audit, path: Path) -> list[str]:
    lines = labels_as_read(space)
    if not counts["test"]:
        lines.append("There is no test split, so there will be no test scores.")
    for title, found in (
        ("Skipped:", audit.lines("bad", 1)),
        ("Dropped:", audit.lines("dropped", 1)),
        ("Warnings:", audit.lines("warning", 1)),
        ("Left alone:", audit.lines("note", 1)),
    ):
        if found:
            lines += [title, *found]
    lines.append(f"All findings are in {path}." if audit.findings else "The audit found nothing.")
    return lines
