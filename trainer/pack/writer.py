"""Writing a packed data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.files import file_digest, value_digest, write_json
from ..core.labels import LabelSpace
from . import codec, pack_format


class PackWriter:
    """Fills a folder. Images are numbered by the caller, and `finish` says which stay."""

    def __init__(self, folder: Path, settings: dict[str, Any], count: int) -> None:
        self.folder, self.settings = folder, settings
        self._file = folder / "images.bin"
        self._index = np.zeros(count, pack_format.INDEX)

    @contextmanager
    def appending(self) -> Iterator[Callable[[int, bytes, tuple[int, ...]], None]]:
        """Yields a function that adds a row's encoded bytes, given its pixels' shape."""
        with self._file.open("wb", buffering=1 << 20) as file:

            def append(row: int, data: bytes, shape: tuple[int, ...]) -> None:
                self._index[row] = (file.tell(), len(data), *shape[:2], 0, 0)
                file.write(data)

            yield append

    def image(self, row: int) -> np.ndarray:
        offset, length, height, width = self._index.item(row)[:4]
        data = np.fromfile(self._file, np.uint8, length, offset=offset)
        return codec.decode(data, height, width, self.settings)

    def finish(
        self,
        rows: np.ndarray,
        names: list[str],
        space: LabelSpace,
        labels: np.ndarray,
        splits: np.ndarray,
        groups: np.ndarray,
        slices: dict[str, list[str]],
    ) -> None:
        """Keep these rows, in rising order. The other arguments describe them."""
        index = self._compacted(self._index[rows])
        index["split"], index["group"] = splits, groups
        np.save(self.folder / "index.npy", index)
        np.save(self.folder / "labels.npy", labels)
        write_json(self.folder / "names.json", names)
        if slices:
            write_json(self.folder / "slices.json", slices)
        files = ("images.bin", "index.npy", "labels.npy", "names.json")
        about: dict[str, Any] = {"labels": space.to_json(), "pack": self.settings}
        digest = value_digest([about, *(file_digest(self.folder / name) for name in files)])
        about = {"format_version": pack_format.VERSION, **about, "digest": digest}
        write_json(self.folder / "pack.json", about)

    def _compacted(self, index: np.ndarray) -> np.ndarray:
        """Close the gaps that dropped images left in images.bin."""
        offsets = np.cumsum(index["length"]) - index["length"]
        with self._file.open("r+b") as file:
            for row in np.flatnonzero(offsets != index["offset"]):
                file.seek(index["offset"][row])
                data = file.read(index["length"][row])
                file.seek(offsets[row])
                file.write(data)
            file.truncate(index["length"].sum())
        index["offset"] = offsets
        return index
