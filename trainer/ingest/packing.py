"""Decoding each image once, into the pack's files. Decoded images are kept in runs/pixels/."""

import math
import shutil
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain, islice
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
from ..core.labels import SPLITS
from ..core.process import core_count, ordered_map
from ..data.images.crop import crop, overview
from ..data.images.decode import FACTS, BadImage, described, read_photo, upright
from ..data.pack import PackWriter, encode, sample_digest, short_digest
from .audit import Audit
from .config import DataParams
from .dataset import Dataset, without_look_alikes
from .duplicates import THUMBNAIL_BYTES, find_copies, fingerprint
from .labels.columns import Labelling
from .listing import Listing

_SIZE_SAMPLE = 32
_CHUNK = 8  # photos in a thread's task
_DECODING_CODE = (
    *("data/images", "data/pack.py", "core/boxes.py", "core/limits.py"),
    *("ingest/packing.py", "ingest/duplicates.py"),
)
# A cached image is this head and its packed bytes. A photo's overview is its size and a JPEG.
_HEAD = np.dtype([("facts", FACTS), ("digest", "S16"), ("thumbnail", "u1", THUMBNAIL_BYTES)])
_SIZE = struct.Struct("<ii")
_OVERVIEW = Box(0, 0, 0, 0)  # which no sample has


class _Record(NamedTuple):
    digest: int
    content: bytes
    is_new: bool


# A row; its image, or why there is none; and its photo's overview, where that has a box.
_Sample = tuple[int, _Record | str, _Record | None]


class Packer:
    """Decodes a listing's images into `writer`, in which a row is an entry of the listing."""

    def __init__(
        self, folder: Path, listing: Listing, params: DataParams, cache_gb: float | None
    ) -> None:
        self._listing, self._params, self._cache_gb = listing, params, cache_gb
        self.writer = PackWriter(folder, params.pack_settings(), len(listing.entries))
        self._heads = np.zeros(len(listing.entries), _HEAD)
        self.facts, self.thumbnails = self._heads["facts"], self._heads["thumbnail"]

    def dataset(
        self, rows: np.ndarray, given: Labelling, pins: np.ndarray, audit: Audit
    ) -> Dataset:
        """These rows, with their copies found. `given` and `pins` are by row of the listing."""
        digests, entries = self._heads["digest"][rows], [self._listing.entries[row] for row in rows]
        copies = find_copies(digests, self.thumbnails[rows], lambda n: self.writer.image(rows[n]))
        splits = np.array([SPLITS.index(entry.split or "train") for entry in entries], np.int32)
        labels = given.labels[rows]
        data = Dataset(rows, entries, given.space, labels, copies, pins[rows], splits, audit)
        return without_look_alikes(data)

    def fit_pixel_range(self, rows: np.ndarray) -> None:
        """Under `auto`, scale images of over 8 bits by the range that these rows' samples have."""
        deep = self.facts[rows][self.facts["white"][rows] > 0]
        if self._params.pixel_range != "auto" or not len(deep):
            return
        if (fitted := _fitted_range(deep)) != self.writer.settings.get("pixel_range"):
            print("Images of over 8 bits span {:g} to {:g} (data.pixel_range).".format(*fitted))
            self.writer.settings["pixel_range"] = fitted
            self.write_images()

    def write_images(self) -> dict[int, str]:
        """Returns why each image that could not be decoded failed, by row."""
        recipe = [self.writer.settings, source_digest(*_DECODING_CODE), _library_versions()]
        self._cache = None if self._cache_gb is None else Cache("pixels", recipe, self._cache_gb)
        first = list(self._samples(self._listing.photos(_SIZE_SAMPLE), 1))
        self._announce_size([image.content for _, image, _ in first if isinstance(image, _Record)])
        done, failed, decoded, shown = {row for row, _, _ in first}, {}, 0, set()
        rest = self._samples(one for one in self._listing.photos() if one[1][0] not in done)
        with self.writer.appending() as append:
            for row, image, whole in track(chain(first, rest), "Packing", len(self.facts)):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                self._heads[row] = np.frombuffer(image.content, _HEAD, 1)[0]
                append(row, image.content[_HEAD.itemsize :], self.facts.item(row)[:2], image.digest)
                decoded += image.is_new
                self._keep(image)
                if whole and (name := self._listing.entries[row].photo) not in shown:
                    shown.add(name)
                    size, jpeg = _SIZE.unpack_from(whole.content), whole.content[_SIZE.size :]
                    self.writer.add_overview(name, size, jpeg)
                    self._keep(whole)
        if self._cache:
            self._cache.flush()
        print(f"Images: {decoded:,} decoded, {len(self.facts) - len(failed) - decoded:,} reused.")
        return failed

    def _keep(self, record: _Record) -> None:
        if record.is_new and self._cache:
            self._cache.put(record.digest, record.content)

    def _samples(
        self, photos: Iterator[tuple[Path | bytes, list[int]]], chunk: int = _CHUNK
    ) -> Iterator[_Sample]:
        tasks, cores = iter(lambda: list(islice(photos, chunk)), []), core_count()
        done = ordered_map(
            lambda task: [self._decode(*one) for one in task], tasks, cores, 2 * cores
        )
        return (sample for task in done for photo in task for sample in photo)

    def _decode(self, source: Path | bytes, rows: list[int]) -> list[_Sample]:
        """A photo is decoded once for all its boxes, and not at all if the cache has them."""
        # Read once, so that the digest is of the very bytes that are decoded.
        data = source if isinstance(source, bytes) else _content(source)
        file_digest, settings = short_digest(data), self.writer.settings
        whole = cache(lambda: upright(data or source, settings | {"size": None}))

        def cached(box: Box | None, is_known: bool = True) -> _Record:
            digest = sample_digest(file_digest, box)
            content = self._cache.get(digest) if is_known and data and self._cache else None
            return _Record(digest, content or made(box, digest), is_new=not content)

        def made(box: Box | None, digest: int) -> bytes:
            if box is None:
                return self._encoded(digest, *read_photo(data or source, settings))
            photo, depth = whole()
            if box is _OVERVIEW:
                return _SIZE.pack(*photo.size) + overview(photo)
            if fault := box.fault(*photo.size):  # the file has changed since it was listed
                raise BadImage(source, fault)
            return self._encoded(digest, *described(crop(photo, box, settings), depth))

        boxes = {row: self._listing.entries[row].box for row in rows}
        try:
            small = cached(_OVERVIEW) if any(boxes.values()) else None
            is_known = not (small and small.is_new)  # a new photo's boxes are not looked up
            return [(row, cached(box, is_known), small) for row, box in boxes.items()]
        except BadImage as error:
            return [(row, error.reason, None) for row in rows]

    def _encoded(self, digest: int, pixels: np.ndarray, facts: np.ndarray) -> bytes:
        same, thumbnail = fingerprint(pixels)
        if facts["white"]:  # two deep images beyond the pixel range are both blank, yet differ
            same = digest.to_bytes(16, "big")
        return facts.tobytes() + same + thumbnail.tobytes() + encode(pixels, self.writer.settings)

    def _announce_size(self, sample: list[bytes]) -> None:
        count, free = len(self.facts), shutil.disk_usage(self.writer.folder).free
        need = count * sum(len(one) - _HEAD.itemsize for one in sample) // max(1, len(sample))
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
