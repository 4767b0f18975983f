"""Refitting in the background, so that no question waits for the head."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.labels import UNKNOWN
from ...ingest.corrections import LabelColumn
from .learner import BATCH, Head, learning_curve, sampled, typical, unsure

_AHEAD = 2  # chosen photos that are left when the next batch is chosen


@dataclass(frozen=True)
class Plan:
    """What the last refit of a column found."""

    batch: list[int]
    best: np.ndarray  # the head's answer for each photo; UNKNOWN until there is a head
    margins: np.ndarray
    score: dict[str, Any] = field(default_factory=dict)


class Planner:
    def __init__(self, features: np.ndarray, seed: int) -> None:
        self._features, self._seed, self._worker = features, seed, ThreadPoolExecutor(1)
        self._plans: dict[tuple[str, ...], Plan] = {}
        self._state: object = None
        self.refit: Future[None] = self._worker.submit(lambda: None)

    def latest(
        self, column: LabelColumn, free: np.ndarray, train: np.ndarray, held: np.ndarray
    ) -> Plan:
        """Given the rows to choose from, and the labelled ones. If they are new, a refit starts."""
        key, features, labels = column.identity, self._features, column.codes.copy()
        rng = np.random.default_rng([self._seed, len(train)])
        headless = np.full(len(labels), UNKNOWN), np.zeros(len(labels))
        if key not in self._plans:
            self._plans[key] = Plan(typical(features, free, train[:BATCH], rng), *headless)

        def refit() -> None:
            rows, (best, margins), score = sampled(train, rng), headless, {}
            if len(np.unique(labels[rows])) > 1:
                head = Head.fit(features[rows], labels[rows])
                best, margins = head.answers(features)
                if len(held):
                    score = learning_curve(features, labels, rows, sampled(held, rng), head)
            batch = [row for row in self._plans[key].batch if row in free]
            if len(batch) <= _AHEAD:
                rest, taken = np.setdiff1d(free, batch), np.r_[train, np.array(batch, int)]
                if best[0] == UNKNOWN or len(taken) < max(BATCH, len(column.choices)):
                    batch += typical(features, rest, taken, rng)
                else:
                    batch += unsure(features, rest, margins, rng)
            self._plans[key] = Plan(batch, best, margins, score)

        state = key, len(free), len(held), train.tobytes(), labels.tobytes()
        if state != self._state:
            if not self.refit.cancel() and self.refit.done():
                self.refit.result()  # a failure must not pass unseen
            self._state, self.refit = state, self._worker.submit(refit)
        return self._plans[key]
