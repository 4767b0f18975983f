"""The scores of one split, as metrics/eval.json and each training epoch give them."""

from collections.abc import Collection

from .attributes import INSTANCE_SCORES, attribute_scores, count
from .classes import class_scores
from .columns import column_accuracies, column_key
from .outcome import Outcome
from .ratios import percent

SCORES = ("acc1", "acc5", "ma", "map", *INSTANCE_SCORES)
GATED = ("acc1", "ma")  # what slices, ranks and the gate go by


def headline(outcome: Outcome) -> dict[str, float]:
    """Those of SCORES that apply, as percentages."""
    return class_scores(outcome) | attribute_scores(outcome)


def every_score(outcome: Outcome, only: Collection[str] | None = None) -> dict[str, float]:
    """The headline, and each column's accuracy under its dotted key; or `only` some of them."""
    if only is not None and set(only) <= set(GATED):  # spares mAP's sorting
        counts, scores = count(outcome), class_scores(outcome)
        if counts.scorable.any():
            scores["ma"] = percent(counts.ma)
    else:
        columns = column_accuracies(outcome.columns)
        scores = headline(outcome) | {column_key(name): score for name, score in columns.items()}
    return {name: score for name, score in scores.items() if only is None or name in only}
