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
from .duplicates import joined, members_of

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
    groups = _sharing(joined(tracks, np.c_[alone, photos]), (entry.video for entry in entries))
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
            groups = joined(groups, np.c_[rows, families])
    return _with_groups(data, groups)


def _sharing(sets: np.ndarray, keys: Iterable[str]) -> np.ndarray:
    """`sets`, merged wherever two samples have the same key. A blank key joins nothing."""
    first: dict[str, int] = {}
    return joined(sets, [(n, first.setdefault(key, n)) for n, key in enumerate(keys) if key])


def _with_groups(data: Dataset, sets: np.ndarray) -> Dataset:
    """Name each set of several by its least group, or else by its least name."""
    entries = list(data.entries)
    for members in members_of(sets):
        groups = {entries[row].group for row in members} - {""}
        name = min(groups or (entries[row].name for row in members))
        for row in members:
            entries[row] = replace(entries[row], group=name)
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
    return families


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
    linked = candidates[links[:, 0]]
    owners, starts, counts = np.unique(linked, return_index=True, return_counts=True)
    if len(owners) < _FEWEST_FAMILIES:
        return links[:0]
    rng = np.random.RandomState(0)
    by_class = {classes[rows[0]]: np.array(rows) for rows in members_of(classes, least=1)}

    def is_alike(owner: int) -> bool:
        spread = np.unique(np.linspace(0, counts[owner] - 1, _PAIRS).astype(int))
        scores = []
        for photo, sibling in links[starts[owner] + spread]:
            classmates = by_class[classes[photo]]
            others = classmates[rng.randint(len(classmates), size=_STRANGERS)]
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
