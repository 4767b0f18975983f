"""Files that appear whole or not at all, and that hold the same bytes for the same content."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from .errors import UserError

_DRAFT, _LOCK = ".draft", ".lock.draft"
_CLUTTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an editor, a system or Python."""
    return name.startswith((".", "~$")) or name.endswith(("~", ".swp")) or name.lower() in _CLUTTER


def files_under(path: Path) -> list[Path]:
    """The file `path`, or the files in that folder, without clutter."""
    inside = (f for f in path.rglob("*") if not any(map(is_clutter, f.relative_to(path).parts)))
    return sorted(file for file in (path, *inside) if file.is_file())


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` if the block succeeds."""
    with _draft(path) as draft:
        yield draft
        _flush(draft)
        draft.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which replaces `path` if the block succeeds."""
    with _draft(path) as draft:
        draft.mkdir()
        yield draft
        for file in files_under(draft):
            _flush(file)
        with _draft(path) as old:  # so that nothing is deleted until the new folder is in place
            if path.exists():
                path.rename(old)
            draft.rename(path)
            _flush(path.parent)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a private folder that goes with the block; after a kill, with the next one there."""
    with _draft(parent / "oarlock") as draft:
        draft.mkdir(0o700)
        yield draft


def remove_dead_drafts(tree: Path) -> None:
    """Clear up after killed writers, in a folder and all below it."""
    for folder, _, _ in os.walk(tree):  # which passes over a folder that a live job has deleted
        _remove_dead_drafts_in(Path(folder))


def _remove_dead_drafts_in(folder: Path) -> None:
    with suppress(OSError):
        for lock in folder.glob(f".*{_LOCK}"):
            with suppress(OSError):  # filelock's Timeout is one: its writer lives
                with FileLock(lock, timeout=0):
                    _remove(lock.with_name(lock.name.removesuffix(_LOCK) + _DRAFT))
                lock.unlink()


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """An unused name beside `path`, with a lock that the kernel drops when this process ends.

    The lock is how a killed writer's draft is told from a live one's: a process number would mean
    nothing to another container.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_dead_drafts_in(path.parent)
    stem = f".{path.name[:40]}.{uuid.uuid4().hex[:12]}"
    draft, lock = path.with_name(stem + _DRAFT), path.with_name(stem + _LOCK)
    try:
        with FileLock(lock):
            try:
                yield draft
            finally:
                _remove(draft)
    except OSError as error:
        if error.filename is None or stem in str(error.filename):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            lock.unlink()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    # Windows flushes only a file that is open for writing, and cannot open a folder at all.
    # Without O_BINARY, opening one so cuts off a last byte of 0x1A.
    writing = os.O_RDWR | getattr(os, "O_BINARY", 0)
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else writing)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read a JSON file that has a `format_version`. `kind` says what it belongs to."""
    try:
        value = json.loads(path.read_bytes())
        version = int(value["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path.parent} is not a {kind}: it has no {path.name}.") from None
    except (ValueError, KeyError, TypeError, OverflowError):
        raise UserError(f"{path} is damaged, or does not belong to a {kind}.") from None
    check_version(version, newest, f"The {kind} {path.parent}")
    return dict(value)


def check_version(version: int, newest: int, what: str) -> None:
    if version > newest:
        raise UserError(
            f"{what} has format version {version}, and this Oarlock reads up to {newest}. "
            "Install a newer Oarlock; in a project, then run `oarlock upgrade`."
        )


def as_cell(value: object) -> object:
    """A CSV cell that a spreadsheet shows as text, where it would otherwise run a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_cell(text: str) -> str:
    """Undo `as_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_line(cells: Iterable[object]) -> str:
    """One spreadsheet-safe row, ending in a line feed."""
    text = io.StringIO()
    csv.writer(text).writerow(map(as_cell, cells))  # it quotes a lone CR only if lines end in CRLF
    return text.getvalue().removesuffix("\r\n") + "\n"


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a spreadsheet-safe table. None, or an absent key, gives a blank cell."""
    cells = ([row.get(column) for column in columns] for row in rows)
    write_text(path, "".join(map(csv_line, [columns, *cells])))


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def value_digest(value: Any) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
