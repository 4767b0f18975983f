"""Each class's and attribute's precision and recall, at the probabilities where recall rises."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.labels import UNKNOWN
from ..scoring.attributes import count, precision_recall
from ..scoring.outcome import Outcome
from ..scoring.predictions import PredictionsFile


@dataclass(frozen=True)
class Curve:
    name: str
    positives: int
    precision: np.ndarray
    recall: np.ndarray

    @property
    def ap(self) -> float:
        return 100 * float(np.sum(self.precision * np.diff(self.recall, prepend=0)))


def attribute_curves(outcome: Outcome) -> Iterator[Curve]:
    counts = count(outcome)
    for i in np.flatnonzero(counts.scorable):
        precision, recall = precision_recall(outcome.truth[:, i], outcome.probability[:, i])
        rises, name = np.diff(recall, prepend=0) > 0, outcome.space.attribute_names[i]
        yield Curve(name, counts.tp[i] + counts.fn[i], precision[rises], recall[rises])


def class_curves(outcome: Outcome, file: PredictionsFile) -> Iterator[Curve]:
    """One against the rest. It reads the file twice, so as never to hold [images, classes]."""
    label = outcome.label[outcome.label != UNKNOWN]
    classes, positives = np.unique(label, return_counts=True)
    if len(classes) < 2:
        return
    own = np.concatenate(
        [block[np.arange(len(true)), true] for true, block in _known(outcome, file)]
    )
    steps = np.split(own[np.lexsort((own, label))], np.cumsum(positives)[:-1])
    below = np.zeros(len(label), int)  # for each of the steps, the images under it
    for _, block in _known(outcome, file):
        columns = np.sort(block.T[classes])
        below += np.concatenate(list(map(np.ndarray.searchsorted, columns, steps)))
    found = np.split(len(label) - below, np.cumsum(positives)[:-1])
    for i, size, rising, reached in zip(classes, positives, steps, found, strict=True):
        first = np.unique(rising, return_index=True)[1][::-1]
        hits = size - first
        yield Curve(outcome.space.classes[i], size, hits / reached[first], hits / size)


def _known(outcome: Outcome, file: PredictionsFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The class and the probabilities of the images that have a class, a few at a time."""
    start = 0
    for block in file.blocks("probabilities"):
        label = outcome.label[start : start + len(block)]
        yield label[label != UNKNOWN], block[label != UNKNOWN]
        start += len(block)
