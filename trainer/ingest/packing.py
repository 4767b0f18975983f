"""Decoding each image once, into the pack's files."""

import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ..core.console import track
from ..core.errors import UserError
from ..core.threads import core_count, ordered_map
from ..images.decode import FACTS, BadImage, read_photo
from ..pack import codec
from ..pack.writer import PackWriter
from .duplicates import THUMBNAIL_BYTES, fingerprint
from .listing import Listing

_SIZE_SAMPLE = 32
_CHUNK = 8  # images in a thread's task


@dataclass(frozen=True)
class _Decoded:
    data: bytes
    shape: tuple[int, ...]
    facts: np.ndarray
    digest: bytes
    thumbnail: np.ndarray


class Packer:
    """Decodes a listing's images into `writer`, in which a row is an entry of the listing."""

    def __init__(self, writer: PackWriter, listing: Listing) -> None:
        self._writer, self._listing = writer, listing
        self.digests = np.zeros(len(listing.entries), "S16")
        self.facts = np.zeros(len(listing.entries), FACTS)
        self.thumbnails = np.zeros((len(listing.entries), THUMBNAIL_BYTES), np.uint8)

    def write_images(self) -> dict[int, str]:
        """Returns why each image that could not be decoded failed, by row."""
        self._announce_size()
        sources, cores, failed = self._listing.sources(), core_count(), {}
        chunks = iter(lambda: list(islice(sources, _CHUNK)), [])
        done = ordered_map(lambda chunk: list(map(self._decode, chunk)), chunks, cores, 2 * cores)
        images = track((image for chunk in done for image in chunk), "Packing", len(self.digests))
        with self._writer.appending() as append:
            for row, image in enumerate(images):
                if isinstance(image, str):
                    failed[row] = image
                    continue
                append(row, image.data, image.shape)
                self.facts[row] = image.facts
                self.digests[row], self.thumbnails[row] = image.digest, image.thumbnail
        return failed

    def _decode(self, source: Path | bytes) -> _Decoded | str:
        try:
            pixels, facts = read_photo(source, self._writer.settings)
        except BadImage as error:
            return error.reason
        return _Decoded(
            codec.encode(pixels, self._writer.settings), pixels.shape, facts, *fingerprint(pixels)
        )

    def _announce_size(self) -> None:
        cores, count = core_count(), len(self.digests)
        sample = ordered_map(self._decode, self._listing.sample(_SIZE_SAMPLE), cores, cores)
        sizes = [len(image.data) for image in sample if not isinstance(image, str)]
        need = count * sum(sizes) / max(1, len(sizes))
        free = shutil.disk_usage(self._writer.folder).free
        form = self._writer.settings["format"]
        if need > free:
            mend = "set data.pack.format: jpeg, " if form == "raw" else ""
            raise UserError(
                f"The pack needs about {_size(need)}, and the disk has {_size(free)} free. "
                f"Free some space, {mend}or lower data.pack.size."
            )
        advice = " data.pack.format: jpeg is far smaller." if form == "raw" and need > 5e9 else ""
        print(f"Packing {count:,} images as {form}: about {_size(need)}.{advice}", flush=True)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"
