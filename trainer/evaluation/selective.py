"""Accept, review or reject in the evaluate stage: fitted on val, and measured on each split."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.labels import UNKNOWN
from ..data.pack import Pack
from ..inference.ood import images_needed_to_reject, sample_of
from ..inference.triage import (
    ACCEPT,
    REJECT,
    Accept,
    Reject,
    Triage,
    accepted_counts,
    effective_size,
)
from ..metrics.answers import columns_of
from ..metrics.arrays import percent
from ..metrics.intervals import proportion_interval
from ..metrics.predictions import Predictions
from .config import EvaluateParams

_CURVE_POINTS = 100


def can_reject(fraction: float | None, pack: Pack) -> bool:
    """A limit from too small a val would reject far more photos than `fraction`."""
    if fraction is None:
        return False
    size = int(effective_size(pack.index["group"][pack.rows("val")]))
    if size < (needed := images_needed_to_reject(fraction)):
        print(
            f"No photo is rejected: evaluate.reject {fraction:g} needs {needed:,} val images or "
            f"groups, and there are {size:,}. Enlarge val, or raise evaluate.reject."
        )
    return size >= needed


def ood_sample(pack: Pack) -> tuple[np.ndarray, np.ndarray]:
    """The positions in train of the images that distances are measured from, and their classes."""
    classes = pack.labels[pack.rows("train"), 0]
    # A photo with no class belongs to no class mean. Where none has a class, all have one mean.
    usable = np.flatnonzero((classes != UNKNOWN) | (classes == UNKNOWN).all())
    chosen = usable[sample_of(classes[usable])]
    return chosen, classes[chosen]


def fit_triage(
    params: EvaluateParams, val: Predictions, distances: np.ndarray | None
) -> tuple[Triage, list[str]]:
    """The thresholds, and what the user should know of them."""
    asked, fraction = params.accept.model_dump(), None if distances is None else params.reject
    targets = Triage(
        Accept(**asked, label=None, attributes={}) if params.accept.precision else None,
        Reject(share=fraction, distance=0) if fraction else None,
    )
    return targets.fitted(val.space, val.answers, val.labels, distances, val.groups)


def add_results(
    triage: Triage,
    predictions: Predictions,
    distances: np.ndarray | None,
    metrics: dict[str, Any],
    details: dict[str, Any],
) -> None:
    """Add what the thresholds reach on one split. A user's metric of the same name stays."""
    if triage.accept:
        details["accept"] = rows = list(_accept_rows(triage, predictions, distances))
        if rows and rows[0]["attribute"] is None:  # the class
            ends = rows[0]["intervals"]
            metrics.setdefault("accept", {key: rows[0][key] for key in ends})
            details["intervals"] |= {f"accept.{key}": one for key, one in ends.items()}
    if triage.reject and distances is not None:
        rejected = distances > triage.reject.distance
        metrics.setdefault("reject", {"share": percent(rejected.mean())})
        details["intervals"]["reject.share"] = proportion_interval(rejected, predictions.groups)


def _accept_rows(
    triage: Triage, predictions: Predictions, distances: np.ndarray | None
) -> Iterator[dict[str, Any]]:
    """One for each scored column that has a known label, the class first."""
    accept, answers, labels = triage.accept, predictions.answers, predictions.labels
    assert accept
    decided = triage(answers, distances)
    for column in columns_of(predictions.space):
        i, name = column.span.column, column.attribute
        known, right = labels[:, i] != UNKNOWN, answers.values[:, i] == labels[:, i]
        if not known.any() or (name and predictions.scored and name not in predictions.scored):
            continue
        least = accept.label if name is None else accept.attributes[name]
        row: dict[str, Any] = {"attribute": name, "from": least}
        accepted, intervals = known & (decided[:, i] == ACCEPT), {}
        for key, hits, among in (("coverage", accepted, known), ("precision", right, accepted)):
            if among.any():
                row[key] = percent(hits[among].mean())
                intervals[key] = proportion_interval(hits[among], predictions.groups[among])
        kept = known & (decided[:, i] != REJECT)
        counts, hits = accepted_counts(answers.confidences[kept, i], right[kept])
        points = min(len(counts), _CURVE_POINTS)
        drawn = np.arange(1, points + 1) * len(counts) // points - 1
        curve = {"coverage": counts / known.sum(), "precision": hits / counts}
        row["intervals"] = intervals
        yield row | {"curve": {key: list(map(percent, one[drawn])) for key, one in curve.items()}}
