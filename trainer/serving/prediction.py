"""What a model says of one image, and the table of those that predict writes and score reads."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TextIO

from ..core.files import csv_line, from_cell
from ..core.labels import LabelSpace
from ..inference.decisions import Decisions
from ..inference.model import Outputs
from ..inference.triage import DECISIONS
from ..metrics.answers import answers_of, columns_of
from ..metrics.eval_prediction import find_attributes

ATTRIBUTE_PREFIX = "prob:"
CLASS_PREFIX = "class:"


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a model says of one image, or, in `error`, why the image could not be read."""

    image: str | None  # the path as given; None for bytes or an array
    label: str | None = None  # the likeliest class; None where the model has no classes
    confidence: float | None = None  # that class's probability
    attributes: tuple[str, ...] = ()  # those found, such as `hat` or `colour=Red`
    class_probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    attribute_probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    error: str | None = None
    values: dict[str, str] = field(default_factory=dict, repr=False)  # by attribute
    confidences: dict[str, float] = field(default_factory=dict, repr=False)  # of those values
    decision: str | None = None  # for the class: accept, review, reject, or None with no threshold
    decisions: dict[str, str | None] = field(default_factory=dict, repr=False)  # by attribute


def decide(
    space: LabelSpace, decisions: Decisions, names: Sequence[str | None], outputs: Outputs
) -> list[Prediction]:
    """One prediction for each image, by the rules that evaluate scores."""
    probabilities = decisions.finished(space, outputs.probabilities)
    found = find_attributes(space, probabilities, decisions.thresholds)
    answers = answers_of(space, probabilities, decisions.thresholds)
    decided = decisions.triage(answers, outputs.distances)
    columns, count, predictions = columns_of(space), len(space.classes), []
    for i, (name, row) in enumerate(zip(names, probabilities.tolist(), strict=True)):
        values: dict[Any, str] = {}  # by attribute, with the class under None
        confidences: dict[Any, float] = {}
        words: dict[Any, str | None] = {}
        for column in columns:
            cell = i, column.span.column
            values[column.attribute] = column.values[answers.values[cell]]
            confidences[column.attribute] = float(answers.confidences[cell])
            words[column.attribute] = DECISIONS[decided[cell]]
        predictions.append(
            Prediction(
                image=name,
                label=values.pop(None, None),
                confidence=confidences.pop(None, None),
                decision=words.pop(None, None),
                attributes=tuple(compress(space.attribute_names, found[i])),
                class_probabilities=dict(zip(space.classes, row[:count], strict=True)),
                attribute_probabilities=dict(zip(space.attribute_names, row[count:], strict=True)),
                values=values,
                confidences=confidences,
                decisions=words,
            )
        )
    return predictions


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
