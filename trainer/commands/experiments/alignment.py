"""Aligning runs' predictions, so that all are judged on the same images and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...metrics.arrays import ATTRIBUTE_CELL, require_memory
from ...metrics.bootstrap import clusters_of
from ...metrics.eval_prediction import EvalPrediction, Hits, column_spans, outcome_of
from ...metrics.predictions import Predictions, was_trained_on

_MUCH = 0.1  # of a side's images: with more left out, the rest may not speak for it


@dataclass(frozen=True)
class AlignedRuns:
    """Outcomes with the same rows, attribute columns and true labels."""

    sides: list[list[EvalPrediction]]
    predictions: list[Predictions]  # of every run, side after side
    clusters: np.ndarray  # [images], as the bootstrap draws them
    slices: dict[str, list[str]]
    notes: list[str]  # what had to be left out, and other reasons for care
    warning: str | None  # where so much was left out that the scores may mislead


def align(
    sides: Mapping[str, Sequence[Predictions]],
    trained: Sequence[np.ndarray] = (),
    split: str = "test",
) -> AlignedRuns:
    """`sides` is by name, for messages. `trained` has each model's short digests."""
    owners = [name for name, runs in sides.items() for _ in runs]
    runs, notes = [run for own in sides.values() for run in own], []
    needed = ATTRIBUTE_CELL * sum(run.probability.size for run in runs)
    require_memory(needed, f"Comparing {len(runs)} runs' attribute outputs", "Name fewer runs.")
    shared = _same_images(runs, owners, split)
    images, most, warning = len(shared[0].names), max(len(run.names) for run in runs), None
    if images < most:
        sizes = listed(f"{name} has {len(own[0].names):,} images" for name, own in sides.items())
        notes.append(f"The {split} sets differ: {sizes}. Scores cover the {images:,} in common.")
        if images < (1 - _MUCH) * most or len({frozenset(r.space.classes) for r in runs}) > 1:
            warning = notes.pop()
    runs = _unseen(shared, trained, notes)
    outcomes = _same_attributes(list(map(outcome_of, runs)), owners, notes)
    outcomes = _same_labels(outcomes, _same_columns(runs), owners, notes)
    # Where only some runs know the groups, the coarsest units give the honest interval.
    clusters = min((clusters_of(run.groups) for run in runs), key=lambda u: (u.max(), u.tolist()))
    slices = {name: values for run in runs for name, values in run.slices.items()}
    by_side = [[o for o, owner in zip(outcomes, owners, strict=True) if owner == n] for n in sides]
    return AlignedRuns(by_side, runs, clusters, slices, list(dict.fromkeys(notes)), warning)


def _same_images(runs: list[Predictions], owners: list[str], split: str) -> list[Predictions]:
    rows = [{name: i for i, name in enumerate(run.names)} for run in runs]
    shared = sorted(set(rows[0]).intersection(*rows))
    if not shared:
        raise UserError(
            f"The {split} sets share no image ({owners[0]} has '{runs[0].names[0]}', {owners[-1]} "
            f"has '{runs[-1].names[0]}'), so nothing can be paired. Run all with the same `data` "
            "params; or `oarlock compare --rescore` runs A's model on B's images."
        )
    return [
        run.take(np.array([own[name] for name in shared]))
        for run, own in zip(runs, rows, strict=True)
    ]


def _unseen(
    runs: list[Predictions], trained: Sequence[np.ndarray], notes: list[str]
) -> list[Predictions]:
    digests = [run.digests for run in runs if run.digests is not None]
    if not digests:
        return runs
    if changed := (np.array(digests) != digests[0]).any(axis=0).sum():
        notes.append(f"{changed:,} images have one name in the runs, but not the same file.")
    known = np.unique(np.concatenate([np.empty(0, np.int64), *trained]))
    seen = was_trained_on(np.array(digests), known).any(axis=0)
    if seen.all():
        raise UserError(
            f"A model trained on every one of the {len(digests[0]):,} images, so none can test it. "
            "`oarlock pin` keeps images from moving between splits."
        )
    if seen.any():
        notes.append(f"Left out: {seen.sum():,} images that one of the models trained on.")
    return [run.take(np.flatnonzero(~seen)) for run in runs]


def _same_attributes(
    outcomes: list[EvalPrediction], owners: list[str], notes: list[str]
) -> list[EvalPrediction]:
    positions = [{name: i for i, name in enumerate(o.space.attribute_names)} for o in outcomes]
    shared = [name for name in positions[0] if all(name in own for own in positions)]
    limited = []
    for outcome, own, owner in zip(outcomes, positions, owners, strict=True):
        if alone := sorted(own.keys() - set(shared), key=own.__getitem__):
            who = f"Only {owner} scores" if len(set(owners)) == 2 else "Only some runs score"
            notes.append(f"{who} these attributes, so they are left out: {listed(alone)}.")
        columns = [own[name] for name in shared]
        arrays = {n: getattr(outcome, n)[:, columns] for n in ("truth", "found", "probability")}
        space = LabelSpace(outcome.space.classes, tuple(map(Attribute, shared)))
        limited.append(replace(outcome, space=space, **arrays))
    return limited


def _same_columns(runs: list[Predictions]) -> list[Hits]:
    """Each run's hits in the columns that all score, unknown where the true values differ."""
    truths, hits = [], []
    for run in runs:
        # One name for the class in every run: older predictions do not know its column's.
        part = replace(run.limited(run.scored), class_column=runs[-1].class_column)
        values = [part.space.classes, *(attribute.values for attribute in part.space.attributes)]
        spans = column_spans(part.space, part.class_column).items()
        truths.append({n: _named(values[s.column], part.labels[:, s.column]) for n, s in spans})
        hits.append(outcome_of(part).columns)
    names = [name for name in truths[0] if all(name in own for own in truths)]
    if len(names) == 1 and all(run.space.classes for run in runs):
        names = []  # the class alone, which acc1 tells
    other = {name: _disputed([own[name] for own in truths]) for name in names}
    return [{name: np.where(other[name], UNKNOWN, own[name]) for name in names} for own in hits]


def _same_labels(
    outcomes: list[EvalPrediction], columns: list[Hits], owners: list[str], notes: list[str]
) -> list[EvalPrediction]:
    """A label on which the runs disagree becomes unknown in all."""
    other_class = _disputed([_named(o.space.classes, o.label) for o in outcomes])
    other_cell = _disputed([o.truth for o in outcomes])
    relabelled = other_cell.any(axis=1)
    sizes = {owner: len(o.space.classes) for o, owner in zip(outcomes, owners, strict=True)}
    if any(sizes.values()) and not all(sizes.values()):
        having = listed(owner for owner, size in sizes.items() if size)
        notes.append(f"Only {having} has classes, so they are left out.")
    else:
        relabelled |= other_class
        if len({frozenset(o.space.classes) for o in outcomes}) > 1:
            counts = listed(f"{owner} has {size:,}" for owner, size in sizes.items())
            notes.append(f"The runs choose among different classes: {counts}.")
    if relabelled.any():
        notes.append(
            f"The labels differ on {relabelled.sum():,} images. Those labels are left out."
        )
    truth = np.where(other_cell, UNKNOWN, outcomes[0].truth)
    return [
        replace(o, label=np.where(other_class, UNKNOWN, o.label), truth=truth, columns=own)
        for o, own in zip(outcomes, columns, strict=True)
    ]


def _named(names: Sequence[str], indices: np.ndarray) -> np.ndarray:
    # UNKNOWN is -1, so it picks the None at the end.
    return np.array([*names, None], object)[indices]


def _disputed(values: list[np.ndarray]) -> np.ndarray:
    return np.any([one != values[0] for one in values], axis=0)
