"""What Oarlock wrote into a project, so that upgrade can tell what was edited since.

Version 1 was .oarlock.json, in a project with its own copy of trainer/.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core.code import text_digest
from ..core.errors import UserError
from ..core.files import read_versioned
from ..version import __version__

RECORD_FILE = ".oarlock/project.json"
FIRST_RECORD_FILE = ".oarlock.json"
_VERSION = 2


@dataclass(frozen=True)
class Record:
    version: str
    digests: dict[str, str]  # of each file as Oarlock made it, by its path in the project


def has_record(project: Path) -> bool:
    return any((project / name).is_file() for name in (RECORD_FILE, FIRST_RECORD_FILE))


def current_digest(file: Path) -> str | None:
    return text_digest(file.read_bytes()) if file.is_file() else None


def record_bytes(files: Mapping[str, bytes]) -> bytes:
    digests = {name: text_digest(files[name]) for name in sorted(files)}
    about = {"format_version": _VERSION, "oarlock": __version__, "files": digests}
    return f"{json.dumps(about, indent=2)}\n".encode()


def read_record(project: Path, name: str) -> Record:
    about = read_versioned(project / name, "project", _VERSION)
    try:
        record = Record(str(about["oarlock"]), dict(about["files"]))
        if any(Path(file).anchor or ".." in Path(file).parts for file in record.digests):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{project / name} is damaged. Restore it with `git checkout {name}`."
        ) from None
    return record
