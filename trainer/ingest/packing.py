"""Decoding each image once, into the pack's files. Decoded images are kept in runs/pixels/."""

import math
import shutil
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from rich import filesize

from ..core import limits
from ..core.boxes import Box
from ..core.cache import Cache, source_digest
from ..core.console import track
from ..core.errors import UserError
from ..core.process import core_count, ordered_map
from ..data.images.crop import crop, overview
from ..data.images.decode import FACTS, BadImage, described, read_photo, upright
from ..data.pack import PackWriter, encode, sample_digest, short_digest
from .config import DataParams
from .duplicates import THUMBNAIL_BYTES, Copies, find_copies, fingerprint
from .listing import Listing

_SIZE_SAMPLE = 32
_CHUNK = 8  # photos in a thread's task
_DECODING_CODE = (
    "data/images",
    "data/pack.py",
    "core/boxes.py",
    "core/limits.py",
    "ingest/packing.py",
    "ingest/duplicates.py",
)
# Before an image's packed bytes: its height, width, FACTS, and the two parts of its fingerprint.
_HEAD = struct.Struct(f"<ii{FACTS.itemsize}s16s{THUMBNAIL_BYTES}s")
_SIZE = struct.Struct("<ii")


class _Decoded(NamedTuple):
    digest: int
    record: bytes  # _HEAD, then the packed bytes; or a photo's _SIZE, then its overview
    is_new: bool


class _Photo(NamedTuple):
    samples: dict[int, _Decoded | str]  # by row; text says why there is none
    overview: _Decoded | None = None  # where it has a box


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
        self.thumbnails = np.zeros((len(listing.entries), THUMBNAIL_BYTES), np.uint8)

    def copies(self, rows: np.ndarray) -> Copies:
        digests, thumbnails = self._digests[rows], self.thumbnails[rows]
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
        tasks, cores, failed, decoded = self._listing.photos(), core_count(), {}, 0
        chunks = iter(lambda: list(islice(tasks, _CHUNK)), [])
        done = ordered_map(lambda chunk: list(map(self._decode, chunk)), chunks, cores, 2 * cores)
        photos = (photo for chunk in done for photo in chunk)
        samples = (
            (*sample, photo.overview) for photo in photos for sample in photo.samples.items()
        )
        shown: set[str] = set()
        with self.writer.appending() as append:
            for row, image, whole in track(samples, "Packing", len(self.facts)):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                height, width, facts, self._digests[row], small = _HEAD.unpack_from(image.record)
                self.facts[row] = np.frombuffer(facts, FACTS)[0]
                self.thumbnails[row] = np.frombuffer(small, np.uint8)
                append(row, image.record[_HEAD.size :], (height, width), image.digest)
                decoded += image.is_new
                self._keep(image)
                if whole and (name := self._listing.entries[row].photo) not in shown:
                    shown.add(name)
                    size, jpeg = _SIZE.unpack_from(whole.record), whole.record[_SIZE.size :]
                    self.writer.add_overview(name, size, jpeg)
                    self._keep(whole)
        if self._cache:
            self._cache.flush()
        print(f"Images: {decoded:,} decoded, {len(self.facts) - len(failed) - decoded:,} reused.")
        return failed

    def _keep(self, image: _Decoded) -> None:
        if image.is_new and self._cache:
            self._cache.put(image.digest, image.record)

    def _decode(self, task: tuple[Path | bytes, list[int]]) -> _Photo:
        """A photo is decoded once for all its boxes, and not at all if the cache has them."""
        (source, rows), settings = task, self.writer.settings
        # Read once, so that the digest is of the very bytes that are decoded.
        data = source if isinstance(source, bytes) else _content(source)
        file_digest = short_digest(data)
        whole = cache(lambda: upright(data or source, settings | {"size": None}))

        def cached(digest: int, make: Callable[[], bytes]) -> _Decoded:
            if data and digest in self._sampled:
                return self._sampled[digest]
            record = self._cache.get(digest) if data and self._cache else None
            return _Decoded(digest, record or make(), is_new=not record)

        def sample(box: Box | None) -> _Decoded:
            digest = sample_digest(file_digest, box)
            if box is None:
                return cached(
                    digest, lambda: self._record(digest, *read_photo(data or source, settings))
                )
            return cached(digest, lambda: self._record(digest, *cut(box)))

        def cut(box: Box) -> tuple[np.ndarray, np.ndarray]:
            photo, depth = whole()
            if fault := box.fault(*photo.size):  # the file has changed since it was listed
                raise BadImage(source, fault)
            return described(crop(photo, box, settings), depth)

        boxes = {row: self._listing.entries[row].box for row in rows}
        try:
            photo = _Photo({row: sample(box) for row, box in boxes.items()})
            if not any(boxes.values()):
                return photo
            key = sample_digest(file_digest, Box(0, 0, 0, 0))  # which no sample has
            small = cached(key, lambda: _SIZE.pack(*whole()[0].size) + overview(whole()[0]))
            return photo._replace(overview=small)
        except BadImage as error:
            return _Photo(dict.fromkeys(rows, error.reason))

    def _record(self, digest: int, pixels: np.ndarray, facts: np.ndarray) -> bytes:
        same, thumbnail = fingerprint(pixels)
        if facts["white"]:  # two deep images beyond the pixel range are both blank, yet differ
            same = digest.to_bytes(16, "big")
        head = _HEAD.pack(*pixels.shape[:2], facts.tobytes(), same, thumbnail.tobytes())
        return head + encode(pixels, self.writer.settings)

    def _announce_size(self) -> None:
        cores, count = core_count(), len(self.facts)
        photos = list(ordered_map(self._decode, self._listing.photos(_SIZE_SAMPLE), cores, cores))
        images = [
            one for photo in photos for one in photo.samples.values() if not isinstance(one, str)
        ]
        overviews = [photo.overview for photo in photos if photo.overview]
        self._sampled = {image.digest: image for image in (*images, *overviews)}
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
