"""Fitting the temperature and the thresholds. Nothing here is ever given the test split."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import listed
from ..core.labels import UNKNOWN, LabelSpace, Span
from ..decisions.postprocess import Postprocess
from ..decisions.rules import DEFAULT_THRESHOLD, Decisions, binary_outputs, terms
from ..scoring.brief import Brief
from ..scoring.outcome import plain_loss
from .config import EvaluateParams
from .probabilities import probability_blocks

_TEMPERATURE_RANGE = (0.05, 20.0)


@dataclass(frozen=True)
class Scored:
    """A split's labels, and the model's logits for it."""

    labels: np.ndarray
    logits: np.ndarray


def decide(
    space: LabelSpace, params: EvaluateParams, postprocess: Postprocess | None, val: Scored | None
) -> Decisions:
    """The temperature comes first, since thresholds apply to the final probabilities."""
    fixed = DEFAULT_THRESHOLD if params.threshold == "tuned" else params.threshold
    temperature = {}
    for term, spans in terms(space).items():
        if params.temperature != "tuned":
            temperature[term] = params.temperature
        elif val and (fitted := fit_temperature(space, spans, val)):
            temperature[term] = fitted
        else:
            print(f"Val has too few mistakes to fit a temperature, so 1 stays for: {term}.")
    decisions = Decisions(np.full(len(space.attribute_names), fixed), temperature, postprocess)
    if params.threshold != "tuned" or not val:
        return decisions
    probability = Brief.of(space, probability_blocks(space, decisions, val.logits)).attributes
    truth = LabelSpace((), space.attributes).attribute_truth(val.labels)
    thresholds, untuned = decisions.thresholds.copy(), []
    for name, i in binary_outputs(space).items():
        if (truth[:, i] == 1).any() and (truth[:, i] == 0).any():
            thresholds[i] = fit_threshold(truth[:, i], probability[:, i], params.tune_for)
        else:
            untuned.append(name)
    if untuned:
        print(f"Val lacks a positive or a negative, so {fixed} stays for: {listed(untuned)}.")
    if not space.binary:
        print("evaluate.threshold has no effect: there is no binary attribute.")
    return replace(decisions, thresholds=thresholds)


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


def fit_temperature(space: LabelSpace, spans: list[Span], val: Scored) -> float | None:
    """The temperature with the least loss on these outputs.

    The loss is convex in the temperature's inverse, so it has one minimum. None where the loss
    falls all the way: with no mistake on val, the fit would make the model certain of everything.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and seldom needed

    columns = [span.column for span in spans]
    labels = np.full_like(val.labels, UNKNOWN)
    labels[:, columns] = val.labels[:, columns]

    def loss(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        return plain_loss(space, labels, val.logits, lambda x: x.astype(np.float64) / temperature)

    bounds = [math.log(limit) for limit in _TEMPERATURE_RANGE]
    best = minimize_scalar(loss, bounds=bounds, method="bounded")
    return None if loss(bounds[0]) <= best.fun else round(math.exp(best.x), 4)
