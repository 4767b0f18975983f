"""The table of predictions: its columns, and its rows as CSV, JSON Lines or Parquet."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TextIO

from ..core.files import csv_line, from_cell
from ..core.labels import LabelSpace
from .predictor import Prediction

ATTRIBUTE_PREFIX = "prob:"
CLASS_PREFIX = "class:"
BOX_COLUMNS = ("x0", "y0", "x1", "y1")
Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    space: LabelSpace
    all_classes: bool = False
    boxes: bool = False
    embeddings: bool = False

    @cached_property
    def columns(self) -> list[str]:
        kinds = ("value", "confidence", "decision")
        return [
            "image",
            *(BOX_COLUMNS if self.boxes else ()),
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
        cells: Row = {
            "image": one.image,
            "label": one.label,
            "confidence": one.confidence,
            "attributes": None if one.error else list(one.attributes),
            "decision": one.decision,
            "error": one.error,
        }
        cells.update(zip(BOX_COLUMNS, one.box or (), strict=False))
        if self.embeddings and one.embedding is not None:
            cells["embedding"] = one.embedding.tolist()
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

    def writer(self, file: TextIO, suffix: str) -> Callable[[Row], object]:
        """A function that adds one row to a `.csv` or `.jsonl` file."""
        if suffix == ".jsonl":
            return lambda row: file.write(json.dumps(row, ensure_ascii=False) + "\n")
        file.write(csv_line(self.columns))
        return lambda row: file.write(csv_line(map(_csv_cell, row.values())))


def _csv_cell(value: object) -> object:
    if not isinstance(value, list):
        return value
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerow(value)  # with this ending, a lone \r is quoted
    return text.getvalue().removesuffix("\r\n")


def found_names(cell: object) -> list[str]:
    """The names in a cell of the `attributes` column."""
    if isinstance(cell, list):
        return cell
    return next(csv.reader([from_cell(str(cell or ""))], delimiter=";"))
