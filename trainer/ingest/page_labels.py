"""The labels after curation/: corrections.csv, and over it what `oarlock label` wrote in labels/.

In labels/, a line stands until another names it in `replaces`. The order of lines and files means
nothing, so git may merge them in any way. Where standing lines differ, the label is disputed, and
unknown.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import check_version, files_under
from ..core.labels import SPLITS, UNKNOWN
from . import curation
from .audit import Audit
from .config import DataParams
from .corrections import LabelColumn, LabelMatrix, Stale, read_corrections
from .curation import Line
from .dataset import OPEN
from .labels.columns import Labelling
from .listing import Listing

LABELS, VERSION = "labels", 1
COLUMNS = ("image", "column", "value", "split", "was", "skipped", "replaces", "time", "version")
DROP, KEEP = "", "keep"  # the values of a line with no column, which decides on the image itself
Cell = tuple[int, str]  # a row of the listing, and a column's name


@dataclass(frozen=True)
class Decision(Line):
    labeller: str

    @property
    def id(self) -> str:
        """What `replaces` calls it. The letter keeps a spreadsheet from taking it for a number."""
        parts = self.labeller, self.cells["time"], self.cells["value"]
        return f"r{zlib.crc32(' '.join(parts).encode()):08x}"


def label_files(folder: Path) -> list[Path]:
    return [file for file in files_under(folder / LABELS) if file.suffix.lower() == ".csv"]


def read_decisions(file: Path) -> list[Decision]:
    decisions = []
    for line in curation.read_sheet(file, COLUMNS[:3], COLUMNS[3:]):
        cells = dict.fromkeys(COLUMNS, "") | line.cells
        if cells["version"].isdecimal():
            check_version(int(cells["version"]), VERSION, line.place)
        if not cells["column"] and (not cells["image"] or cells["value"] not in (DROP, KEEP)):
            raise UserError(f"{line.place}: its column is blank. For the class, write label.")
        if cells["split"] not in ("", *SPLITS):
            raise UserError(f"{line.place}: the split is '{cells['split']}', not {listed(SPLITS)}.")
        decisions.append(Decision(line.place, cells, file.stem))
    return decisions


class Curated:
    """The labels after all of curation/. `add` takes in one more decision on an image."""

    def __init__(
        self,
        listing: Listing,
        labelling: Labelling,
        params: DataParams,
        folder: Path | None,
        audit: Audit,
    ) -> None:
        self._listing, self._audit, names = listing, audit, [e.name for e in listing.entries]
        self._labelled = np.array([not entry.unlabelled for entry in listing.entries])
        self.images, self.matrix = curation.Images(names), LabelMatrix(listing, labelling, params)
        self.left_out: dict[int, str] = {}  # row: the line that leaves it out
        self.corrections = 0  # the lines that took effect
        self.decided: dict[Cell, list[Decision]] = {}  # the latest decided comes last
        # By column. A checked label has had a second look, so review does not ask again.
        self.disputed, self.checked, self.skipped = (defaultdict[str, set[int]](set) for _ in "123")
        self._given: dict[str, np.ndarray] = {}
        pins, decisions = [], []
        if folder:
            curation.refuse_misnamed(folder)
            self._correct(read_corrections(folder / curation.CORRECTIONS))
            pins = curation.read_pins(folder / curation.PINS)
            decisions = [one for file in label_files(folder) for one in read_decisions(file)]
        self.corrected_out = dict(self.left_out)  # no decision brings these back
        self._pins = curation.pinned_splits(pins, names)
        self.pins = self._pins.copy()
        self.decisions = sorted(decisions, key=lambda one: one.cells["time"])
        for one in sorted(self.decisions, key=lambda one: bool(one.cells["image"])):
            self.add(one)

    def _correct(self, lines: list[Line]) -> None:
        for line in lines:
            with self._applying(line):
                self.corrections += self._corrects(line)
        if added := [value for column in self.matrix.changed.values() for value in column.added]:
            print(f"Corrections bring in values that the data lacks: {listed(added)}.")
        for merge in (line.cells for line in lines if not line.cells["image"]):
            with suppress(Stale):  # reported above
                self.matrix.find(merge["column"]).follow(merge["old"], merge["new"])

    def _corrects(self, line: Line) -> bool:
        """Whether the line changed anything."""
        image, name, old, new = (line.cells[key] for key in ("image", "column", "old", "new"))
        column = self.matrix.find(name) if name else None
        if column and not image:
            return column.merge(old, new, self._labelled)
        if not (rows := self.images.find_all(line)):
            raise Stale("no such file")
        if not column:
            self.left_out |= dict.fromkeys(rows, line.place)
            return True
        if len(rows) > 1:
            example = self._listing.entries[rows[0]].name
            raise Stale(f"it has {len(rows):,} boxes; name one, such as {example}")
        self.checked[column.name].add(rows[0])
        return column.relabel(rows[0], old, new)

    @contextmanager
    def _applying(self, line: Line) -> Iterator[None]:
        try:
            yield
        except Stale as reason:
            self._audit.add("stale_correction", str(reason), line.cells["image"], line.place)
        except UserError as error:
            raise error.replace(key=line.place) from None

    def add(self, one: Decision) -> None:
        """Lines with no image add or rename a value. They must all come first."""
        image, name, value, was = (one.cells[key] for key in ("image", "column", "value", "was"))
        with self._applying(one):
            column = self.matrix.find(name) if name else None
            if column and not image and was:
                column.rename(was, value)
            elif column and not image:
                column.new_code(value)
            elif (row := self.images.find(one)) is None:
                raise Stale("no such file")
            else:
                self._decide(row, column, one)

    def standing(self, cell: Cell) -> list[Decision]:
        answers = [one for one in self.decided.get(cell, ()) if not one.cells["skipped"]]
        replaced = {name for one in answers for name in one.cells["replaces"].split()}
        return [one for one in answers if one.id not in replaced]

    def given(self, column: LabelColumn) -> np.ndarray:
        """Its codes by the data and the corrections alone."""
        if column.name not in self._given:
            self._given[column.name] = column.codes.copy()
        return self._given[column.name]

    def _decide(self, row: int, column: LabelColumn | None, one: Decision) -> None:
        name = column.name if column else ""
        self.decided[row, name] = [*self.decided.pop((row, name), ()), one]
        if one.cells["skipped"]:
            self.skipped[name].add(row)
            return
        self.skipped[name].discard(row)
        standing = self.standing((row, name))
        if not column:
            self.left_out[row] = one.place
            if all(s.cells["value"] for s in standing) and row not in self.corrected_out:
                del self.left_out[row]
            return
        if one.cells["split"] and self._pins[row] == OPEN:
            # Train wins: a photo that was chosen for anyone is no random draw.
            side = SPLITS.index(one.cells["split"])
            self.pins[row] = side if self.pins[row] == OPEN else min(side, self.pins[row])
        codes = {column.new_code(s.cells["value"]) for s in standing}
        given, seen = int(self.given(column)[row]), [s for s in standing if s.cells["time"]]
        if given != UNKNOWN and seen and all(column.code(s.cells["was"]) != given for s in seen):
            codes.add(given)  # the data's own label is newer than the decisions
        column.codes[row] = min(codes) if len(codes) == 1 else UNKNOWN
        (self.disputed[name].discard if len(codes) == 1 else self.disputed[name].add)(row)
        if given != UNKNOWN or len(self.decided[row, name]) > 1:
            self.checked[name].add(row)

    def settle(self) -> Labelling:
        """The labels for prepare. An image that was labelled on the page is unlabelled no more."""
        entries, labelling = self._listing.entries, self.matrix.labelling()
        if len(self.left_out) == len(entries):
            hint = "Delete some of its lines."
            raise UserError(f"{curation.CORRECTIONS} leaves every image out.", hint=hint)
        for name, rows in self.disputed.items():
            for row in sorted(rows):
                said = (
                    f"{s.labeller} says '{s.cells['value']}'" for s in self.standing((row, name))
                )
                self._audit.flag("disputed_label", entries[row], f"for {name}, {listed(said)}")
        if self.decisions:
            for row in np.flatnonzero((labelling.labels != UNKNOWN).any(axis=1) & ~self._labelled):
                entries[row] = replace(entries[row], unlabelled=False)
            count = len({row for row, _ in self.decided})
            print(f"Images with decisions from `oarlock label`: {count:,}.")
        return labelling
