"""What a model says of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from ..core.labels import LabelSpace
from ..decisions.rules import Decisions
from ..decisions.triage import DECISIONS
from ..inference.model import Outputs
from ..scoring.answers import answers_of, columns_of
from ..scoring.outcome import find_attributes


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
