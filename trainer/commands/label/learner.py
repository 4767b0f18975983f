"""Active learning on frozen features: the head, which photos to ask for, and the score. No Paddle.

Features are standardised, then scaled to a length of 1.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ...core.labels import UNKNOWN
from ...ingest.corrections import LabelColumn
from ...metrics.bootstrap import Z95
from ...metrics.intervals import proportion_interval

BATCH = 10
_PRIOR = 0.03  # the precision of a Gaussian prior on the weights, as in the probe recipe
_MOST_ROWS = 4000  # fitted on, clustered or scored at a time, so that a refit stays quick
_UNSURE = 10  # candidates for each photo of a batch
_LEAST_GAIN = 2  # points
_AHEAD = 2  # chosen photos that are left when the next batch is chosen


class Head(NamedTuple):
    """A logistic regression over the values that have a label."""

    codes: np.ndarray  # [values]
    weights: np.ndarray  # [features, values]
    bias: np.ndarray

    @staticmethod
    def fit(features: np.ndarray, labels: np.ndarray) -> "Head":
        codes, targets = np.unique(labels, return_inverse=True)
        truth = np.eye(len(codes), dtype=np.float32)[targets]
        inputs = np.c_[features, np.ones(len(features), np.float32)]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(-1, len(codes)).astype(np.float32)
            logs = log_softmax(inputs @ weights, axis=1)
            slope = inputs.T @ (np.exp(logs) - truth) + _PRIOR * weights
            return _PRIOR / 2 * flat @ flat - (logs * truth).sum(), slope.ravel().astype(float)

        start, options = np.zeros(inputs.shape[1] * len(codes)), {"maxiter": 40, "ftol": 1e-4}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        weights = found.reshape(-1, len(codes)).astype(np.float32)
        return Head(codes, weights[:-1], weights[-1])

    def answers(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the likeliest code, and its margin over the next in probability."""
        best, margins = [], []
        for start in range(0, len(features), _MOST_ROWS):
            chances = softmax(features[start : start + _MOST_ROWS] @ self.weights + self.bias, 1)
            first, rows = chances.argmax(axis=1), np.arange(len(chances))
            top, chances[rows, first] = chances[rows, first], 0
            best.append(self.codes[first])
            margins.append(top - chances.max(axis=1))
        return np.concatenate(best), np.concatenate(margins)


def sampled(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In their order."""
    return rows[np.sort(rng.permutation(len(rows))[:_MOST_ROWS])]


def typical(
    features: np.ndarray, free: np.ndarray, taken: np.ndarray, rng: np.random.Generator
) -> list[int]:
    """A batch of `free` rows: the centre of each large k-means cluster with no `taken` row.

    That is TypiClust (Hacohen et al. 2022).
    """
    if len(free) <= BATCH:
        return list(free.tolist())
    free = sampled(free, rng)
    points = features[free]
    count = min(len(points), BATCH + min(len(taken), 10 * BATCH))
    centres, gaps = points[:0], np.ones(len(points))
    for _ in range(count):  # k-means++
        centres = np.r_[centres, points[[rng.choice(len(points), p=gaps / gaps.sum())]]]
        gaps = np.minimum(gaps, (1 - points @ centres[-1]).clip(1e-9))
    for _ in range(10):
        members = (points @ centres.T).argmax(axis=1)
        centres = np.eye(count, dtype=np.float32)[members].T @ points
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12
    covered = np.bincount((features[sampled(taken, rng)] @ centres.T).argmax(1), minlength=count)
    order = np.lexsort((-np.bincount(members, minlength=count), covered))[:BATCH]
    return list(dict.fromkeys(free[(points @ centres[order].T).argmax(axis=0)].tolist()))


def learning_curve(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, held: np.ndarray, head: Head
) -> dict[str, Any]:
    """Accuracy on the `held` rows, of `head` and of heads on the first halves of `train`."""
    sizes = [len(train) >> halvings for halvings in (3, 2, 1) if len(train) >> halvings >= 5]
    heads = [*(Head.fit(features[train[:size]], labels[train[:size]]) for size in sizes), head]
    hits = [one.answers(features[held])[0] == labels[held] for one in heads]
    points = [
        {"labels": size, "accuracy": 100 * right.mean()}
        | proportion_interval(right, np.arange(len(held)))
        for size, right in zip([*sizes, len(train)], hits, strict=True)
    ]
    if not sizes:
        return {"points": points}
    # A paired difference. Half a photo more of each outcome keeps small samples honest.
    fixed, broke = (
        (one.sum() + 0.5) / (len(held) + 2) for one in (hits[-1] > hits[-2], hits[-1] < hits[-2])
    )
    reach = Z95 * np.sqrt((fixed + broke - (fixed - broke) ** 2) / (len(held) + 2))
    low, high = 100 * (fixed - broke - reach), 100 * (fixed - broke + reach)
    helps = "yes" if low > 0 else "no" if high < _LEAST_GAIN else "unclear"
    return {"points": points, "gain": {"low": low, "high": high, "helps": helps}}


class Plan(NamedTuple):
    """What the last refit of a column found."""

    batch: list[int]
    best: np.ndarray  # the head's answer for each photo; UNKNOWN until there is a head
    margins: np.ndarray
    score: dict[str, Any]


class Planner:
    """It refits in the background, so that no question waits for the head."""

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
            self._plans[key] = Plan(typical(features, free, train[:BATCH], rng), *headless, {})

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
                else:  # spread over the rows of least margin (Gupte et al. 2024)
                    unsure = rest[np.argsort(margins[rest])[: _UNSURE * BATCH]]
                    batch += typical(features, unsure, rest[:0], rng)
            self._plans[key] = Plan(batch, best, margins, score)

        state = key, len(free), len(held), train.tobytes(), labels.tobytes()
        if state != self._state:
            if not self.refit.cancel() and self.refit.done():
                self.refit.result()  # a failure must not pass unseen
            self._state, self.refit = state, self._worker.submit(refit)
        return self._plans[key]
