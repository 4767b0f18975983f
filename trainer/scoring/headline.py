"""The scores of one split, as metrics/eval.json and each training epoch give them."""

from .attributes import attribute_scores
from .classes import class_scores
from .outcome import Outcome

SCORES = ("acc1", "acc5", "ma", "map", "attr_accuracy", "attr_precision", "attr_recall", "attr_f1")


def headline(outcome: Outcome) -> dict[str, float]:
    """Those of SCORES that apply, as percentages."""
    return class_scores(outcome) | attribute_scores(outcome)
