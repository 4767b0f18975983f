"""Accept, review or reject in the evaluate stage: what it needs, and what it reaches."""

from collections.abc import Iterator

import numpy as np

from ..core.labels import UNKNOWN
from ..data.pack import Pack
from ..inference.ood import images_needed_to_reject, sample_of
from ..inference.triage import ACCEPT, REJECT, Triage, accepted_counts, effective_size
from ..metrics.answers import columns_of
from ..metrics.arrays import percent
from ..metrics.intervals import proportion_interval
from ..metrics.predictions import Predictions
from .outputs import Found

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


def add_results(
    triage: Triage, own: Predictions, distances: np.ndarray | None, metrics: Found, details: Found
) -> None:
    """Add what the thresholds reach on one split. A user's metric of the same name stays."""
    if triage.accept:
        details["accept"] = rows = list(_accept_rows(triage, own, distances))
        if rows and rows[0]["attribute"] is None:  # the class
            ends = rows[0]["intervals"]
            metrics.setdefault("accept", {key: rows[0][key] for key in ends})
            details["intervals"] |= {f"accept.{key}": one for key, one in ends.items()}
    if triage.reject and distances is not None:
        rejected = distances > triage.reject.distance
        metrics.setdefault("reject", {"share": percent(rejected.mean())})
        details["intervals"]["reject.share"] = proportion_interval(rejected, own.groups)


def _accept_rows(triage: Triage, own: Predictions, distances: np.ndarray | None) -> Iterator[Found]:
    """One for each scored column that has a known label, the class first."""
    accept, answers, labels = triage.accept, own.answers, own.labels
    assert accept
    decided = triage(answers, distances)
    for column in columns_of(own.space):
        i, name = column.span.column, column.attribute
        known, right = labels[:, i] != UNKNOWN, answers.values[:, i] == labels[:, i]
        if not known.any() or (name and own.scored and name not in own.scored):
            continue
        least = accept.label if name is None else accept.attributes[name]
        row: Found = {"attribute": name, "from": least}
        accepted, intervals = known & (decided[:, i] == ACCEPT), {}
        for key, hits, among in (("coverage", accepted, known), ("precision", right, accepted)):
            if among.any():
                row[key] = percent(hits[among].mean())
                intervals[key] = proportion_interval(hits[among], own.groups[among])
        kept = known & (decided[:, i] != REJECT)
        counts, hits = accepted_counts(answers.confidences[kept, i], right[kept])
        points = min(len(counts), _CURVE_POINTS)
        drawn = np.arange(1, points + 1) * len(counts) // points - 1
        curve = {"coverage": counts / known.sum(), "precision": hits / counts}
        row["intervals"] = intervals
        yield row | {"curve": {key: list(map(percent, one[drawn])) for key, one in curve.items()}}
