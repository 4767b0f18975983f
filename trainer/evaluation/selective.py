"""Accept, review or reject in the evaluate stage: fitted on val, and measured on each split."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.labels import UNKNOWN, LabelSpace
from ..data.pack import Pack
from ..inference.ood import MahalanobisOOD, fit_mahalanobis, images_needed_to_reject, sample_of
from ..inference.triage import (
    ACCEPT,
    REJECT,
    Accept,
    Reject,
    Triage,
    accepted_counts,
    effective_size,
)
from ..metrics.answers import Answers, columns_of
from ..metrics.arrays import percent
from ..metrics.intervals import proportion_interval
from ..metrics.predictions import Predictions
from .config import EvaluateParams

if TYPE_CHECKING:
    from ..inference.network_model import PackModel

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


def measure_distances(model: "PackModel") -> tuple[MahalanobisOOD, dict[str, np.ndarray]]:
    """The OOD detector, and by split each image's distance."""
    chosen, classes = ood_sample(model.pack)
    ood = fit_mahalanobis(model.features("train", chosen), classes)
    return ood, {
        split: ood.distances(model.features(split, np.arange(count)))
        for split in ("val", "test")
        if (count := len(model.pack.rows(split)))
    }


def fit_triage(
    params: EvaluateParams, space: LabelSpace, val: Predictions | None, distances: np.ndarray | None
) -> tuple[Triage, list[str]]:
    """The thresholds, and what the user should know of them. Nothing here is given test."""
    asked, fraction = params.accept.model_dump(), None if distances is None else params.reject
    targets = Triage(
        Accept(**asked, label=None, attributes={}) if params.accept.precision else None,
        Reject(share=fraction, distance=0) if fraction else None,
    )
    if val is None:
        nothing = np.zeros((0, 1 + len(space.attributes)))
        return targets.fitted(space, Answers(nothing, nothing), nothing, None)
    return targets.fitted(space, val.answers, val.labels, distances, val.groups)


def add_results(
    triage: Triage,
    predictions: Predictions,
    distances: np.ndarray | None,
    metrics: dict[str, Any],
    details: dict[str, Any],
) -> None:
    """Add what the thresholds reach on one split. A user's metric of the same name stays."""
    decided = triage(predictions.answers, distances)
    rows = list(_accept_rows(triage.accept, predictions, decided)) if triage.accept else []
    details["accept"] = rows
    if rows and rows[0]["attribute"] is None:  # the class
        ends = rows[0]["intervals"]
        metrics.setdefault("accept", {key: rows[0][key] for key in ends})
        details["intervals"] |= {f"accept.{key}": one for key, one in ends.items()}
    if distances is not None:
        rejected = decided[:, 0] == REJECT
        metrics.setdefault("reject", {"share": percent(rejected.mean())})
        details["intervals"]["reject.share"] = proportion_interval(rejected, predictions.groups)


def _accept_rows(
    accept: Accept, predictions: Predictions, decided: np.ndarray
) -> Iterator[dict[str, Any]]:
    """One for each scored column that has a known label, the class first."""
    answers, labels = predictions.answers, predictions.labels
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
        curve = _curve(answers.confidences[kept, i], right[kept], known.sum())
        yield row | {"intervals": intervals, "curve": curve}


def _curve(confidences: np.ndarray, right: np.ndarray, images: int) -> dict[str, list[float]]:
    """Coverage and precision as the threshold falls."""
    counts, hits = accepted_counts(confidences, right)
    if len(counts) > _CURVE_POINTS:
        drawn = np.arange(1, _CURVE_POINTS + 1) * len(counts) // _CURVE_POINTS - 1
        counts, hits = counts[drawn], hits[drawn]
    return {
        "coverage": [percent(fraction) for fraction in counts / images],
        "precision": [percent(fraction) for fraction in hits / counts],
    }
