"""Which photos the page shows next, and what it says of them."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ...core.labels import SPLITS, UNKNOWN
from ...ingest.config import SplitParams
from ...ingest.corrections import LabelColumn
from ...ingest.dataset import TRAIN
from ...ingest.page_labels import Curated
from ..review.suspects import Pair, alike, cross_validate
from .learner import BATCH
from .planner import Plan, Planner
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


class Questions:
    def __init__(self, pool: Pool, params: SplitParams) -> None:
        self._pool, self._held_fraction = pool, params.val + params.test
        self._shuffled = np.random.default_rng(params.seed).permutation(len(pool.clusters))
        self._reviews: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray, list[Pair]]] = {}
        self.planner = Planner(pool.features, params.seed)

    def ask(
        self, view: View, column: LabelColumn, curated: Curated, splits: np.ndarray
    ) -> dict[str, Any]:
        name, train = column.name, splits == TRAIN
        decided = np.array([row for row, own in curated.decided if own == name], int)
        usable = (self._pool.clusters >= 0) & ~self._mask(curated.left_out)
        known, untouched = usable & (column.codes != UNKNOWN), ~self._mask(decided)
        free = usable & ~known & untouched
        # The data's own, then the page's as they came: the order of the learning curve.
        labelled = np.r_[self._at_random(known & untouched), decided[known[decided]]]
        taught, held = labelled[train[labelled]], labelled[~train[labelled]]
        plan = self.planner.latest(column, np.flatnonzero(free & train), taught, held)
        disputed = np.flatnonzero(
            usable & self._mask(curated.disputed[name] - curated.skipped[name])
        )
        rows, suggested, pairs = self._at_random(free & ~train), plan.best, list[Pair]()
        if view.mode == "label":
            is_due = len(taught) >= BATCH and len(held) < self._held_fraction * len(labelled)
            chosen = self._chosen(plan, free & train)
            rows = np.r_[disputed, rows, chosen] if is_due else np.r_[disputed, chosen, rows]
        elif view.mode == "grid":
            view.value = view.value or column.text(column.choices[0])
            rows = np.flatnonzero(free & train & (plan.best == column.code(view.value)))
            rows = np.setdiff1d(rows, view.passed)
            rows = rows[np.argsort(-plan.margins[rows])]
        elif view.mode == "review":
            rows, suggested, pairs = self._review(column, labelled)
            unchecked = known & ~self._mask(curated.checked[name] | curated.skipped[name])
            rows = np.r_[disputed, rows[unchecked[rows]]]
        elif view.mode == "skipped":
            rows = decided[(usable & self._mask(curated.skipped[name]))[decided]]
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
            "photos": [self._photo(n, column, curated, splits[n], suggested[n]) for n in shown],
            "similar": [one for row in judged for one in self._similar(row, column, known)],
            "left": len(rows),
            "labelled": {split: int(known[splits == n].sum()) for n, split in enumerate(SPLITS)},
            "pairs": [[pair.rarer, pair.commoner] for pair in pairs],
            "score": plan.score,
            "fitting": not self.planner.refit.done(),
        }

    def _mask(self, rows: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self._shuffled), bool)
        mask[list(rows)] = True
        return mask

    def _at_random(self, mask: np.ndarray) -> np.ndarray:
        return self._shuffled[mask[self._shuffled]]

    def _chosen(self, plan: Plan, free: np.ndarray) -> np.ndarray:
        """The batch; then the rest, for a labeller who outruns the head."""
        batch = np.array([row for row in plan.batch if free[row]], int)
        return np.r_[batch, self._at_random(free & ~self._mask(batch))]

    def _photo(
        self, row: int, column: LabelColumn, curated: Curated, split: int, suggested: int
    ) -> dict[str, Any]:
        standing, given = curated.standing((row, column.name)), curated.given(column)[row]
        answers = [["the data", column.text(given)]] if given != UNKNOWN else []
        states = {
            "dropped": curated.left_out,
            "disputed": curated.disputed[column.name],
            "skipped": curated.skipped[column.name],
        }
        return {
            "photo": row,
            "name": self._pool.listing.entries[row].name,
            "split": SPLITS[split],
            "label": column.text(column.codes[row]),
            "suggested": column.text(suggested) if split == TRAIN else "",
            "answers": answers + [[one.labeller, one.cells["value"]] for one in standing],
            "replaces": " ".join(one.id for one in standing),
            "state": next((state for state, rows in states.items() if row in rows), ""),
        }

    def _similar(self, row: int, column: LabelColumn, known: np.ndarray) -> list[list[Any]]:
        likeness = self._pool.features @ self._pool.features[row]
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
            features, labels = self._pool.features[rows], column.codes[rows]
            features *= features.shape[1] ** 0.5  # each has a variance of about 1 again
            fit = cross_validate(features, labels, self._pool.clusters[rows])
            order, suggested[rows] = np.argsort(fit.log_given, kind="stable"), fit.suggested
            pairs = list(alike(column.name, column.values, labels, fit)) if column.values else []
            self._reviews[key] = rows[order[fit.flagged[order]]], suggested, pairs
        return self._reviews[key]
