"""The scores of one split, as metrics/eval.json and each training epoch give them."""

from .attributes import attribute_scores
from .classes import class_scores
from .columns import column_accuracies, column_key
from .outcome import Outcome

SCORES = ("acc1", "acc5", "ma", "map", "attr_accuracy", "attr_precision", "attr_recall", "attr_f1")
GATED = ("acc1", "ma")  # what slices, ranks and the gate go by


def headline(outcome: Outcome) -> dict[str, float]:
    """Those of SCORES that apply, as percentages."""
    return class_scores(outcome) | attribute_scores(outcome)


def every_score(outcome: Outcome) -> dict[str, float]:
    """The headline, and each column's accuracy under its dotted key."""
    columns = column_accuracies(outcome.columns)
    return headline(outcome) | {column_key(name): score for name, score in columns.items()}
