"""Writing a packed data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.files import file_digest, value_digest, write_json
from ...core.labels import LabelSpace
from . import pack_format

# A new image costs DVC its whole shard, and each file costs DVC time: hence few images to a shard,
# until that would make too many files.
_LONGEST_SHARD = 7
_MOST_SHARDS = 10_000

Append = Callable[[int, bytes, tuple[int, ...], int], None]


@dataclass(frozen=True)
class Contents:
    """All that a pack says of its images."""

    names: list[str]
    space: LabelSpace
    label_column: str
    labels: np.ndarray
    splits: np.ndarray
    groups: np.ndarray
    slices: dict[str, list[str]]
    unlabelled: int  # how many, at the end, come from data.unlabelled


class PackWriter:
    """Fills a folder. Images are numbered by the caller, and `finish` says which stay."""

    def __init__(self, folder: Path, settings: dict[str, Any], count: int) -> None:
        self.folder, self.settings = folder, settings
        self._file = folder / "unsharded.bin"
        self._index = np.zeros(count, pack_format.INDEX)
        self._digests = np.zeros(count, pack_format.DIGESTS)

    @contextmanager
    def appending(self) -> Iterator[Append]:
        """Yields a function that adds a row's encoded bytes, its shape and its file's digest."""
        with self._file.open("wb", buffering=1 << 20) as file:

            def append(row: int, data: bytes, shape: tuple[int, ...], digest: int) -> None:
                self._index[row] = (file.tell(), len(data), *shape[:2], 0, 0)
                self._digests[row] = (digest, pack_format.packed_digest(data, *shape[:2]))
                file.write(data)

            yield append

    def image(self, row: int) -> np.ndarray:
        offset, length, height, width = self._index.item(row)[:4]
        data = np.fromfile(self._file, np.uint8, length, offset=offset)
        return pack_format.decode(data, height, width, self.settings)

    def finish(self, rows: np.ndarray, contents: Contents) -> None:
        """Keep these rows, in rising order. `contents` describes them."""
        index, digests = self._index[rows], self._digests[rows]
        index["offset"] = self._write_shards(index, digests)
        index["split"], index["group"] = contents.splits, contents.groups
        for name, array in (("index", index), ("digests", digests), ("labels", contents.labels)):
            np.save(self.folder / f"{name}.npy", array)
        write_json(self.folder / "names.json", contents.names)
        if contents.slices:
            write_json(self.folder / "slices.json", contents.slices)
        files = ("digests.npy", "index.npy", "labels.npy", "names.json")
        about: dict[str, Any] = {"labels": contents.space.to_json(), "pack": self.settings}
        digest = value_digest([about, *(file_digest(self.folder / name) for name in files)])
        about = {"format_version": pack_format.VERSION, **about, "digest": digest}
        about |= {"label_column": contents.label_column, "unlabelled": contents.unlabelled}
        write_json(self.folder / "pack.json", about)

    def _write_shards(self, index: np.ndarray, digests: np.ndarray) -> np.ndarray:
        """Gives each image's offset in its shard."""
        (self.folder / "images").mkdir()
        offsets = np.zeros(len(index), np.int64)
        shards = list(pairwise([*shard_starts(digests["file"]).tolist(), len(index)]))
        with self._file.open("r+b", buffering=0) as source:
            # From the end, giving the space back, so that the disk never holds the pack twice.
            for start, stop in reversed(shards):
                with (self.folder / pack_format.shard_name(digests[start:stop])).open("wb") as file:
                    for row in range(start, stop):
                        offsets[row] = file.tell()
                        source.seek(index["offset"][row])
                        file.write(source.read(index["length"][row]))
                source.truncate(index["offset"][start])
        self._file.unlink()
        return offsets


def shard_starts(digests: np.ndarray) -> np.ndarray:
    """The rows that begin a shard: of each run of neighbours, the one with the least digest.

    That is winnowing (Schleimer et al. 2003). A cut depends only on the images near it, so one
    that is added or removed leaves the other shards as they were.
    """
    longest = _LONGEST_SHARD
    while 2 * len(digests) / (longest + 1) > _MOST_SHARDS:
        longest *= 8
    starts = [np.zeros(1, np.int64)]
    for first in range(0, len(digests) - longest + 1, 1024):  # argmin copies what it is given
        windows = sliding_window_view(digests, longest)[first : first + 1024]
        starts.append(first + np.arange(len(windows)) + windows.argmin(axis=1))
    return np.unique(np.concatenate(starts))
