"""Finding the user's images, and making a model's input from one. No Paddle."""

import io
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ..core.errors import UserError, listed
from ..images.decode import IMAGE_SUFFIXES, is_kept_whole, read_photo
from ..images.walk import walk
from ..models.card import Card
from ..pack.codec import Settings, as_packed
from .manifest import Manifest

Source = str | os.PathLike[str] | bytes | np.ndarray


def model_input(model: Card | Manifest, source: Source) -> np.ndarray:
    """uint8 RGB [height, width, 3], by the very steps of prepare and evaluate."""
    return model.preprocessing(packed_pixels(model.pack, source))


def packed_pixels(settings: Settings, source: Source) -> np.ndarray:
    """uint8 RGB, as a pack with these settings would hold the image."""
    if isinstance(source, np.ndarray):
        _check_array(source)
        if is_kept_whole(source.shape[0], source.shape[1], settings):
            return as_packed(np.ascontiguousarray(source), settings)
        source = _as_file(source)
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"An image is a path, bytes or an array, not {type(source).__name__}.")
    pixels = read_photo(source if isinstance(source, bytes) else Path(source), settings)[0]
    return as_packed(pixels, settings)


def _check_array(pixels: np.ndarray) -> None:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise UserError(
            f"An array must be uint8 RGB of [height, width, 3]; this one is {pixels.dtype} "
            f"of {list(pixels.shape)}."
        )


def _as_file(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return file.getvalue()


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
