"""A detector's boxes for the photos that predict was given, and one answer for each track."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from ..core.errors import UserError, listed, nearest
from ..data.images.walk import Tree
from ..inference.manifest import Manifest
from ..ingest.config import BoxParams
from ..ingest.labels.boxed import FoundBox, find_boxes
from .inputs import Entry, Listing
from .job import LOGITS
from .predictor import Sample, decide
from .table import BOX_COLUMNS, CELL_PREFIX, Row, Table


class Detections:
    def __init__(self, file: Path, listing: Listing, kind: str, columns: str | None) -> None:
        try:
            params = BoxParams.model_validate(
                {"format": kind, "columns": columns and columns.split(",")}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{first['msg']}.", key=f"--box-{first['loc'][0]}") from None
        photos = [photo for photo in listing if not photo.error]
        if any(photo.store for photo in photos):
            raise UserError("--boxes needs the photos on a disk. Mount the store, or copy them.")
        root = Path(os.path.commonpath([Path(photo.path).parent for photo in photos]))
        names = {Path(photo.path).relative_to(root).as_posix(): photo.name for photo in photos}
        try:
            found = find_boxes(file, Tree(root, sorted(names)), params)
        except UserError as error:
            key = error.key and error.key.replace("data.box.", "--box-")
            raise error.replace(key=key) from None
        self.by_photo: dict[str, list[FoundBox]] = {}
        for one in found.boxes:
            self.by_photo.setdefault(names[one.file], []).append(one)
        if not found.boxes:
            raise UserError(f"{file} has no usable box in these photos. {listed(found.bad, 3)}")
        self.columns = tuple(dict.fromkeys(name for one in found.boxes for name in one.cells))
        self.notes = [*found.notes, *(f"Left out: {why}" for why in found.bad[:3])]
        self.notes.append(
            f"Boxes: {len(found.boxes):,}, in {len(self.by_photo):,} of {len(photos):,} photos. "
            f"Skipped: {found.skipped:,}. Unusable: {len(found.bad):,}."
        )

    def require(self, column: str) -> None:
        if column not in self.columns:
            hint = nearest(column, self.columns) if self.columns else None
            raise UserError(f"the boxes have no column '{column}'.", key="--pool", hint=hint)

    def placed(self, photos: Iterable[Entry]) -> Iterator[Entry]:
        """The photos that have boxes, with them."""
        for photo in photos:
            if found := self.by_photo.get(photo.name):
                yield photo._replace(boxes=[one.box for one in found])

    def described(self, photo: Entry, rows: list[Row]) -> Iterator[Row]:
        """With the detector's other cells."""
        for row, one in zip(rows, self.by_photo[photo.name], strict=True):
            yield row | {CELL_PREFIX + name: one.cells.get(name) or None for name in self.columns}


@dataclass
class _Group:
    first: Row
    size: int = 0
    rejected: int = 0
    logits: Any = 0.0  # summed, as the embeddings are
    embedding: Any = 0.0


def pooled_rows(rows: Iterable[Row], table: Table, manifest: Manifest) -> Iterator[Row]:
    """A row for each value of `table.pool`, and for each box with none, in order of first sight."""
    groups: dict[str | int, _Group] = {}
    for number, row in enumerate(rows):
        first = {name: row[name] for name in ("image", *BOX_COLUMNS, "error")}
        value = first[table.pool_column] = row[f"{CELL_PREFIX}{table.pool}"]
        group = groups.setdefault(value or number, _Group(first))
        if not row["error"]:
            group.size += 1
            group.logits += np.array(row[LOGITS])
            group.embedding += np.array(row.get("embedding", 0.0))
            group.rejected += any(row[name] == "reject" for name in row if _is_decision(name))
    for group in groups.values():
        row = group.first | {"boxes": group.size}
        yield _answer(group, table, manifest) | row | {"error": None} if group.size else row


def _is_decision(column: str) -> bool:
    return column.partition(":")[0] == "decision"


def _answer(group: _Group, table: Table, manifest: Manifest) -> Row:
    """The thresholds for accepting were fitted on single boxes, so they promise nothing here."""
    space, decisions = manifest.space, manifest.decisions
    probabilities = decisions.pooled(space, group.logits[None], np.array([group.size]))
    plain = replace(decisions, triage=replace(decisions.triage, accept=None))
    distance = np.array([np.inf if 2 * group.rejected > group.size else 0])
    [one] = decide(space, plain, [Sample(None)], probabilities, distance)
    return table.row(replace(one, embedding=np.asarray(group.embedding / group.size, np.float32)))
