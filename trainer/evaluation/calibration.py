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
    for term, spans in terms(part.space).items():
        stated, came_true = [], []
        for span in spans:
            known = part.labels[:, span.column] != UNKNOWN
            label = part.labels[known, span.column]
            probability = part.probabilities[known, span.start : span.stop]
            stated.append(probability.max(axis=1))
            came_true.append(label == (1 if term == "binary" else probability.argmax(axis=1)))
        if sum(map(len, stated)):
            result[term] = reliability(np.concatenate(stated), np.concatenate(came_true))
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
