"""Reading a packed data set."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ...core.files import read_versioned
from ...core.labels import SPLITS, UNKNOWN, LabelSpace
from . import pack_format

_HELD_BYTES = 256 << 20  # a pack up to this size stays in memory once it is read
_HINT = "Run `dvc repro -f prepare`."


class Pack:
    """Images by number, with their labels. Threads may share one."""

    def __init__(self, folder: Path) -> None:
        about = read_versioned(folder / "pack.json", "packed data set", pack_format.VERSION)
        self.folder = folder
        with self._reading("pack.json"):
            self.space = LabelSpace.from_json(about["labels"])
            self.settings: dict[str, object] = about["pack"]  # predict repeats what these did
            self.digest: str = about["digest"]
            self.label_column: str = about.get("label_column", "label")  # the class's
            self.unlabelled: int = about.get("unlabelled", 0)  # the last so many images
        with self._reading("index.npy") as file:
            self.index: np.ndarray = np.load(file)
            _require(_is_index(self.index))
        with self._reading("labels.npy") as file:
            self.labels: np.ndarray = np.load(file)
            _require(len(self.labels) == len(self.index) and _fits(self.labels, self.space))
        self._digests: np.ndarray | None = None
        if about["format_version"] != 1:
            with self._reading("digests.npy") as file:
                self._digests = digests = np.load(file)
                _require(digests.dtype == pack_format.DIGESTS and digests.shape == self.index.shape)
        self._shards = self._find_shards()
        self._checked = np.zeros(len(self.index), bool)
        self._held: dict[int, bytes] = {}
        self._holds = self.index["length"].sum() <= _HELD_BYTES

    @cached_property
    def names(self) -> list[str]:
        with self._reading("names.json") as file:
            return self._texts(json.loads(file.read_bytes()))

    @cached_property
    def slices(self) -> dict[str, list[str]]:
        """For each column of data.slices, each image's value; blank where it is unknown."""
        with self._reading("slices.json") as file:
            columns = dict(json.loads(file.read_bytes())) if file.is_file() else {}
            return {name: self._texts(values) for name, values in columns.items()}

    @cached_property
    def image_digests(self) -> np.ndarray:
        """uint64 [images]: the same for the same image file, in any pack of any settings.

        A version 1 pack does not know its files, and gives the digests of its pixels.
        """
        if self._digests is not None:
            return self._digests["file"].copy()
        pixels = (self.image(row).tobytes() for row in range(len(self.index)))
        return np.fromiter(map(pack_format.short_digest, pixels), "<u8")

    def packed_digests(self, rows: np.ndarray) -> list[int]:
        """Of these images as they are packed: the same only for the same pixels."""
        if self._digests is not None:
            return list(self._digests["packed"][rows].tolist())
        return [pack_format.packed_digest(self._read(r), *self.index.item(r)[2:4]) for r in rows]

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.index["split"] == SPLITS.index(split))

    def image(self, row: int) -> np.ndarray:
        """uint8 RGB [height, width, 3]. It may be read-only."""
        height, width = self.index.item(row)[2:4]
        try:
            data = self._held.get(row) or self._read(row)
            if self._digests is not None and not self._checked[row]:
                digest = pack_format.packed_digest(data, height, width)
                _require(digest == int(self._digests["packed"][row]))
                self._checked[row] = True
            if self._holds:
                self._held[row] = data
            return pack_format.decode(np.frombuffer(data, np.uint8), height, width, self.settings)
        except ValueError:
            raise UserError(
                f"{self._shards[row]}: the packed image {self.names[row]} is damaged. {_HINT}"
            ) from None

    def _read(self, row: int) -> bytes:
        # No memory maps: each would hold a file open, and there may be thousands of shards.
        offset, length = self.index.item(row)[:2]
        with self._shards[row].open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(length)

    def _find_shards(self) -> list[Path]:
        """Each image's file."""
        ends, files = self.index["offset"] + self.index["length"], []
        digests = self._digests
        starts = [0] if digests is None else np.flatnonzero(self.index["offset"] == 0).tolist()
        for start, stop in pairwise([*starts, len(ends)]):
            name = "images.bin" if digests is None else pack_format.shard_name(digests[start:stop])
            with self._reading(name) as file:
                if file.stat().st_size < ends[start:stop].max():
                    raise UserError(f"{file} is cut short. {_HINT}")
            files += [file] * (stop - start)
        return files

    def _texts(self, value: object) -> list[str]:
        if not isinstance(value, list) or len(value) != len(self.index):
            raise ValueError
        _require(all(isinstance(text, str) for text in value))
        return value

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        file = self.folder / name
        try:
            yield file
        except FileNotFoundError:
            raise UserError(f"{file} is missing. {_HINT}") from None
        except (UserError, OSError):
            raise
        except Exception:  # NumPy raises many kinds on a damaged header
            raise UserError(f"{file} is damaged or cut short. {_HINT}") from None


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError


def _is_index(index: np.ndarray) -> bool:
    return bool(
        index.dtype == pack_format.INDEX
        and index.ndim == 1
        and index["offset"][0] == 0 == index["offset"].min()
        and max(index["offset"].max(), index["length"].max()) < 1 << 60
        and min(index[name].min() for name in ("length", "height", "width")) > 0
        and np.isin(index["split"], range(len(SPLITS))).all()
    )


def _fits(labels: np.ndarray, space: LabelSpace) -> bool:
    sizes = [len(space.classes), *(len(a.values) or 2 for a in space.attributes)]
    return bool(
        labels.dtype.kind == "i"
        and labels.shape[1:] == (len(sizes),)
        and labels.min() >= UNKNOWN
        and (labels.max(axis=0) < sizes).all()
    )
