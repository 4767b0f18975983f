"""What the images' paths may mean, where the top folders are not simply the classes."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from statistics import mode

import cv2
import numpy as np

from ...data.images.decode import BadImage, read_photo
from ...ingest.labels.sources import split_in_name
from ...ingest.tables import cells
from ...ingest.tables.pattern import Pattern
from .roles import DATE, GROUP_WORDS

_BATCH_WORDS = f"k?fold|cv|split|batch|part|chunk|shard|day|run|cam(?:era)?|images|{GROUP_WORDS}"
_BATCH = re.compile(rf"(?i){DATE.pattern}|({_BATCH_WORDS})[ _-]?\d+$")
_MASK = re.compile(
    r"(?i)(^|[/_. -])(masks?|seg(?:mentations?)?|gt|ground_?truths?|labels?|annotations?|trimaps?)"
    r"(?:/|[\d_ ]*(\.\w+)$)"
)
_NAME_TEMPLATES = (
    *(f"{{label}}{mark}{{#}}" for mark in (*"._- ", "")),
    *(form.replace("_", mark) for form in ("{label}_{}", "{}_{label}") for mark in "._- "),
)


def mask_globs(root: Path, names: list[str]) -> list[str]:
    """For data.exclude: the images that are named as masks, and are flat where the rest are not."""
    by_glob: dict[str, list[str]] = {}
    for name in names:
        glob = ""
        if found := _MASK.search(name):
            start = f"*{found[1]}" if found[1].strip("/") else ""
            glob = f"{start}{found[2]}*{found[3]}" if found[3] else f"{start}{found[2]}/"
        by_glob.setdefault(glob, []).append(name)
    photos = by_glob.pop("", [])
    flat = [glob for glob, some in sorted(by_glob.items()) if _are_flat(_seen(root, some))]
    return flat if flat and photos and not _are_flat(_seen(root, photos)) else []


def likely_patterns(root: Path, names: list[str]) -> tuple[str | None, list[str]]:
    """Why the top folders may not be the classes, and values for data.pattern, likeliest first."""
    depth, paths = mode([name.count("/") for name in names] or [0]), [n.split("/") for n in names]
    levels = [sorted({path[n] for path in paths if len(path) > n + 1}) for n in range(depth)]
    paths = [path for path in paths if len(path) == depth + 1]
    fields = list(map(_field, levels))
    free = [n for n, field in enumerate(fields) if field == "{}" and len(levels[n]) > 1]
    # An archive makes train/train/, and a column stands only once.
    fields = ["{}" if f == "{split}" and f in fields[:n] else f for n, f in enumerate(fields)]
    named = [n for n in free if not all(map(_BATCH.match, levels[n]))]
    # Subfolders of a class are its own. Those that stand under several may be the classes.
    fits = [n for n in named if n == named[0] or _cross(paths, named[0], n)]
    why = "Two levels of folders could each be the classes." if len(fits) > 1 else None
    for n in list(fits):
        if len(fits) > 1 and (original := _original(root, paths, n)):
            why = f"The folders {', '.join(levels[n][:3])} hold the same photos again."
            fields[n] = _field([original])
            fits.remove(n)
    if free and free[0] not in named:
        why = f"The folders {', '.join(levels[free[0]][:3])} look like dates, folds or batches."
    if not free and "{split}" in fields:
        why = "The folders name the split, and no class."
    fits.sort(key=lambda n: (len(levels[n][0]) > 3 and levels[n][0].isdigit(), -len(levels[n])))
    patterns = ["/".join([*fields[:n], "{label}", *fields[n + 1 :], "{}"]) for n in fits]
    patterns = patterns or _in_file_names(fields, names)
    return why, patterns + ["/".join([*fields[:n], "{label}", "{}"]) for n in free[:1] if why]


def key_patterns(names: list[str], key: str, ids: Iterable[str]) -> dict[str, int]:
    """Templates that find one of `ids` in most paths, with how many images each labels.

    The end of a name is not tried, since it mostly counts the photos.
    """
    some, field, found = names[:: 1 + len(names) // 2000], f"{{{key}}}", {}
    depth, values = mode([name.count("/") for name in some] or [0]), cache(lambda: set(ids))
    starts = ["{}/" * n + field + "/" for n in range(depth)]
    starts += ["{}/" * depth + ("{}" + mark) * n + field + mark for n in range(3) for mark in "_-"]

    def known(template: str, paths: list[str]) -> list[str]:
        parts = (cells.code(part) for [part] in filter(None, map(Pattern(template).match, paths)))
        return [part for part in parts if part in values()]

    for template in (start + "{}" for start in starts):
        every = known(template, names) if 2 * len(known(template, some)) >= len(some) else []
        if len(every) > 1.2 * len(set(every)):  # a person has several photos
            found[template] = len(every)
    return found


def _field(folders: list[str]) -> str:
    """What stands for a level of folders that is not the class."""
    if len(folders) == 1 and not re.search("[{}]", folders[0]):
        return folders[0]
    splits = set(map(split_in_name, folders))
    return "{split}" if len(splits) > 1 and None not in splits else "{}"


def _cross(paths: list[list[str]], outer: int, inner: int) -> bool:
    uses = Counter(name for _, name in {(path[outer], path[inner]) for path in paths})
    return sum(count > 1 for count in uses.values()) > max(1, len(uses) / 2)


def _original(root: Path, paths: list[list[str]], level: int) -> str | None:
    """Where a level's folders hold renderings of the same photos, the one with the most colours."""
    namesakes: dict[tuple[str, ...], dict[str, str]] = {}
    for path in paths:
        rest = (*path[:level], *path[level + 1 : -1], PurePosixPath(path[-1]).stem)
        namesakes.setdefault(rest, {})[path[level]] = "/".join(path)
    widest = max(map(set, namesakes.values()), key=len)
    whole = [same for same in namesakes.values() if set(same) == widest]
    if len(widest) < 2 or 4 * len(whole) < len(namesakes):
        return None
    seen = {folder: _seen(root, [same[folder] for same in whole]) for folder in sorted(widest)[:5]}
    best = max(seen, key=lambda folder: sum(len(_colours(image)) for image in seen[folder]))
    original = seen.pop(best)
    for other in seen.values():
        alike = sum(_are_alike(*pair) for pair in zip(original, other, strict=False))
        if 2 * alike > len(original) or (_are_flat(other) and not _are_flat(original)):
            return best
    return None


def _in_file_names(fields: list[str], names: list[str]) -> list[str]:
    """Such as cat.12.jpg: the template that finds the most classes, each a word that recurs."""
    names, found = names[:: 1 + len(names) // 2000], {}
    suffixes = {PurePosixPath(name).suffix.lower() for name in names}
    suffix = min(suffixes) if len(suffixes) == 1 else ".{}"
    for template in ("/".join([*fields, name + suffix]) for name in _NAME_TEMPLATES):
        labels = [texts[-1] for texts in map(Pattern(template).match, names) if texts]
        are_words = not any(re.search(r"\d|^[\W_]|[\W_]$", label) for label in labels)
        if are_words and 1 < len(set(labels)) <= len(labels) / 2 and 2 * len(labels) >= len(names):
            found[template] = (len(labels), len(set(labels)))
    return [max(found, key=found.__getitem__)] if found else []


def _seen(root: Path, names: list[str]) -> list[np.ndarray]:
    """A few of the images, small. No colours are blended, so a mask stays flat."""
    images = []
    for name in names[:: 1 + len(names) // 6]:
        with suppress(BadImage):
            image = read_photo(root / name, {"size": None})[0]
            images.append(cv2.resize(image, (64, 64), interpolation=cv2.INTER_NEAREST))
    return images


def _colours(image: np.ndarray) -> np.ndarray:
    """The fraction of the pixels that each colour has, least first."""
    counts = np.unique(image.reshape(64 * 64, -1), axis=0, return_counts=True)[1]
    return np.sort(counts) / counts.sum()


def _are_flat(images: list[np.ndarray]) -> bool:
    return bool(images) and all(_colours(image)[-16:].sum() > 0.8 for image in images)


def _are_alike(*pair: np.ndarray) -> bool:
    one, other = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).ravel() for image in pair)
    return bool(one.std() and other.std() and np.corrcoef(one, other)[0, 1] > 0.8)
