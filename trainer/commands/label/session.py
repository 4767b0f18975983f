"""What the page's answers do, which photos it shows next, and the split that each is drawn for."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ...core.errors import UserError
from ...core.labels import SPLITS, UNKNOWN
from ...ingest.config import DataParams, SplitParams
from ...ingest.corrections import LabelColumn
from ...ingest.dataset import OPEN, TRAIN
from ...ingest.page_labels import DROP, KEEP
from ...ingest.split import make_split
from ..review.suspects import Pair, alike, cross_validate
from .journal import Journal
from .learner import BATCH, Planner
from .pool import Pool

_SIMILAR = 5


class View(BaseModel):
    """What a tab shows. `value` and `split` are filters."""

    mode: Literal["label", "grid", "held", "review", "skipped", "decided"] = "label"
    column: str = ""
    value: str = ""
    split: Literal["", "train", "val", "test"] = ""
    count: int = Field(1, ge=1, le=100)
    photo: int | None = Field(None, ge=0)  # to show, whatever is next
    passed: list[int] = []  # photos that were left out of a grid


class Seen(BaseModel):
    photo: int = Field(ge=0)
    replaces: str = ""  # as the question gave it, so that an answer never overrules an unseen one


class Answer(BaseModel):
    view: View
    action: Literal["look", "label", "skip", "drop", "restore", "undo", "add", "rename"] = "look"
    photos: list[Seen] = []
    value: str = ""  # blank for unknown; for undo, the time of what to undo
    old: str = ""  # to rename


class Session:
    def __init__(self, pool: Pool, params: DataParams, labeller: str) -> None:
        self.pool, self.journal = pool, Journal(pool, params, labeller)
        self.planner = Planner(pool.features, params.split.seed)
        self._held_fraction = params.split.val + params.split.test
        self._shuffled = np.random.default_rng(params.split.seed).permutation(len(pool.clusters))
        self._reviews: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray, list[Pair]]] = {}
        self._given = np.array([SPLITS.index(e.split or "train") for e in pool.listing.entries])
        with self.journal.locked():
            self._drawn = self._draw(params.split)

    def respond(self, answer: Answer) -> dict[str, Any]:
        """Record the answer, and give the next question."""
        view, journal = answer.view, self.journal
        if max([view.photo or 0, *(seen.photo for seen in answer.photos)]) >= len(self._drawn):
            raise UserError("There is no such photo.")
        with journal.locked():
            if answer.action == "undo":
                undone = journal.undo(answer.value)
                if len(undone) == 1 and undone[0].cells["image"]:
                    view.photo = journal.curated.images.find(undone[0])
                    view.column = undone[0].cells["column"] or view.column
            elif answer.action in ("add", "rename"):
                journal.write([_class_line(answer, self._column(view))])
            elif answer.action != "look":
                lines = (self._line(answer, seen) for seen in answer.photos)
                journal.write([line for line in lines if line])
            return self._ask(view)

    def _column(self, view: View) -> LabelColumn:
        matrix = self.journal.curated.matrix
        if view.column not in ("", *matrix.names):
            raise UserError(f"There is no column '{view.column}'.")
        return matrix.find(view.column or matrix.names[0])

    def _draw(self, params: SplitParams) -> np.ndarray:
        """A split for every photo. It reads no label, so val and test are random samples."""
        settled, clusters = self._settled(self.pool.prepared), self.pool.clusters + 1
        first = np.full(clusters.max() + 1, len(SPLITS))
        np.minimum.at(first, clusters[settled != OPEN], settled[settled != OPEN])
        mates = np.where(first == len(SPLITS), OPEN, first)[clusters]
        keys = [entry.group or entry.name for entry in self.pool.listing.entries]
        fractions = (0.0, 0.0) if self._given.max() > TRAIN else (params.val, params.test)
        unknown = np.full((len(keys), 1), UNKNOWN)
        drawn = make_split(unknown, clusters, keys, fractions, params.seed, mates)
        return np.where(settled != OPEN, settled, drawn)

    def _settled(self, others: np.ndarray) -> np.ndarray:
        """The data's own val and test, else the pins, else `others`."""
        pins = self.journal.curated.pins
        return np.where(self._given > TRAIN, self._given, np.where(pins != OPEN, pins, others))

    def _line(self, answer: Answer, seen: Seen) -> dict[str, str] | None:
        """None for a request that is repeated."""
        curated, column, row = self.journal.curated, self._column(answer.view), seen.photo
        line = {"image": self.pool.listing.entries[row].name, "column": column.name}
        if answer.action == "skip":
            return line | {"skipped": "yes"}
        if answer.action != "label":
            ids = " ".join(one.id for one in curated.standing((row, "")))
            line |= {"column": "", "value": KEEP if answer.action == "restore" else DROP}
            if row in curated.corrected_out:
                raise UserError(f"{curated.corrected_out[row]} drops it. Delete that line.")
            return line | {"replaces": ids}
        if (code := column.code(answer.value)) is None:
            raise UserError(f"{column.name} has no value '{answer.value}'. Add it first.")
        said = {"value": column.text(code), "replaces": seen.replaces}
        for one in curated.standing((row, column.name)):
            if one.labeller == self.journal.labeller and said.items() <= one.cells.items():
                return None
        was = column.text(curated.given(column)[row])
        return line | said | {"split": SPLITS[self._settled(self._drawn)[row]], "was": was}

    def _ask(self, view: View) -> dict[str, Any]:
        curated, splits = self.journal.curated, self._settled(self._drawn)
        column, train = self._column(view), splits == TRAIN
        name = column.name
        decided = np.array([row for row, own in curated.decided if own == name], int)
        usable = (self.pool.clusters >= 0) & ~self._mask(curated.left_out)
        known, untouched = usable & (column.codes != UNKNOWN), ~self._mask(decided)
        free = usable & ~known & untouched
        # The data's own, then the page's as they came: the order of the learning curve.
        labelled = np.r_[self._at_random(known & untouched), decided[known[decided]]]
        taught, held = labelled[train[labelled]], labelled[~train[labelled]]
        plan = self.planner.latest(column, np.flatnonzero(free & train), taught, held)
        skipped = self._mask(curated.skipped[name])
        disputed = np.flatnonzero(usable & self._mask(curated.disputed[name]) & ~skipped)
        rows, suggested, pairs = self._at_random(free & ~train), plan.best, list[Pair]()
        if view.mode == "label":
            is_due = len(taught) >= BATCH and len(held) < self._held_fraction * len(labelled)
            # The batch; then the rest, for a labeller who outruns the head.
            batch = np.array([row for row in plan.batch if free[row] and train[row]], int)
            chosen = np.r_[batch, self._at_random(free & train & ~self._mask(batch))]
            rows = np.r_[disputed, rows, chosen] if is_due else np.r_[disputed, chosen, rows]
        elif view.mode == "grid":
            view.value = view.value or column.text(column.choices[0])
            rows = np.flatnonzero(free & train & (plan.best == column.code(view.value)))
            rows = np.setdiff1d(rows, view.passed)
            rows = rows[np.argsort(-plan.margins[rows])]
        elif view.mode == "review":
            rows, suggested, pairs = self._review(column, labelled)
            unchecked = known & ~self._mask(curated.checked[name]) & ~skipped
            rows = np.r_[disputed, rows[unchecked[rows]]]
        elif view.mode == "skipped":
            rows = decided[(usable & skipped)[decided]]
        elif view.mode == "decided":
            latest = (row for row, own in reversed(curated.decided) if own in (name, ""))
            rows = np.array(list(dict.fromkeys(latest)), int)
        if view.mode in ("review", "skipped", "decided"):
            rows = rows[column.codes[rows] == column.code(view.value)] if view.value else rows
            rows = rows[splits[rows] == SPLITS.index(view.split)] if view.split else rows
        shown = rows[: view.count].tolist() if view.photo is None else [view.photo]
        judged = shown if view.mode == "review" and train[shown].all() else []
        counts = np.bincount(column.codes[known], minlength=max(column.choices) + 1)
        return {
            "view": view.model_dump() | {"column": name},
            "columns": curated.matrix.names,
            "binary": not column.values,
            "values": [[column.text(code), int(counts[code])] for code in column.choices],
            "photos": [self._photo(n, column, splits[n], suggested[n]) for n in shown],
            "similar": [one for row in judged for one in self._similar(row, column, known)],
            "left": len(rows),
            "labelled": {split: int(known[splits == n].sum()) for n, split in enumerate(SPLITS)},
            "pairs": [names for _, *names in pairs],
            "score": plan.score,
            "fitting": not self.planner.refit.done(),
            "last": self.journal.own[-1].cells if self.journal.own else None,
        }

    def _mask(self, rows: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self._shuffled), bool)
        mask[list(rows)] = True
        return mask

    def _at_random(self, mask: np.ndarray) -> np.ndarray:
        return self._shuffled[mask[self._shuffled]]

    def _photo(self, row: int, column: LabelColumn, split: int, suggested: int) -> dict[str, Any]:
        curated = self.journal.curated
        standing, given = curated.standing((row, column.name)), curated.given(column)[row]
        answers = [["the data", column.text(given)]] if given != UNKNOWN else []
        states = {
            "dropped": curated.left_out,
            "disputed": curated.disputed[column.name],
            "skipped": curated.skipped[column.name],
        }
        return {
            "photo": row,
            "name": self.pool.listing.entries[row].name,
            "split": SPLITS[split],
            "label": column.text(column.codes[row]),
            "suggested": column.text(suggested) if split == TRAIN else "",
            "answers": answers + [[one.labeller, one.cells["value"]] for one in standing],
            "replaces": " ".join(one.id for one in standing),
            "state": next((state for state, rows in states.items() if row in rows), ""),
        }

    def _similar(self, row: int, column: LabelColumn, known: np.ndarray) -> list[list[Any]]:
        likeness = self.pool.features @ self.pool.features[row]
        others = np.flatnonzero(known & ~self._mask([row]))
        best = others[np.argsort(-likeness[others])[:_SIMILAR]].tolist()
        return [[other, column.text(column.codes[other])] for other in best]

    def _review(
        self, column: LabelColumn, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Pair]]:
        """The flagged rows, worst first; a suggestion for each row; values that look like one."""
        key, suggested = column.identity, np.full(len(column.codes), UNKNOWN)
        if len(rows) < 2:
            return rows[:0], suggested, []
        if key not in self._reviews or len(rows) > 1.1 * (self._reviews[key][1] != UNKNOWN).sum():
            features, labels = self.pool.features[rows], column.codes[rows]
            features *= features.shape[1] ** 0.5  # each has a variance of about 1 again
            fit = cross_validate(features, labels, self.pool.clusters[rows])
            order, suggested[rows] = np.argsort(fit.log_given, kind="stable"), fit.suggested
            pairs = list(alike(column.values, labels, fit)) if column.values else []
            self._reviews[key] = rows[order[fit.flagged[order]]], suggested, pairs
        return self._reviews[key]


def _class_line(answer: Answer, column: LabelColumn) -> dict[str, str]:
    code, old = column.code(answer.value), answer.old if answer.action == "rename" else ""
    if not column.values or code == UNKNOWN:
        raise UserError(f"'{answer.value}' cannot be a value of {column.name}.")
    if answer.action == "add" and code is not None:
        raise UserError(f"'{answer.value}' is there already, as '{column.text(code)}'.")
    if answer.action == "rename" and column.code(old) in (None, UNKNOWN):
        raise UserError(f"{column.name} has no value '{old}'.")
    return {"column": column.name, "value": answer.value.strip(), "was": old}
