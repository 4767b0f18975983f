"""Writing a project's files, and the record of them, by which upgrade tells what was edited since.

Version 1 was .oarlock.json, in a project with its own copy of trainer/. Up to version 2, some
params had other defaults: see `migrations`.
"""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.code import text_digest
from ...core.errors import UserError
from ...core.files import atomic_file, read_versioned
from ...version import __version__

RECORD_FILE = ".oarlock/project.json"
FIRST_RECORD_FILE = ".oarlock.json"
FORMAT_VERSION = 3

Changes = dict[str, bytes | None]  # by path in the project; None removes the file


@dataclass(frozen=True)
class Record:
    format_version: int
    oarlock_version: str
    digests: dict[str, str]  # of each file as Oarlock made it, by its path in the project


def read_records(project: Path) -> list[Record]:
    """None, or one; or, after a killed upgrade from version 1, the new and then the old."""
    files = (project / name for name in (RECORD_FILE, FIRST_RECORD_FILE))
    return [_read_record(file) for file in files if file.is_file()]


def _read_record(file: Path) -> Record:
    about = read_versioned(file, "project", FORMAT_VERSION)
    try:
        record = Record(int(about["format_version"]), str(about["oarlock"]), dict(about["files"]))
        if any(Path(name).anchor or ".." in Path(name).parts for name in record.digests):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{file} is damaged. Restore it with `git checkout`.") from None
    return record


def record_bytes(files: Mapping[str, bytes]) -> bytes:
    digests = {name: text_digest(files[name]) for name in sorted(files)}
    about = {"format_version": FORMAT_VERSION, "oarlock": __version__, "files": digests}
    return f"{json.dumps(about, indent=2)}\n".encode()


def apply_changes(project: Path, changes: Mapping[str, bytes | None]) -> None:
    """In the order given. After a failure, what was changed is put back."""
    before: Changes = {}
    try:
        for name, content in changes.items():
            was = (project / name).read_bytes() if (project / name).is_file() else None
            _put(project, name, content)
            before[name] = was
    except BaseException:
        for name, was in reversed(before.items()):
            _put(project, name, was)
        raise


def _put(project: Path, name: str, content: bytes | None) -> None:
    if content is not None:
        with atomic_file(project / name) as draft:
            draft.write_bytes(content)
        return
    (project / name).unlink(missing_ok=True)
    # Python would import a folder that holds only bytecode as an empty package.
    for folder in Path(name).parents[:-1]:
        if all(entry.name == "__pycache__" for entry in (project / folder).iterdir()):
            shutil.rmtree(project / folder, ignore_errors=True)
