"""Percentile bootstrap intervals for the headline scores.

A resample is a column of weights: how often each unit (an image, or a group of images) was drawn.
Every score is a function of weighted sums, so one matrix product scores many resamples. The
products are sparse, which also keeps them clear of BLAS and so of its thread count.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy import sparse

from ..core.labels import UNKNOWN
from ..core.splits import NO_GROUP
from ..scoring.attributes import Counts, cell_kinds, count, image_scores
from ..scoring.classes import in_top
from ..scoring.columns import column_key
from ..scoring.headline import every_score
from ..scoring.outcome import Outcome
from ..scoring.ratios import harmonic_mean, percent, ratio
from .average_precision import AveragePrecisions
from .smoothing import unseen_noise

Draws = dict[str, np.ndarray]  # by score: its share in each resample, NaN where it does not exist
Z95 = 1.959964
FEW_CLUSTERS = 30  # below this, a percentile interval is too narrow to trust
_FEW_CELLS = 10
_RESAMPLES_AT_ONCE = 64  # more would no longer fit the processor's cache


def clusters_of(groups: np.ndarray) -> np.ndarray:
    """[images]: each image's unit, numbered from 0 in order of first appearance."""
    keys = np.where(groups == NO_GROUP, -1 - np.arange(len(groups)), groups)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def draw(
    outcomes: Sequence[Outcome],
    clusters: np.ndarray,
    resamples: int,
    seed: int,
    only: Collection[str] | None = None,
) -> list[Draws]:
    """Each outcome's scores on the very same resamples, which is what pairs them."""
    scorers = [WeightedScores(outcome, clusters, only) for outcome in outcomes]
    parts = [[score(w) for score in scorers] for w in _weights(clusters.max() + 1, resamples, seed)]
    result = []
    for outcome, scorer, own in zip(outcomes, scorers, zip(*parts, strict=True), strict=True):
        draws = {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        if "map" in draws:
            # A positive drawn twice counts towards its own precision, so AP runs high in
            # resamples: with rare attributes, by enough to leave the score outside its interval.
            bias = draws["map"].mean() - scorer.scores["map"] / 100
            draws["map"] = np.clip(draws["map"] - bias, 0, 1)
        for name, noise in unseen_noise(outcome, clusters, draws, resamples, seed).items():
            draws[name] = np.clip(draws[name] + noise, 0, 1)
        result.append(draws)
    return result


def rare_attributes(outcome: Outcome) -> int:
    """How many attributes count in mA with too few positives or negatives to resample."""
    counts = count(outcome)
    fewer = np.minimum(counts.tp + counts.fn, counts.tn + counts.fp)
    return int((counts.scorable & (fewer < _FEW_CELLS)).sum())


def interval(shares: np.ndarray) -> dict[str, float]:
    """The middle 95%, as percentages."""
    low, high = np.nanquantile(shares, [0.025, 0.975])
    return {"low": percent(low) + 0.0, "high": percent(high) + 0.0}  # the sum turns -0.0 into 0.0


def wilson(share: float, images: float) -> dict[str, float]:
    """Wilson's 95% score interval of an accuracy, as percentages."""
    pull = Z95**2 / images
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = np.clip((share + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1)
    return {"low": percent(low), "high": percent(high)}


def _weights(clusters: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    # RandomState's stream is the same in every NumPy version; Generator's is not promised to be.
    random = np.random.RandomState(seed)
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        size = min(_RESAMPLES_AT_ONCE, resamples - start)
        drawn = random.randint(clusters, size=(size, clusters)) * size + np.arange(size)[:, None]
        yield (
            np.bincount(drawn.ravel(), minlength=clusters * size)
            .reshape(clusters, size)
            .astype(float)
        )


class WeightedScores:
    """`every_score(outcome)`, or `only` some, as shares, for weights of [units, resamples]."""

    def __init__(
        self, outcome: Outcome, clusters: np.ndarray, only: Collection[str] | None = None
    ) -> None:
        self._clusters = clusters
        self.scores = every_score(outcome, only)
        images = np.arange(len(clusters))
        self._members = sparse.csr_matrix((np.ones(len(clusters)), (images, clusters)))
        if "acc1" in self.scores:
            facts = [outcome.label != UNKNOWN, in_top(outcome, 1), in_top(outcome, 5)]
            self._classes = self._by_cluster(np.stack(facts))
        columns = {column_key(name): hits for name, hits in outcome.columns.items()}
        self._keys = [key for key in columns if key in self.scores]
        if self._keys:
            hits = np.stack([columns[key] for key in self._keys])
            self._known, self._right = map(self._by_cluster, (hits != UNKNOWN, hits == 1))
        if "attr_f1" in self.scores:
            labelled = (outcome.truth != UNKNOWN).any(axis=1)
            each = list(image_scores(outcome).values())[:3]
            self._images = self._by_cluster(np.vstack([labelled, *each]))
        if "ma" in self.scores:
            kept = np.flatnonzero(count(outcome).scorable)
            self._kinds = [self._by_cluster(kind.T[kept]) for kind in cell_kinds(outcome)]
            ranked = kept if "map" in self.scores else kept[:0]
            self._precisions = AveragePrecisions(outcome, ranked, clusters)
            _, self._whole = self._by_attribute(np.ones((clusters.max() + 1, 1)))

    def __call__(self, weights: np.ndarray) -> Draws:
        scores = {}
        if "acc1" in self.scores:
            known, *hits = self._classes @ weights
            scores["acc1"], scores["acc5"] = _mean(np.array(hits), known)
        if self._keys:
            shares = _mean(self._right @ weights, self._known @ weights)
            scores |= zip(self._keys, shares, strict=True)
        if "attr_f1" in self.scores:
            labelled, *sums = self._images @ weights
            accuracy, precision, recall = _mean(np.array(sums), labelled)
            scores |= {"attr_accuracy": accuracy, "attr_precision": precision}
            scores |= {"attr_recall": recall, "attr_f1": harmonic_mean(precision, recall)}
        if "ma" in self.scores:
            # A resample may miss a rare attribute's every positive. The attribute then keeps its
            # own score: leaving it out would raise the mean, since rare ones are the weak ones.
            scorable, each = self._by_attribute(weights)
            scores["ma"], scores["map"] = np.where(scorable, each, self._whole).mean(axis=1)
        return {name: scores[name.removesuffix("_strict")] for name in self.scores}

    def _by_attribute(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each attribute is scorable, [attributes, resamples], and its mA and AP."""
        counts = Counts(*(kind @ weights for kind in self._kinds))
        each = np.zeros((2, *counts.tp.shape))
        each[0] = counts.balanced_accuracy
        each[1, : self._precisions._count] = self._precisions(weights)
        return counts.scorable, each

    def _by_cluster(self, facts: np.ndarray) -> sparse.csr_matrix:
        """[facts, images] summed into [facts, units]."""
        return sparse.csr_matrix(facts) @ self._members


def _mean(total: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    return np.where(divisor > 0, ratio(total, divisor), np.nan)
