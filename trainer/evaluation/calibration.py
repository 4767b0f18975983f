"""Whether a probability of 80% comes true 80% of the time."""

from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from ..decisions.rules import terms
from ..scoring.predictions import Predictions
from ..scoring.ratios import percent

BINS = 15


def calibration(predictions: Predictions) -> dict[str, dict[str, Any]]:
    """`reliability` for each kind of output that has a known label, pooled over its cells.

    A softmax is judged on its likeliest value, and a binary attribute on its probability.
    """
    part, result = predictions.limited(predictions.scored), {}
    answers, offset = part.answers, len(part.space.classes)
    for term, spans in terms(part.space).items():
        columns = [span.column for span in spans]
        labels = part.labels.T[columns]
        stated, came_true = answers.confidences.T[columns], answers.values.T[columns] == labels
        if term == "binary":
            stated = part.brief.attributes.T[[span.start - offset for span in spans]]
            came_true = labels == 1
        if (known := labels != UNKNOWN).any():
            result[term] = reliability(stated[known], came_true[known])
    return result


def reliability(stated: np.ndarray, came_true: np.ndarray) -> dict[str, Any]:
    """The expected calibration error over equal bins, and the bins that are not empty."""
    bins = np.clip(np.ceil(stated * BINS).astype(int) - 1, 0, BINS - 1)
    cells, said, seen = (np.bincount(bins, weights, BINS) for weights in (None, stated, came_true))
    return {
        "ece": percent(np.abs(said - seen).sum() / len(stated)),
        "bins": [
            {"cells": int(n), "stated": percent(said[i] / n), "observed": percent(seen[i] / n)}
            for i, n in enumerate(cells)
            if n
        ],
    }
