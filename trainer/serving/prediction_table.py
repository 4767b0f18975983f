"""The table that predict writes and score reads."""

import csv
import io
import json
from collections.abc import Callable
from typing import TextIO

from ..core.files import csv_line, from_cell
from ..core.labels import LabelSpace
from .prediction import Prediction

ATTRIBUTE_PREFIX = "prob:"
CLASS_PREFIX = "class:"


def row_writer(
    file: TextIO, suffix: str, space: LabelSpace, every_class: bool
) -> Callable[[Prediction], object]:
    """A function that adds one prediction to a `.csv` or `.jsonl` file."""
    classes = space.classes if every_class else ()
    names = [attribute.name for attribute in space.attributes]
    columns = [
        *("image", "label", "confidence", "attributes"),
        *(ATTRIBUTE_PREFIX + name for name in space.attribute_names),
        *(CLASS_PREFIX + name for name in classes),
        "decision",
        *(f"{kind}:{name}" for name in names for kind in ("value", "confidence", "decision")),
        "error",
    ]

    def cells(one: Prediction, attributes: object) -> list[object]:
        if one.error:
            return [one.image, *[None] * (len(columns) - 2), one.error]
        by_attribute = one.values, one.confidences, one.decisions
        return [
            *(one.image, one.label, one.confidence, attributes),
            *one.attribute_probabilities.values(),
            *(one.class_probabilities[name] for name in classes),
            one.decision,
            *(kind[name] for name in names for kind in by_attribute),
            None,
        ]

    def json_line(one: Prediction) -> None:
        row = dict(zip(columns, cells(one, one.attributes), strict=True))
        file.write(json.dumps(row, ensure_ascii=False) + "\n")

    if suffix == ".jsonl":
        return json_line
    file.write(csv_line(columns))
    return lambda one: file.write(csv_line(cells(one, _found_cell(one.attributes))))


def _found_cell(names: tuple[str, ...]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerow(names)  # with this ending, a lone \r is quoted
    return text.getvalue().removesuffix("\r\n")


def found_names(cell: object) -> list[str]:
    """The names in a cell of the `attributes` column."""
    if isinstance(cell, list):
        return cell
    return next(csv.reader([from_cell(str(cell or ""))], delimiter=";"))
