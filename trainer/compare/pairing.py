"""Lining up two runs' predictions, so that both are judged on the same images and labels."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN, Attribute, LabelSpace
from ..intervals.bootstrap import FEW_CLUSTERS, clusters_of, rare_attributes
from ..scoring.outcome import Outcome, outcome_of
from ..scoring.predictions import Predictions


@dataclass(frozen=True)
class Pair:
    """Two outcomes with the same rows, attribute columns and true labels."""

    a: Outcome
    b: Outcome
    clusters: np.ndarray  # [images], as the bootstrap draws them
    notes: list[str]  # what had to be left out, and other reasons for care


def pair(a: Predictions, b: Predictions) -> Pair:
    notes: list[str] = []
    a, b = _same_images(a, b, notes)
    first, second = _same_attributes(outcome_of(a), outcome_of(b), notes)
    first, second = _same_labels(first, second, notes)
    # Where only one run knows the groups, its coarser units give the honest interval.
    clusters = min(
        clusters_of(a.groups), clusters_of(b.groups), key=lambda u: (u.max(), u.tolist())
    )
    if clusters.max() + 1 < FEW_CLUSTERS:
        kind = "images" if clusters.max() + 1 == len(clusters) else "groups"
        notes.append(f"With so few {kind} ({clusters.max() + 1}), the intervals are too narrow.")
    if rare := rare_attributes(first):
        notes.append(
            f"Attributes with under ten positives or negatives ({rare}) make the intervals of the "
            "attribute scores too narrow."
        )
    return Pair(first, second, clusters, notes)


def _same_images(
    a: Predictions, b: Predictions, notes: list[str]
) -> tuple[Predictions, Predictions]:
    rows_a, rows_b = ({name: i for i, name in enumerate(run.names)} for run in (a, b))
    shared = sorted(rows_a.keys() & rows_b.keys())
    if not shared:
        raise UserError(
            f"The two test sets share no image (A has '{a.names[0]}', B has '{b.names[0]}'), so "
            "nothing can be paired. Run both with the same `data` params."
        )
    if len(shared) < max(len(rows_a), len(rows_b)):
        notes.append(
            f"The test sets differ: {len(rows_a) - len(shared):,} images are in A alone and "
            f"{len(rows_b) - len(shared):,} in B alone. Scores cover the {len(shared):,} in both."
        )
    return (
        a.take(np.array([rows_a[name] for name in shared])),
        b.take(np.array([rows_b[name] for name in shared])),
    )


def _same_attributes(a: Outcome, b: Outcome, notes: list[str]) -> tuple[Outcome, Outcome]:
    shared = [name for name in a.space.attribute_names if name in b.space.attribute_names]

    def limited(outcome: Outcome, run: str) -> Outcome:
        names = outcome.space.attribute_names
        if alone := [name for name in names if name not in shared]:
            notes.append(
                f"Only {run} scores these attributes, so they are left out: {listed(alone)}."
            )
        columns = [names.index(name) for name in shared]
        return replace(
            outcome,
            space=LabelSpace(outcome.space.classes, tuple(map(Attribute, shared))),
            truth=outcome.truth[:, columns],
            found=outcome.found[:, columns],
            probability=outcome.probability[:, columns],
        )

    return limited(a, "A"), limited(b, "B")


def _same_labels(a: Outcome, b: Outcome, notes: list[str]) -> tuple[Outcome, Outcome]:
    """A label on which the runs disagree becomes unknown in both."""
    # UNKNOWN is -1, so it picks the None at the end.
    name_a, name_b = (np.array([*o.space.classes, None], object)[o.label] for o in (a, b))
    other_class, other_cell = name_a != name_b, a.truth != b.truth
    relabelled = other_cell.any(axis=1)
    if bool(a.space.classes) != bool(b.space.classes):
        notes.append(f"Only {'A' if a.space.classes else 'B'} has classes, so they are left out.")
    else:
        relabelled |= other_class
        if set(a.space.classes) != set(b.space.classes):
            sizes = f"A has {len(a.space.classes):,} and B {len(b.space.classes):,}"
            notes.append(f"The runs choose among different classes: {sizes}.")
    if relabelled.any():
        notes.append(
            f"The labels differ on {relabelled.sum():,} images. Those labels are left out."
        )
    truth = np.where(other_cell, UNKNOWN, a.truth)
    return (
        replace(a, label=np.where(other_class, UNKNOWN, a.label), truth=truth),
        replace(b, label=np.where(other_class, UNKNOWN, b.label), truth=truth),
    )
