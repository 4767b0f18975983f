"""From logits to probabilities, to decisions, to the per-image facts behind every score."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace
from .columns import Hits, column_hits

if TYPE_CHECKING:  # training has no use for pyarrow
    from .predictions import Predictions


@dataclass(frozen=True)
class Outcome:
    """What was true and what was decided, image by image. Users' metrics receive one."""

    space: LabelSpace
    label: np.ndarray  # [images] the true class, or UNKNOWN
    predicted: np.ndarray  # [images] the likeliest class; UNKNOWN where there are no classes
    class_probability: np.ndarray  # [images, classes]
    truth: np.ndarray  # [images, attribute outputs] of 1, 0 and UNKNOWN
    found: np.ndarray  # [images, attribute outputs] bool
    probability: np.ndarray  # [images, attribute outputs]
    columns: Hits = field(default_factory=dict)  # empty during training

    def take(self, rows: np.ndarray) -> "Outcome":
        """The images at these positions."""
        arrays = ("label", "predicted", "class_probability", "truth", "found", "probability")
        taken = {name: getattr(self, name)[rows] for name in arrays}
        return replace(self, columns={k: v[rows] for k, v in self.columns.items()}, **taken)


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


def find_attributes(
    space: LabelSpace, probabilities: np.ndarray, thresholds: np.ndarray | float
) -> np.ndarray:
    """bool [images, attribute outputs]. The likeliest value wins whatever the threshold."""
    offset = len(space.classes)
    found = probabilities[:, offset:] > thresholds
    for span in space.many_valued:
        best = probabilities[:, span.start : span.stop].argmax(axis=1)[:, None]
        found[:, span.start - offset : span.stop - offset] = best == range(span.stop - span.start)
    return found


def judge(
    space: LabelSpace,
    labels: np.ndarray,
    probabilities: np.ndarray,
    thresholds: np.ndarray | float = 0.5,
) -> Outcome:
    classes, attributes = np.split(probabilities, [len(space.classes)], axis=1)
    return Outcome(
        space=space,
        label=labels[:, 0],
        predicted=classes.argmax(axis=1) if space.classes else np.full(len(labels), UNKNOWN),
        class_probability=classes,
        truth=space.attribute_truth(labels),
        found=find_attributes(space, probabilities, thresholds),
        probability=attributes,
    )


def outcome_of(predictions: "Predictions") -> Outcome:
    """The outcome on the class and the scored attributes."""
    part = predictions.limited(predictions.scored)
    outcome = judge(part.space, part.labels, part.probabilities, part.thresholds)
    hits = column_hits(part.space, part.class_column, part.labels, part.probabilities)
    return replace(outcome, columns=hits)


def plain_loss(space: LabelSpace, labels: np.ndarray, logits: np.ndarray) -> float:
    """The loss with no smoothing and no weights, so that any two runs can be compared.

    It adds three terms: the class, the binary attributes and the many-valued ones. Each is summed
    over its known cells, and divided by the number of images that have such a cell.
    """
    total = 0.0
    for spans in (space.class_spans, space.binary, space.many_valued):
        summed = 0.0
        for span in spans:
            rows = labels[:, span.column] != UNKNOWN
            scores = logits[rows, span.start : span.stop]
            if spans is space.binary:  # a sigmoid is a softmax against a logit of 0
                scores = np.concatenate([np.zeros_like(scores), scores], axis=1)
            picked = np.take_along_axis(log_softmax(scores), labels[rows, span.column, None], 1)
            summed -= picked.sum()
        images = (labels[:, [span.column for span in spans]] != UNKNOWN).any(axis=1).sum()
        total += summed / max(images, 1)
    return float(total)
