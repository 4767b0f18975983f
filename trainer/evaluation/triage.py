"""Accept, review or reject in the evaluate stage: fitted on val, and measured on each split."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace
from ..core.splits import NO_GROUP
from ..decisions.accept import accepted_counts
from ..decisions.triage import REJECT, Triage, reached
from ..intervals.bootstrap import wilson
from ..scoring.answers import answers_of, columns_of
from ..scoring.predictions import Predictions
from ..scoring.ratios import percent
from .config import EvaluateParams
from .inside import Rejecting

_CURVE_POINTS = 100
_ATTRIBUTES_SAID = 8


def fit_triage(
    params: EvaluateParams, space: LabelSpace, val: Predictions | None, rejecting: Rejecting
) -> tuple[Triage, list[str]]:
    """The thresholds, and what the user should know of them. Nothing here is given test."""
    share = params.reject if rejecting.training else None
    aims = Triage(params.accept.precision, params.accept.confidence, share)
    if not aims.is_set:
        return aims, []
    if val is None:
        answers = answers_of(space, np.zeros((0, space.width)), np.zeros(space.width))
        return aims.fitted(space, answers, answers.values, None)
    answers = val.answers
    triage, notes = aims.fitted(space, answers, val.labels, rejecting.distances.get("val"))
    grouped = val.groups[val.groups != NO_GROUP]
    if triage.accept_from and len(np.unique(grouped)) < len(grouped):
        notes.append(
            "The bound on precision counts val's images as independent. Images of one group are "
            "alike, so it is less sure than evaluate.accept.confidence says."
        )
    return triage, notes


def add_results(
    triage: Triage,
    predictions: Predictions,
    distances: np.ndarray | None,
    metrics: dict[str, Any],
    details: dict[str, Any],
) -> None:
    """Add what the thresholds reach on one split to its metrics and its details."""
    decided, rows = triage(predictions.answers, distances), []
    scores: dict[str, dict[str, float]] = {}
    if triage.precision is not None:
        rows = list(_accept_rows(triage, predictions, decided))
    if rows and rows[0]["attribute"] is None:  # the class
        ends = rows[0]["intervals"]
        scores["accept"] = {key: rows[0][key] for key in ends}
        details["intervals"] |= {f"accept.{key}": one for key, one in ends.items()}
    if distances is not None:
        kept = decided[:, 0] != REJECT
        scores["reject"] = {"share": percent(1 - kept.mean())}
        details["intervals"]["reject.share"] = wilson(1 - kept.mean(), len(kept))
    details["accept"] = rows
    for name, group in scores.items():
        metrics.setdefault(name, group)  # a user's metric of this name keeps it


def _accept_rows(
    triage: Triage, predictions: Predictions, decided: np.ndarray
) -> Iterator[dict[str, Any]]:
    """One for each scored column that has a known label, the class first."""
    answers, labels, kept = predictions.answers, predictions.labels, decided[:, 0] != REJECT
    for column in columns_of(predictions.space):
        i, name = column.span.column, column.attribute
        known = labels[:, i] != UNKNOWN
        if not known.any() or (name and predictions.scored and name not in predictions.scored):
            continue
        found = reached(decided[:, i], answers.values[:, i], labels[:, i])
        counts = {"coverage": known.sum(), "precision": known.sum() * found["coverage"] / 100}
        ends = {key: wilson(score / 100, counts[key]) for key, score in found.items()}
        right = (answers.values[:, i] == labels[:, i])[known & kept]
        curve = _curve(answers.confidences[known & kept, i], right, known.sum())
        least = triage.accept_from.get(i)
        yield {"attribute": name, "from": least, **found, "intervals": ends, "curve": curve}


def _curve(confidences: np.ndarray, right: np.ndarray, images: int) -> dict[str, list[float]]:
    """Coverage and precision as the threshold falls."""
    counts, hits = accepted_counts(confidences, right)
    if len(counts) > _CURVE_POINTS:
        drawn = np.arange(1, _CURVE_POINTS + 1) * len(counts) // _CURVE_POINTS - 1
        counts, hits = counts[drawn], hits[drawn]
    return {
        "coverage": [percent(share) for share in counts / images],
        "precision": [percent(share) for share in hits / counts],
    }


def attribute_lines(details: dict[str, Any]) -> list[str]:
    """For the console. The class is among the metrics."""
    rows = [row for row in details.get("accept", ()) if row["attribute"] and "precision" in row]
    lines = [
        f"Accepted for {row['attribute']}: {row['coverage']:.2f}%, at precision "
        f"{row['precision']:.2f}"
        for row in rows[:_ATTRIBUTES_SAID]
    ]
    if len(rows) > len(lines):
        lines.append(f"The report has {len(rows) - len(lines):,} more attributes.")
    return lines
