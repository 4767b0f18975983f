"""What the page asks next, and what its answers do."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ...core.errors import UserError
from ...core.labels import SPLITS, UNKNOWN
from ...ingest.config import DataParams
from ...ingest.corrections import LabelColumn
from ...ingest.dataset import OPEN, TRAIN
from ...ingest.page_labels import DROP, KEEP
from ...ingest.split import make_split
from ..review.suspects import alike, cross_validate
from .journal import Journal
from .learner import BATCH, Head, learning_curve, sampled, typical, unsure
from .pool import Pool

_SIMILAR = 5
_AHEAD = 2  # chosen photos that are left when the next batch is chosen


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


@dataclass(frozen=True)
class _Plan:
    """What the last refit of a column found."""

    batch: list[int]
    best: np.ndarray | None = None  # the head's answer for each photo
    margins: np.ndarray | None = None
    score: dict[str, Any] = field(default_factory=dict)


class Session:
    def __init__(self, pool: Pool, params: DataParams, labeller: str) -> None:
        self.pool, self.journal = pool, Journal(pool, params, labeller)
        self._seed, self._fractions = params.split.seed, (params.split.val, params.split.test)
        self._shuffled = np.random.default_rng(self._seed).permutation(len(pool.clusters))
        self._plans: dict[tuple[str, ...], _Plan] = {}  # by a column's name and values
        self._suspects: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray, list[Any]]] = {}
        self._worker, self._fitted = ThreadPoolExecutor(1), b""
        self._refit: Future[None] = self._worker.submit(lambda: None)
        self._given = np.array([SPLITS.index(e.split or "train") for e in pool.listing.entries])
        with self.journal.locked():
            self._drawn = self._draw()

    def respond(self, answer: Answer) -> dict[str, Any]:
        """Record the answer, and give the next question."""
        view, photos = answer.view, [seen.photo for seen in answer.photos]
        if max([view.photo or 0, *photos]) >= len(self._drawn):
            raise UserError("There is no such photo. Reload the page.")
        with self.journal.locked():
            if answer.action == "undo":
                undone = self.journal.undo(answer.value)
                if len(undone) == 1 and undone[0].cells["image"]:
                    view.photo = self.journal.curated.images.find(undone[0])
                    view.column = undone[0].cells["column"] or view.column
            elif answer.action != "look" and (lines := self._lines(answer, self._column(view))):
                self.journal.write(lines)
            return self._question(view, self._column(view))

    def wait(self) -> None:
        """For the head to be refitted."""
        self._refit.result()

    def _column(self, view: View) -> LabelColumn:
        matrix = self.journal.curated.matrix
        if view.column not in ("", *matrix.names):
            raise UserError(f"There is no column '{view.column}'. Reload the page.")
        return matrix.find(view.column or matrix.names[0])

    def _draw(self) -> np.ndarray:
        """A split for every photo. It reads no label, so val and test are random samples."""
        pool, clusters = self.pool, self.pool.clusters + 1
        settled = self._settled(pool.prepared)
        first = np.full(clusters.max() + 1, len(SPLITS))
        np.minimum.at(first, clusters[settled != OPEN], settled[settled != OPEN])
        mates = np.where(first == len(SPLITS), OPEN, first)[clusters]
        keys = [entry.group or entry.name for entry in pool.listing.entries]
        fractions = (0.0, 0.0) if self._given.max() > TRAIN else self._fractions
        unknown = np.full((len(keys), 1), UNKNOWN)
        drawn = make_split(unknown, clusters, keys, fractions, self._seed, mates)
        return np.where(settled != OPEN, settled, drawn)

    def _settled(self, others: np.ndarray) -> np.ndarray:
        """The data's own val and test, else the pins, else `others`."""
        pins = self.journal.curated.pins
        return np.where(self._given > TRAIN, self._given, np.where(pins != OPEN, pins, others))

    def _lines(self, answer: Answer, column: LabelColumn) -> list[dict[str, str]]:
        code, curated = column.code(answer.value), self.journal.curated
        if answer.action in ("add", "rename"):
            if not column.values or code == UNKNOWN:
                raise UserError(f"'{answer.value}' cannot be a value of {column.name}.")
            if answer.action == "add" and code is not None:
                raise UserError(f"'{answer.value}' is there already, as '{column.text(code)}'.")
            if answer.action == "rename" and column.code(answer.old) in (None, UNKNOWN):
                raise UserError(f"{column.name} has no value '{answer.old}'.")
            old = answer.old if answer.action == "rename" else ""
            return [{"column": column.name, "value": answer.value.strip(), "was": old}]
        if code is None:
            raise UserError(f"{column.name} has no value '{answer.value}'. Add it first.")
        lines, splits = [], self._settled(self._drawn)
        for seen in answer.photos:
            line = {"column": column.name, "replaces": seen.replaces, "value": column.text(code)}
            if answer.action == "skip":
                line = {"column": column.name, "skipped": "yes", "value": ""}
            elif answer.action == "label":
                was = column.text(curated.given(column)[seen.photo])
                line |= {"split": SPLITS[splits[seen.photo]], "was": was}
            else:
                ids = " ".join(one.id for one in curated.standing((seen.photo, "")))
                line = {
                    "column": "",
                    "replaces": ids,
                    "value": DROP if answer.action == "drop" else KEEP,
                }
            standing = curated.standing((seen.photo, line["column"]))
            repeats = answer.action != "skip" and any(
                (one.labeller, one.cells["value"], one.cells["replaces"])
                == (self.journal.labeller, line["value"], line["replaces"])
                for one in standing
            )
            if not repeats:
                lines.append(line | {"image": self.pool.listing.entries[seen.photo].name})
        return lines

    def _question(self, view: View, column: LabelColumn) -> dict[str, Any]:
        curated, splits, name = self.journal.curated, self._settled(self._drawn), column.name
        usable = (self.pool.clusters >= 0) & ~self._mask(curated.left_out)
        decided = [row for row, own in curated.decided if own == name]
        known, train = usable & (column.codes != UNKNOWN), splits == TRAIN
        free = usable & ~known & ~self._mask(decided)
        # Those from the data first, then the page's as they came: a learning curve's order.
        older = self._shuffled[(known & ~self._mask(decided))[self._shuffled]]
        labelled = np.r_[older, np.array(decided, int)[known[decided]]]
        plan = self._plan(column, np.flatnonzero(free & train), labelled, train)
        disputed = sorted(
            row for row in curated.disputed[name] - curated.skipped[name] if usable[row]
        )
        held, pairs, suggested = self._shuffled[(free & ~train)[self._shuffled]], [], plan.best
        rows: Any = held
        if view.mode == "label":
            rows = [row for row in plan.batch if free[row]] or self._spare(plan, free & train)
            counts = int((known & train).sum()), int((known & ~train).sum())
            if not len(rows) or (
                counts[0] >= BATCH and counts[1] < sum(self._fractions) * sum(counts)
            ):
                rows = [*held[:1], *rows]
            rows = [*disputed, *rows]
        elif view.mode == "grid":
            rows = []
            if plan.best is not None and plan.margins is not None:
                like = free & train & ~np.isin(np.arange(len(free)), view.passed)
                view.value = view.value or column.text(column.choices[0])
                rows = np.flatnonzero(like & (plan.best == column.code(view.value)))
                rows = rows[np.argsort(-plan.margins[rows])]
        elif view.mode == "review":
            rows, suggested, pairs = self._review(column, known)
            asked = known & ~self._mask(curated.checked[name] | curated.skipped[name])
            rows = np.r_[np.array(disputed, int), rows[asked[rows]]]
        elif view.mode == "skipped":
            rows = np.array([row for row in decided if row in curated.skipped[name]], int)
        elif view.mode == "decided":
            cells = (row for row, own in reversed(curated.decided) if own in (name, ""))
            rows = np.array(list(dict.fromkeys(cells)), int)
        if view.mode in ("review", "skipped", "decided"):
            rows = rows[column.codes[rows] == column.code(view.value)] if view.value else rows
            rows = rows[splits[rows] == SPLITS.index(view.split)] if view.split else rows
        shown = [view.photo] if view.photo is not None else list(map(int, rows[: view.count]))
        counts = np.bincount(column.codes[known], minlength=max(column.choices) + 1)
        last = self.journal.own[-1].cells if self.journal.own else None
        return {
            "view": view.model_dump() | {"column": name},
            "columns": curated.matrix.names,
            "binary": not column.values,
            "values": [[column.text(code), int(counts[code])] for code in column.choices],
            "photos": [self._photo(row, column, splits[row], suggested) for row in shown],
            "similar": self._similar(shown[0], column, known)
            if shown and view.mode == "review" and train[shown[0]]
            else [],
            "left": int(free.sum()) + len(disputed) if view.mode == "label" else len(rows),
            "labelled": {s: int((known & (splits == n)).sum()) for n, s in enumerate(SPLITS)},
            "pairs": [[pair.rarer, pair.commoner] for pair in pairs],
            "score": plan.score,
            "fitting": not self._refit.done(),
            "last": last,
        }

    def _mask(self, rows: Any) -> np.ndarray:
        mask = np.zeros(len(self._drawn), bool)
        mask[list(rows)] = True
        return mask

    def _spare(self, plan: _Plan, free: np.ndarray) -> np.ndarray:
        """For a labeller who has outrun the head."""
        rows = self._shuffled[free[self._shuffled]]
        return (
            rows[:1]
            if plan.margins is None or not len(rows)
            else rows[[plan.margins[rows].argmin()]]
        )

    def _photo(
        self, row: int, column: LabelColumn, split: int, suggested: np.ndarray | None
    ) -> dict[str, Any]:
        curated = self.journal.curated
        standing, is_disputed = (
            curated.standing((row, column.name)),
            row in curated.disputed[column.name],
        )
        answers = [[one.labeller, one.cells["value"]] for one in standing]
        if (given := curated.given(column)[row]) != UNKNOWN:
            answers.insert(0, ["the data", column.text(given)])
        hidden = suggested is None or split != TRAIN or is_disputed or suggested[row] == UNKNOWN
        return {
            "photo": row,
            "name": self.pool.listing.entries[row].name,
            "split": SPLITS[split],
            "label": column.text(column.codes[row]),
            "suggested": "" if suggested is None or hidden else column.text(suggested[row]),
            "answers": answers,
            "replaces": " ".join(one.id for one in standing),
            "state": "dropped"
            if row in curated.left_out
            else "disputed"
            if is_disputed
            else "skipped"
            if row in curated.skipped[column.name]
            else "",
        }

    def _similar(self, row: int, column: LabelColumn, known: np.ndarray) -> list[list[Any]]:
        likeness = np.where(known, self.pool.features @ self.pool.features[row], -2)
        best = np.argpartition(-likeness, min(_SIMILAR + 1, len(known) - 1))[: _SIMILAR + 1]
        best = best[known[best] & (best != row)]
        order = best[np.argsort(-likeness[best])][:_SIMILAR].tolist()
        return [[other, column.text(column.codes[other])] for other in order]

    def _review(
        self, column: LabelColumn, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        """The flagged rows, worst first; a suggestion for each row; values that look like one."""
        key, rows = (column.name, *map(column.text, column.choices)), np.flatnonzero(known)
        suggested = np.full(len(known), UNKNOWN)
        if len(rows) < 2:
            return rows[:0], suggested, []
        if key not in self._suspects or len(rows) > 1.1 * (self._suspects[key][1] != UNKNOWN).sum():
            features = self.pool.features[rows] * np.float32(np.sqrt(self.pool.features.shape[1]))
            fit = cross_validate(features, column.codes[rows], self.pool.clusters[rows])
            order, suggested[rows] = np.argsort(fit.log_given, kind="stable"), fit.suggested
            pairs = list(alike(column.name, column.values, column.codes[rows], fit))
            self._suspects[key] = rows[order[fit.flagged[order]]], suggested, pairs
        return self._suspects[key]

    def _plan(
        self, column: LabelColumn, free: np.ndarray, labelled: np.ndarray, train: np.ndarray
    ) -> _Plan:
        """The latest there is. Where the labels have changed, a refit starts in the background."""
        key, features = (column.name, *map(column.text, column.choices)), self.pool.features
        labels, taught, held = (
            column.codes.copy(),
            labelled[train[labelled]],
            labelled[~train[labelled]],
        )
        rng = np.random.default_rng([self._seed, len(taught)])
        if key not in self._plans:
            self._plans[key] = _Plan(typical(features, free, taught[:BATCH], rng))

        def refit() -> None:
            old, rows, best, margins, score = self._plans[key], sampled(taught, rng), None, None, {}
            if len(set(labels[rows].tolist())) > 1:
                head = Head.fit(features[rows], labels[rows])
                best, margins = head.answers(features)
                if len(held):
                    score = learning_curve(features, labels, rows, sampled(held, rng), head)
            batch = [row for row in old.batch if row in free]
            if len(batch) <= _AHEAD:
                rest = np.setdiff1d(free, batch, assume_unique=True)
                if margins is None or len(taught) + len(batch) < max(BATCH, len(key) - 1):
                    batch += typical(features, rest, np.r_[taught, np.array(batch, int)], rng)
                else:
                    batch += unsure(features, rest, margins, rng)
            self._plans[key] = _Plan(batch, best, margins, score)

        state = repr((key, len(free))).encode() + labelled.tobytes() + labels[labelled].tobytes()
        if state != self._fitted:
            if not self._refit.cancel() and self._refit.done():
                self._refit.result()  # a failure must not pass unseen
            self._fitted, self._refit = state, self._worker.submit(refit)
        return self._plans[key]
