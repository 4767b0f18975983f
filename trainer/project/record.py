""".oarlock.json: what was written into a project, so that upgrade can tell what was edited."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from oarlock import __version__

from ..core.errors import UserError
from ..core.files import read_versioned, write_json

RECORD_FILE = ".oarlock.json"
_VERSION = 1
# These belong to the user from the start: upgrade never replaces them.
SETTINGS = ("params.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")


@dataclass(frozen=True)
class Record:
    version: str
    digests: dict[str, str]  # of each file as Oarlock made it, by its path in the project


def digest(file: Path) -> str:
    # git's autocrlf changes line endings, which is no edit.
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def write_record(project: Path, digests: dict[str, str]) -> None:
    files = {name: digests[name] for name in sorted(digests) if name not in SETTINGS}
    about = {"format_version": _VERSION, "oarlock": __version__, "files": files}
    write_json(project / RECORD_FILE, about)


def read_record(project: Path) -> Record:
    path = project / RECORD_FILE
    about = read_versioned(path, "project", _VERSION)
    try:
        record = Record(str(about["oarlock"]), dict(about["files"]))
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in record.digests):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is damaged. Restore it with `git checkout {RECORD_FILE}`."
        ) from None
    return record
