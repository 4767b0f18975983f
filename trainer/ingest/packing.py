"""Decoding each image once, into the pack's files."""

import os
import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..core.console import core_count, track
from ..core.errors import UserError
from ..core.files import file_digest, value_digest, write_json
from ..core.labels import LabelSpace
from ..core.threads import ordered_map
from ..images.decode import BadImage, shrunk, stored
from ..pack import pack_format
from .duplicates import THUMBNAIL_BYTES, fingerprint
from .listing import Listing

_SIZE_SAMPLE = 32
_CHUNK = 8  # images in a thread's task


@dataclass(frozen=True)
class _Decoded:
    data: bytes
    shape: tuple[int, ...]
    digest: bytes
    thumbnail: np.ndarray


class PackWriter:
    """Fills a folder. Until `finish`, a row is an entry of the listing."""

    def __init__(self, folder: Path, settings: dict[str, Any], listing: Listing) -> None:
        count = len(listing.entries)
        self._folder, self._settings, self._listing = folder, settings, listing
        self._file = folder / "images.bin"
        self._index = np.zeros(count, pack_format.INDEX)
        self.digests = np.zeros(count, "S16")
        self.thumbnails = np.zeros((count, THUMBNAIL_BYTES), np.uint8)

    def write_images(self) -> dict[int, str]:
        """Returns why each image that could not be decoded failed, by row."""
        cv2.setNumThreads(0)  # the threads here already use the cores
        self._announce_size()
        sources, cores, failed = self._listing.sources(), core_count(), {}
        offset = 0
        chunks = iter(lambda: list(islice(sources, _CHUNK)), [])
        done = ordered_map(lambda chunk: list(map(self._decode, chunk)), chunks, cores, 2 * cores)
        images = track((image for chunk in done for image in chunk), "Packing", len(self._index))
        with self._file.open("wb", buffering=1 << 20) as file:
            for row, image in enumerate(images):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                self._index[row] = (offset, len(image.data), *image.shape[:2], 0, 0)
                self.digests[row], self.thumbnails[row] = image.digest, image.thumbnail
                offset += file.write(image.data)
        return failed

    def image(self, row: int) -> np.ndarray:
        offset, length, height, width = self._index.item(row)[:4]
        data = np.fromfile(self._file, np.uint8, length, offset=offset)
        if self._settings["format"] == "raw":
            return data.reshape(height, width, 3)
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))

    def finish(
        self,
        rows: np.ndarray,
        space: LabelSpace,
        labels: np.ndarray,
        splits: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        """Keep these rows, in rising order. The other arguments describe them."""
        index = self._compacted(self._index[rows])
        index["split"], index["group"] = splits, groups
        np.save(self._folder / "index.npy", index)
        np.save(self._folder / "labels.npy", labels)
        write_json(self._folder / "names.json", [self._listing.entries[row].name for row in rows])
        files = ("images.bin", "index.npy", "labels.npy", "names.json")
        about: dict[str, Any] = {"labels": space.to_json(), "pack": self._settings}
        digest = value_digest([about, *(file_digest(self._folder / name) for name in files)])
        about = {"format_version": pack_format.VERSION, **about, "digest": digest}
        write_json(self._folder / "pack.json", about)

    def _decode(self, source: Path | bytes) -> _Decoded | str:
        try:
            pixels = shrunk(source, self._settings["size"])
        except BadImage as error:
            return error.reason
        return _Decoded(stored(pixels, self._settings), pixels.shape, *fingerprint(pixels))

    def _announce_size(self) -> None:
        cores, count = core_count(), len(self._index)
        sample = ordered_map(self._decode, self._listing.sample(_SIZE_SAMPLE), cores, cores)
        sizes = [len(image.data) for image in sample if not isinstance(image, str)]
        need = count * sum(sizes) / max(1, len(sizes))
        free = shutil.disk_usage(self._folder).free
        form = self._settings["format"]
        if need > free:
            mend = "set data.pack.format: jpeg, " if form == "raw" else ""
            raise UserError(
                f"The pack needs about {_size(need)}, and the disk has {_size(free)} free. "
                f"Free some space, {mend}or lower data.pack.size."
            )
        advice = " data.pack.format: jpeg is far smaller." if form == "raw" and need > 5e9 else ""
        print(f"Packing {count:,} images as {form}: about {_size(need)}.{advice}", flush=True)

    def _compacted(self, index: np.ndarray) -> np.ndarray:
        """Close the gaps that dropped images left in images.bin."""
        offsets = np.cumsum(index["length"]) - index["length"]
        with self._file.open("r+b") as file:
            for row in np.flatnonzero(offsets != index["offset"]):
                data = os.pread(file.fileno(), index["length"][row], index["offset"][row])
                file.seek(offsets[row])
                file.write(data)
            file.truncate(index["length"].sum())
        index["offset"] = offsets
        return index


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
