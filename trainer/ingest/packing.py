"""Decoding each image once, into the pack's files. Decoded images are kept in runs/pixels/."""

import shutil
import struct
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from ..core import limits
from ..core.cache import Cache, source_digest
from ..core.console import track
from ..core.errors import UserError
from ..core.threads import core_count, ordered_map
from ..images.decode import FACTS, BadImage, read_photo
from ..pack import codec
from ..pack.pack_format import short_digest
from ..pack.writer import PackWriter
from .duplicates import THUMBNAIL_BYTES, fingerprint
from .listing import Listing

_SIZE_SAMPLE = 32
_WORTH_A_WORD = 100e6  # bytes of a pack
_CHUNK = 8  # images in a thread's task
_DECODING_CODE = ("images", "pack", "core/limits.py", "ingest/packing.py", "ingest/duplicates.py")
# Before an image's packed bytes: its height, width, FACTS, and the two parts of its fingerprint.
_HEAD = struct.Struct(f"<ii{FACTS.itemsize}s16s{THUMBNAIL_BYTES}s")


@dataclass(frozen=True)
class _Decoded:
    file_digest: int
    record: bytes  # _HEAD, then the packed bytes
    is_new: bool


class Packer:
    """Decodes a listing's images into `writer`, in which a row is an entry of the listing."""

    def __init__(self, writer: PackWriter, listing: Listing, cache_gb: float | None) -> None:
        self._writer, self._listing = writer, listing
        recipe = [writer.settings, source_digest(*_DECODING_CODE), _library_versions()]
        self._cache = None if cache_gb is None else Cache("pixels", recipe, cache_gb)
        self._sampled: dict[int, _Decoded] = {}  # for the pack's size; not decoded again
        self.digests = np.zeros(len(listing.entries), "S16")
        self.facts = np.zeros(len(listing.entries), FACTS)
        self.thumbnails = np.zeros((len(listing.entries), THUMBNAIL_BYTES), np.uint8)

    def write_images(self) -> dict[int, str]:
        """Returns why each image that could not be decoded failed, by row."""
        self._announce_size()
        sources, cores, failed, decoded = self._listing.sources(), core_count(), {}, 0
        chunks = iter(lambda: list(islice(sources, _CHUNK)), [])
        done = ordered_map(lambda chunk: list(map(self._decode, chunk)), chunks, cores, 2 * cores)
        images = track((image for chunk in done for image in chunk), "Packing", len(self.digests))
        with self._writer.appending() as append:
            for row, image in enumerate(images):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                height, width, facts, self.digests[row], small = _HEAD.unpack_from(image.record)
                self.facts[row] = np.frombuffer(facts, FACTS)[0]
                self.thumbnails[row] = np.frombuffer(small, np.uint8)
                append(row, image.record[_HEAD.size :], (height, width), image.file_digest)
                decoded += image.is_new
                if image.is_new and self._cache:
                    self._cache.put(image.file_digest, image.record)
        if self._cache:
            self._cache.flush()
        print(f"Images: {decoded:,} decoded, {len(self.digests) - len(failed) - decoded:,} reused.")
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
            pixels, facts = read_photo(data or source, self._writer.settings)
        except BadImage as error:
            return error.reason
        same, thumbnail = fingerprint(pixels)
        head = _HEAD.pack(*pixels.shape[:2], facts.tobytes(), same, thumbnail.tobytes())
        return _Decoded(digest, head + codec.encode(pixels, self._writer.settings), is_new=True)

    def _announce_size(self) -> None:
        cores, count = core_count(), len(self.digests)
        sample = ordered_map(self._decode, self._listing.sample(_SIZE_SAMPLE), cores, cores)
        images = [image for image in sample if not isinstance(image, str)]
        self._sampled = {image.file_digest: image for image in images}
        sizes = [len(image.record) - _HEAD.size for image in images]
        need = count * sum(sizes) / max(1, len(sizes))
        free = shutil.disk_usage(self._writer.folder).free
        form = self._writer.settings["format"]
        if need > free:
            mend = "set data.pack.format: jpeg, " if form == "raw" else ""
            raise UserError(
                f"The pack needs about {_size(need)}, and the disk has {_size(free)} free. "
                f"Free some space, {mend}or lower data.pack.size."
            )
        if self._cache and 3 * need > free:  # DVC's copy of the pack has the better claim
            self._cache.stop_writing()
        advice = " data.pack.format: jpeg is far smaller." if form == "raw" and need > 5e9 else ""
        print(f"Packing {count:,} images as {form}: about {_size(need)}.{advice}", flush=True)
        if need > _WORTH_A_WORD:
            print(
                "As much again goes to .dvc/cache, where `dvc gc -w` drops old versions, and to "
                "runs/pixels, which runtime.cache_gb limits. A lower data.pack.size shrinks all."
            )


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


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
