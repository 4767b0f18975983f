"""The public `oarlock.Predictor`, its predictions, and the table of them that predict writes."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby, islice
from pathlib import Path
from typing import Any, TextIO, get_args

import numpy as np

from ..core.errors import UserError
from ..core.files import csv_line, from_cell
from ..core.labels import LabelSpace
from ..core.process import core_count, ordered_map
from ..data.images.decode import BadImage
from ..inference.decisions import Decisions, binary_outputs
from ..inference.load import load_model
from ..inference.manifest import release_of
from ..inference.model import Outputs, Source
from ..inference.triage import DECISIONS
from ..metrics.answers import answers_of, columns_of
from ..metrics.eval_prediction import find_attributes
from ..runtime.config import DeviceName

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


_Read = tuple[str | None, np.ndarray] | Prediction  # a name and pixels, or the error


class Predictor:
    """Labels images with a model folder, such as `artifacts/release`, or with an export.

    An image is a path, a file's bytes, or a uint8 RGB array of [height, width, 3].
    """

    _fast_layers = True

    def __init__(
        self, model: str | os.PathLike[str], *, device: DeviceName = "auto", batch_size: int = 32
    ) -> None:
        if device not in get_args(DeviceName):
            raise UserError(f"device is {device!r}; expected 'auto', 'cpu' or 'gpu'.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UserError(f"batch_size is {batch_size!r}; expected a whole number from 1.")
        self._model = load_model(release_of(Path(model)), device, fast_layers=self._fast_layers)
        self.manifest, self._batch_size = self._model.manifest, batch_size

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.space.classes

    @property
    def attributes(self) -> tuple[str, ...]:
        """Each binary attribute, and each value of the others, as in `colour=Red`."""
        return tuple(self.manifest.space.attribute_names)

    @property
    def thresholds(self) -> dict[str, float]:
        """A binary attribute is found above this probability."""
        positions = binary_outputs(self.manifest.space)
        thresholds = self.manifest.decisions.thresholds
        return {name: float(thresholds[i]) for name, i in positions.items()}

    def predict(self, image: Source) -> Prediction:
        """One image's prediction. An unreadable image raises UserError."""
        return self._run([(_name(image), self._model.preprocess(image))])[0]

    def predict_many(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """A prediction for each image, in order and as they come. Unreadable ones have `error`."""
        if isinstance(images, str | os.PathLike | bytes):
            raise TypeError("predict_many takes a list of images. For one image, call predict.")
        # A camera loop often refills one array, while a thread here has yet to read it.
        owned = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return self._stream(ordered_map(self._read, owned, min(8, core_count()), self._batch_size))

    def _read(self, image: Source) -> _Read:
        try:
            return _name(image), self._model.preprocess(image)
        except BadImage as error:
            return Prediction(image=_name(image), error=error.reason)

    def _stream(self, read: Iterator[_Read]) -> Iterator[Prediction]:
        while batch := list(islice(read, self._batch_size)):
            readable = [item for item in batch if isinstance(item, tuple)]
            made = iter(self._run(readable) if readable else ())
            yield from (next(made) if isinstance(item, tuple) else item for item in batch)

    def _run(self, batch: list[tuple[str | None, np.ndarray]]) -> list[Prediction]:
        names, images = zip(*batch, strict=True)
        # Only a graph that resizes is given several shapes, and it takes one at a time.
        parts = [self._model.outputs(np.stack(list(same))) for _, same in groupby(images, np.shape)]
        return decide(self.manifest.space, self.manifest.decisions, names, Outputs.joined(parts))


class OneImagePredictor(Predictor):
    """The fast layers take longer to set up and check than they save on one image."""

    _fast_layers = False


def _name(image: Source) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
