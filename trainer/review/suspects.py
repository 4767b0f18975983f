"""Every labelled cell of a pack, ranked by label-issue score; and labels that look like one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.console import track
from ..core.files import csv_line, write_text
from ..core.labels import UNKNOWN
from ..core.splits import SPLITS
from ..ingest.duplicates import find_copies, fingerprint
from ..ingest.split.assign import clusters_of
from ..pack.reader import Pack
from .doubt import OutOfFold, cross_validate

CELL = np.dtype(
    [
        ("row", "<i4"),
        ("column", "<i4"),  # of the label matrix
        ("suggested", "<i4"),
        ("confidence", "<f4"),  # in the suggested label
        ("score", "<f8"),  # 1 less the probability of the given label
        ("judged", "?"),
        ("flagged", "?"),
    ]
)
_HEADER = ("image", "split", "column", "given", "suggested", "score", "flagged")
_UNJUDGED = 0.5  # the score of a label that no other image can speak for or against
_FLAGGED_ODDS = 3  # the suggested label is this many times as likely as the given one
_LEAST_IMAGES, _TOLD_APART = 10, 0.7  # of two labels that look like one


@dataclass(frozen=True)
class LabelColumn:
    name: str
    labels: tuple[str, ...]  # as corrections.csv writes them
    binary: bool = False

    def text(self, code: int) -> str:
        return "" if code == UNKNOWN else self.labels[code]


@dataclass(frozen=True)
class Pair:
    column: str
    rarer: str
    commoner: str
    told_apart: float  # the balanced accuracy between the two

    @property
    def line(self) -> str:
        """The correction that merges them."""
        return csv_line(["", self.column, self.rarer, self.commoner]).removesuffix("\n")


@dataclass(frozen=True)
class Ranking:
    columns: dict[int, LabelColumn]
    cells: np.ndarray  # of CELL, the highest score first
    pairs: list[Pair]


def rank_labels(pack: Pack, features: np.ndarray) -> Ranking:
    """`features` are standardised, with a row for each image."""
    columns = {0: LabelColumn(pack.label_column, pack.space.classes)} if pack.space.classes else {}
    for number, one in enumerate(pack.space.attributes, 1):
        columns[number] = LabelColumn(one.name, one.values or ("0", "1"), binary=not one.values)
    clusters, parts, pairs = _clusters(pack), [], list[Pair]()
    for number, column in track(columns.items(), "Columns", len(columns)):
        if len(rows := np.flatnonzero(pack.labels[:, number] != UNKNOWN)):
            labels = pack.labels[rows, number]
            fit = cross_validate(features[rows], labels, clusters[rows])
            parts.append(_cells(rows, number, fit))
            if not column.binary:
                pairs += _alike(column, labels, fit)
    cells = np.concatenate(parts)
    cells = cells[np.argsort(-cells["score"], kind="stable")]
    return Ranking(columns, cells, sorted(pairs, key=lambda pair: pair.told_apart))


def write_suspects(path: Path, pack: Pack, ranking: Ranking) -> None:
    lines = [csv_line(_HEADER)]
    for row, number, suggested, _, score, _, flagged in map(np.void.item, ranking.cells):
        column, split = ranking.columns[number], SPLITS[pack.index["split"][row]]
        labels = column.text(pack.labels[row, number]), column.text(suggested)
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
    cells["suggested"], cells["confidence"] = fit.suggested, fit.confidence
    cells["score"] = np.where(fit.judged, 1 - given, _UNJUDGED)
    cells["flagged"] = fit.judged & (fit.confidence > _FLAGGED_ODDS * given)
    return cells


def _alike(column: LabelColumn, labels: np.ndarray, fit: OutOfFold) -> Iterator[Pair]:
    """Pairs whose images the head takes for one of the two, with little regard to which."""
    given, said = labels[fit.judged].tolist(), fit.suggested[fit.judged].tolist()
    sizes, counts = Counter(given), Counter(zip(given, said, strict=True))
    for a, b in sorted({(min(pair), max(pair)) for pair in counts if pair[0] != pair[1]}):
        within = {one: counts[one, a] + counts[one, b] for one in (a, b)}
        if all(within[one] >= max(_LEAST_IMAGES, sizes[one] / 2) for one in (a, b)):
            told_apart = (counts[a, a] / within[a] + counts[b, b] / within[b]) / 2
            if told_apart < _TOLD_APART:
                rarer, commoner = sorted((a, b), key=sizes.__getitem__)
                yield Pair(column.name, column.labels[rarer], column.labels[commoner], told_apart)
