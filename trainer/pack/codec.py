"""The bytes that a pack holds for an image: its RGB pixels, or a JPEG of them."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

Settings = Mapping[str, Any]  # the params of data.pack


def encode(pixels: np.ndarray, settings: Settings) -> bytes:
    if settings["format"] == "raw":
        return pixels.tobytes()
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, settings["quality"]])[1].tobytes()


def decode(data: np.ndarray, height: int, width: int, settings: Settings) -> np.ndarray:
    """uint8 RGB [height, width, 3] from uint8 `data`. Raises ValueError where that is damaged."""
    if settings["format"] == "raw":
        return data.reshape(height, width, 3)
    pixels = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise ValueError("not a JPEG")
    return pixels


def as_packed(pixels: np.ndarray, settings: Settings) -> np.ndarray:
    """These pixels as they would come back out of a pack."""
    if settings["format"] == "raw":
        return pixels
    data = np.frombuffer(encode(pixels, settings), np.uint8)
    return decode(data, pixels.shape[0], pixels.shape[1], settings)
