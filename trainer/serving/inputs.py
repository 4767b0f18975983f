"""Finding the user's images, and making a model's input from one. No Paddle."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..images.decode import IMAGE_SUFFIXES
from ..images.walk import walk
from ..inference.model import Source as Source
from ..inference.model import packed_pixels as packed_pixels
from ..models.card import Card
from .manifest import Manifest


def model_input(model: Card | Manifest, source: Source) -> np.ndarray:
    """uint8 RGB [height, width, 3], by the very steps of prepare and evaluate."""
    return model.preprocessing(packed_pixels(model.pack, source))


@dataclass
class Found:
    images: list[str] = field(default_factory=list)  # each starts with the path as given
    others: list[str] = field(default_factory=list)  # files in folders, not named as images
    closed: list[str] = field(default_factory=list)  # a line for each folder that did not open


def find_images(paths: Iterable[str]) -> Found:
    """Each file given, and the images under each folder given, once, in a fixed order."""
    found, paths = Found(), list(paths)
    if absent := [path for path in paths if not (path and Path(path).exists())]:
        raise UserError(f"There is no such file or folder: {listed(map(repr, absent))}.")
    for path in (given.replace(os.sep, "/") for given in paths):  # one name on every system
        if not Path(path).is_dir():
            found.images.append(path)
            continue
        tree = walk(Path(path), lambda e: found.closed.append(f"{e.filename}: {e.strerror}."))
        for names, kept in ((tree.images, found.images), (tree.others, found.others)):
            ordered = sorted(name.split("/") for name in names)
            kept += [posixpath.join(path, *parts) for parts in ordered]
    found.images = list(dict.fromkeys(found.images))
    if not found.images:
        kinds = ", ".join(sorted(IMAGE_SUFFIXES))
        raise UserError(
            "\n".join([f"{listed(paths)}: no image is there ({kinds}).", *found.closed])
        )
    return found
