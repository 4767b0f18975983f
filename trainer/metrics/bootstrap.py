"""The bootstrap: each score in many resamples of a split, and the error that they cannot show.

A resample is a column of weights: how often each unit (an image, or a group of images) was drawn.
Every score is a function of weighted sums, so one matrix product scores many resamples.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtri, stdtrit

from ..core.labels import NO_GROUP, UNKNOWN
from .arrays import block_rows, harmonic_mean, ratio, row_blocks
from .eval_prediction import EvalPrediction
from .scores import F1_PARTS, Only, attribute_precisions, every_score, score_rates

Z95 = 1.959964
Runs = Sequence[EvalPrediction]  # of the same images and labels


@dataclass(frozen=True)
class Resampled:
    """One score of one or more runs, as fractions."""

    scores: np.ndarray  # [runs]
    draws: np.ndarray  # [runs, resamples]
    unseen: np.ndarray  # [runs, 2]: see `unseen_error`


def clusters_of(groups: np.ndarray) -> np.ndarray:
    """[images]: each image's unit, numbered from 0 in order of first appearance."""
    keys = np.where(groups == NO_GROUP, -1 - np.arange(len(groups)), groups)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def resample(
    sides: Sequence[Runs], groups: np.ndarray, resamples: int, seed: int = 0, only: Only = None
) -> dict[str, list[Resampled]]:
    """For each score that every run has, each side's runs. All get the same resamples."""
    clusters = clusters_of(groups)
    runs = [WeightedScores(outcome, clusters, only) for side in sides for outcome in side]
    parts = [[run(w) for run in runs] for w in _weights(clusters, resamples, seed)]
    cuts, result = np.cumsum([len(side) for side in sides])[:-1], {}
    for name in (name for name in runs[0].scores if all(name in run.scores for run in runs)):
        scores = np.array([run.scores[name] for run in runs]) / 100
        draws = np.hstack([[drawn[name] for drawn in part] for part in parts])
        unseen = np.array([run.unseen[name] for run in runs])
        if name == "map":
            # A positive counts towards its own precision, so the AP of a few positives runs high,
            # and higher again in resamples. They are centred, and the low end allows for the bias.
            bias = draws.mean(axis=1) - scores
            draws -= bias[:, None]
            unseen[:, 0] += 3 * np.maximum(bias, 0)
        draws += (draws - scores[:, None]) * (_widening(clusters) - 1)
        arrays = (scores, draws, unseen)
        result[name] = list(map(Resampled, *(np.split(array, cuts) for array in arrays)))
    return result


def _widening(clusters: np.ndarray) -> float:
    """Few groups understate their own variance, so resamples are spread as by Student's t."""
    sizes = np.bincount(clusters)
    groups = max(2, len(clusters) ** 2 / np.square(sizes).sum())  # a large one counts for more
    factor = np.sqrt(groups / (groups - 1)) * stdtrit(groups - 1, 0.975) / Z95
    return float(factor) if sizes.max() > 1 else 1.0


def _weights(clusters: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """[units, resamples], as many resamples at a time as take a few blocks' memory."""
    # RandomState's stream is the same in every NumPy version; Generator's is not promised to be.
    random, units = np.random.RandomState(seed), clusters.max() + 1
    step = 4 * block_rows(len(clusters))
    for start in range(0, resamples, step):
        drawn = random.randint(units, size=(min(step, resamples - start), units))
        yield np.transpose([np.bincount(one, minlength=units) for one in drawn])


def unseen_error(rates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How far below and above the mean of `rates` the truth may lie, unknown to any resample.

    A bootstrap cannot draw a mistake that it has not seen. By Clopper and Pearson's exact bound,
    a kind of case that is absent from n may still be 1 - 0.025^(1/n) of all; the rate which that
    moves most is counted so. Each other rate adds the variance that a bootstrap of n leaves out,
    which is at most 1 / (4 n²).
    """
    bounds = np.stack([rates, 1 - rates]) * (1 - 0.025 ** (1 / sizes))
    missed = (Z95 / (2 * sizes)) ** 2
    others = missed.sum() - missed[bounds.argmax(axis=1)]
    return np.asarray(np.sqrt(bounds.max(axis=1) ** 2 + others) / len(rates))


def effective_sizes(hits: np.ndarray, cases: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For `Rates`: as many independent images would give each the variance that its groups do.

    That variance (Korn and Graubard 1998) is itself an estimate, so its upper 97.5% bound is
    taken. With no variance to go by, a group counts as one.
    """
    if clusters.max() + 1 == len(clusters):
        return np.asarray(cases.sum(axis=1))
    members, sizes = sparse.identity(clusters.max() + 1, format="csr")[clusters], []
    for rows in row_blocks(hits):
        won, seen = hits[rows] @ members, cases[rows] @ members
        total = seen.sum(axis=1)
        rates, groups = won.sum(axis=1) / total, total**2 / np.square(seen).sum(axis=1)
        freedom = np.maximum(groups - 1, 1)
        squares = np.square(won - rates[:, None] * seen).sum(axis=1).round(9)
        size = ratio(rates * (1 - rates) * total**2, squares * freedom / chdtri(freedom, 0.975))
        sizes.append(np.clip(size, groups, total))
    return np.concatenate(sizes)


class WeightedScores:
    """`every_score(outcome, only)` as fractions, for weights of [units, resamples].

    A resample may miss a rare attribute's every positive. Its recall and its AP then keep their own
    values: leaving them out would raise the mean, since rare attributes are the weak ones.
    """

    def __init__(self, outcome: EvalPrediction, clusters: np.ndarray, only: Only = None) -> None:
        self._outcome, self._clusters, self.scores = outcome, clusters, every_score(outcome, only)
        parts = {**F1_PARTS, "map": ("ma",)}
        wanted = {part for name in self.scores for part in parts.get(name, [name])}
        self._rates = {name: one for name, one in score_rates(outcome).items() if name in wanted}
        self._values = {name: h.sum(1) / cases.sum(1) for name, (h, cases) in self._rates.items()}
        sizes = {name: effective_sizes(*rates, clusters) for name, rates in self._rates.items()}
        self.unseen = {name: unseen_error(self._values[name], sizes[name]) for name in sizes}
        for name in self.scores.keys() & F1_PARTS.keys():
            self.unseen[name] = np.max([self.unseen[part] for part in F1_PARTS[name]], axis=0)
        if "map" in self.scores:
            self._ap = {i: curve.mean() for i, curve in attribute_precisions(outcome)}
            values = np.array(list(self._ap.values()))
            self.unseen["map"] = unseen_error(values, sizes["ma"][: len(values)])  # the positives'

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        weights = weights[self._clusters].astype(np.float32, "C")  # exact up to 16 million
        drawn = {name: self._mean_rate(name, weights) for name in self._rates}
        for name in self.scores.keys() & F1_PARTS.keys():
            drawn[name] = harmonic_mean(*(drawn[part] for part in F1_PARTS[name]))
        if "map" in self.scores:
            total = sum(self._average_precision(i, weights) for i in self._ap)
            drawn["map"] = ratio(total, len(self._ap))
        return drawn

    def _mean_rate(self, name: str, weights: np.ndarray) -> np.ndarray:
        (hits, cases), total = self._rates[name], np.zeros(weights.shape[1])
        for rows in row_blocks(hits):
            # BLAS adds in an order that depends on its threads, so it gets only whole numbers.
            is_whole = hits.dtype == bool
            won = hits[rows] @ weights if is_whole else np.einsum("ri,ij->rj", hits[rows], weights)
            seen = cases[rows] @ weights
            total += np.where(seen > 0, ratio(won, seen), self._values[name][rows, None]).sum(0)
        return total / len(hits)

    def _average_precision(self, i: int, weights: np.ndarray) -> np.ndarray:
        """A step is a probability at which the attribute's recall rises, highest first."""
        truth, falling = self._outcome.truth[:, i].copy(), -self._outcome.probability[:, i]
        steps = np.unique(falling[truth == 1])
        step = steps.searchsorted(falling)

        def since_last_step(cells: np.ndarray) -> np.ndarray:
            images = np.flatnonzero(cells & (step < len(steps)))
            entries = np.ones(len(images), np.float32), (step[images], images)
            return np.asarray(sparse.csr_matrix(entries, (len(steps), len(step))) @ weights)

        gained = since_last_step(truth == 1)
        hits, found = gained.cumsum(axis=0), since_last_step(truth != UNKNOWN).cumsum(axis=0)
        area = (gained * hits / np.maximum(found, 1)).sum(axis=0, dtype=np.float64)
        return np.where(hits[-1] > 0, ratio(area, hits[-1]), self._ap[i])
