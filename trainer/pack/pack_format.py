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
