"""The paired comparison: runs aligned on the same images and labels, and their differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...metrics.arrays import ATTRIBUTE_CELL, require_memory
from ...metrics.bootstrap import clusters_of, resample
from ...metrics.eval_prediction import EvalPrediction, outcome_of
from ...metrics.intervals import Difference, difference, differences, slice_rows
from ...metrics.predictions import Predictions, was_trained_on
from ...metrics.scores import GATED, attribute_table, class_table
from .runs import repeats

RESAMPLES = 2000
_MUCH = 0.1  # of a side's images: with more left out, the rest may not speak for it
Table = Callable[[EvalPrediction], list[dict[str, Any]]]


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
        flips=_flips(first[0], second[0]) if len(a) == len(b) == 1 else {},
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
    places = [{name: i for i, name in enumerate(run.names)} for run in runs]
    shared, warning = sorted(set(places[0]).intersection(*places)), None
    if not shared:
        raise UserError(
            f"The {split} sets share no image ({owners[0]} has '{runs[0].names[0]}', {owners[-1]} "
            f"has '{runs[-1].names[0]}'), so nothing can be paired. Run all with the same `data` "
            "params; or `oarlock compare --rescore` runs A's model on B's images."
        )
    if (images := len(shared)) < (most := max(len(run.names) for run in runs)):
        sizes = listed(f"{name} has {len(own[0].names):,} images" for name, own in sides.items())
        notes.append(f"The {split} sets differ: {sizes}. Scores cover the {images:,} in common.")
        if images < (1 - _MUCH) * most or len({frozenset(r.space.classes) for r in runs}) > 1:
            warning = notes.pop()
    rows = np.array([[own[name] for name in shared] for own in places])
    digests = [r.digests[own] for r, own in zip(runs, rows, strict=True) if r.digests is not None]
    rows = rows[:, _unseen(np.array(digests), trained, notes)] if digests else rows
    runs = list(map(Predictions.take, runs, rows))
    evals = _same_attributes(_same_labels(runs, owners, notes), owners, notes)
    # Where only some runs know the groups, the coarsest units give the honest interval.
    clusters = min((clusters_of(run.groups) for run in runs), key=lambda u: (u.max(), u.tolist()))
    slices = {name: values for run in runs for name, values in run.slices.items()}
    by_side = [[o for o, owner in zip(evals, owners, strict=True) if owner == n] for n in sides]
    return AlignedRuns(by_side, runs, clusters, slices, list(dict.fromkeys(notes)), warning)


def _unseen(digests: np.ndarray, trained: Sequence[np.ndarray], notes: list[str]) -> np.ndarray:
    """bool [images], from `digests` of [runs, images]: those that no model trained on."""
    if changed := (digests != digests[0]).any(axis=0).sum():
        notes.append(f"{changed:,} images have one name in the runs, but not the same file.")
    seen = was_trained_on(digests, np.concatenate([np.empty(0, np.int64), *trained])).any(axis=0)
    if seen.all():
        raise UserError(
            f"A model trained on every one of the {len(seen):,} images, so none can test it. "
            "`oarlock pin` keeps images from moving between splits."
        )
    if seen.any():
        notes.append(f"Left out: {seen.sum():,} images that one of the models trained on.")
    return np.asarray(~seen)


def _same_labels(
    runs: list[Predictions], owners: list[str], notes: list[str]
) -> list[EvalPrediction]:
    """In the columns that all score. A label on which the runs disagree becomes unknown in all."""
    sizes = {owner: len(run.space.classes) for run, owner in zip(runs, owners, strict=True)}
    if any(sizes.values()) and not all(sizes.values()):
        having = listed(owner for owner, size in sizes.items() if size)
        notes.append(f"Only {having} has classes, so they are left out.")
    elif len({frozenset(run.space.classes) for run in runs}) > 1:
        counts = listed(f"{owner} has {size:,}" for owner, size in sizes.items())
        notes.append(f"The runs choose among different classes: {counts}.")
    # One name for the class in every run: older predictions do not know its column's.
    runs = [replace(run.limited(run.scored), class_column=runs[-1].class_column) for run in runs]
    columns, relabelled = [run.columns for run in runs], np.zeros(len(runs[0].names), bool)
    names = [name for name in columns[0] if all(name in own for own in columns)]
    for name in names:
        labels = [r.labels[:, c[name].span.column] for r, c in zip(runs, columns, strict=True)]
        # UNKNOWN is -1, so it picks the None at the end.
        values = [np.array([*own[name].values, None], object) for own in columns]
        texts = np.array(list(map(np.take, values, labels)))
        relabelled |= (disputed := (texts != texts[0]).any(axis=0))
        for own in labels:
            own[disputed] = UNKNOWN
    if images := relabelled.sum():
        notes.append(f"The labels differ on {images:,} images. Those labels are left out.")
    if len(names) == 1 and all(sizes.values()):
        names = []  # the class alone, which acc1 tells
    return [replace(o, columns={n: o.columns[n] for n in names}) for o in map(outcome_of, runs)]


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


def _slices(aligned: AlignedRuns, resamples: int) -> list[Slice]:
    found = []
    for column, values in aligned.slices.items():
        for value, rows in slice_rows(values):
            sides = [[one.take(rows) for one in side] for side in aligned.sides]
            for score, pair in resample(sides, aligned.clusters[rows], resamples, 0, GATED).items():
                found.append((f"{column}={value or '(unknown)'}", len(rows), score, pair))
    slices = [Slice(name, n, key, difference(a, b, len(found))) for name, n, key, (a, b) in found]
    return sorted(slices, key=lambda one: (one.difference.high >= 0, one.difference.diff))


def _moves(aligned: AlignedRuns, table: Table, name: str, support: str, score: str) -> list[Move]:
    """By points, most first."""
    sides = [[{row[name]: row for row in table(one)} for one in side] for side in aligned.sides]
    moves = []
    for key, row in sides[0][0].items():
        if row[score] is not None:
            means = (np.mean([run[key][score] for run in side]).round(4) for side in sides)
            moves.append(Move(key, row[support], *map(float, means)))
    moved = [move for move in moves if move.a != move.b]
    return sorted(moved, key=lambda move: -abs(move.b - move.a))


def _flips(a: EvalPrediction, b: EvalPrediction) -> dict[str, tuple[int, int]]:
    wrong = {}
    if all((o.label != UNKNOWN).any() for o in (a, b)):
        wrong["the class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in (a, b)]
    if (known := a.truth != UNKNOWN).any():
        wrong["every attribute"] = [(known & (o.truth != o.found)).any(axis=1) for o in (a, b)]
    return {kind: (int((x & ~y).sum()), int((y & ~x).sum())) for kind, (x, y) in wrong.items()}
