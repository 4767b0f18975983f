"""The paired comparison: runs aligned on the same images and labels, and their differences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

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


class AlignedRuns:
    """Runs cut down to the same images, attribute outputs and true labels."""

    def __init__(
        self, sides: Mapping[str, Sequence[Predictions]], trained: Sequence[np.ndarray], split: str
    ) -> None:
        """`sides` is by name, for messages. `trained` has each model's short digests."""
        self.split, self.notes = split, list[str]()  # what was left out, and other reasons for care
        self.warning: str | None = None  # where so much was left out that the scores may mislead
        self._owners = [name for name, runs in sides.items() for _ in runs]
        runs = [run for own in sides.values() for run in own]
        needed = ATTRIBUTE_CELL * sum(run.probability.size for run in runs)
        require_memory(needed, f"Comparing {len(runs)} runs' attribute outputs", "Name fewer runs.")
        rows = self._unseen(runs, self._same_images(runs), trained)
        self.runs = runs = list(map(Predictions.take, runs, rows))
        outcomes = self._same_attributes(self._same_labels(runs))
        self.sides = [list(islice(outcomes, len(own))) for own in sides.values()]
        # Where only some runs know the groups, the coarsest units give the honest interval.
        self.units = min((clusters_of(r.groups) for r in runs), key=lambda u: (u.max(), u.tolist()))
        self.images, self.clusters = len(self.units), int(self.units.max()) + 1

    def _same_images(self, runs: list[Predictions]) -> np.ndarray:
        """[runs, images]: where each has the images that all have."""
        places = [{name: i for i, name in enumerate(run.names)} for run in runs]
        if not (shared := sorted(set(places[0]).intersection(*places))):
            first, last = (f"{self._owners[i]} has '{runs[i].names[0]}'" for i in (0, -1))
            raise UserError(
                f"The {self.split} sets share no image ({first}, {last}), so nothing can be "
                "paired. Run all with the same `data` params; or `oarlock compare --rescore` runs "
                "A's model on B's images."
            )
        if (images := len(shared)) < (most := max(map(len, places))):
            counts = dict(zip(self._owners, map(len, places), strict=True))
            sizes = listed(f"{name} has {count:,} images" for name, count in counts.items())
            note = f"The {self.split} sets differ: {sizes}. Scores cover the {images:,} in common."
            if images < (1 - _MUCH) * most or len({frozenset(r.space.classes) for r in runs}) > 1:
                self.warning = note
            else:
                self.notes.append(note)
        return np.array([[own[name] for name in shared] for own in places])

    def _unseen(
        self, runs: list[Predictions], rows: np.ndarray, trained: Sequence[np.ndarray]
    ) -> np.ndarray:
        """`rows`, without the images that any model trained on."""
        pairs = zip(runs, rows, strict=True)
        digests = np.array([run.digests[own] for run, own in pairs if run.digests is not None])
        if not len(digests):
            return rows
        if changed := (digests != digests[0]).any(axis=0).sum():
            self.notes.append(f"{changed:,} images have one name in the runs, but different files.")
        seen = was_trained_on(digests, np.concatenate([np.empty(0, np.int64), *trained])).any(0)
        if seen.all():
            raise UserError(
                f"A model trained on every one of the {seen.size:,} images, so none can test it. "
                "`oarlock pin` keeps images from moving between splits."
            )
        if seen.any():
            self.notes.append(f"Left out: {seen.sum():,} images that one of the models trained on.")
        return rows[:, ~seen]

    def _same_labels(self, runs: list[Predictions]) -> list[EvalPrediction]:
        """In the columns that all score. A label on which they disagree becomes unknown in all."""
        sizes = {name: len(r.space.classes) for r, name in zip(runs, self._owners, strict=True)}
        if any(sizes.values()) and not all(sizes.values()):
            having = listed(owner for owner, size in sizes.items() if size)
            self.notes.append(f"Only {having} has classes, so they are left out.")
        elif len({frozenset(run.space.classes) for run in runs}) > 1:
            counts = listed(f"{owner} has {size:,}" for owner, size in sizes.items())
            self.notes.append(f"The runs choose among different classes: {counts}.")
        # One name for the class in every run: older predictions do not know its column's.
        runs = [replace(r.limited(r.scored), class_column=runs[-1].class_column) for r in runs]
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
        if count := relabelled.sum():
            self.notes.append(f"The labels differ on {count:,} images. Those labels are left out.")
        if len(names) == 1 and all(sizes.values()):
            names = []  # the class alone, which acc1 tells
        return [replace(o, columns={n: o.columns[n] for n in names}) for o in map(outcome_of, runs)]

    def _same_attributes(self, outcomes: list[EvalPrediction]) -> Iterator[EvalPrediction]:
        positions = [{name: i for i, name in enumerate(o.space.attribute_names)} for o in outcomes]
        shared = [name for name in positions[0] if all(name in own for own in positions)]
        for one, own, owner in zip(outcomes, positions, self._owners, strict=True):
            if alone := listed(sorted(own.keys() - set(shared), key=own.__getitem__)):
                who = f"{owner} scores" if len(set(self._owners)) == 2 else "some runs score"
                self.notes.append(f"Only {who} these attributes, so they are left out: {alone}.")
            columns = [own[name] for name in shared]
            arrays = {n: getattr(one, n)[:, columns] for n in ("truth", "found", "probability")}
            space = LabelSpace(one.space.classes, tuple(map(Attribute, shared)))
            yield replace(one, space=space, **arrays)


class Move(NamedTuple):
    """One class's recall, or one attribute's mA, on the two sides."""

    name: str
    support: int
    a: float
    b: float


class Slice(NamedTuple):
    """One score on the images that have one value. Its interval allows for all the slices."""

    name: str  # such as camera=night
    images: int
    score: str
    difference: Difference


class Comparison(AlignedRuns):
    """B against A: their scores, and the slices, classes and attributes that moved most."""

    def __init__(
        self,
        a: Sequence[Predictions],
        b: Sequence[Predictions],
        resamples: int = RESAMPLES,
        trained: Sequence[np.ndarray] = (),
        split: str = "test",
    ) -> None:
        super().__init__({"A": a, "B": b}, trained, split)
        self.scores = differences(self.sides[0], self.sides[1], self.units, resamples)
        if not self.scores:
            hint = "\n  ".join(["Run both with the same `data` params.", *self.notes])
            raise UserError(f"The runs have no {split} label in common.", hint=hint)
        if len(a) == len(b) and all(map(repeats, self.runs, self.runs[len(a) :])):
            # The sides are one model, which would agree with itself on any number of images.
            self.scores = {key: replace(one, low=0.0, high=0.0) for key, one in self.scores.items()}
        classes = "acc1" in self.scores and self._moves(class_table, "class", "support", "recall")
        # By images gained or lost: a class of one image would otherwise always lead.
        self.classes = sorted(classes or (), key=lambda m: -round(abs(m.b - m.a) * m.support / 100))
        self.attributes = self._moves(attribute_table, "attribute", "positives", "ma")
        self.slices = self._slices(resamples)
        self.flips = self._flips() if len(a) == len(b) == 1 else {}

    def gate_failures(self, margin: float, slices: bool) -> dict[str, Difference]:
        """By name, the watched scores whose whole interval lies below minus `margin` points."""
        watched = {name: self.scores[name] for name in GATED if name in self.scores}
        if not watched:
            raise UserError("--fail-if-worse watches acc1 and ma, and the runs share neither.")
        if slices:
            watched |= {f"{one.score} of {one.name}": one.difference for one in self.slices}
        return {name: one for name, one in watched.items() if one.high < -margin}

    def _slices(self, resamples: int) -> list[Slice]:
        """Clear losses first, then the largest."""
        found, columns = [], {name: own for run in self.runs for name, own in run.slices.items()}
        for column, values in columns.items():
            for value, rows in slice_rows(values):
                sides = [[one.take(rows) for one in side] for side in self.sides]
                for score, pair in resample(sides, self.units[rows], resamples, 0, GATED).items():
                    found.append((f"{column}={value or '(unknown)'}", len(rows), score, pair))
        slices = [Slice(name, n, k, difference(a, b, len(found))) for name, n, k, (a, b) in found]
        return sorted(slices, key=lambda one: (one.difference.high >= 0, one.difference.diff))

    def _moves(self, table: Table, name: str, support: str, score: str) -> list[Move]:
        sides = [[{row[name]: row for row in table(one)} for one in side] for side in self.sides]
        moves = []
        for key, row in sides[0][0].items():
            if row[score] is not None:
                means = (np.mean([run[key][score] for run in side]).round(4) for side in sides)
                moves.append(Move(key, row[support], *map(float, means)))
        return sorted((m for m in moves if m.a != m.b), key=lambda move: -abs(move.b - move.a))

    def _flips(self) -> dict[str, tuple[int, int]]:
        """By what an image has right: how many B fixed, and how many it broke."""
        runs, wrong = [side[0] for side in self.sides], {}
        if "acc1" in self.scores:
            wrong["the class"] = [(o.label != UNKNOWN) & (o.label != o.predicted) for o in runs]
        if "attr_f1" in self.scores:
            cells = [(o.truth != UNKNOWN) & (o.truth != o.found) for o in runs]
            wrong["every attribute"] = [one.any(axis=1) for one in cells]
        return {kind: (int((a & ~b).sum()), int((b & ~a).sum())) for kind, (a, b) in wrong.items()}
