"""The paired comparison: runs aligned on the same images and labels, and their differences."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...metrics.answers import columns_of
from ...metrics.arrays import ATTRIBUTE_CELL, require_memory
from ...metrics.bootstrap import clusters_of, resample
from ...metrics.eval_prediction import EvalPrediction, column_spans, outcome_of
from ...metrics.intervals import Difference, difference, differences, slice_rows
from ...metrics.predictions import Predictions, was_trained_on
from ...metrics.scores import GATED, attribute_table, class_table
from .runs import repeats

RESAMPLES = 2000
_MUCH = 0.1  # of a side's images: with more left out, the rest may not speak for it


@dataclass(frozen=True)
class AlignedRuns:
    """Predictions with the same rows, attribute columns and true labels."""

    sides: list[list[EvalPrediction]]
    predictions: list[Predictions]  # of every run, side after side
    clusters: np.ndarray  # [images], as the bootstrap draws them
    slices: dict[str, list[str]]
    notes: list[str]  # what had to be left out, and other reasons for care
    warning: str | None  # where so much was left out that the scores may mislead


@dataclass(frozen=True)
class Move:
    """One class's recall, or one attribute's mA, on the two sides."""

    name: str
    support: int
    a: float
    b: float


@dataclass(frozen=True)
class Slice:
    """One score on the images that have one value. Its interval allows for all the slices."""

    name: str  # such as camera=night
    images: int
    score: str
    difference: Difference


@dataclass(frozen=True)
class Comparison:
    split: str
    images: int
    clusters: int
    scores: dict[str, Difference]
    slices: list[Slice]  # clear losses first, then the largest
    classes: list[Move]  # those that moved, most first
    attributes: list[Move]
    flips: dict[str, tuple[int, int]]  # by what an image has right: how many B fixed, and broke
    notes: list[str]
    warning: str | None


def compare_predictions(
    a: Sequence[Predictions],
    b: Sequence[Predictions],
    resamples: int = RESAMPLES,
    trained: Sequence[np.ndarray] = (),
    split: str = "test",
) -> Comparison:
    aligned = align({"A": a, "B": b}, trained, split)
    first, second = aligned.sides
    scores = differences(first, second, aligned.clusters, resamples)
    if not scores:
        hint = "\n  ".join(["Run both with the same `data` params.", *aligned.notes])
        raise UserError(f"The runs have no {split} label in common.", hint=hint)
    if len(a) == len(b) and all(map(repeats, aligned.predictions, aligned.predictions[len(a) :])):
        # The sides are one model, which would agree with itself on any number of images.
        scores = {name: replace(one, low=0.0, high=0.0) for name, one in scores.items()}
    classes = _moves(aligned, class_table, "class", "support", "recall") if "acc1" in scores else []
    # By images gained or lost: a class of one image would otherwise always lead.
    classes.sort(key=lambda move: -round(abs(move.b - move.a) * move.support / 100))
    return Comparison(
        split=split,
        images=len(aligned.clusters),
        clusters=int(aligned.clusters.max()) + 1,
        scores=scores,
        slices=_slices(aligned, resamples),
        classes=classes,
        attributes=_moves(aligned, attribute_table, "attribute", "positives", "ma"),
        flips=_flips(first[0], second[0], scores) if len(a) == len(b) == 1 else {},
        notes=aligned.notes,
        warning=aligned.warning,
    )


def gate_failures(result: Comparison, margin: float, slices: bool) -> dict[str, Difference]:
    """By name, the watched scores whose whole interval lies below minus `margin` points."""
    watched = {name: result.scores[name] for name in GATED if name in result.scores}
    if not watched:
        raise UserError("--fail-if-worse watches acc1 and ma, and the runs share neither.")
    if slices:
        watched |= {f"{one.score} of {one.name}": one.difference for one in result.slices}
    return {name: one for name, one in watched.items() if one.high < -margin}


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
    evals = _same_labels(_same_attributes(_same_columns(runs), owners, notes), owners, notes)
    # Where only some runs know the groups, the coarsest units give the honest interval.
    clusters = min((clusters_of(run.groups) for run in runs), key=lambda u: (u.max(), u.tolist()))
    slices = {name: values for run in runs for name, values in run.slices.items()}
    by_side = [[o for o, owner in zip(evals, owners, strict=True) if owner == n] for n in sides]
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


def _same_columns(runs: list[Predictions]) -> list[EvalPrediction]:
    """With hits in the columns that all score, unknown where the true values differ."""
    truths, evals = [], []
    for run in runs:
        # One name for the class in every run: older predictions do not know its column's.
        part = replace(run.limited(run.scored), class_column=runs[-1].class_column)
        values = {column.span.column: column.values for column in columns_of(part.space)}
        spans = column_spans(part.space, part.class_column).items()
        truths.append({n: _named(values[s.column], part.labels[:, s.column]) for n, s in spans})
        evals.append(outcome_of(part))
    names = [name for name in truths[0] if all(name in own for own in truths)]
    if len(names) == 1 and all(run.space.classes for run in runs):
        names = []  # the class alone, which acc1 tells
    other = {name: _disputed([own[name] for own in truths]) for name in names}
    return [
        replace(o, columns={n: np.where(other[n], UNKNOWN, o.columns[n]) for n in names})
        for o in evals
    ]


def _same_attributes(
    evals: list[EvalPrediction], owners: list[str], notes: list[str]
) -> list[EvalPrediction]:
    positions = [{name: i for i, name in enumerate(o.space.attribute_names)} for o in evals]
    shared = [name for name in positions[0] if all(name in own for own in positions)]
    limited = []
    for one, own, owner in zip(evals, positions, owners, strict=True):
        if alone := sorted(own.keys() - set(shared), key=own.__getitem__):
            who = f"Only {owner} scores" if len(set(owners)) == 2 else "Only some runs score"
            notes.append(f"{who} these attributes, so they are left out: {listed(alone)}.")
        columns = [own[name] for name in shared]
        arrays = {n: getattr(one, n)[:, columns] for n in ("truth", "found", "probability")}
        space = LabelSpace(one.space.classes, tuple(map(Attribute, shared)))
        limited.append(replace(one, space=space, **arrays))
    return limited


def _same_labels(
    evals: list[EvalPrediction], owners: list[str], notes: list[str]
) -> list[EvalPrediction]:
    """A label on which the runs disagree becomes unknown in all."""
    other_class = _disputed([_named(o.space.classes, o.label) for o in evals])
    other_cell = _disputed([o.truth for o in evals])
    relabelled = other_cell.any(axis=1)
    sizes = {owner: len(o.space.classes) for o, owner in zip(evals, owners, strict=True)}
    if any(sizes.values()) and not all(sizes.values()):
        having = listed(owner for owner, size in sizes.items() if size)
        notes.append(f"Only {having} has classes, so they are left out.")
    else:
        relabelled |= other_class
        if len({frozenset(o.space.classes) for o in evals}) > 1:
            counts = listed(f"{owner} has {size:,}" for owner, size in sizes.items())
            notes.append(f"The runs choose among different classes: {counts}.")
    if relabelled.any():
        notes.append(
            f"The labels differ on {relabelled.sum():,} images. Those labels are left out."
        )
    truth = np.where(other_cell, UNKNOWN, evals[0].truth)
    return [replace(o, label=np.where(other_class, UNKNOWN, o.label), truth=truth) for o in evals]


def _named(names: Sequence[str], indices: np.ndarray) -> np.ndarray:
    # UNKNOWN is -1, so it picks the None at the end.
    return np.array([*names, None], object)[indices]


def _disputed(values: list[np.ndarray]) -> np.ndarray:
    return np.any([one != values[0] for one in values], axis=0)


def _slices(aligned: AlignedRuns, resamples: int) -> list[Slice]:
    found = []
    for column, values in aligned.slices.items():
        for value, rows in slice_rows(values):
            sides = [[one.take(rows) for one in side] for side in aligned.sides]
            for score, pair in resample(sides, aligned.clusters[rows], resamples, 0, GATED).items():
                found.append((f"{column}={value or '(unknown)'}", len(rows), score, pair))
    slices = [Slice(name, n, key, difference(a, b, len(found))) for name, n, key, (a, b) in found]
    return sorted(slices, key=lambda one: (one.difference.high >= 0, one.difference.diff))


def _moves(
    aligned: AlignedRuns,
    table: Callable[[EvalPrediction], list[dict[str, Any]]],
    name: str,
    support: str,
    score: str,
) -> list[Move]:
    """By points, most first."""
    sides = [[{row[name]: row for row in table(one)} for one in side] for side in aligned.sides]
    moves = []
    for key, row in sides[0][0].items():
        if row[score] is not None:
            means = (np.mean([run[key][score] for run in side]).round(4) for side in sides)
            moves.append(Move(key, row[support], *map(float, means)))
    moved = [move for move in moves if move.a != move.b]
    return sorted(moved, key=lambda move: -abs(move.b - move.a))


def _flips(
    first: EvalPrediction, second: EvalPrediction, scores: Collection[str]
) -> dict[str, tuple[int, int]]:
    runs, wrong = (first, second), {}
    if "acc1" in scores:
        wrong["the class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in runs]
    if "attr_f1" in scores:
        cells = [(o.truth != UNKNOWN) & (o.truth != o.found) for o in runs]
        wrong["every attribute"] = [one.any(axis=1) for one in cells]
    return {kind: (int((a & ~b).sum()), int((b & ~a).sum())) for kind, (a, b) in wrong.items()}
