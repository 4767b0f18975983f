"""Scores of the class. Images whose class is unknown count nowhere."""

from collections import Counter
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from .outcome import Outcome
from .ratios import harmonic_mean, percent, ratio

CLASS_COLUMNS = ("class", "support", "predicted", "precision", "recall", "f1")


def in_top(outcome: Outcome, k: int) -> np.ndarray:
    """bool [images]: whether the class is known, and among the `k` likeliest."""
    return (outcome.top[:, :k] == outcome.label[:, None]).any(axis=1) & (outcome.label != UNKNOWN)


def class_scores(outcome: Outcome) -> dict[str, float]:
    known = outcome.label != UNKNOWN
    if not outcome.space.classes or not known.any():
        return {}
    tops = (1, 5) if len(outcome.space.classes) > 5 else (1,)
    return {f"acc{k}": percent(in_top(outcome, k)[known].mean()) for k in tops}


def confusion(outcome: Outcome) -> dict[tuple[int, int], int]:
    """The images in each non-empty (true, predicted) cell."""
    known = outcome.label != UNKNOWN
    pairs = zip(outcome.label[known].tolist(), outcome.predicted[known].tolist(), strict=True)
    return dict(sorted(Counter(pairs).items()))


def class_table(outcome: Outcome) -> list[dict[str, Any]]:
    """A row of CLASS_COLUMNS for each class. One with no image has no recall and no F1."""
    known = outcome.label != UNKNOWN
    label, predicted = outcome.label[known], outcome.predicted[known]
    support, chosen, hits = (
        np.bincount(values, minlength=len(outcome.space.classes))
        for values in (label, predicted, label[label == predicted])
    )
    precision, recall = ratio(hits, chosen), ratio(hits, support)
    f1 = harmonic_mean(precision, recall)
    return [
        {
            "class": name,
            "support": int(support[i]),
            "predicted": int(chosen[i]),
            "precision": percent(precision[i]),
            "recall": percent(recall[i]) if support[i] else None,
            "f1": percent(f1[i]) if support[i] else None,
        }
        for i, name in enumerate(outcome.space.classes)
    ]
