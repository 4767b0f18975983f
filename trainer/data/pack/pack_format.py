"""The packed data set's files, as prepare writes them and the other stages read them.

pack.json    format version, label space, pack settings, and a digest of the other files
images/      shards: each holds a few neighbouring images' RGB pixels, or their JPEGs
index.npy    one INDEX record an image; an offset of 0 begins a shard
digests.npy  one DIGESTS record an image
labels.npy   the label matrix of `core.labels`
names.json   each image's name, unique in the pack
slices.json  each image's value in each column of data.slices, if there is one

Version 1 has one shard, images.bin, and no digests.npy.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

VERSION = 2

INDEX = np.dtype(
    [
        ("offset", "<i8"),  # of the image's bytes in its shard
        ("length", "<i8"),
        ("height", "<i4"),
        ("width", "<i4"),
        ("split", "<i4"),  # position in SPLITS
        ("group", "<i4"),  # shared by the images of one `split.group` value, else NO_GROUP
    ]
)
DIGESTS = np.dtype([("file", "<u8"), ("packed", "<u8")])
Settings = Mapping[str, Any]  # the params of data.pack


def short_digest(*parts: bytes) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8], "little")


def packed_digest(data: bytes, height: int, width: int) -> int:
    return short_digest(f"{height}x{width}:".encode(), data)


def shard_name(digests: np.ndarray) -> str:
    """From the DIGESTS records of its images, so that a checkout leaves an unchanged one alone."""
    return f"images/{short_digest(digests['packed'].tobytes()):016x}.bin"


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
