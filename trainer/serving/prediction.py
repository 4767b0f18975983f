"""What a model says of one image. No Paddle."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from ..core.labels import LabelSpace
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


def decide(
    space: LabelSpace, names: list[str | None], probabilities: np.ndarray, thresholds: np.ndarray
) -> list[Prediction]:
    """One prediction for each row of [images, outputs], by the rules that evaluate scores."""
    found = find_attributes(space, probabilities, thresholds)
    predictions, count = [], len(space.classes)
    for name, row, flags in zip(names, probabilities.tolist(), found, strict=True):
        classes = dict(zip(space.classes, row[:count], strict=True))
        predictions.append(
            Prediction(
                image=name,
                label=max(classes, key=classes.__getitem__, default=None),
                confidence=max(classes.values(), default=None),
                attributes=tuple(compress(space.attribute_names, flags)),
                class_probabilities=classes,
                attribute_probabilities=dict(zip(space.attribute_names, row[count:], strict=True)),
            )
        )
    return predictions
