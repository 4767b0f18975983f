"""Bytes that are costly to compute, kept in an SQLite file in runs/KIND/RECIPE/.

Jobs may share it. Whatever is absent, damaged, locked or cannot be written is only computed again.
"""

import os
import shutil
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from .code import source_files, text_digest
from .files import value_digest
from .paths import ROOT, real_project

DEFAULT_GB = 20
_BATCH_BYTES, _PAGE_BYTES = 32 << 20, 1 << 14
_PATIENCE = 10  # seconds to wait for another job's write
_SCHEMA = f"""PRAGMA page_size = {_PAGE_BYTES}; PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, checksum INTEGER, value BLOB);"""


class Cache:
    """Values by 64-bit key. Any thread may `get`; one may `put`. Call `flush` at the end."""

    def __init__(self, kind: Literal["pixels", "features"], recipe: object, gb: float) -> None:
        """`recipe` is all, beside a key, that decides a value."""
        self._folder = real_project() / "runs" / kind / value_digest(recipe)[:16]
        # Half for each kind, or a large set's pixels would push out its far costlier features.
        self._limit = int(gb * 1e9 / 2)
        self._used: set[bytes] = set()
        self._waiting: list[tuple[bytes, int, bytes]] = []
        self._waiting_bytes = 0
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        with self._access():
            self._evict_recipes(0)
            if self._limit:
                self._folder.mkdir(parents=True, exist_ok=True)
                file = self._folder / "values.sqlite"
                self._db = sqlite3.connect(file, _PATIENCE, check_same_thread=False)
                weakref.finalize(self, self._db.close)
                self._db.executescript(_SCHEMA)
                with suppress(OSError):  # it may be another user's
                    os.utime(self._folder)

    def get(self, key: int) -> bytes | None:
        name, rows = key.to_bytes(8, "big"), []
        with self._access():
            if self._db:
                query = "SELECT checksum, value FROM entries WHERE key = ?"
                rows = self._db.execute(query, [name]).fetchall()
        for checksum, value in rows:
            if isinstance(value, bytes) and checksum == zlib.crc32(value, zlib.crc32(name)):
                self._used.add(name)
                return value
        return None

    def put(self, key: int, value: bytes) -> None:
        name = key.to_bytes(8, "big")
        self._used.add(name)
        self._waiting.append((name, zlib.crc32(value, zlib.crc32(name)), value))
        self._waiting_bytes += len(value)
        if self._waiting_bytes >= min(_BATCH_BYTES, self._limit // 8):
            self.flush()

    def stop_writing(self) -> None:
        self._limit = 0

    def flush(self) -> None:
        """Write what was put, if the limit and the disk allow."""
        rows, size = self._waiting, 2 * self._waiting_bytes + 2 * _PAGE_BYTES  # with slack
        self._waiting, self._waiting_bytes = [], 0
        with self._access():
            if self._db and rows and self._limit:
                pages = max(1, self._evict_recipes(size) // _PAGE_BYTES)
                self._db.execute(f"PRAGMA max_page_count = {pages}")
                with self._db:
                    self._evict_unused(self._db, size - pages * _PAGE_BYTES)
                    self._db.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def _evict_recipes(self, size: int) -> int:
        """Delete folders, the longest unused first, until `size` more fit. Gives the room left."""
        found = {}
        with suppress(FileNotFoundError):
            for folder in self._folder.parent.iterdir():
                with suppress(OSError):  # another job may be deleting it
                    taken = sum(file.stat().st_size for file in folder.iterdir())
                    found[folder] = folder.stat().st_mtime, taken
        own = found.pop(self._folder, (0, 0))[1]
        if own > self._limit:  # the limit was lowered
            shutil.rmtree(self._folder, ignore_errors=True)
        room = self._limit - sum(taken for _, taken in found.values())
        for folder in sorted(found, key=found.__getitem__):
            if room < own + size:
                shutil.rmtree(folder, ignore_errors=True)
                room += 0 if folder.exists() else found[folder][1]
        return room

    def _evict_unused(self, db: sqlite3.Connection, excess: int) -> None:
        """The newest go first: images come in one order each time, so the oldest is due next."""
        query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        excess += db.execute(query).fetchone()[0] * _PAGE_BYTES
        unused = []
        for name, size in db.execute("SELECT key, length(value) FROM entries ORDER BY rowid DESC"):
            if excess <= 0:
                break
            if name not in self._used:
                unused.append([name])
                excess -= size or 0
        db.executemany("DELETE FROM entries WHERE key = ?", unused)

    @contextmanager
    def _access(self) -> Iterator[None]:
        """After a failure the job carries on without the cache, and the next one finds it sound."""
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, ValueError, MemoryError) as error:
                self.stop_writing()
                if self._db and "full" not in str(error):  # Python 3.10 gives no error code
                    self._db.close()
                    self._db = None
                    if "locked" not in str(error):
                        shutil.rmtree(self._folder, ignore_errors=True)


def source_digest(*parts: str) -> str:
    """Of these files and folders of Oarlock's own code, for a recipe."""
    places = [(ROOT / "trainer" / part).resolve(strict=True) for part in parts]
    files = (file for place in places for file in source_files(place))
    return value_digest([text_digest(file.read_bytes()) for file in files])
