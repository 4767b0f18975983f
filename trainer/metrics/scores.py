"""A split's scores over its known labels: top-k accuracy, attribute metrics, and users' own."""

import math
import reprlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..core.params import MetricConfig
from ..core.plugins import bind_plugin
from .arrays import harmonic_mean, percent, ratio
from .eval_prediction import EvalPrediction, column_accuracies, column_key, column_of

CLASS_COLUMNS = ("class", "support", "predicted", "precision", "recall", "f1")
ATTRIBUTE_COLUMNS = ("attribute", "positives", "negatives", "ma", "precision", "recall", "f1", "ap")
_FORMS = ("", "_strict")
INSTANCE_SCORES = tuple(
    f"attr_{name}{form}" for form in _FORMS for name in ("accuracy", "precision", "recall", "f1")
)
F1_PARTS = {f"attr_f1{form}": (f"attr_precision{form}", f"attr_recall{form}") for form in _FORMS}
SCORES = ("acc1", "acc5", "ma", "map", *INSTANCE_SCORES)
GATED = ("acc1", "ma")  # what slices, ranks and the gate go by
COLUMN_ACC, COLUMN_BASELINE = "column_acc", "column_baseline"  # the means over several columns
MOST_COLUMNS = 100  # that get keys of their own
_COLUMNS_SHOWN = 8


def in_top(outcome: EvalPrediction, k: int) -> np.ndarray:
    """bool [images]: whether the class is known, and among the `k` likeliest."""
    return (outcome.top[:, :k] == outcome.label[:, None]).any(axis=1) & (outcome.label != UNKNOWN)


def class_scores(outcome: EvalPrediction) -> dict[str, float]:
    known = outcome.label != UNKNOWN
    if not outcome.space.classes or not known.any():
        return {}
    tops = (1, 5) if len(outcome.space.classes) > 5 else (1,)
    return {f"acc{k}": percent(in_top(outcome, k)[known].mean()) for k in tops}


def confusion(outcome: EvalPrediction) -> dict[tuple[int, int], int]:
    """The images in each non-empty (true, predicted) cell."""
    known = outcome.label != UNKNOWN
    pairs = zip(outcome.label[known].tolist(), outcome.predicted[known].tolist(), strict=True)
    return dict(sorted(Counter(pairs).items()))


def class_table(outcome: EvalPrediction) -> list[dict[str, Any]]:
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


@dataclass(frozen=True)
class Counts:
    """The four cells of each attribute's confusion matrix, as [attribute outputs]."""

    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    @property
    def scorable(self) -> np.ndarray:
        """An attribute needs a positive and a negative to have an mA."""
        return (self.tp + self.fn > 0) & (self.tn + self.fp > 0)

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def balanced_accuracy(self) -> np.ndarray:
        return (self.recall + ratio(self.tn, self.tn + self.fp)) / 2

    @property
    def ma(self) -> np.ndarray:
        """The mean over the scorable attributes."""
        return ratio((self.balanced_accuracy * self.scorable).sum(-1), self.scorable.sum(-1))


def cell_kinds(outcome: EvalPrediction) -> Iterator[np.ndarray]:
    """Four of bool [images, attribute outputs]: whether a cell is a TP, an FN, an FP or a TN."""
    for truth in (1, 0):
        for found in (True, False):
            yield (outcome.truth == truth) & (outcome.found == found)


def count(outcome: EvalPrediction) -> Counts:
    return Counts(*(kind.sum(axis=0) for kind in cell_kinds(outcome)))


def image_scores(outcome: EvalPrediction) -> dict[str, np.ndarray]:
    """Each image's accuracy, precision and recall, by key. One with no known cell has 0.

    An image with no attribute, in which none is found, is right. The `_strict` scores give it 0,
    as the literature's code does.
    """
    tp, fn, fp, tn = (kind.sum(axis=1) for kind in cell_kinds(outcome))
    divisors = {"attr_accuracy": tp + fn + fp, "attr_precision": tp + fp, "attr_recall": tp + fn}
    strict = {name: ratio(tp, divisor) for name, divisor in divisors.items()}
    rightly_empty = (tp + fn + fp == 0) & (tn > 0)
    plain = {name: each + rightly_empty for name, each in strict.items()}
    return plain | {f"{name}_strict": each for name, each in strict.items()}


def precision_recall(truth: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One attribute's precision and recall at each distinct probability, highest first."""
    known = truth != UNKNOWN
    order = np.argsort(-probability[known], kind="stable")
    ends = np.flatnonzero(np.diff(probability[known][order], append=-np.inf))
    hits = np.cumsum(truth[known][order], dtype=np.int64)[ends]
    return hits / (ends + 1), ratio(hits, (truth == 1).sum())


def average_precision(outcome: EvalPrediction, attribute: int) -> float:
    columns = outcome.truth[:, attribute], outcome.probability[:, attribute]
    precision, recall = precision_recall(*columns)
    return float(np.sum(precision * np.diff(recall, prepend=0)))


def attribute_scores(outcome: EvalPrediction) -> dict[str, float]:
    labelled = (outcome.truth != UNKNOWN).any(axis=1)
    if not labelled.any():
        return {}
    counts, scores = count(outcome), {}
    if counts.scorable.any():
        precisions = [average_precision(outcome, int(i)) for i in np.flatnonzero(counts.scorable)]
        scores = {"ma": percent(counts.ma), "map": percent(np.mean(precisions))}
    means = {name: each[labelled].mean() for name, each in image_scores(outcome).items()}
    means |= {key: harmonic_mean(means[p], means[r]) for key, (p, r) in F1_PARTS.items()}
    return scores | {name: percent(means[name]) for name in INSTANCE_SCORES}


def averages(outcome: EvalPrediction) -> dict[str, float]:
    """Precision, recall and F1 over all cells (O), and averaged over attributes (C).

    The C scores leave out an attribute that has no positive.
    """
    each = count(outcome)
    present = each.tp + each.fn > 0
    if not present.any():
        return {}
    pooled = Counts(each.tp.sum(), each.fn.sum(), each.fp.sum(), each.tn.sum())
    pairs = {
        "O": (pooled.precision, pooled.recall),
        "C": (each.precision[present].mean(), each.recall[present].mean()),
    }
    return {
        kind + name: percent(value)
        for kind, (p, r) in pairs.items()
        for name, value in (("P", p), ("R", r), ("F1", harmonic_mean(p, r)))
    }


def unscorable(outcome: EvalPrediction) -> list[str]:
    """The attributes that `ma` and `map` leave out."""
    pairs = zip(outcome.space.attribute_names, count(outcome).scorable, strict=True)
    return [name for name, scorable in pairs if not scorable]


def attribute_table(outcome: EvalPrediction) -> list[dict[str, Any]]:
    """A row of ATTRIBUTE_COLUMNS for each attribute. A score that does not exist is None."""
    counts = count(outcome)
    positives, negatives = counts.tp + counts.fn, counts.tn + counts.fp
    scorable, balanced = counts.scorable, counts.balanced_accuracy
    precision, recall = counts.precision, counts.recall
    f1 = harmonic_mean(precision, recall)
    return [
        {
            "attribute": name,
            "positives": int(positives[i]),
            "negatives": int(negatives[i]),
            "ma": percent(balanced[i]) if scorable[i] else None,
            "precision": percent(precision[i]),
            "recall": percent(recall[i]) if positives[i] else None,
            "f1": percent(f1[i]) if positives[i] else None,
            "ap": percent(average_precision(outcome, i)) if scorable[i] else None,
        }
        for i, name in enumerate(outcome.space.attribute_names)
    ]


def headline(outcome: EvalPrediction) -> dict[str, float]:
    """Those of SCORES that apply, as percentages."""
    return class_scores(outcome) | attribute_scores(outcome)


def worth_showing(keys: Collection[str]) -> list[str]:
    """Of a split's dotted keys: not `n`, baselines or pooled scores.

    Nor the columns, where they are many, or only repeat acc1.
    """
    columns = [key for key in keys if column_of(key)]
    left_out = {"n", COLUMN_BASELINE, *(key.removesuffix("acc") + "baseline" for key in columns)}
    if len(columns) > _COLUMNS_SHOWN or ("acc1" in keys and len(columns) == 1):
        left_out.update(columns)
    return [key for key in keys if key not in left_out and not key.startswith("pooled.")]


def every_score(outcome: EvalPrediction, only: Collection[str] | None = None) -> dict[str, float]:
    """The headline, and each column's accuracy under its dotted key; or `only` some of them."""
    if only is not None and set(only) <= set(GATED):  # spares mAP's sorting
        counts, scores = count(outcome), class_scores(outcome)
        if counts.scorable.any():
            scores["ma"] = percent(counts.ma)
    else:
        scores, columns = headline(outcome), column_accuracies(outcome.columns)
        if len(columns) > 1:
            scores[COLUMN_ACC] = percent(np.mean(list(columns.values())) / 100)
        if len(columns) <= MOST_COLUMNS:
            scores |= {column_key(name): score for name, score in columns.items()}
    return {name: score for name, score in scores.items() if only is None or name in only}


class CustomMetrics:
    def __init__(self, parts: Mapping[str, MetricConfig], key: str) -> None:
        """`key` is the param that holds them, for messages."""
        self._key, self._parts = key, parts
        for name in parts:
            # DVC's diff fails on a metric with a dot in its name.
            if name in ("n", "loss", "auto", *SCORES) or not name.isidentifier():
                fault = f"'{name}' is taken, or is not only letters, digits and _."
                raise UserError(fault, key=key)
        self._callables = {
            name: bind_plugin(part.type, part.args, f"{key}.{name}", "outcome")
            for name, part in parts.items()
        }

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __call__(self, outcome: EvalPrediction) -> dict[str, float]:
        scores = {}
        for name, part in self._parts.items():
            given = self._callables[name](outcome)
            try:
                score = float(given)
            except (TypeError, ValueError):
                score = math.nan
            if not math.isfinite(score):
                fault = f"{part.type} gave {reprlib.repr(given)}, and must give one finite number."
                raise UserError(fault, key=f"{self._key}.{name}")
            scores[name] = round(score, 4)
        return scores
