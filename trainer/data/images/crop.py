"""Cutting boxes out of an upright photo, for prepare and predict alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...core.boxes import Box
from .decode import _target, read_photo


def read_crops(
    source: Path | bytes | np.ndarray, boxes: Sequence[Box], settings: Mapping[str, Any]
) -> list[np.ndarray | str]:
    """For each box, uint8 RGB for a pack with these settings, or why there is none.

    The photo is decoded once. An array is uint8 RGB already.
    """
    if not isinstance(source, np.ndarray):
        source = read_photo(source, {**settings, "size": None})[0]
    photo = Image.fromarray(source)
    return [box.fault(*photo.size) or np.array(crop(photo, box, settings)) for box in boxes]


def crop(photo: Image.Image, box: Box, settings: Mapping[str, Any]) -> Image.Image:
    """With its margin, clipped at the photo's edge, and only then shrunk."""
    part = photo.crop(box.clipped(*photo.size, settings.get("margin", 0)))
    target = _target(part.size, settings["size"])
    return part.resize(target, Image.Resampling.BICUBIC, reducing_gap=3)
