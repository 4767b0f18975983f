"""Percentile bootstrap intervals for the headline scores.

A resample is a column of weights: how often each unit (an image, or a group of images) was drawn.
Every score is a function of weighted sums, so one matrix product scores many resamples. The
products are sparse, which also keeps them clear of BLAS and so of its thread count.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from trainer.core.labels import UNKNOWN
from trainer.core.pack_format import NO_GROUP
from trainer.scoring.attributes import Counts, cell_kinds, count, image_scores
from trainer.scoring.classes import true_rank
from trainer.scoring.headline import headline
from trainer.scoring.outcome import Outcome
from trainer.scoring.ratios import harmonic_mean, percent, ratio

Draws = dict[str, np.ndarray]  # by score: its share in each resample, NaN where it does not exist
FEW_UNITS = 30  # below this, a percentile interval is too narrow to trust
_RESAMPLES_AT_ONCE = 32  # more would no longer fit the processor's cache


def units_of(groups: np.ndarray) -> np.ndarray:
    """[images]: each image's unit, numbered from 0 in order of first appearance."""
    keys = np.where(groups == NO_GROUP, -1 - np.arange(len(groups)), groups)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def draw(outcomes: Sequence[Outcome], units: np.ndarray, resamples: int, seed: int) -> list[Draws]:
    """Each outcome's scores on the very same resamples, which is what pairs them."""
    scorers = [WeightedScores(outcome, units) for outcome in outcomes]
    parts = [[score(w) for score in scorers] for w in _weights(units.max() + 1, resamples, seed)]
    return [
        {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for own in zip(*parts, strict=True)
    ]


def interval(shares: np.ndarray) -> dict[str, float]:
    """The middle 95%, as percentages."""
    low, high = np.nanquantile(shares, [0.025, 0.975])
    return {"low": percent(low) + 0.0, "high": percent(high) + 0.0}  # the sum turns -0.0 into 0.0


def _weights(units: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    # RandomState's stream is the same in every NumPy version; Generator's is not promised to be.
    random = np.random.RandomState(seed)
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        size = min(_RESAMPLES_AT_ONCE, resamples - start)
        drawn = random.randint(units, size=(size, units)) * size + np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=units * size).reshape(units, size).astype(float)


class WeightedScores:
    """`headline(outcome)`, as shares, for weights of [units, resamples]."""

    def __init__(self, outcome: Outcome, units: np.ndarray) -> None:
        self._names, self._units = list(headline(outcome)), units
        images = np.arange(len(units))
        self._members = sparse.csr_matrix((np.ones(len(units)), (images, units)))
        if "acc1" in self._names:
            known, rank = outcome.label != UNKNOWN, true_rank(outcome)
            self._classes = self._by_unit(np.stack([known, known & (rank < 1), known & (rank < 5)]))
        if "attr_f1" in self._names:
            labelled = (outcome.truth != UNKNOWN).any(axis=1)
            self._images = self._by_unit(np.vstack([labelled, image_scores(outcome)]))
        if "ma" in self._names:
            self._kinds = [self._by_unit(kind.T) for kind in cell_kinds(outcome)]
            self._ranks = {
                i: self._ranked(outcome.truth[:, i], outcome.probability[:, i])
                for i in np.flatnonzero(count(outcome).scorable)
            }

    def __call__(self, weights: np.ndarray) -> Draws:
        scores = {}
        if "acc1" in self._names:
            known, *hits = self._classes @ weights
            scores["acc1"], scores["acc5"] = _mean(np.array(hits), known)
        if "attr_f1" in self._names:
            labelled, *sums = self._images @ weights
            accuracy, precision, recall = _mean(np.array(sums), labelled)
            scores |= {"attr_accuracy": accuracy, "attr_precision": precision}
            scores |= {"attr_recall": recall, "attr_f1": harmonic_mean(precision, recall)}
        if "ma" in self._names:
            counts = Counts(*((kind @ weights).T for kind in self._kinds))
            scorable = counts.scorable
            each = [_ap(pair, weights) * scorable[:, i] for i, pair in self._ranks.items()]
            scores["ma"] = np.where(scorable.any(axis=1), counts.ma, np.nan)
            scores["map"] = _mean(np.sum(each, axis=0), scorable.sum(axis=1))
        return {name: scores[name] for name in self._names}

    def _by_unit(self, facts: np.ndarray) -> sparse.csr_matrix:
        """[facts, images] summed into [facts, units]."""
        return sparse.csr_matrix(facts) @ self._members

    def _ranked(self, truth: np.ndarray, probability: np.ndarray) -> list[sparse.csr_matrix]:
        """Positives and negatives as [steps, units]. Recall rises at each step, highest first."""
        steps = np.unique(-probability[truth == 1])
        step = np.searchsorted(steps, -probability)
        shape = (len(steps), self._members.shape[1])
        sides = ((truth == kind) & (step < len(steps)) for kind in (1, 0))
        return [
            sparse.csr_matrix((np.ones(rows.sum()), (step[rows], self._units[rows])), shape)
            for rows in sides
        ]


def _ap(ranked: list[sparse.csr_matrix], weights: np.ndarray) -> np.ndarray:
    positives, negatives = ranked
    gained = positives @ weights
    hits = np.cumsum(gained, axis=0)
    found = hits + np.cumsum(negatives @ weights, axis=0)
    return ratio((gained * hits / np.maximum(found, 1)).sum(axis=0), hits[-1])


def _mean(total: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    return np.where(divisor > 0, ratio(total, divisor), np.nan)
