"""From logits to probabilities, to decisions, to the per-image facts behind every score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..core.console import printable
from ..core.labels import UNKNOWN, LabelSpace, Span
from .answers import top_k
from .arrays import percent, row_blocks

if TYPE_CHECKING:
    from .predictions import Predictions

Hits = dict[str, np.ndarray]  # by column: int8 [images] of 1 for right, 0 for wrong, and UNKNOWN


def column_spans(space: LabelSpace, class_column: str) -> dict[str, Span]:
    """By the name that the column has in a metric's key: DVC's diff fails on one with a dot."""
    named = [(class_column, span) for span in space.class_spans]
    for span in space.many_valued + space.binary:
        named.append((space.attributes[span.column - 1].name, span))
    spans: dict[str, Span] = {}
    for name, span in named:
        key = printable(name).replace(".", "_")
        while key in spans:
            key += "_"
        spans[key] = span
    return spans


def column_accuracies(hits: Mapping[str, np.ndarray]) -> dict[str, float]:
    """By column, as percentages. A column with no known label has none."""
    known = {name: one[one != UNKNOWN] for name, one in hits.items()}
    return {name: percent(one.mean()) for name, one in known.items() if len(one)}


def column_key(name: str) -> str:
    """As DVC names it, after the split."""
    return f"columns.{name}.acc"


def column_of(key: str) -> str | None:
    """Undo `column_key`. None for the key of another score."""
    name = key.removeprefix("columns.").removesuffix(".acc")
    return name if column_key(name) == key else None


@dataclass(frozen=True)
class EvalPrediction:
    """What was true and what was decided, image by image. Users' metrics receive one."""

    space: LabelSpace
    label: np.ndarray  # [images] the true class, or UNKNOWN
    top: np.ndarray  # [images, 5] the likeliest classes, then UNKNOWN
    truth: np.ndarray  # [images, attribute outputs] of 1, 0 and UNKNOWN
    found: np.ndarray  # [images, attribute outputs] bool
    probability: np.ndarray  # [images, attribute outputs]
    columns: Hits = field(default_factory=dict)  # empty during training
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


def apply_thresholds(
    space: LabelSpace,
    labels: np.ndarray,
    probabilities: np.ndarray,
    thresholds: np.ndarray | float = 0.5,
) -> EvalPrediction:
    classes, probability = np.split(probabilities, [len(space.classes)], axis=1)
    top = np.concatenate([top_k(classes[rows]) for rows in row_blocks(classes)])
    return replace(_outcome(space, labels, top, probability, thresholds), class_probability=classes)


def outcome_of(predictions: "Predictions") -> EvalPrediction:
    """The outcome on the class and the scored attributes."""
    part, hits = predictions.limited(predictions.scored), {}
    outcome = _outcome(part.space, part.labels, part.top, part.probability, part.thresholds)
    for name, span in column_spans(part.space, part.class_column).items():
        label, said = part.labels[:, span.column], part.top[:, 0]
        if span.column:
            start, stop = (end - len(part.space.classes) for end in (span.start, span.stop))
            found, attribute = outcome.found[:, start:stop], part.space.attributes[span.column - 1]
            said = found.argmax(axis=1) if attribute.values else found[:, 0]
        hits[name] = np.where(label == UNKNOWN, UNKNOWN, said == label).astype(np.int8)
    return replace(outcome, columns=hits)


def _outcome(
    space: LabelSpace,
    labels: np.ndarray,
    top: np.ndarray,
    probability: np.ndarray,
    thresholds: np.ndarray | float,
) -> EvalPrediction:
    attributes = LabelSpace((), space.attributes)
    found = find_attributes(attributes, probability, thresholds)
    return EvalPrediction(
        space, labels[:, 0], top, attributes.attribute_truth(labels), found, probability
    )


def plain_loss(
    space: LabelSpace,
    labels: np.ndarray,
    logits: np.ndarray,
    scaled: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> float:
    """The loss with no smoothing and no weights, so that any two runs can be compared.

    It adds three terms: the class, the binary attributes and the many-valued ones. Each is summed
    over its known cells, and divided by the number of images that have such a cell. `scaled` gives
    some rows of logits their temperature.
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
