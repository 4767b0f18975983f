"""Label-issue scores, from a cross-validated linear discriminant on frozen features. No Paddle."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_matrix
from scipy.special import log_softmax

_FOLDS = 5
_SHRINKAGE = 0.5  # added to the covariance's diagonal; each feature has a variance of 1
_CELLS = 4_000_000  # of [images, classes] at a time
_UNJUDGED = 0.5  # the score of a label that no other image can speak for or against
_FLAGGED_ODDS = 3  # the suggested label is this many times as likely as the given one
_LEAST_IMAGES, _TOLD_APART, _EACH_WAY = 10, 0.7, 0.2  # of two labels that look like one
Pair = tuple[float, str, str]  # the balanced accuracy between two labels, the rarer, the commoner


class OutOfFold(NamedTuple):
    """Each is [images]."""

    judged: np.ndarray  # false where no other fold has the image's label
    log_given: np.ndarray  # the out-of-fold log probability of the given label
    flagged: np.ndarray
    suggested: np.ndarray  # the likeliest label
    likest: np.ndarray  # the likeliest label if all were equally common

    @property
    def score(self) -> np.ndarray:
        return np.where(self.judged, 1 - np.exp(self.log_given), _UNJUDGED)


class Discriminants:
    """For each fold, a linear discriminant with a shrunken covariance, fitted on the others.

    Its closed form takes one pass however many classes there are, and two images make a class.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> None:
        images, width, classes = len(labels), features.shape[1], labels.max() + 1
        slots = np.ones(images, np.float32), (folds * classes + labels, np.arange(images))
        members = csr_matrix(slots, (_FOLDS * classes, images))
        counts = np.asarray(members.sum(axis=1)).reshape(_FOLDS, classes)
        sums = (members @ features).reshape(_FOLDS, classes, width)
        squares = np.stack([x.T @ x for x in (features[folds == fold] for fold in range(_FOLDS))])
        # From each fold's own totals to those of all the others.
        counts, sums, squares = (total.sum(axis=0) - total for total in (counts, sums, squares))
        self.log_priors, self._heads = np.where(counts > 0, np.log(counts.clip(1)), -1e30), []
        for count, total, square in zip(counts, sums, squares, strict=True):
            means = total.astype(np.float64) / count.clip(1)[:, None]
            covariance = (square - means.T @ total) / max(1, count.sum())
            weights = np.linalg.solve(covariance + _SHRINKAGE * np.eye(width), means.T).astype("f4")
            self._heads.append((weights, -0.5 * np.einsum("kd,dk->k", means, weights)))

    def scores(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        scores = np.empty((len(folds), self.log_priors.shape[1]))
        for fold, (weights, offsets) in enumerate(self._heads):
            scores[folds == fold] = features[folds == fold] @ weights + offsets
        return scores


def standardised(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0, dtype=np.float64).astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= spread + 1e-6
    return centred


def cross_validate(features: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> OutOfFold:
    """`features` are standardised, and `labels` known. A cluster's images are in one fold."""
    present, labels = np.unique(labels, return_inverse=True)
    folds, most = make_folds(labels, clusters), max(1, _CELLS // len(present))
    heads = Discriminants(features, labels, folds)
    judged = heads.log_priors[folds, labels] >= 0
    rows = np.random.RandomState(0).permutation(np.flatnonzero(judged))[: min(most, 20_000)]
    scores, priors = heads.scores(features[rows], folds[rows]), heads.log_priors[folds[rows]]
    scale, parts = _scale(scores, priors, labels[rows]) if len(rows) else 0, []
    for rows in np.split(np.arange(len(labels)), range(most, len(labels), most)):
        scores, priors = heads.scores(features[rows], folds[rows]), heads.log_priors[folds[rows]]
        logs = log_softmax(scale * scores + priors, axis=1)
        given = logs[np.arange(len(rows)), labels[rows]]
        flagged = judged[rows] & (logs.max(axis=1) > np.log(_FLAGGED_ODDS) + given)
        likest = np.where(priors >= 0, scores, -np.inf).argmax(axis=1)
        parts.append((given, flagged, present[logs.argmax(axis=1)], present[likest]))
    return OutOfFold(judged, *map(np.concatenate, zip(*parts, strict=True)))


def make_folds(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Clusters are dealt out label by label, so that a rare label reaches several folds."""
    _, first, members = np.unique(clusters, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.RandomState(0).permutation(len(first)), labels[first]))
    return np.asarray(np.argsort(order)[members] % _FOLDS)


def _scale(scores: np.ndarray, log_priors: np.ndarray, labels: np.ndarray) -> float:
    """A discriminant is far too sure of itself. This is temperature scaling, out of fold."""

    def loss(power: float) -> float:
        logs = log_softmax(np.exp(power) * scores + log_priors, axis=1)
        return -float(logs[np.arange(len(labels)), labels].mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-9, 2), options={"xatol": 0.01}).x))


def alike(names: Sequence[str], labels: np.ndarray, fit: OutOfFold) -> Iterator[Pair]:
    """Pairs of which each is often taken for the other.

    With its priors, a head takes any rare label that it cannot make out for the commonest one.
    """
    given, said = labels[fit.judged].tolist(), fit.likest[fit.judged].tolist()
    sizes, counts = Counter(given), Counter(zip(given, said, strict=True))
    for a, b in sorted({(min(pair), max(pair)) for pair in counts if pair[0] != pair[1]}):
        within = {one: counts[one, a] + counts[one, b] for one in (a, b)}
        if all(within[one] >= max(_LEAST_IMAGES, sizes[one] / 2) for one in (a, b)):
            confused = counts[a, b] / within[a], counts[b, a] / within[b]
            if (told_apart := 1 - sum(confused) / 2) < _TOLD_APART and min(confused) >= _EACH_WAY:
                rarer, commoner = sorted((a, b), key=sizes.__getitem__)
                yield told_apart, names[rarer], names[commoner]
