"""The table of predictions: its columns, and its rows as CSV, JSON Lines or Parquet."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ..core.errors import UserError
from ..core.files import atomic_file, csv_line, from_cell, scratch_folder
from ..core.labels import LabelSpace
from .inputs import is_uri, open_store, shown
from .predictor import Prediction

ATTRIBUTE_PREFIX = "prob:"
CLASS_PREFIX = "class:"
SUFFIXES = (".csv", ".jsonl", ".parquet")
CELL_PREFIX = "box:"
_CELLS_A_GROUP = 100_000  # of a Parquet row group, which is held in memory
BOX_COLUMNS = ("x0", "y0", "x1", "y1")
Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    space: LabelSpace
    all_classes: bool = False
    boxes: bool = False
    embeddings: bool = False
    cells: tuple[str, ...] = ()  # the detector's other columns
    pool: str | None = None  # one of them, for a table with a row for each of its values

    @property
    def pool_column(self) -> str:
        is_taken = self.pool in ("boxes", *replace(self, pool=None).columns)
        return f"{CELL_PREFIX if is_taken else ''}{self.pool}"

    @cached_property
    def columns(self) -> list[str]:
        kinds = ("value", "confidence", "decision")
        return [
            *((self.pool_column, "boxes") if self.pool else ()),
            "image",
            *(BOX_COLUMNS if self.boxes else ()),
            *(CELL_PREFIX + name for name in self.cells if not self.pool),
            *("label", "confidence", "attributes"),
            *(ATTRIBUTE_PREFIX + name for name in self.space.attribute_names),
            *(CLASS_PREFIX + name for name in self.space.classes if self.all_classes),
            "decision",
            *(f"{kind}:{one.name}" for one in self.space.attributes for kind in kinds),
            *(["embedding"] if self.embeddings else ()),
            "error",
        ]

    def row(self, one: Prediction) -> Row:
        """With every column, in values that JSON can hold."""
        cells: Row = dict(zip(BOX_COLUMNS, one.box or (), strict=False))
        for name in ("image", "label", "confidence", "decision", "error"):
            cells[name] = getattr(one, name)
        cells["attributes"] = None if one.error else list(one.attributes)
        if self.embeddings and one.embedding is not None:
            # With the few digits that a float32 needs.
            cells["embedding"] = list(map(float, one.embedding.astype(str)))
        by_prefix: dict[str, Row] = {
            ATTRIBUTE_PREFIX: one.attribute_probabilities,
            CLASS_PREFIX: one.class_probabilities if self.all_classes else {},
            "value:": one.values,
            "confidence:": one.confidences,
            "decision:": one.decisions,
        }
        for prefix, values in by_prefix.items():
            cells.update((prefix + name, value) for name, value in values.items())
        return {column: cells.get(column) for column in self.columns}

    def write(self, rows: Iterable[Row], file: BinaryIO, suffix: str) -> None:
        """As they come. `suffix` is one of SUFFIXES."""
        cells = ({column: row.get(column) for column in self.columns} for row in rows)
        if suffix == ".parquet":
            schema = pa.schema([(column, _arrow_type(column)) for column in self.columns])
            size = max(64, _CELLS_A_GROUP // (len(self.columns) + 256 * self.embeddings))
            named = (row | {"image": encodable(str(row["image"]))} for row in cells)
            with pq.ParquetWriter(file, schema) as writer:
                while group := list(islice(named, size)):
                    writer.write_table(pa.Table.from_pylist(group, schema))
            return
        lines: Iterable[str] = (json.dumps(row, ensure_ascii=False) + "\n" for row in cells)
        if suffix == ".csv":
            lines = map(csv_line, chain([self.columns], map(_csv_cells, cells)))
        file.writelines(encodable(line).encode() for line in lines)


@contextmanager
def created(out: str) -> Iterator[BinaryIO]:
    """A file on a disk or in a store, which appears only if the block succeeds."""
    store, path = open_store(out) if is_uri(out) else (fs.LocalFileSystem(), out)
    if isinstance(store, fs.LocalFileSystem):
        with atomic_file(Path(path)) as draft, draft.open("wb") as file:
            yield file
        return
    with scratch_folder(Path()) as scratch:
        with (scratch / "table").open("wb") as file:
            yield file
        try:
            fs.copy_files(str((scratch / "table").absolute()), path, destination_filesystem=store)
        except OSError as error:
            hint = "The answers are kept: run it again to upload them."
            raise UserError(f"{error}.", key=shown(out), hint=hint) from None


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def _arrow_type(column: str) -> pa.DataType:
    if column in (*BOX_COLUMNS, "boxes"):
        return pa.int64()
    if column == "confidence" or column.startswith((ATTRIBUTE_PREFIX, CLASS_PREFIX, "confidence:")):
        return pa.float64()
    lists = {"attributes": pa.list_(pa.string()), "embedding": pa.list_(pa.float32())}
    return lists.get(column, pa.string())


def _csv_cells(row: Row) -> Iterable[object]:
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerow(row["attributes"] or ())  # CRLF has a lone CR quoted
    return (row | {"attributes": text.getvalue().removesuffix("\r\n")}).values()


def found_names(cell: object) -> list[str]:
    """The names in a cell of the `attributes` column."""
    if isinstance(cell, list):
        return cell
    return next(csv.reader([from_cell(str(cell or ""))], delimiter=";"))
