"""Finding photos: those that the user names, and those of a model's project. No Paddle."""

import json
import os
import posixpath
import re
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

from ..core import limits
from ..core.boxes import Box
from ..core.errors import UserError, listed
from ..core.files import is_clutter
from ..core.paths import DATA, find_project
from ..data.images.decode import IMAGE_SUFFIXES
from ..data.images.walk import files_in, is_image_name
from ..data.pack import Pack
from ..inference.model import Source


class Entry(NamedTuple):
    """A photo to predict on, in values that JSON can hold."""

    name: str  # starts with the path as given
    path: str  # absolute, or within `store`
    store: str | None = None  # the URI as given, with its options
    stamp: str = ""  # its size and time
    error: str | None = None  # of a folder that did not open
    boxes: list[Box] | None = None
    cells: list[dict[str, str | None]] | None = None  # what else the detector says of each box

    def source(self) -> Source:
        if self.error:
            raise OSError(self.error)
        if self.store is None:
            return self.path
        with open_store(self.store)[0].open_input_file(self.path) as file:
            return bytes(file.read(min(file.size(), limits.IMAGE_BYTES + 1)))


def is_uri(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", path) is not None


def shown(path: str) -> str:
    """A URI may hold a password or a token, which must reach no table and no log."""
    return re.sub(r"//[^/]*:[^/]*@", "//", path.partition("?")[0]) if is_uri(path) else path


@cache
def open_store(uri: str) -> tuple[fs.FileSystem, str]:
    """Arrow's file system for a URI, and the path within it."""
    try:
        store, path = fs.FileSystem.from_uri(uri)
    except (OSError, ValueError, ImportError, NotImplementedError) as error:
        raise UserError(str(error).replace(uri, shown(uri)), key=shown(uri)) from None
    return store, path


class Listing:
    """Each file given, and the images under each folder given, once, in a fixed order.

    It is sorted and kept in a temporary database, so that memory does not grow with it.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        if absent := [p for p in paths if not (is_uri(p) or (p and Path(p).exists()))]:
            raise UserError(f"There is no such file or folder: {listed(map(repr, absent))}.")
        self._others: list[str] = []  # the first few files in folders that are not named as images
        self._other_count = 0
        self._database = database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, database.close)
        database.execute("CREATE TABLE photos (name PRIMARY KEY, given, entry)")
        for given, path in enumerate(paths):
            for entry in self._in_store(path) if is_uri(path) else self._on_disk(path):
                name = entry.name.replace("/", "\0").encode(errors="surrogatepass")
                record = name, given, json.dumps(entry)
                database.execute("INSERT OR IGNORE INTO photos VALUES (?, ?, ?)", record)
        database.execute("CREATE INDEX in_order ON photos (given, name)")
        if all(entry.error for entry in self):
            kinds = ", ".join(sorted(IMAGE_SUFFIXES))
            lines = [f"{listed(map(shown, paths))}: no image is there ({kinds})."]
            raise UserError("\n".join([*lines, *(f"{one.name}: {one.error}." for one in self)]))

    def __iter__(self) -> Iterator[Entry]:
        for [entry] in self._database.execute("SELECT entry FROM photos ORDER BY given, name"):
            yield Entry(*json.loads(entry))

    @property
    def images(self) -> list[str]:
        return [entry.name for entry in self if not entry.error]

    def left_out(self, named: Callable[[str], str] = str) -> list[str]:
        """A note on the other files in the folders, if there are any."""
        count, names = self._other_count, ", ".join(map(named, self._others))
        return [f"Not named as images, and left out: {count:,}, such as {names}."] if count else []

    def _keeps(self, name: str) -> bool:
        if not is_image_name(name):
            self._others = sorted([*self._others, name])[:3]
            self._other_count += 1
        return is_image_name(name)

    def _on_disk(self, path: str) -> Iterator[Entry]:
        path, closed = path.replace(os.sep, "/"), list[OSError]()  # one name on every system
        inside = files_in(Path(path), closed.append, lambda link: None)
        names = filter(self._keeps, (posixpath.join(path, name) for name in inside))
        for name in names if Path(path).is_dir() else [path]:
            file, stamp = Path(name).absolute(), ""
            with suppress(OSError):  # reading it will say why
                about = file.stat()
                stamp = f"{about.st_size} {about.st_mtime_ns}"
            yield Entry(name, str(file), stamp=stamp)
        yield from (Entry(str(one.filename), "", error=one.strerror) for one in closed)

    def _in_store(self, uri: str) -> Iterator[Entry]:
        store, root = open_store(uri)
        try:
            waiting = [(shown(uri), store.get_file_info(root))]
            while waiting:
                name, info = waiting.pop()
                if info.type == fs.FileType.NotFound:
                    raise UserError(f"There is no such file or folder: {name!r}.")
                if info.type == fs.FileType.Directory:
                    inside = store.get_file_info(fs.FileSelector(info.path))
                    kept = (one for one in inside if not is_clutter(one.base_name))
                    waiting += [(posixpath.join(name, one.base_name), one) for one in kept]
                elif name == shown(uri) or self._keeps(name):
                    yield Entry(name, info.path, uri, f"{info.size} {info.mtime_ns}")
        except OSError as error:
            raise UserError(str(error), key=shown(uri)) from None


def find_images(paths: Sequence[str]) -> Listing:
    """For commands that read from the disk alone."""
    if stores := [shown(path) for path in paths if is_uri(path)]:
        raise UserError(f"{listed(stores)}: only predict reads a URI. Name a file or a folder.")
    return Listing(paths)


def project_pack(model: Path) -> Pack | None:
    """The packed data beside a model folder, or else that of the project around this folder."""
    for folder in (model.parent / DATA.name, (find_project() or Path()) / DATA):
        if (folder / "pack.json").is_file():
            return Pack(folder)
    return None
