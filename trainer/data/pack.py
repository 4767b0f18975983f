"""The packed data set: its files, and reading and writing them. No Paddle.

pack.json    format version, label space, pack settings, and a digest of the other files
images/      shards: each holds a few neighbouring images' RGB pixels, or their JPEGs
index.npy    one INDEX record an image; an offset of 0 begins a shard
digests.npy  one DIGESTS record an image
labels.npy   the label matrix of `core.labels`
names.json   each image's name, unique in the pack
slices.json  each image's value in each column of data.slices, if there is one
photos.zip   a small JPEG of each photo that has a box, with the photo's size as its comment

Version 1 has one shard, images.bin, and no digests.npy.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.boxes import Box, parse_id
from ..core.errors import UserError
from ..core.files import file_digest, read_versioned, value_digest, write_json
from ..core.labels import SPLITS, UNKNOWN, LabelSpace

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
Settings = Mapping[str, Any]  # the params of data.pack
_HELD_BYTES = 256 << 20  # a pack up to this size stays in memory once it is read
_HINT = "Run `dvc repro -f prepare`."
# A new image costs DVC its whole shard, and each file costs DVC time: hence few images to a shard,
# until that would make too many files.
_LONGEST_SHARD = 7
_MOST_SHARDS = 10_000

Append = Callable[[int, bytes, tuple[int, ...], int], None]


def short_digest(*parts: bytes) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:8], "little")


def sample_digest(file_digest: int, box: Box | None) -> int:
    return file_digest if box is None else short_digest(f"{file_digest}:{tuple(box)}".encode())


def packed_digest(data: bytes, height: int, width: int) -> int:
    return short_digest(f"{height}x{width}:".encode(), data)


def shard_name(digests: np.ndarray) -> str:
    """From the DIGESTS records of its images, so that a checkout leaves an unchanged one alone."""
    return f"images/{short_digest(digests['packed'].tobytes()):016x}.bin"


def encode(pixels: np.ndarray, settings: Settings) -> bytes:
    if settings["format"] == "raw":
        return pixels.tobytes()
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, settings["quality"]])[1].tobytes()


def decode(data: np.ndarray, height: int, width: int, settings: Settings) -> np.ndarray:
    """uint8 RGB [height, width, 3] from uint8 `data`. Raises ValueError where that is damaged."""
    if settings["format"] == "raw":
        return data.reshape(height, width, 3)
    if (pixels := cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) is None:
        raise ValueError("not a JPEG")
    return pixels


def as_packed(pixels: np.ndarray, settings: Settings) -> np.ndarray:
    """These pixels as they would come back out of a pack."""
    if settings["format"] == "raw":
        return pixels
    data = np.frombuffer(encode(pixels, settings), np.uint8)
    return decode(data, pixels.shape[0], pixels.shape[1], settings)


def outlined(pixels: np.ndarray, box: Box, scale: float = 1) -> np.ndarray:
    """A copy of a photo, here `scale` times its own size, with a box drawn on it."""
    height, width = pixels.shape[:2]
    inside = Box.of(*(corner * scale for corner in box)).clipped(width - 1, height - 1)
    pixels, thickness = pixels.copy(), max(1, max(height, width) // 190)
    for colour, extra in (((0, 0, 0), 2), ((255, 214, 0), 0)):  # seen on any background
        cv2.rectangle(pixels, inside[:2], inside[2:], colour, thickness + extra)
    return pixels


class Pack:
    """Images by number, with their labels. Threads may share one."""

    def __init__(self, folder: Path, splits: Path | None = None) -> None:
        """`splits` is a .npy file with another split for each image; -1 leaves one out."""
        about = read_versioned(folder / "pack.json", "packed data set", VERSION)
        self.folder = folder
        with self._reading("pack.json"):
            self.space = LabelSpace.from_json(about["labels"])
            self.settings: dict[str, object] = about["pack"]  # predict repeats what these did
            self.digest: str = about["digest"]
            self.label_column: str = about.get("label_column", "label")  # the class's
            self.unlabelled: int = about.get("unlabelled", 0)  # the last so many images
        with self._reading("index.npy") as file:
            index = self.index = np.load(file)
            _require(index.dtype == INDEX and index.ndim == 1)
            _require(index["offset"][0] == 0 == index["offset"].min())
            _require(max(index["offset"].max(), index["length"].max()) < 1 << 60)
            _require(min(index[name].min() for name in ("length", "height", "width")) > 0)
            _require(np.isin(index["split"], range(len(SPLITS))).all())
        if splits:
            self.index["split"] = np.load(splits)
            self.digest = value_digest([self.digest, file_digest(splits)])
        with self._reading("labels.npy") as file:
            labels = self.labels = np.load(file)
            sizes = [len(self.space.classes), *(len(a.values) or 2 for a in self.space.attributes)]
            _require(labels.dtype.kind == "i" and labels.shape == (len(index), len(sizes)))
            _require(labels.min() >= UNKNOWN and (labels.max(axis=0) < sizes).all())
        self._digests: np.ndarray | None = None
        if about["format_version"] != 1:
            with self._reading("digests.npy") as file:
                self._digests = digests = np.load(file)
                _require(digests.dtype == DIGESTS and digests.shape == self.index.shape)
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
        """uint64 [images]: the same for the same file and box, in any pack of any settings.

        A version 1 pack does not know its files, and gives the digests of its pixels.
        """
        if self._digests is not None:
            return self._digests["file"].copy()
        pixels = (self.image(row).tobytes() for row in range(len(self.index)))
        return np.fromiter(map(short_digest, pixels), "<u8")

    def packed_digests(self, rows: np.ndarray) -> list[int]:
        """Of these images as they are packed: the same only for the same pixels."""
        if self._digests is not None:
            return list(self._digests["packed"][rows].tolist())
        return [packed_digest(self._read(r), *self.index.item(r)[2:4]) for r in rows]

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.index["split"] == SPLITS.index(split))

    def image(self, row: int) -> np.ndarray:
        """uint8 RGB [height, width, 3]. It may be read-only."""
        height, width = self.index.item(row)[2:4]
        try:
            data = self._held.get(row) or self._read(row)
            if self._digests is not None and not self._checked[row]:
                digest = packed_digest(data, height, width)
                _require(digest == int(self._digests["packed"][row]))
                self._checked[row] = True
            if self._holds:
                self._held[row] = data
            return decode(np.frombuffer(data, np.uint8), height, width, self.settings)
        except ValueError:
            raise UserError(
                f"{self._shards[row]}: the packed image {self.names[row]} is damaged. {_HINT}"
            ) from None

    def in_photo(self, row: int) -> np.ndarray | None:
        """uint8 RGB: a box's photo, small, with the box outlined. None for a whole photo."""
        name, box = parse_id(self.names[row])
        if box is None or self._overviews is None:
            return None
        with self._reading("photos.zip"):
            member = self._overviews.getinfo(_member(name))
            data = np.frombuffer(self._overviews.read(member), np.uint8)
            pixels = decode(data, 0, 0, {"format": "jpeg"})
            return outlined(pixels, box, max(pixels.shape[:2]) / max(json.loads(member.comment)))

    @cached_property
    def _overviews(self) -> zipfile.ZipFile | None:
        with self._reading("photos.zip") as file:
            return zipfile.ZipFile(file) if file.is_file() else None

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
            name = "images.bin" if digests is None else shard_name(digests[start:stop])
            with self._reading(name) as file:
                if file.stat().st_size < ends[start:stop].max():
                    raise UserError(f"{file} is cut short. {_HINT}")
            files += [file] * (stop - start)
        return files

    def _texts(self, value: Any) -> list[str]:
        _require(isinstance(value, list) and len(value) == len(self.index))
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


def _member(photo: str) -> str:
    return f"{short_digest(photo.encode()):016x}.jpg"


def _require(sound: object) -> None:
    if not sound:
        raise ValueError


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
        self._index = np.zeros(count, INDEX)
        self._digests = np.zeros(count, DIGESTS)
        self._overviews: zipfile.ZipFile | None = None

    @contextmanager
    def appending(self) -> Iterator[Append]:
        """Yields a function that adds a row's encoded bytes, its shape and its file's digest."""
        self._open, self._overviews = ExitStack(), None
        with self._open, self._file.open("wb", buffering=1 << 20) as file:

            def append(row: int, data: bytes, shape: tuple[int, ...], digest: int) -> None:
                self._index[row] = (file.tell(), len(data), *shape[:2], 0, 0)
                self._digests[row] = (digest, packed_digest(data, *shape[:2]))
                file.write(data)

            yield append

    def add_overview(self, photo: str, size: tuple[int, ...], jpeg: bytes) -> None:
        """While appending."""
        if self._overviews is None:
            file = self.folder / "photos.zip"
            self._overviews = self._open.enter_context(zipfile.ZipFile(file, "w"))
        member = zipfile.ZipInfo(_member(photo))  # dated 1980, so that the bytes repeat
        member.comment, member.create_system = json.dumps(size).encode(), 0
        self._overviews.writestr(member, jpeg)

    def image(self, row: int) -> np.ndarray:
        offset, length, height, width = self._index.item(row)[:4]
        data = np.fromfile(self._file, np.uint8, length, offset=offset)
        return decode(data, height, width, self.settings)

    def finish(self, rows: np.ndarray, contents: Contents) -> None:
        """Keep these rows, in this order. `contents` describes them."""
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
        about = {"format_version": VERSION, **about, "digest": digest}
        about |= {"label_column": contents.label_column, "unlabelled": contents.unlabelled}
        write_json(self.folder / "pack.json", about)

    def _write_shards(self, index: np.ndarray, digests: np.ndarray) -> np.ndarray:
        """Gives each image's offset in its shard."""
        (self.folder / "images").mkdir()
        offsets = np.zeros(len(index), np.int64)
        shards = list(pairwise([*shard_starts(digests["file"]).tolist(), len(index)]))
        # Images were appended photo by photo, which need not be the order of their rows.
        needed = np.maximum.accumulate(np.r_[0, index["offset"] + index["length"]])
        with self._file.open("r+b", buffering=0) as source:
            # From the end, giving the space back, so that the disk never holds the pack twice.
            for start, stop in reversed(shards):
                with (self.folder / shard_name(digests[start:stop])).open("wb") as file:
                    for row in range(start, stop):
                        offsets[row] = file.tell()
                        source.seek(index["offset"][row])
                        file.write(source.read(index["length"][row]))
                source.truncate(needed[start])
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
