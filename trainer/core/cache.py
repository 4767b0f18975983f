"""Bytes that are costly to compute, kept in runs/ by the digest of what they came from.

runs/KIND/RECIPE/ holds segments: files of many values, then a table of them, then their count.
A segment appears whole and never changes, so jobs share them without locks. Whatever is absent,
damaged or cannot be written is only computed again.
"""

import glob
import os
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .code import source_files, text_digest
from .files import atomic_file, value_digest
from .places import ROOT, real_project

DEFAULT_GB = 20
_TABLE = np.dtype([("key", "<u8"), ("offset", "<u8"), ("length", "<u8"), ("checksum", "<u4")])
_SEGMENT_BYTES = 32 << 20


class _Place(NamedTuple):
    segment: Path
    offset: int
    length: int
    checksum: int


class Cache:
    """Values by 64-bit key. Any thread may `get`; one may `put`. Call `flush` at the end."""

    def __init__(self, kind: Literal["pixels", "features"], recipe: object, gb: float) -> None:
        """`recipe` is all, beside a key, that decides a value."""
        self._folder = real_project() / "runs" / kind / value_digest(recipe)[:16]
        # Half for each kind, or a large set's pixels would push out its far costlier features.
        self._limit = int(gb * 1e9 / 2)
        self._used: set[Path] = set()
        self._waiting: dict[int, bytes] = {}
        self._waiting_bytes = 0
        self._places: dict[int, _Place] = {}
        self._make_room(0)
        for segment in _segments(self._folder, "*.bin"):
            with suppress(OSError, ValueError):
                self._places |= _read_table(segment)

    def get(self, key: int) -> bytes | None:
        if (place := self._places.get(key)) is None:
            return None
        with suppress(OSError, ValueError, OverflowError):
            with place.segment.open("rb", buffering=0) as file:
                file.seek(place.offset)
                value = file.read(place.length)
            if _checksum(key, value) != place.checksum:
                place.segment.unlink()
                return None
            if place.segment not in self._used:
                self._used.add(place.segment)
                with suppress(OSError):  # it may be another user's
                    os.utime(place.segment)
            return value
        return None

    def put(self, key: int, value: bytes) -> None:
        self._waiting[key] = value
        self._waiting_bytes += len(value)
        if self._waiting_bytes >= min(_SEGMENT_BYTES, self._limit // 4):
            self.flush()

    def stop_writing(self) -> None:
        self._limit = 0

    def flush(self) -> None:
        """Write what was put, if the limit and the disk allow."""
        values, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if not values or not self._limit:
            return
        table = np.array([(k, 0, len(v), _checksum(k, v)) for k, v in values.items()], _TABLE)
        table["offset"] = np.cumsum(table["length"]) - table["length"]
        parts = [*values.values(), table.tobytes(), len(table).to_bytes(8, "little")]
        if not self._make_room(sum(map(len, parts))):
            return
        segment = self._folder / f"{uuid.uuid4().hex}.bin"
        with suppress(OSError):
            with atomic_file(segment) as draft, draft.open("wb") as file:
                file.writelines(parts)
            self._used.add(segment)

    def _make_room(self, size: int) -> bool:
        """Delete segments that this job has not used, until `size` more bytes fit. Do they?"""
        found = {}
        for segment in _segments(self._folder.parent, "*/*.bin"):
            with suppress(OSError):
                found[segment] = segment.stat()
        spare = [segment for segment in found if segment not in self._used]
        excess = size + sum(stat.st_size for stat in found.values()) - self._limit
        if excess > sum(found[segment].st_size for segment in spare):
            return False

        def turn(segment: Path) -> tuple[bool, float]:
            # Other recipes' go first, the oldest first. Of this one's the newest goes first:
            # images come in the same order each time, so the oldest is the next to be needed.
            own = segment.parent == self._folder
            return own, -found[segment].st_mtime if own else found[segment].st_mtime

        for segment in sorted(spare, key=turn):
            if excess <= 0:
                break
            excess -= found[segment].st_size
            with suppress(OSError):
                segment.unlink()
                segment.parent.rmdir()
        return True


def source_digest(*parts: str) -> str:
    """Of these files and folders of Oarlock's own code, for a recipe."""
    files = (file for part in parts for file in source_files(ROOT / "trainer" / part))
    return value_digest([text_digest(file.read_bytes()) for file in files])


def _segments(folder: Path, pattern: str) -> list[Path]:
    """`Path.glob` fails where another job removes a folder meanwhile."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207


def _checksum(key: int, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.to_bytes(8, "little")))


def _read_table(segment: Path) -> dict[int, _Place]:
    with segment.open("rb") as file:
        end = file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(), "little") * _TABLE.itemsize
        if size > end:
            return {}
        file.seek(end - size)
        table = np.frombuffer(file.read(size), _TABLE)
    return {key: _Place(segment, *rest) for key, *rest in table.tolist() if rest[1] <= end}
