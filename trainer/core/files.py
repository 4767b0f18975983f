"""Files that appear whole or not at all, and that hold the same bytes for the same content."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which replaces `path` if the block succeeds."""
    draft = _draft(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in draft.iterdir():
            _flush(file)
        shutil.rmtree(path, ignore_errors=True)
        draft.rename(path)
        _flush(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft(path: Path) -> Path:
    """A name beside `path` for this process alone. Drafts of killed processes are removed."""
    for old in path.parent.glob(".*.draft"):
        owner = old.name.split(".")[-2]
        if owner.isdigit() and not _alive(int(owner)):
            if old.is_dir():
                shutil.rmtree(old, ignore_errors=True)
            else:
                old.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    shutil.rmtree(draft, ignore_errors=True)  # in containers, process numbers repeat
    return draft


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError) as error:
        return isinstance(error, PermissionError)
    return True


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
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
    except (ValueError, KeyError, TypeError):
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


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a spreadsheet-safe table. None, or an absent key, gives a blank cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_cell, columns))
    writer.writerows([as_cell(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def value_digest(value: Any) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
