"""Decoding each image once, into the pack's files. Decoded images are kept in runs/pixels/."""

import math
import shutil
import struct
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from rich import filesize

from ..core import limits
from ..core.cache import Cache, source_digest
from ..core.console import track
from ..core.errors import UserError
from ..core.process import core_count, ordered_map
from ..data.images.decode import FACTS, BadImage, read_photo
from ..data.pack import PackWriter, encode, short_digest
from .config import DataParams
from .duplicates import THUMBNAIL_BYTES, Copies, find_copies, fingerprint
from .listing import Listing

_SIZE_SAMPLE = 32
_CHUNK = 8  # images in a thread's task
_DECODING_CODE = (
    "data/images",
    "data/pack.py",
    "core/limits.py",
    "ingest/packing.py",
    "ingest/duplicates.py",
)
# Before an image's packed bytes: its height, width, FACTS, and the two parts of its fingerprint.
_HEAD = struct.Struct(f"<ii{FACTS.itemsize}s16s{THUMBNAIL_BYTES}s")


class _Decoded(NamedTuple):
    file_digest: int
    record: bytes  # _HEAD, then the packed bytes
    is_new: bool


class Packer:
    """Decodes a listing's images into `writer`, in which a row is an entry of the listing."""

    def __init__(
        self, folder: Path, listing: Listing, params: DataParams, cache_gb: float | None
    ) -> None:
        self._listing, self._cache_gb = listing, cache_gb
        self._fits_range = params.pixel_range == "auto"
        self.writer = PackWriter(folder, params.pack_settings(), len(listing.entries))
        self.facts = np.zeros(len(listing.entries), FACTS)
        self._digests = np.zeros(len(listing.entries), "S16")
        self._thumbnails = np.zeros((len(listing.entries), THUMBNAIL_BYTES), np.uint8)

    def copies(self, rows: np.ndarray) -> Copies:
        digests, thumbnails = self._digests[rows], self._thumbnails[rows]
        return find_copies(digests, thumbnails, lambda n: self.writer.image(rows[n]))

    def fit_pixel_range(self, rows: np.ndarray) -> None:
        """Under `auto`, scale images of over 8 bits by the range that these rows' samples have."""
        deep = self.facts[rows][self.facts["white"][rows] > 0]
        if not self._fits_range or not len(deep):
            return
        fitted = _fitted_range(deep)
        if fitted != self.writer.settings.get("pixel_range"):
            print("Images of over 8 bits span {:g} to {:g} (data.pixel_range).".format(*fitted))
            self.writer.settings["pixel_range"] = fitted
            self.write_images()

    def write_images(self) -> dict[int, str]:
        """Returns why each image that could not be decoded failed, by row."""
        if not self._listing.entries:
            return {}
        recipe = [self.writer.settings, source_digest(*_DECODING_CODE), _library_versions()]
        self._cache = None if self._cache_gb is None else Cache("pixels", recipe, self._cache_gb)
        self._sampled: dict[int, _Decoded] = {}  # for the pack's size; not decoded again
        self._announce_size()
        sources, cores, failed, decoded = self._listing.sources(), core_count(), {}, 0
        chunks = iter(lambda: list(islice(sources, _CHUNK)), [])
        done = ordered_map(lambda chunk: list(map(self._decode, chunk)), chunks, cores, 2 * cores)
        images = track((image for chunk in done for image in chunk), "Packing", len(self.facts))
        with self.writer.appending() as append:
            for row, image in enumerate(images):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                height, width, facts, self._digests[row], small = _HEAD.unpack_from(image.record)
                self.facts[row] = np.frombuffer(facts, FACTS)[0]
                self._thumbnails[row] = np.frombuffer(small, np.uint8)
                append(row, image.record[_HEAD.size :], (height, width), image.file_digest)
                decoded += image.is_new
                if image.is_new and self._cache:
                    self._cache.put(image.file_digest, image.record)
        if self._cache:
            self._cache.flush()
        print(f"Images: {decoded:,} decoded, {len(self.facts) - len(failed) - decoded:,} reused.")
        return failed

    def _decode(self, source: Path | bytes) -> _Decoded | str:
        try:
            # Read once, so that the digest is of the very bytes that are decoded.
            data = source if isinstance(source, bytes) else _content(source)
            digest = short_digest(data)
            if data and digest in self._sampled:
                return self._sampled[digest]
            if data and self._cache and (record := self._cache.get(digest)):
                return _Decoded(digest, record, is_new=False)
            pixels, facts = read_photo(data or source, self.writer.settings)
        except BadImage as error:
            return error.reason
        same, thumbnail = fingerprint(pixels)
        if facts["white"]:  # two deep images beyond the pixel range are both blank, yet differ
            same = digest.to_bytes(16, "big")
        head = _HEAD.pack(*pixels.shape[:2], facts.tobytes(), same, thumbnail.tobytes())
        return _Decoded(digest, head + encode(pixels, self.writer.settings), is_new=True)

    def _announce_size(self) -> None:
        cores, count = core_count(), len(self.facts)
        sample = ordered_map(self._decode, self._listing.sample(_SIZE_SAMPLE), cores, cores)
        images = [image for image in sample if not isinstance(image, str)]
        self._sampled = {image.file_digest: image for image in images}
        sizes = [len(image.record) - _HEAD.size for image in images]
        need = count * sum(sizes) // max(1, len(sizes))
        free = shutil.disk_usage(self.writer.folder).free
        form, size = self.writer.settings["format"], filesize.decimal(need)
        if need > free:
            jpeg = "set data.pack.format: jpeg, " if form == "raw" else ""
            raise UserError(
                f"The pack needs about {size}, and the disk has {filesize.decimal(free)} free. "
                f"Free some space, {jpeg}or lower data.pack.size."
            )
        if self._cache and 3 * need > free:  # DVC's copy of the pack has the better claim
            self._cache.stop_writing()
        advice = " data.pack.format: jpeg is far smaller." if form == "raw" and need > 5e9 else ""
        print(f"Packing {count:,} images as {form}: about {size}.{advice}", flush=True)


def _fitted_range(facts: np.ndarray) -> list[float]:
    """[low, high] that holds these images' samples, but for a rare image far outside the rest."""
    lows, highs = np.sort(facts["low"].astype(float)), np.sort(facts["high"].astype(float))
    rare = 1 + len(facts) // 100 if len(facts) >= 10 else 0
    reach = max(highs[-1 - rare] - lows[rare], 0) or math.inf
    low = lows[lows >= lows[rare] - reach][0]
    high = highs[highs <= highs[-1 - rare] + reach][-1]
    if high <= low:
        return [0.0, float(facts["white"].max())]
    spans = facts["high"] - facts["low"]
    if (flat := int(((spans > 0) & (spans < (high - low) / 100)).sum())) > len(facts) / 10:
        raise UserError(
            f"the images of over 8 bits span {low:g} to {high:g}, and {flat:,} of {len(facts):,} "
            "would be nearly flat on that scale.",
            key="data.pixel_range",
            hint="Set it to image to scale each by its own range, or to [low, high].",
        )
    # Rounded outwards, so that a new photo seldom changes the pixels of all the others.
    step = 2.0 ** math.floor(math.log2((high - low) / 32))
    return [math.floor(low / step) * step, math.ceil(high / step) * step]


def _content(file: Path) -> bytes:
    """Nothing, where the file cannot be read: the decoder then says why."""
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= limits.IMAGE_BYTES:
            return file.read_bytes()
    return b""


def _library_versions() -> dict[str, str]:
    versions = {"opencv": cv2.__version__}
    for package in ("numpy", "pillow", "pillow-heif"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
