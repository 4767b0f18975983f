"""How well each label fits its image, by a linear head that never saw that image. No Paddle."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_matrix
from scipy.special import log_softmax

_FOLDS = 5
_SHRINKAGE = 0.5  # added to the covariance's diagonal; each feature has a variance of 1
_CELLS = 4_000_000  # of [images, classes] at a time


@dataclass(frozen=True)
class OutOfFold:
    """Each is [images]."""

    judged: np.ndarray  # false where no other fold has the image's label
    log_given: np.ndarray  # the out-of-fold log probability of the given label
    suggested: np.ndarray  # the likeliest label
    confidence: np.ndarray  # and its probability


@dataclass(frozen=True)
class _Heads:
    """For each fold, a linear discriminant with a shrunken covariance, fitted on the others.

    Its closed form takes one pass however many classes there are, and two images make a class.
    """

    weights: np.ndarray  # [folds, features, classes]
    offsets: np.ndarray  # [folds, classes]
    counts: np.ndarray  # [folds, classes] of the images that each was fitted on

    def scores(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        scores = np.empty((len(folds), self.offsets.shape[1]))
        for fold in range(_FOLDS):
            own = folds == fold
            scores[own] = features[own] @ self.weights[fold] + self.offsets[fold]
        return scores

    def log_priors(self, folds: np.ndarray) -> np.ndarray:
        return np.where(self.counts > 0, np.log(self.counts.clip(1)), -1e30)[folds]


def standardised(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0, dtype=np.float64).astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= spread + 1e-6
    return centred


def cross_validate(features: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> OutOfFold:
    """`features` are standardised, and `labels` known. A cluster's images are in one fold."""
    present, labels = np.unique(labels, return_inverse=True)
    folds = make_folds(labels, clusters)
    heads = _fit(features, labels, folds, len(present))
    judged, most = heads.counts[folds, labels] > 0, max(1, _CELLS // len(present))
    sample = np.random.RandomState(0).permutation(np.flatnonzero(judged))[: min(most, 20_000)]
    scale = _scale(heads, features[sample], labels[sample], folds[sample]) if len(sample) else 0
    log_given, confidence, best = np.zeros(len(labels)), np.zeros(len(labels)), labels.copy()
    for start in range(0, len(labels), most):
        part = slice(start, start + most)
        logits = scale * heads.scores(features[part], folds[part]) + heads.log_priors(folds[part])
        logs = log_softmax(logits, axis=1)
        log_given[part] = logs[np.arange(len(logs)), labels[part]]
        best[part], confidence[part] = logs.argmax(axis=1), np.exp(logs.max(axis=1))
    return OutOfFold(judged, log_given, present[best], confidence)


def make_folds(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Clusters are dealt out label by label, so that a rare label reaches several folds."""
    _, first, members = np.unique(clusters, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.RandomState(0).permutation(len(first)), labels[first]))
    return np.asarray(np.argsort(order)[members] % _FOLDS)


def _fit(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> _Heads:
    width = features.shape[1]
    slots = (np.ones(len(labels), np.float32), (folds * classes + labels, np.arange(len(labels))))
    members = csr_matrix(slots, (_FOLDS * classes, len(labels)))
    counts = np.asarray(members.sum(axis=1)).reshape(_FOLDS, classes)
    sums = (members @ features).reshape(_FOLDS, classes, width)
    squares = np.stack([x.T @ x for x in (features[folds == fold] for fold in range(_FOLDS))])
    # From each fold's own totals to those of all the others.
    counts, sums, squares = (total.sum(axis=0) - total for total in (counts, sums, squares))
    weights, offsets = np.empty((_FOLDS, width, classes), np.float32), np.empty((_FOLDS, classes))
    for fold in range(_FOLDS):
        means = sums[fold].astype(np.float64) / counts[fold].clip(1)[:, None]
        covariance = (squares[fold] - means.T @ sums[fold]) / max(1, counts[fold].sum())
        weights[fold] = np.linalg.solve(covariance + _SHRINKAGE * np.eye(width), means.T)
        offsets[fold] = -0.5 * np.einsum("kd,dk->k", means, weights[fold])
    return _Heads(weights, offsets, counts)


def _scale(heads: _Heads, features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    """A discriminant is far too sure of itself. This is temperature scaling, out of fold."""
    scores, priors = heads.scores(features, folds), heads.log_priors(folds)

    def loss(power: float) -> float:
        logs = log_softmax(np.exp(power) * scores + priors, axis=1)
        return -float(logs[np.arange(len(labels)), labels].mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-9, 2), options={"xatol": 0.01}).x))
