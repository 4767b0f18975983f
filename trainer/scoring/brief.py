"""All that the scores need of a model's probabilities. Its size does not grow with the classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace

TOP = 5  # the k of the widest top-k accuracy


@dataclass(frozen=True)
class Brief:
    top: np.ndarray  # [images, TOP] the likeliest classes, then UNKNOWN; ties go to the earlier
    confidence: np.ndarray  # [images] the likeliest class's probability
    attributes: np.ndarray  # [images, attribute outputs] their probabilities

    @staticmethod
    def of(space: LabelSpace, blocks: Iterable[np.ndarray]) -> "Brief":
        """From one or more blocks of rows of [images, outputs]."""
        parts = [_of_block(len(space.classes), block) for block in blocks]
        return Brief(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Brief":
        return Brief(self.top[rows], self.confidence[rows], self.attributes[rows])


def _of_block(classes: int, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    left, images = block[:, :classes].astype(np.float64), np.arange(len(block))
    top, confidence = np.full((len(block), TOP), UNKNOWN), left.max(axis=1, initial=0)
    for place in range(min(TOP, classes)):
        top[:, place] = left.argmax(axis=1)
        left[images, top[:, place]] = -np.inf
    return top, confidence, block[:, classes:].copy()
