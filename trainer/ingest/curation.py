"""The files in curation/, which may have been through a spreadsheet, and the pinned split."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.boxes import parse_id
from ..core.console import printable
from ..core.errors import UserError
from ..core.files import files_under, write_csv
from ..core.labels import SPLITS
from ..core.plugins import stage_dependencies
from ..data.images.walk import Tree
from ..data.pack import Pack
from .dataset import OPEN
from .labels.locate import BadRow, Locator
from .tables import cells
from .tables.read import has_table_suffix, read_table
from .tables.table import NotText

FOLDER = Path("curation")
CORRECTIONS, PINS = "corrections.csv", "split.csv"
_PIN_COLUMNS = ("image", "split")


@dataclass(frozen=True)
class Line:
    place: str
    cells: dict[str, str]  # by column, with any that the user added


def read_sheet(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Line]:
    """Its lines, with these columns' names as given here. An absent or empty file has none."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    try:
        table = read_table(path, columns)
        rows = list(table.rows())
    except NotText as error:
        raise error.replace(hint="Save it as CSV in UTF-8.") from None
    names = [name or f"column {n}" for n, name in enumerate(table.columns, 1)]
    for name in (*columns, *optional):
        if (position := table.find(name)) is not None:
            names[position] = name
        elif name in columns:
            hint = f"Its first line must be {','.join(columns)}."
            raise UserError(f"{path} has no column '{name}'.", hint=hint)
    lines = []
    for row in rows:
        place = table.place(row.line)
        if row.fault:
            raise UserError(f"{place} has {row.fault}.")
        texts = dict(zip(names, map(cells.text, row.cells), strict=True))
        lines.append(Line(place, texts | {"image": printable(texts["image"])}))  # as it is written
    return lines


def write_sheet(path: Path, columns: Sequence[str], lines: Iterable[Line]) -> None:
    """A line break in an image's name is written as \\n, which no editor or reader alters."""
    rows = [line.cells | {"image": printable(line.cells["image"])} for line in lines]
    write_csv(path, list(dict.fromkeys([*columns, *(name for row in rows for name in row)])), rows)


def refuse_misnamed(folder: Path) -> None:
    """Such as corrections.xlsx, which its author would take to be in force."""
    for file in filter(has_table_suffix, files_under(folder)):
        is_read = file in (folder / CORRECTIONS, folder / PINS) or file.parent == folder / "labels"
        if not is_read and re.match("(?i)correction|decision|split", file.name):
            raise UserError(
                f"{file.as_posix()} is not read: only {CORRECTIONS} and {PINS} are.",
                hint="Move its lines into one of those, or move it out of that folder.",
            )


def next_step(project: Path) -> str:
    """What to tell someone who has just changed curation/."""
    if project / FOLDER in stage_dependencies("prepare", project):
        return "Next: run `dvc repro`, and commit curation/."
    return "This project's prepare does not depend on curation/ yet. Run `oarlock upgrade`."


class Images:
    """Finds an image by its name in the pack, or as a label file may name it."""

    def __init__(self, names: Sequence[str]) -> None:
        self.rows = {name: row for row, name in enumerate(names)}
        self._escaped = {printable(name): name for name in names if not name.isprintable()}

    def find(self, line: Line) -> int | None:
        """The row of a line's image; None where it is gone."""
        cell = line.cells["image"]
        try:
            name = cell if cell in self.rows else self._escaped.get(cell)
            return self.rows[name or self._locator.find(cell, "", None)]
        except BadRow as problem:
            if problem.finding == "ambiguous_file":
                raise UserError(f"{problem.detail}.", key=line.place) from None
            return None

    def find_all(self, line: Line) -> list[int]:
        """Like `find`; and a photo's name stands for all the boxes in it."""
        if (row := self.find(line)) is not None:
            return [row]
        photos, rows = self._photos
        return [] if (photo := photos.find(line)) is None else rows[photo]

    @cached_property
    def _photos(self) -> tuple["Images", list[list[int]]]:
        rows: dict[str, list[int]] = {}
        for name, row in self.rows.items():
            if (parts := parse_id(name))[1]:
                rows.setdefault(parts[0], []).append(row)
        return Images(list(rows)), list(rows.values())

    @cached_property
    def _locator(self) -> Locator:
        return Locator(Tree(FOLDER, list(self.rows)), None)


def read_pins(path: Path) -> list[Line]:
    lines = read_sheet(path, _PIN_COLUMNS)
    for line in lines:
        if not line.cells["image"]:
            raise UserError(f"{line.place}: the image is blank. Name it, or delete the line.")
        if not cells.split_name(line.cells["split"]):
            raise UserError(
                f"{line.place}: the split is '{line.cells['split'][:60]}'. Write train, val or "
                "test, or delete the line."
            )
    return lines


def pinned_splits(lines: list[Line], names: Sequence[str]) -> np.ndarray:
    """For each image, the position in SPLITS of its pin, or OPEN."""
    splits, gone = _match(lines, names)
    if not gone:
        return splits
    # In class folders, a photo is relabelled by moving it. Its pin follows its file name.
    # A box that is drawn anew has a new name, and keeps the pin of its photo's former box.
    loose = {row: _loose_name(names[row]) for row in np.flatnonzero(splits == OPEN)}
    uses = Counter(loose.values())
    for row, name in loose.items():
        if (uses[name] == 1 or name.endswith("@")) and len(gone.get(name, ())) == 1:
            (splits[row],) = gone[name]
    return splits


def _loose_name(name: str) -> str:
    photo, box = parse_id(name)
    return f"{photo}@" if box else posixpath.basename(name)


def _match(lines: list[Line], names: Sequence[str]) -> tuple[np.ndarray, dict[str, set[int]]]:
    """The split of each image that a line names; and, by file name, those of images now gone."""
    images, splits = Images(names), np.full(len(names), OPEN, np.int32)
    first: dict[int, Line] = {}
    gone: dict[str, set[int]] = {}
    for line in lines:
        image, split = line.cells["image"], SPLITS.index(str(cells.split_name(line.cells["split"])))
        if not (rows := images.find_all(line)):
            gone.setdefault(_loose_name(image), set()).add(split)
        for row in rows:
            if splits[row] not in (OPEN, split):
                raise UserError(
                    f"{line.place} pins {names[row]} to {SPLITS[split]}, and {first[row].place} "
                    f"pins it to {SPLITS[splits[row]]}. Delete one of them."
                )
            splits[row], first[row] = split, line
    return splits, gone


def write_pins(pack: Pack, path: Path) -> Counter[str]:
    """Add the pack's images. Lines that are there stay, so an image that returns has its split.

    Counts the `new` pins, those `kept`, and of those the `disputed`: the pack has another split.
    """
    lines, names = read_pins(path), pack.names[: len(pack.names) - pack.unlabelled]
    pinned, prepared = _match(lines, names)[0], pack.index["split"][: len(names)]
    new = np.flatnonzero(pinned == OPEN)
    lines += [Line("", {"image": names[row], "split": SPLITS[prepared[row]]}) for row in new]
    lines.sort(key=lambda line: cells.natural(line.cells["image"]))
    write_sheet(path, _PIN_COLUMNS, lines)
    differ = int((pinned != prepared).sum())
    return Counter(new=len(new), kept=len(names) - len(new), disputed=differ - len(new))
