"""curation/labels/: what each labeller decided in `oarlock label`, laid over the corrected labels.

A line stands until another names it in `replaces`. The order of lines and files means nothing, so
git may merge them in any way. Where standing lines differ, the label is disputed, and unknown.
"""

import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import check_version, files_under
from ..core.labels import SPLITS, UNKNOWN
from .audit import Audit
from .config import DataParams
from .corrections import Corrected, LabelColumn, LabelMatrix, Stale, correct, read_corrections
from .curation import (
    CORRECTIONS,
    PINS,
    Images,
    Line,
    pinned_splits,
    read_pins,
    read_sheet,
    refuse_misnamed,
)
from .dataset import OPEN
from .labels.columns import Labelling
from .labels.read import read_listing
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


def label_files(curation: Path) -> list[Path]:
    return [file for file in files_under(curation / LABELS) if file.suffix.lower() == ".csv"]


def read_decisions(file: Path) -> list[Decision]:
    decisions = []
    for line in read_sheet(file, COLUMNS[:3]):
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
        self, listing: Listing, labelling: Labelling, params: DataParams, folder: Path, audit: Audit
    ) -> None:
        refuse_misnamed(folder)
        corrections, self._audit = read_corrections(folder / CORRECTIONS), audit
        self.corrected = correct(corrections, listing, labelling, params, audit)
        names = [entry.name for entry in listing.entries]
        self.images, self.left_out = Images(names), dict(self.corrected.left_out)
        self.matrix = LabelMatrix(listing, self.corrected.labelling, params)
        self._pins = pinned_splits(read_pins(folder / PINS), names)
        self.pins = self._pins.copy()
        self.decided: dict[Cell, list[Decision]] = {}  # the latest decided comes last
        # By column. A checked label has had a second look, so review does not ask again.
        self.disputed, self.checked, self.skipped = (defaultdict[str, set[int]](set) for _ in "123")
        self._given: dict[str, np.ndarray] = {}
        found = (one for file in label_files(folder) for one in read_decisions(file))
        self.decisions = sorted(found, key=lambda one: one.cells["time"])
        for line in corrections:
            with suppress(Stale):  # `correct` has reported it
                column = self.matrix.find(line.cells["column"])
                if not line.cells["image"]:
                    column.follow(line.cells["old"], line.cells["new"])
                elif (row := self.images.find(line)) is not None:
                    self.checked[column.name].add(row)
        for one in sorted(self.decisions, key=lambda one: bool(one.cells["image"])):
            self.add(one)

    def add(self, one: Decision) -> None:
        """Lines with no image add or rename a value. They must all come first."""
        image, name, value, was = (one.cells[key] for key in ("image", "column", "value", "was"))
        try:
            column = self.matrix.find(name) if name else None
            if column and not image and was:
                column.rename(was, value)
            elif column and not image:
                column.new_code(value)
            elif (row := self.images.find(one)) is None:
                raise Stale("no such file")
            else:
                self._decide(row, column, one)
        except Stale as reason:
            self._audit.add("stale_correction", str(reason), image, one.place)
        except UserError as error:
            raise error.replace(key=one.place) from None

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
            if all(s.cells["value"] for s in standing) and row not in self.corrected.left_out:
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


def read_curated(
    params: DataParams, folder: Path | None, audit: Audit
) -> tuple[Listing, Corrected, np.ndarray]:
    """The listing, its labels after all of curation/, and each entry's pin."""
    listing, labelling = read_listing(params, audit)
    if not folder or not listing.entries:
        return listing, Corrected(labelling, {}, 0), np.full(len(listing.entries), OPEN, np.int32)
    curated, entries = Curated(listing, labelling, params, folder, audit), listing.entries
    if len(curated.left_out) == len(entries):
        raise UserError(f"{CORRECTIONS} leaves every image out. Delete some of its lines.")
    if not curated.decisions:
        return listing, curated.corrected, curated.pins
    for name, rows in curated.disputed.items():
        for row in sorted(rows):
            said = (
                f"{s.labeller} says '{s.cells['value']}'" for s in curated.standing((row, name))
            )
            audit.flag("disputed_label", entries[row], f"for {name}, {listed(said)}")
    labelling = curated.matrix.labelling()
    known = (labelling.labels != UNKNOWN).any(axis=1)
    spare = np.array([entry.unlabelled for entry in entries]) & ~known
    order = np.argsort(spare, kind="stable")  # a pack's unlabelled images are its last
    places = np.argsort(order).tolist()
    listing.entries = [replace(entries[row], unlabelled=bool(spare[row])) for row in order]
    faults = {places[row]: fault for row, fault in labelling.faults.items()}
    labelling = replace(labelling, labels=labelling.labels[order], faults=faults)
    left_out = {places[row]: place for row, place in curated.left_out.items()}
    print(f"Images with decisions from `oarlock label`: {len({r for r, _ in curated.decided}):,}.")
    return listing, Corrected(labelling, left_out, curated.corrected.count), curated.pins[order]
