"""Related samples, which no split may part: boxes of a photo or a track, and families of photos.

A family is the augmented copies of one photo, or the frames of one clip.
Photos whose names are the same up to a counter or a hash are candidates. A way of reading the names
is believed only if it gives several candidates, and most of them hold photos that are much more
alike than others of their class. So `IMG_0001` and `rose_17` make no family.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..core.errors import listed
from .dataset import Dataset
from .duplicates import firsts, joined

_COUNTER = re.compile(r"(?<![0-9a-z])[0-9a-f]{8,}(?![0-9a-z])|[0-9]+")  # or a hash
_FEWEST_FAMILIES = 5
_ALIKE = 0.9  # of other photos of the class, the fraction that a sibling is nearer than
_AGREEING = 0.6  # of the candidates, the fraction that must be alike; by chance, a fifth are
_LARGE = 20  # photos; a larger candidate must be alike itself
_TRIED, _PAIRS, _STRANGERS = 300, 4, 20  # candidates, links in each, and photos to set against one
_FEWEST_GROUPS, _LARGEST_GROUP = 10, 0.3  # for a split by whole videos; a fraction of the samples


def with_related_grouped(data: Dataset, thumbnails: np.ndarray) -> Dataset:
    """Give related samples one group. `thumbnails` are by row of the listing.

    Where the user has named groups, no families are looked for.
    """
    entries, alone = data.entries, np.arange(len(data.entries))
    tracks = _sharing(_sharing(alone, (e.group for e in entries)), (e.track for e in entries))
    photos = _sharing(alone, (entry.photo if entry.box else "" for entry in entries))
    groups = _sharing(joined(tracks, np.stack([alone, photos], axis=1)), (e.video for e in entries))
    sizes = np.bincount(groups)
    too_few = (sizes > 0).sum() < _FEWEST_GROUPS or sizes.max() > _LARGEST_GROUP * len(entries)
    if too_few and all(entry.frame is not None for entry in entries):
        untracked = (entry.photo * (not entry.track) for entry in entries)
        return replace(_with_groups(data, _sharing(tracks, untracked)), by_time=True)
    if not any(entry.group or entry.video for entry in entries):
        rows = np.unique(photos)
        names = [entries[row].photo for row in rows]
        families = rows[find_families(names, data.labels[rows, 0], thumbnails[data.rows[rows]])]
        if count := len(np.unique(families[families != rows])):
            members = np.flatnonzero(families == families[families != rows][0])
            example = listed((names[member] for member in members), 2)
            print(f"{count:,} families of like photos each stay in one split, such as {example}.")
            groups = joined(groups, np.stack([rows, families], axis=1))
    return _with_groups(data, groups)


def _sharing(sets: np.ndarray, keys: Iterable[str]) -> np.ndarray:
    """`sets`, merged wherever two samples have the same key. A blank key joins nothing."""
    first: dict[str, int] = {}
    links = [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key]
    return joined(sets, np.array(links, np.int64).reshape(-1, 2))


def _with_groups(data: Dataset, sets: np.ndarray) -> Dataset:
    """Name each set of several by its least group, or else by its least name."""
    least: dict[int, tuple[bool, str]] = {}
    for row in np.flatnonzero(np.bincount(sets)[sets] > 1).tolist():
        entry, first = data.entries[row], int(sets[row])
        own = (not entry.group, entry.group or entry.name)
        least[first] = min(own, least.get(first, own))
    entries = [
        replace(entry, group=least[first][1]) if first in least else entry
        for entry, first in zip(data.entries, sets.tolist(), strict=True)
    ]
    return replace(data, entries=entries)


def find_families(names: Sequence[str], classes: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """For each photo, the first of its family: itself, where it has none."""
    families = np.arange(len(names))
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)
    for keys in _readings(names):
        numbers: dict[str, int] = {}
        candidates = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        order = by_name[np.lexsort((families[by_name], candidates[by_name]))]
        links = np.stack([order[:-1], order[1:]], axis=1)
        # Only what this reading adds is judged, so that it cannot live on an earlier one's merit.
        is_new = (np.diff(candidates[order]) == 0) & (np.diff(families[order]) != 0)
        families = joined(families, _confirmed(links[is_new], candidates, classes, thumbnails))
    return firsts(families)


def _readings(names: Sequence[str]) -> Iterator[list[str]]:
    """What the names of one family may share, the narrowest reading first."""
    folders, stems = [], []
    for name in names:
        folder, _, file = name.lower().rpartition("/")
        stem = file.rpartition(".")[0] or file
        spans = [found.span() for found in _COUNTER.finditer(stem)] or [(len(stem), len(stem))]
        (start, end), last = spans[0], spans[-1][0]
        folders.append(folder)
        # clip4_frame_|31, photo12|_flipped, and frame|31|_clip4
        stems.append((stem[:last], stem[:end], f"{stem[:start]}*{stem[end:]}"))
    readings = list(zip(*stems, strict=True))
    for shared in readings:
        yield [f"{folder}/{stem}" for folder, stem in zip(folders, shared, strict=True)]
    if len(set(folders)) > 1:  # a family may cross from train/ to test/
        yield from map(list, readings[:2])


def _confirmed(
    links: np.ndarray, candidates: np.ndarray, classes: np.ndarray, thumbnails: np.ndarray
) -> np.ndarray:
    """The `links` [n, 2] that the photos bear out. Those of one candidate stand together."""
    owners, starts, counts = np.unique(
        candidates[links[:, 0]], return_index=True, return_counts=True
    )
    if len(owners) < _FEWEST_FAMILIES:
        return links[:0]
    rng = np.random.RandomState(0)
    by_class = np.argsort(classes, kind="stable")
    sorted_classes = classes[by_class]

    def is_alike(owner: int) -> bool:
        spread = np.unique(np.linspace(0, counts[owner] - 1, _PAIRS).astype(int))
        scores = []
        for photo, sibling in links[starts[owner] + spread]:
            low, high = (
                np.searchsorted(sorted_classes, classes[photo], s) for s in ("left", "right")
            )
            others = by_class[rng.randint(low, high, _STRANGERS)]
            others = others[candidates[others] != candidates[photo]]
            if len(others):  # a whole class has none
                distances = _distances(thumbnails[[photo, sibling, *others]])
                scores.append((distances[:, :1] < distances[:, 1:]).mean(axis=1))
        return bool(scores and np.mean(scores, axis=0).max() >= _ALIKE)

    alike = [is_alike(owner) for owner in rng.permutation(len(owners))[:_TRIED]]
    if sum(alike) < max(_FEWEST_FAMILIES, _AGREEING * len(alike)):
        return links[:0]
    large = np.bincount(candidates)[owners] > _LARGE
    kept = [not is_large or is_alike(owner) for owner, is_large in enumerate(large)]
    return links[np.repeat(kept, counts)]


def _distances(thumbnails: np.ndarray) -> np.ndarray:
    """[2, photos - 1], from the first photo to the others: by layout, and by colours.

    Layout survives turns, flips and changes of colour. Colours survive crops and shifts.
    """
    side = round((thumbnails.shape[1] / 3) ** 0.5)
    pixels = thumbnails.reshape(-1, side, side, 3).astype(np.float64)
    grey = pixels.sum(axis=3)
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    grey /= np.sqrt(np.square(grey).sum(axis=(1, 2), keepdims=True)) + 1
    turned = [np.rot90(one, turn) for one in (grey[0], grey[0].T) for turn in range(4)]
    layout = -np.einsum("tyx,nyx->tn", turned, grey[1:]).max(axis=0)
    colours = np.sort(pixels.reshape(len(pixels), -1, 3), axis=1)
    colours /= colours.mean(axis=(1, 2), keepdims=True) + 1
    return np.stack([layout, np.abs(colours[1:] - colours[0]).mean(axis=(1, 2))])
