"""A split's scores over its known labels: top-k accuracy, attribute metrics, and users' own."""

import math
import reprlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..core.params import MetricConfig
from ..core.plugins import bind_plugin
from .arrays import harmonic_mean, percent, ratio
from .eval_prediction import EvalPrediction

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

# Hits and cases, both [rates, images]. A score is the mean over the rates of hits / cases.
Rates = tuple[np.ndarray, np.ndarray]
Only = Collection[str] | None  # the scores that are wanted; None for all


class Counts(NamedTuple):
    """The four cells of a confusion matrix, for each attribute output or for each class."""

    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    @property
    def scorable(self) -> np.ndarray:
        """An attribute needs a positive and a negative to have an mA."""
        return (self.tp + self.fn > 0) & (self.tn + self.fp > 0)

    @property
    def balanced_accuracy(self) -> np.ndarray:
        return (ratio(self.tp, self.tp + self.fn) + ratio(self.tn, self.tn + self.fp)) / 2

    @property
    def ma(self) -> np.ndarray:
        """The mean over the scorable attributes."""
        return ratio((self.balanced_accuracy * self.scorable).sum(-1), self.scorable.sum(-1))


def count(outcome: EvalPrediction, axis: int = 0) -> Counts:
    """Of each attribute output, or along axis 1 of each image."""
    kinds = [(truth, found) for truth in (1, 0) for found in (True, False)]
    return Counts(*(((outcome.truth == t) & (outcome.found == f)).sum(axis) for t, f in kinds))


def score_rates(outcome: EvalPrediction) -> dict[str, Rates]:
    """Every score that applies, but for mAP and the F1s."""
    found = {name: np.atleast_2d(hits, cases) for name, hits, cases in _rates(outcome)}
    return {name: (hits, cases) for name, (hits, cases) in found.items() if cases.any()}


def _rates(outcome: EvalPrediction) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    classes, known = len(outcome.space.classes), outcome.label != UNKNOWN
    for k in (1, 5) if classes > 5 else (1,) if classes else ():
        yield f"acc{k}", known & (outcome.top[:, :k] == outcome.label[:, None]).any(axis=1), known

    # mA: each attribute's recall on its positives, and then on its negatives.
    scorable, sides = count(outcome).scorable, np.array([[[1]], [[0]]], np.int8)
    cases, hits = (cells.T[scorable] == sides for cells in (outcome.truth, outcome.found))
    hits &= cases
    shape = 2 * scorable.sum(), len(known)
    yield "ma", hits.reshape(shape), cases.reshape(shape)

    # An image with no attribute, in which none is found, is right. The literature's code gives it
    # 0, as the `_strict` scores do.
    tp, fn, fp, tn = count(outcome, axis=1)
    labelled, rightly_empty = tp + fn + fp + tn > 0, (tp + fn + fp == 0) & (tn > 0)
    for name, divisor in (("accuracy", tp + fn + fp), ("precision", tp + fp), ("recall", tp + fn)):
        yield f"attr_{name}", ratio(tp, divisor) + rightly_empty, labelled
        yield f"attr_{name}_strict", ratio(tp, divisor), labelled

    columns = {name: one for name, one in outcome.columns.items() if (one != UNKNOWN).any()}
    if len(columns) > 1:
        cells = np.stack(list(columns.values()))
        yield COLUMN_ACC, cells == 1, cells != UNKNOWN
    if len(columns) <= MOST_COLUMNS:
        for name, one in columns.items():
            yield f"columns.{name}.acc", one == 1, one != UNKNOWN


def column_of(key: str) -> str | None:
    """The NAME of `columns.NAME.acc`. None for the key of another score."""
    name = key.removeprefix("columns.").removesuffix(".acc")
    return name if key == f"columns.{name}.acc" else None


def every_score(outcome: EvalPrediction, only: Only = None) -> dict[str, float]:
    """As percentages: the headline, then the columns' accuracies; or `only` some of them."""
    rates = score_rates(outcome)
    scores = {name: (hits.sum(1) / cases.sum(1)).mean() for name, (hits, cases) in rates.items()}
    for name, (precision, recall) in F1_PARTS.items():
        if precision in scores:
            scores[name] = harmonic_mean(scores[precision], scores[recall])
    if "ma" in scores and (only is None or "map" in only):
        scores["map"] = np.mean([curve.mean() for _, curve in attribute_precisions(outcome)])
    names = [name for name in dict.fromkeys([*SCORES, *scores]) if name in scores]
    return {name: percent(scores[name]) for name in names if only is None or name in only}


def headline(outcome: EvalPrediction) -> dict[str, float]:
    """Those of SCORES that apply, as percentages."""
    return every_score(outcome, SCORES)


def precisions(positives: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """The precision at each positive, the likeliest first. Their mean is the average precision.

    `positives` are their probabilities, sorted. So many known images have `reached` each.
    """
    return np.asarray((len(positives) - positives.searchsorted(positives)) / reached)[::-1]


def attribute_precisions(outcome: EvalPrediction) -> Iterator[tuple[int, np.ndarray]]:
    """Each scorable attribute output's position, and its `precisions`."""
    for i in np.flatnonzero(count(outcome).scorable).tolist():
        truth, probability = outcome.truth[:, i].copy(), outcome.probability[:, i].copy()
        positives, known = np.sort(probability[truth == 1]), np.sort(probability[truth != UNKNOWN])
        yield i, precisions(positives, len(known) - known.searchsorted(positives))


def confusion(outcome: EvalPrediction) -> dict[tuple[int, int], int]:
    """The images in each non-empty (true, predicted) cell."""
    known = outcome.label != UNKNOWN
    pairs = zip(outcome.label[known].tolist(), outcome.predicted[known].tolist(), strict=True)
    return dict(sorted(Counter(pairs).items()))


def class_table(outcome: EvalPrediction) -> list[dict[str, Any]]:
    known = outcome.label != UNKNOWN
    label, predicted = outcome.label[known], outcome.predicted[known]
    support, chosen, hits = (
        np.bincount(values, minlength=len(outcome.space.classes)).tolist()
        for values in (label, predicted, label[label == predicted])
    )
    return [
        {"class": name, "support": support[i], "predicted": chosen[i]}
        | _retrieval(hits[i], support[i], chosen[i])
        for i, name in enumerate(outcome.space.classes)
    ]


def attribute_table(outcome: EvalPrediction) -> list[dict[str, Any]]:
    """A row for each attribute output. One that is not scorable has None for its mA and AP."""
    counts, rows = count(outcome), []
    ap = {i: percent(curve.mean()) for i, curve in attribute_precisions(outcome)}
    balanced, names = counts.balanced_accuracy, outcome.space.attribute_names
    for i, (tp, fn, fp, tn) in enumerate(np.transpose(counts).tolist()):
        row = {"attribute": names[i], "positives": tp + fn, "negatives": tn + fp}
        ma = percent(balanced[i]) if i in ap else None
        rows.append({**row, "ma": ma, **_retrieval(tp, tp + fn, tp + fp), "ap": ap.get(i)})
    return rows


def _retrieval(hits: int, positives: int, found: int) -> dict[str, float | None]:
    """With no positive there is no recall, and no F1."""
    return {
        "precision": percent(hits / max(found, 1)),
        "recall": percent(hits / positives) if positives else None,
        "f1": percent(2 * hits / (positives + found)) if positives else None,
    }


def averages(outcome: EvalPrediction) -> dict[str, float]:
    """Precision, recall and F1 over all cells (O), and averaged over attributes (C).

    The C scores leave out an attribute that has no positive.
    """
    (tp, fn, fp, _), scores = count(outcome), dict[str, Any]()
    if not (present := tp + fn > 0).any():
        return {}
    for kind, cells in (("O", np.sum), ("C", partial(np.compress, present))):
        p, r = (ratio(cells(tp), cells(tp + errors)).mean() for errors in (fp, fn))
        scores |= {f"{kind}P": p, f"{kind}R": r, f"{kind}F1": harmonic_mean(p, r)}
    return {name: percent(value) for name, value in scores.items()}


def unscorable(outcome: EvalPrediction) -> list[str]:
    """The attributes that `ma` and `map` leave out."""
    pairs = zip(outcome.space.attribute_names, count(outcome).scorable, strict=True)
    return [name for name, scorable in pairs if not scorable]


def worth_showing(keys: Collection[str]) -> list[str]:
    """Of a split's dotted keys: not `n`, baselines or pooled scores.

    Nor the columns, where they are many, or only repeat acc1.
    """
    columns = [key for key in keys if column_of(key)]
    left_out = {"n", COLUMN_BASELINE, *(key.removesuffix("acc") + "baseline" for key in columns)}
    if len(columns) > _COLUMNS_SHOWN or ("acc1" in keys and len(columns) == 1):
        left_out.update(columns)
    return [key for key in keys if key not in left_out and not key.startswith("pooled.")]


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
