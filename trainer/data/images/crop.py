"""Cutting boxes out of an upright photo, for prepare and predict alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ...core.boxes import Box
from .decode import shrunk, upright

_OVERVIEW_SIDE = 384


def read_crops(
    source: Path | bytes | np.ndarray, boxes: Sequence[Box], settings: Mapping[str, Any]
) -> list[np.ndarray | str]:
    """For each box, uint8 RGB for a pack with these settings, or why there is none.

    The photo is decoded once. An array is uint8 RGB already.
    """
    if isinstance(source, np.ndarray):
        photo = Image.fromarray(source)
    else:
        photo = upright(source, {**settings, "size": None})[0]
    return [box.fault(*photo.size) or np.array(crop(photo, box, settings)) for box in boxes]


def crop(photo: Image.Image, box: Box, settings: Mapping[str, Any]) -> Image.Image:
    """With its margin, clipped at the photo's edge, and only then shrunk."""
    return shrunk(photo.crop(box.clipped(*photo.size, settings.get("margin", 0))), settings["size"])


def overview(photo: Image.Image) -> bytes:
    """A small JPEG of the whole photo, in which pages show where a box is."""
    scale = min(1, _OVERVIEW_SIDE / max(photo.size))
    width, height = (max(1, round(side * scale)) for side in photo.size)
    # Averaging every pixel would cost half as much again as decoding them.
    doubled = photo.resize((2 * width, 2 * height), Image.Resampling.NEAREST)
    bgr = cv2.cvtColor(np.asarray(doubled.reduce(2)), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()
