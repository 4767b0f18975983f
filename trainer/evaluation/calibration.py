"""Calibration: fitting the temperatures and the thresholds on val, and the error that is left."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import listed
from ..core.labels import NO_GROUP, UNKNOWN, LabelSpace, Span
from ..data.pack import Pack
from ..inference.decisions import (
    DEFAULT_THRESHOLD,
    Decisions,
    Postprocess,
    binary_outputs,
    logits_to_pool,
    terms,
)
from ..metrics.answers import answers_of
from ..metrics.arrays import joined, percent, row_blocks, with_rows
from ..metrics.bootstrap import clusters_of
from ..metrics.eval_prediction import plain_loss, to_probabilities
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
    logits: np.ndarray,
    priors: Mapping[str, float] | None = None,
) -> Decisions:
    """From val, which may be empty. `priors` are what `rare_priors` gives."""
    part, temperature = params.postprocess, {}
    postprocess = Postprocess(part.type, part.args, "evaluate.postprocess") if part else None
    for term, spans in terms(space).items():
        if params.temperature != "tuned":
            temperature[term] = params.temperature
        elif fitted := fit_temperature(space, spans, labels, logits):
            temperature[term] = fitted
        else:
            print(f"Val has too few mistakes to fit a temperature, so 1 stays for: {term}.")
    fixed = DEFAULT_THRESHOLD if params.threshold == "tuned" else params.threshold
    decisions = Decisions(np.full(len(space.attribute_names), fixed), temperature, postprocess)
    if params.threshold != "tuned":
        return decisions
    blocks = probability_blocks(space, decisions, logits)
    parts = (block[:, len(space.classes) :].astype(space.probability_dtype) for block in blocks)
    probability = joined(parts, len(labels))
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
    train, val = pack.rows("train"), pack.rows("val")
    units, priors = clusters_of(pack.index["group"][val]), {}
    for name, span in zip(binary_outputs(pack.space), pack.space.binary, strict=True):
        labels = pack.labels[:, span.column]
        yes, no = ((labels[train] == value).sum() for value in (1, 0))
        cases = min(len(np.unique(units[labels[val] == value])) for value in (1, 0))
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


class Pools(NamedTuple):
    """The groups of a split, such as people or tracks, whose known labels agree in every column."""

    first: np.ndarray  # [groups]: the position in the split of each one's first image
    sizes: np.ndarray  # [groups]
    labels: np.ndarray  # [groups, 1 + attributes]
    sums: np.ndarray  # [groups, outputs] of `logits_to_pool`


def pool(single: Predictions, logits: np.ndarray, decisions: Decisions) -> Pools | None:
    """None where no such group has several images."""
    space, labels = single.space, single.labels
    groups, first, own, sizes = np.unique(
        single.groups, return_index=True, return_inverse=True, return_counts=True
    )
    if not (kept := groups != NO_GROUP).any():
        return None
    agreed = np.full((len(groups), labels.shape[1]), UNKNOWN, labels.dtype)
    np.maximum.at(agreed, own, labels)
    kept[own[((labels != UNKNOWN) & (labels != agreed[own])).any(axis=1)]] = False
    if not (sizes[kept] > 1).any():
        return None
    sums = np.zeros((len(groups), space.width), np.float32)
    for rows in row_blocks(logits):
        tempered = to_probabilities(space, decisions.scaled(space, logits[rows]))
        np.add.at(sums, own[rows], logits_to_pool(space, tempered).astype(np.float32))
    return Pools(first[kept], sizes[kept], agreed[kept], sums[kept])


def fit_pooled_temperature(space: LabelSpace, val: Pools, decisions: Decisions) -> Decisions:
    """A term with too few mistakes keeps 1."""
    _, sizes, labels, sums = (array[val.sizes > 1] for array in val)
    means = decisions.pooled_logits(space, sums, sizes)
    fitted = {t: fit_temperature(space, spans, labels, means) for t, spans in terms(space).items()}
    return replace(decisions, pooled_temperature={t: one or 1.0 for t, one in fitted.items()})


def calibration(
    space: LabelSpace, labels: np.ndarray, logits: np.ndarray, decisions: Decisions
) -> dict[str, dict[str, Any]]:
    """By kind of output with a known label: the expected calibration error, and the filled bins.

    A softmax is judged on its likeliest value, and a binary attribute on its probability.
    """
    totals = {term: np.zeros((3, _BINS)) for term in terms(space)}
    for rows, block in with_rows(probability_blocks(space, decisions, logits)):
        answers = answers_of(space, block, decisions.thresholds)
        for term, spans in terms(space).items():
            columns = [span.column for span in spans]
            stated, said = answers.confidences[:, columns], answers.values[:, columns]
            if term == "binary":
                stated, said = block[:, [span.start for span in spans]], np.ones_like(said)
            known = labels[rows, columns] != UNKNOWN
            stated, came_true = stated[known], (said == labels[rows, columns])[known]
            bins = np.clip(np.ceil(stated * _BINS).astype(int) - 1, 0, _BINS - 1)
            totals[term] += [np.bincount(bins, one, _BINS) for one in (None, stated, came_true)]
    return {term: _reliability(*total) for term, total in totals.items() if total.any()}


def _reliability(cells: np.ndarray, said: np.ndarray, seen: np.ndarray) -> dict[str, Any]:
    return {
        "ece": percent(np.abs(said - seen).sum() / cells.sum()),
        "bins": [
            {"cells": int(n), "stated": percent(said[i] / n), "observed": percent(seen[i] / n)}
            for i, n in enumerate(cells)
            if n
        ],
    }
