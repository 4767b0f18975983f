"""From logits to probabilities, to decisions, to the per-image facts behind every score."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace, Span
from .answers import top_k
from .arrays import row_blocks

if TYPE_CHECKING:
    from .predictions import Predictions

Cuts = np.ndarray | float  # a threshold for each attribute output, or one for all
Scale = Callable[[np.ndarray], np.ndarray]  # gives some rows of logits their temperature


@dataclass(frozen=True)
class EvalPrediction:
    """What was true and what was decided, image by image. Users' metrics receive one."""

    space: LabelSpace
    label: np.ndarray  # [images] the true class, or UNKNOWN
    top: np.ndarray  # [images, 5] the likeliest classes, then UNKNOWN
    truth: np.ndarray  # [images, attribute outputs] of 1, 0 and UNKNOWN
    found: np.ndarray  # [images, attribute outputs] bool
    probability: np.ndarray  # [images, attribute outputs]
    # By column: int8 [images] of 1 for right, 0 for wrong, and UNKNOWN. Empty during training.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    class_probability: np.ndarray | None = None  # [images, classes]; for users' metrics alone

    @property
    def predicted(self) -> np.ndarray:
        """[images]: the likeliest class; UNKNOWN where there are no classes."""
        return self.top[:, 0]

    def take(self, rows: np.ndarray) -> "EvalPrediction":
        """The images at these positions."""
        arrays = (self.label, self.top, self.truth, self.found, self.probability)
        columns = {name: hits[rows] for name, hits in self.columns.items()}
        label, top, truth, found, probability = (array[rows] for array in arrays)
        return EvalPrediction(self.space, label, top, truth, found, probability, columns)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def to_probabilities(space: LabelSpace, logits: np.ndarray) -> np.ndarray:
    """float64 [images, outputs]: a sigmoid for a binary attribute, a softmax for the rest."""
    result = np.empty(logits.shape, np.float64)
    binary = [span.start for span in space.binary]
    result[:, binary] = np.exp(-np.logaddexp(0, -logits[:, binary].astype(np.float64)))
    for span in space.class_spans + space.many_valued:
        outputs = slice(span.start, span.stop)
        result[:, outputs] = np.exp(log_softmax(logits[:, outputs]))
    return result


def find_attributes(space: LabelSpace, probabilities: np.ndarray, thresholds: Cuts) -> np.ndarray:
    """bool [images, attribute outputs]. The likeliest value wins whatever the threshold."""
    offset = len(space.classes)
    found = probabilities[:, offset:] > thresholds
    for span in space.many_valued:
        best = probabilities[:, span.start : span.stop].argmax(axis=1)[:, None]
        found[:, span.start - offset : span.stop - offset] = best == range(span.stop - span.start)
    return found


def apply_thresholds(
    space: LabelSpace, labels: np.ndarray, probabilities: np.ndarray, thresholds: Cuts = 0.5
) -> EvalPrediction:
    classes, probability = np.split(probabilities, [len(space.classes)], axis=1)
    top = np.concatenate([top_k(classes[rows]) for rows in row_blocks(classes)])
    truth = LabelSpace((), space.attributes).attribute_truth(labels)
    found = find_attributes(space, probabilities, thresholds)
    label = labels[:, 0].astype(int)
    return EvalPrediction(space, label, top, truth, found, probability, class_probability=classes)


def outcome_of(predictions: "Predictions") -> EvalPrediction:
    """The outcome on the class and the scored attributes."""
    part, hits = predictions.limited(predictions.scored), {}
    attributes = LabelSpace((), part.space.attributes)
    outcome = apply_thresholds(attributes, part.labels, part.probability, part.thresholds)
    for name, column in part.columns.items():
        labels, said = part.labels[:, column.span.column], part.top[:, 0]
        if column.attribute is not None:
            span = attributes.spans[column.span.column - 1]
            found = outcome.found[:, span.start : span.stop]
            said = found[:, 0] if column.is_binary else found.argmax(axis=1)
        hits[name] = np.where(labels == UNKNOWN, UNKNOWN, said == labels).astype(np.int8)
    return replace(outcome, space=part.space, top=part.top, columns=hits, class_probability=None)


def plain_loss(
    space: LabelSpace, labels: np.ndarray, logits: np.ndarray, scaled: Scale = np.asarray
) -> float:
    """The loss with no smoothing and no weights, so that any two runs can be compared.

    It adds three terms: the class, the binary attributes and the many-valued ones. Each is summed
    over its known cells, and divided by the number of images that have such a cell.
    """
    sums = sum(_losses(space, labels[rows], scaled(logits[rows])) for rows in row_blocks(logits))
    terms = (space.class_spans, space.binary, space.many_valued)
    known = labels != UNKNOWN
    images = [known[:, [span.column for span in spans]].any(axis=1).sum() for spans in terms]
    return float(np.sum(sums / np.maximum(images, 1)))


def _losses(space: LabelSpace, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[3]: each term's sum over its known cells."""

    def softmax_loss(span: Span) -> float:
        rows = labels[:, span.column] != UNKNOWN
        logs = log_softmax(logits[rows, span.start : span.stop])
        return -float(np.take_along_axis(logs, labels[rows, span.column, None], 1).sum())

    truth = labels[:, [span.column for span in space.binary]]
    against = logits[:, [span.start for span in space.binary]] * np.where(truth == 1, -1.0, 1.0)
    binary = np.logaddexp(0, against[truth != UNKNOWN]).sum()
    label, many = (sum(map(softmax_loss, one)) for one in (space.class_spans, space.many_valued))
    return np.array([label, binary, many])
