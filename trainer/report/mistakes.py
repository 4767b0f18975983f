"""The report's photos: the most confident mistakes, and those behind each confusion cell."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..core.labels import UNKNOWN
from ..metrics.answers import LabelColumn, cam_key, columns_of, confident_mistakes
from .rendering import heat_picture, picture, whole_picture
from .results import Results, without_folders

_RIGHT_PER_CELL = 6


@dataclass(frozen=True)
class Photo:
    image: str
    picture: str  # a data URL
    attribute: str | None  # None for the class
    labelled: str
    predicted: str
    confidence: float  # percent, in the model's answer
    heat: str | None  # a data URL, where evaluate stored a map for that answer
    whole: str | None  # for a box, a data URL of its photo


def galleries(results: Results, most: int) -> dict[str, list[Photo]]:
    """The most confident mistakes, which are often wrong labels, by the gallery's title."""
    found: dict[str, list[Photo]] = {}
    if part := results.predictions:
        for one in _photos(
            results, confident_mistakes(part.space, part.answers, part.labels, most)
        ):
            found.setdefault("Attributes" if one.attribute else "Classes", []).append(one)
    return found


def cell_photos(results: Results, most: int) -> list[Photo]:
    """At most `most` over all cells: the surest mistakes, then the least sure right answers."""
    part = results.predictions
    assert part
    answers, columns = part.answers, columns_of(part.space)
    turns: list[tuple[float, int, int]] = []
    for number, column in enumerate(columns):
        i = column.span.column
        own = _turns(part.labels[:, i], answers.values[:, i], answers.confidences[:, i])
        first = np.argsort(own, kind="stable")[: min(most, np.isfinite(own).sum())]
        turns += [(own[row], int(row), number) for row in first]
    photos = _photos(results, ((row, columns[n]) for _, row, n in heapq.nsmallest(most, turns)))
    return sorted(photos, key=_surest_mistakes_first)


def _turns(label: np.ndarray, said: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """[images]: the lower, the sooner it gets a place in the page; infinite for never.

    Cells take turns, and one with n mistakes takes √n turns for each of a cell with one.
    """
    wrong = label != said
    pair = label.astype(np.int64) << 32 | said
    _, cell, sizes = np.unique(pair, return_inverse=True, return_counts=True)
    order = np.lexsort((np.where(wrong, -confidence, confidence), cell))
    place = np.argsort(order) - (np.cumsum(sizes) - sizes)[cell] + 1
    turn = np.where(wrong, place / np.sqrt(sizes[cell]), 1 + place)
    return np.where((label != UNKNOWN) & (wrong | (place <= _RIGHT_PER_CELL)), turn, np.inf)


def _surest_mistakes_first(photo: Photo) -> float:
    return photo.confidence if photo.labelled == photo.predicted else -photo.confidence


def _photos(results: Results, cells: Iterable[tuple[int, LabelColumn]]) -> Iterator[Photo]:
    part = results.predictions
    assert part
    pack, answers = results.pack, part.answers
    pack_row = {name: row for row, name in enumerate(pack.names)}
    for row, column in cells:
        cell = row, column.span.column
        heat_map = results.heat_maps.get(cam_key(results.split, row, column))
        yield Photo(
            image=without_folders(part.names[row]),
            picture=picture(pack.image(pack_row[part.names[row]])),
            attribute=column.attribute,
            labelled=column.values[part.labels[cell]],
            predicted=column.values[answers.values[cell]],
            confidence=100 * float(answers.confidences[cell]),
            heat=None if heat_map is None else heat_picture(heat_map),
            whole=whole_picture(pack.in_photo(pack_row[part.names[row]])),
        )
