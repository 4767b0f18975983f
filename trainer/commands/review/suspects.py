"""Labels ranked by label-issue score, from a cross-validated linear discriminant. No Paddle."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_matrix
from scipy.special import log_softmax

from ...core.console import track
from ...core.files import csv_line, write_text
from ...core.labels import SPLITS, UNKNOWN
from ...data.pack import Pack
from ...ingest.duplicates import find_copies, fingerprint
from ...ingest.split import clusters_of

_FOLDS = 5
_SHRINKAGE = 0.5  # added to the covariance's diagonal; each feature has a variance of 1
_CELLS = 4_000_000  # of [images, classes] at a time
CELL = np.dtype(
    [
        ("row", "<i4"),
        ("column", "<i4"),  # of the label matrix
        ("suggested", "<i4"),
        ("score", "<f8"),  # 1 less the probability of the given label
        ("judged", "?"),
        ("flagged", "?"),
    ]
)
_HEADER = ("image", "split", "column", "given", "suggested", "score", "flagged")
_UNJUDGED = 0.5  # the score of a label that no other image can speak for or against
_FLAGGED_ODDS = 3  # the suggested label is this many times as likely as the given one
_LEAST_IMAGES, _TOLD_APART, _EACH_WAY = 10, 0.7, 0.2  # of two labels that look like one


@dataclass(frozen=True)
class OutOfFold:
    """Each is [images]."""

    judged: np.ndarray  # false where no other fold has the image's label
    log_given: np.ndarray  # the out-of-fold log probability of the given label
    suggested: np.ndarray  # the likeliest label
    confidence: np.ndarray  # and its probability
    likest: np.ndarray  # the likeliest label if all were equally common

    @property
    def flagged(self) -> np.ndarray:
        return np.asarray(self.judged & (self.confidence > _FLAGGED_ODDS * np.exp(self.log_given)))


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
    (log_given, confidence), (best, likest) = np.zeros((2, len(labels))), np.tile(labels, (2, 1))
    for start in range(0, len(labels), most):
        part = slice(start, start + most)
        scores, priors = heads.scores(features[part], folds[part]), heads.log_priors(folds[part])
        logs = log_softmax(scale * scores + priors, axis=1)
        likest[part] = np.where(priors >= 0, scores, -np.inf).argmax(axis=1)
        log_given[part] = logs[np.arange(len(logs)), labels[part]]
        best[part], confidence[part] = logs.argmax(axis=1), np.exp(logs.max(axis=1))
    return OutOfFold(judged, log_given, present[best], confidence, present[likest])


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


@dataclass(frozen=True)
class LabelColumn:
    name: str
    labels: tuple[str, ...]  # as corrections.csv writes them


@dataclass(frozen=True)
class Pair:
    column: str
    rarer: str
    commoner: str
    told_apart: float  # the balanced accuracy between the two


@dataclass(frozen=True)
class Ranking:
    columns: dict[int, LabelColumn]
    cells: np.ndarray  # of CELL, the highest score first
    pairs: list[Pair]


def rank_labels(pack: Pack, features: np.ndarray, coded: Mapping[str, tuple[str, str]]) -> Ranking:
    """`features` are standardised, with a row for each image. `coded` is `Labelling.coded`."""
    columns = {0: LabelColumn(pack.label_column, pack.space.classes)} if pack.space.classes else {}
    for number, one in enumerate(pack.space.attributes, 1):
        columns[number] = LabelColumn(one.name, one.values or coded.get(one.name, ("0", "1")))
    clusters, parts, pairs = _clusters(pack), [], list[Pair]()
    for number, column in track(columns.items(), "Columns", len(columns)):
        if len(rows := np.flatnonzero(pack.labels[:, number] != UNKNOWN)):
            labels = pack.labels[rows, number]
            fit = cross_validate(features[rows], labels, clusters[rows])
            parts.append(_cells(rows, number, fit))
            if not number or pack.space.attributes[number - 1].values:
                pairs += alike(column.name, column.labels, labels, fit)
    cells = np.concatenate(parts)
    cells = cells[np.argsort(-cells["score"], kind="stable")]
    return Ranking(columns, cells, sorted(pairs, key=lambda pair: pair.told_apart))


def write_suspects(path: Path, pack: Pack, ranking: Ranking) -> None:
    lines = [csv_line(_HEADER)]
    for row, number, suggested, score, _, flagged in map(np.void.item, ranking.cells):
        column, split = ranking.columns[number], SPLITS[pack.index["split"][row]]
        labels = column.labels[pack.labels[row, number]], column.labels[suggested]
        lines.append(
            csv_line([pack.names[row], split, column.name, *labels, f"{score:.6f}", int(flagged)])
        )
    write_text(path, "".join(lines))


def _clusters(pack: Pack) -> np.ndarray:
    """Copies and group-mates would vouch for each other's wrong label."""
    prints = [fingerprint(pack.image(row)) for row in range(len(pack.index))]
    digests, thumbnails = zip(*prints, strict=True)
    copies = find_copies(np.array(digests, "S16"), np.stack(thumbnails), pack.image)
    # Frames of a fixed camera chain into one vast set, which would leave the other folds nothing.
    vast = np.bincount(copies.near)[copies.near] > max(20, 0.05 * len(prints))
    return clusters_of(np.where(vast, copies.exact, copies.near), pack.index["group"])


def _cells(rows: np.ndarray, column: int, fit: OutOfFold) -> np.ndarray:
    cells, given = np.zeros(len(rows), CELL), np.exp(fit.log_given)
    cells["row"], cells["column"], cells["judged"] = rows, column, fit.judged
    cells["suggested"] = fit.suggested
    cells["score"] = np.where(fit.judged, 1 - given, _UNJUDGED)
    cells["flagged"] = fit.flagged
    return cells


def alike(column: str, names: Sequence[str], labels: np.ndarray, fit: OutOfFold) -> Iterator[Pair]:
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
                yield Pair(column, names[rarer], names[commoner], told_apart)
