"""Which of Oarlock's code each stage runs, and its digest. Oarlock's own dvc.yaml is the list."""

import hashlib
from pathlib import Path

from .files import files_under, value_digest
from .paths import ROOT
from .plugins import stage_dependencies

STAGES = ("prepare", "train", "evaluate", "report")
_SOURCE = (".py", ".html", ".css", ".js")


def text_digest(data: bytes) -> str:
    """git's autocrlf changes line endings, which is no edit."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def source_files(path: Path) -> list[Path]:
    return [file for file in files_under(path) if file.suffix in _SOURCE]


def stage_digest(stage: str) -> str:
    own = [p for p in stage_dependencies(stage, ROOT) if p.is_relative_to(ROOT / "trainer")]
    files = {file.relative_to(ROOT).as_posix(): file for path in own for file in source_files(path)}
    return value_digest({name: text_digest(file.read_bytes()) for name, file in files.items()})


def digest_file(stage: str) -> str:
    """Where a project keeps `stage_digest`, as a dependency of that stage."""
    return f".oarlock/{stage}.sha256"
