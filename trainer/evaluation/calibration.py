"""Calibration: fitting the temperature and the thresholds on val, and the error that is left."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.errors import listed
from ..core.labels import UNKNOWN, LabelSpace, Span
from ..data.pack import Pack
from ..inference.decisions import DEFAULT_THRESHOLD, Decisions, Postprocess, binary_outputs, terms
from ..metrics.arrays import joined, percent, row_blocks
from ..metrics.bootstrap import clusters_of
from ..metrics.eval_prediction import plain_loss
from ..metrics.predictions import Predictions, as_stored
from .config import EvaluateParams

_TEMPERATURE_RANGE = (0.05, 20.0)
_BINS = 15
_CASES_TO_TUNE = 30  # independent ones, of yes and of no


def probability_blocks(
    space: LabelSpace, decisions: Decisions, logits: np.ndarray
) -> Iterator[np.ndarray]:
    """As they are stored, so that the report and compare find the very scores of evaluate."""
    for rows in row_blocks(logits):
        yield as_stored(space, decisions.probabilities(space, logits[rows]))


def fit_decisions(
    space: LabelSpace,
    params: EvaluateParams,
    labels: np.ndarray,
    logits: np.ndarray | None,
    priors: Mapping[str, float] | None = None,
) -> Decisions:
    """From val, which has no `logits` if it is empty. Thresholds follow the temperature.

    `priors` are what `rare_priors` gives.
    """
    part, temperature = params.postprocess, {}
    postprocess = Postprocess(part.type, part.args, "evaluate.postprocess") if part else None
    for term, spans in terms(space).items():
        if params.temperature != "tuned":
            temperature[term] = params.temperature
        elif logits is not None and (fitted := fit_temperature(space, spans, labels, logits)):
            temperature[term] = fitted
        else:
            print(f"Val has too few mistakes to fit a temperature, so 1 stays for: {term}.")
    fixed = DEFAULT_THRESHOLD if params.threshold == "tuned" else params.threshold
    decisions = Decisions(np.full(len(space.attribute_names), fixed), temperature, postprocess)
    if params.threshold != "tuned" or logits is None:
        return decisions
    blocks = probability_blocks(space, decisions, logits)
    probability = joined((block[:, len(space.classes) :] for block in blocks), len(labels))
    truth = LabelSpace((), space.attributes).attribute_truth(labels)
    thresholds, untuned = decisions.thresholds.copy(), []
    calibrated = params.temperature == "tuned" and not postprocess
    for name, i in binary_outputs(space).items():
        if params.tune_for == "ma" and calibrated and priors and name in priors:
            thresholds[i] = priors[name]
        elif (truth[:, i] == 1).any() and (truth[:, i] == 0).any():
            thresholds[i] = fit_threshold(truth[:, i], probability[:, i], params.tune_for)
        else:
            untuned.append(name)
    if untuned:
        print(f"Val lacks a positive or a negative, so {fixed} stays for: {listed(untuned)}.")
    if not space.binary:
        print("evaluate.threshold has no effect: there is no binary attribute.")
    return replace(decisions, thresholds=thresholds)


def rare_priors(pack: Pack) -> dict[str, float]:
    """The rate of yes in train, for each binary attribute that val has too few cases to tune.

    For calibrated probabilities that is the threshold with the highest mA (Menon et al. 2013).
    """
    train, val = (pack.labels[pack.rows(split)] for split in ("train", "val"))
    units, priors = clusters_of(pack.index["group"][pack.rows("val")]), {}
    for name, span in zip(binary_outputs(pack.space), pack.space.binary, strict=True):
        yes, no = ((train[:, span.column] == value).sum() for value in (1, 0))
        cases = min(len(np.unique(units[val[:, span.column] == value])) for value in (1, 0))
        if yes and no and cases < _CASES_TO_TUNE:
            priors[name] = float(yes / (yes + no))
    return priors


def fit_threshold(truth: np.ndarray, probability: np.ndarray, goal: str) -> float:
    """The best cut for `ma` or `f1`, midway between two neighbouring probabilities.

    Among equally good cuts, the nearest to the default wins.
    """
    known = truth != UNKNOWN
    values = np.unique(np.concatenate([[0.0], probability[known], [1.0]]))
    cuts = np.concatenate([[DEFAULT_THRESHOLD], (values[:-1] + values[1:]) / 2, values[[0, -1]]])
    positives, negatives = (np.sort(probability[truth == kind]) for kind in (1, 0))
    tp, fp = (len(side) - np.searchsorted(side, cuts, "right") for side in (positives, negatives))
    if goal == "f1":
        merit = 2 * tp / (tp + fp + len(positives))
    else:  # whole numbers, so that ties are exact
        merit = tp * len(negatives) - fp * len(positives)
    best = cuts[merit == merit.max()]
    return float(best[np.argmin(np.abs(best - DEFAULT_THRESHOLD))])


def fit_temperature(
    space: LabelSpace, spans: list[Span], labels: np.ndarray, logits: np.ndarray
) -> float | None:
    """The temperature with the least loss on these outputs.

    The loss is convex in the temperature's inverse, so it has one minimum. None where the loss
    falls all the way: with no mistake on val, the fit would make the model certain of everything.
    """
    from scipy.optimize import minimize_scalar  # slow to import

    own = np.isin(np.arange(labels.shape[1]), [span.column for span in spans])
    labels = np.where(own, labels, UNKNOWN)

    def loss(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        return plain_loss(space, labels, logits, lambda x: x.astype(np.float64) / temperature)

    bounds = [math.log(limit) for limit in _TEMPERATURE_RANGE]
    best = minimize_scalar(loss, bounds=bounds, method="bounded")
    return None if loss(bounds[0]) <= best.fun else round(math.exp(best.x), 4)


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
            stated = part.probability.T[[span.start - offset for span in spans]]
            came_true = labels == 1
        if (known := labels != UNKNOWN).any():
            result[term] = reliability(stated[known], came_true[known])
    return result


def reliability(stated: np.ndarray, came_true: np.ndarray) -> dict[str, Any]:
    """The expected calibration error over equal bins, and the bins that are not empty."""
    bins = np.clip(np.ceil(stated * _BINS).astype(int) - 1, 0, _BINS - 1)
    cells, said, seen = (np.bincount(bins, weights, _BINS) for weights in (None, stated, came_true))
    return {
        "ece": percent(np.abs(said - seen).sum() / len(stated)),
        "bins": [
            {"cells": int(n), "stated": percent(said[i] / n), "observed": percent(seen[i] / n)}
            for i, n in enumerate(cells)
            if n
        ],
    }
