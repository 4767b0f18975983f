"""The bootstrap: each score in many resamples of a split, and the error that they cannot show.

A resample is a column of weights: how often each unit (an image, or a group of images) was drawn.
Every score is a function of weighted sums, so one matrix product scores many resamples. The
products are sparse, which also keeps them clear of BLAS and so of its thread count.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtri, stdtrit

from ..core.labels import NO_GROUP, UNKNOWN
from .arrays import block_rows, harmonic_mean, ratio
from .eval_prediction import EvalPrediction, column_key
from .scores import COLUMN_ACC, F1_PARTS, cell_kinds, count, every_score, image_scores, in_top

Z95 = 1.959964
_RESAMPLES_AT_ONCE = 64  # more would no longer fit the processor's cache
_STEPS_AT_ONCE = 1024
_BLOCK = 16  # steps that `_running_sum` adds one by one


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
    sides: Sequence[Sequence[EvalPrediction]],
    groups: np.ndarray,
    resamples: int,
    seed: int = 0,
    only: Collection[str] | None = None,
) -> dict[str, list[Resampled]]:
    """For each score that every run has, each side's runs. All get the same resamples."""
    clusters = clusters_of(groups)
    runs = [WeightedScores(outcome, clusters, only) for side in sides for outcome in side]
    parts = [[run(w) for run in runs] for w in _weights(clusters.max() + 1, resamples, seed)]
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


def _weights(clusters: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    # RandomState's stream is the same in every NumPy version; Generator's is not promised to be.
    random = np.random.RandomState(seed)
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        size = min(_RESAMPLES_AT_ONCE, resamples - start)
        drawn = random.randint(clusters, size=(size, clusters)) * size + np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=clusters * size)
        yield counts.reshape(clusters, size).astype(float)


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


class Rates:
    """Fractions such as an accuracy or each attribute's recall: hits / (hits + misses)."""

    def __init__(self, hits: np.ndarray, misses: np.ndarray, clusters: np.ndarray) -> None:
        """`hits` and `misses` are [rates, images], or [images] for one rate."""
        self._hits, self._misses = (_by_unit(one, clusters) for one in (hits, misses))
        ones, cases = np.ones(clusters.max() + 1), self._hits + self._misses
        self.sizes = total = cases @ ones
        self.values = self._hits @ ones / total
        if len(ones) < len(clusters):
            # The effective sample size: as many independent images would give a rate the variance
            # that its groups do (Korn and Graubard 1998). That variance is itself an estimate, so
            # its upper 97.5% bound is taken. With no variance to go by, a group counts as one.
            residuals = self._hits - sparse.diags(self.values) @ cases
            groups = total**2 / (cases.power(2) @ ones)
            freedom = np.maximum(groups - 1, 1)
            squares = (residuals.power(2) @ ones).round(9) * freedom / chdtri(freedom, 0.975)
            sizes = ratio(self.values * (1 - self.values) * total**2, squares)
            self.sizes = np.clip(sizes, groups, total)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[resamples]: the mean of the rates, for weights of [units, resamples]."""
        hits = self._hits @ weights
        cases = hits + self._misses @ weights
        # A resample may miss a rare attribute's every positive. The rate then keeps its own value:
        # leaving it out would raise the mean, since rare attributes are the weak ones.
        return np.where(cases > 0, ratio(hits, cases), self.values[:, None]).mean(axis=0)


def _by_unit(values: np.ndarray, clusters: np.ndarray) -> sparse.csr_matrix:
    """[rates, images] summed into [rates, units]."""
    values = np.atleast_2d(values)
    rate, image = cells = np.nonzero(values)
    shape = (len(values), clusters.max() + 1)
    return sparse.csr_matrix((values[cells].astype(float), (rate, clusters[image])), shape)


class AveragePrecisions:
    """Each attribute's average precision in many resamples at once.

    A step is a probability at which an attribute's recall rises, highest first. Attributes with
    about as many steps share two sparse matrices of [attributes * steps, units]: the positives at
    each step, and all the known cells since the step before.
    """

    def __init__(
        self, outcome: EvalPrediction, attributes: np.ndarray, clusters: np.ndarray
    ) -> None:
        by_length = defaultdict(list)
        for place, i in enumerate(attributes):
            steps = np.unique(-outcome.probability[outcome.truth[:, i] == 1, i])
            padding = -len(steps) % _BLOCK if len(steps) > _BLOCK else 0
            by_length[len(steps) + padding].append((place, steps))
        self._groups, self._count = [], len(attributes)
        for length, members in by_length.items():
            size = max(1, min(_STEPS_AT_ONCE // length, block_rows(len(clusters))))
            for start in range(0, len(members), size):
                places, own = zip(*members[start : start + size], strict=True)
                matrices = _step_matrices(outcome, attributes[list(places)], own, length, clusters)
                self._groups.append((list(places), matrices))

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """[attributes, resamples], for weights of [units, resamples]. 0 with no positive drawn."""
        result = np.zeros((self._count, weights.shape[1]))
        narrow = weights.astype(np.float32)  # counts are exact in it up to 16 million
        for places, matrices in self._groups:
            shape = (len(places), -1, weights.shape[1])
            gained, added = ((matrix @ narrow).reshape(shape) for matrix in matrices)
            hits, found = _running_sum(gained.copy()), _running_sum(added)
            gained *= hits
            gained /= np.maximum(found, 1, out=found)
            result[places] = ratio(gained.sum(axis=1, dtype=np.float64), hits[:, -1])
        return result


def _step_matrices(
    outcome: EvalPrediction,
    attributes: np.ndarray,
    steps: Sequence[np.ndarray],
    length: int,
    clusters: np.ndarray,
) -> list[sparse.csr_matrix]:
    """Empty steps pad each attribute's to `length`."""
    truth, falling = outcome.truth.T[attributes], -outcome.probability.T[attributes]
    step = np.stack(list(map(np.searchsorted, steps, falling)))
    reached = step < np.array(list(map(len, steps)))[:, None]
    shape, matrices = (len(attributes) * length, clusters.max() + 1), []
    for kind in (truth == 1, truth != UNKNOWN):
        attribute, image = cells = np.nonzero(kind & reached)
        places = (attribute * length + step[cells], clusters[image])
        matrices.append(sparse.csr_matrix((np.ones(len(image), np.float32), places), shape))
    return matrices


def _running_sum(steps: np.ndarray) -> np.ndarray:
    """np.cumsum along axis 1, in place. That adds one number at a time, several times slower."""
    blocks = steps.reshape(len(steps), -1, min(_BLOCK, steps.shape[1]), steps.shape[2])
    for i in range(1, blocks.shape[2]):
        blocks[:, :, i] += blocks[:, :, i - 1]
    blocks[:, 1:] += np.cumsum(blocks[:, :-1, -1:], axis=1)
    return steps


class WeightedScores:
    """`every_score(outcome, only)` as fractions, for weights of [units, resamples]."""

    def __init__(
        self, outcome: EvalPrediction, clusters: np.ndarray, only: Collection[str] | None = None
    ) -> None:
        self.scores = every_score(outcome, only)
        wanted = {*self.scores, *(part for key in self.scores for part in F1_PARTS.get(key, ()))}
        self._rates = {
            name: Rates(hits, known - hits.astype(float), clusters)
            for name, hits, known in _image_hits(outcome)
            if name in wanted
        }
        if COLUMN_ACC in wanted:
            cells = np.stack([one for one in outcome.columns.values() if (one != UNKNOWN).any()])
            self._rates[COLUMN_ACC] = Rates(cells == 1, cells == 0, clusters)
        if wanted & {"ma", "map"}:
            kept = np.flatnonzero(count(outcome).scorable)
            tp, fn, fp, tn = (kind.T[kept] for kind in cell_kinds(outcome))
            self._rates["ma"] = Rates(np.vstack([tp, tn]), np.vstack([fn, fp]), clusters)
        self.unseen = {name: unseen_error(r.values, r.sizes) for name, r in self._rates.items()}
        for name in wanted & F1_PARTS.keys():
            self.unseen[name] = np.max([self.unseen[part] for part in F1_PARTS[name]], axis=0)
        if "map" in wanted:
            self._precisions = AveragePrecisions(outcome, kept, clusters)
            self._whole = self._precisions(np.ones((clusters.max() + 1, 1)))
            positives = self._rates["ma"].sizes[: len(kept)]
            self.unseen["map"] = unseen_error(self._whole[:, 0], positives)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        drawn = {name: rates(weights) for name, rates in self._rates.items()}
        for name in self.scores.keys() & F1_PARTS.keys():
            drawn[name] = harmonic_mean(*(drawn[part] for part in F1_PARTS[name]))
        if "map" in self.scores:
            each = self._precisions(weights)
            drawn["map"] = np.where(each > 0, each, self._whole).mean(axis=0)
        return drawn


def _image_hits(outcome: EvalPrediction) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each score that is a mean over images: its key, their values, and which of them count."""
    for k in (1, 5):
        yield f"acc{k}", in_top(outcome, k), outcome.label != UNKNOWN
    labelled = (outcome.truth != UNKNOWN).any(axis=1)
    for name, each in image_scores(outcome).items():
        yield name, each, labelled
    for name, hits in outcome.columns.items():
        yield column_key(name), hits == 1, hits != UNKNOWN
