"""Finding photos: those that the user names, and those of a model's project. No Paddle."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq

from ..core.errors import UserError, listed
from ..core.paths import DATA, ROOT, find_project
from ..data.images.decode import IMAGE_SUFFIXES
from ..data.images.walk import walk
from ..data.pack import Pack
from ..inference.model import Source

T = TypeVar("T")
_TRIAL_IMAGES = 16
_SAMPLE = ROOT / "data/sample/labels.parquet"


@dataclass
class Found:
    images: list[str] = field(default_factory=list)  # each starts with the path as given
    others: list[str] = field(default_factory=list)  # files in folders, not named as images
    closed: list[OSError] = field(default_factory=list)  # of each folder that did not open


def find_images(paths: Iterable[str]) -> Found:
    """Each file given, and the images under each folder given, once, in a fixed order."""
    found, paths = Found(), list(paths)
    if absent := [path for path in paths if not (path and Path(path).exists())]:
        raise UserError(f"There is no such file or folder: {listed(map(repr, absent))}.")
    for path in (given.replace(os.sep, "/") for given in paths):  # one name on every system
        if not Path(path).is_dir():
            found.images.append(path)
            continue
        tree = walk(Path(path), found.closed.append)
        for names, kept in ((tree.images, found.images), (tree.others, found.others)):
            ordered = sorted(name.split("/") for name in names)
            kept += [posixpath.join(path, *parts) for parts in ordered]
    found.images = list(dict.fromkeys(found.images))
    if not found.images:
        kinds = ", ".join(sorted(IMAGE_SUFFIXES))
        closed = (f"{error.filename}: {error.strerror}." for error in found.closed)
        raise UserError("\n".join([f"{listed(paths)}: no image is there ({kinds}).", *closed]))
    return found


def project_pack(model: Path) -> Pack | None:
    """The packed data beside a model folder, or else that of the project around this folder."""
    for folder in (model.parent / DATA.name, (find_project() or Path()) / DATA):
        if (folder / "pack.json").is_file():
            return Pack(folder)
    return None


def trial_photos(model: Path, paths: Sequence[str]) -> tuple[str, Sequence[Source]]:
    """Where the real photos to check an export on come from, and the photos."""
    if paths:
        return ", ".join(paths), spread(find_images(paths).images, _TRIAL_IMAGES)
    if pack := project_pack(model):
        rows = spread(range(len(pack.index)), _TRIAL_IMAGES)
        return str(pack.folder), [pack.image(row) for row in rows]
    if not _SAMPLE.is_file():
        raise UserError("The export must be checked on real images. Name some with --images PATH.")
    cells = spread(pq.read_table(_SAMPLE, columns=["image"])["image"].to_pylist(), _TRIAL_IMAGES)
    return "Oarlock's sample", [c["bytes"] if isinstance(c, dict) else c for c in cells]


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of them, evenly spaced."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
