"""Changing several files of a project, all of them or none."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..core.files import atomic_file

Changes = Mapping[str, bytes | None]  # by path in the project; None removes the file


def apply_changes(project: Path, changes: Changes) -> None:
    """In the order given. After a failure, what was changed is put back."""
    before: dict[Path, bytes | None] = {}
    try:
        for name, content in changes.items():
            file = project / name
            was = file.read_bytes() if file.is_file() else None
            _put(file, content)
            before[file] = was
    except BaseException:
        for file, was in reversed(before.items()):
            _put(file, was)
        raise
    finally:
        _remove_emptied(project, [file for file in before if not file.exists()])


def _put(file: Path, content: bytes | None) -> None:
    if content is None:
        file.unlink(missing_ok=True)
        return
    with atomic_file(file) as draft:
        draft.write_bytes(content)


def _remove_emptied(project: Path, removed: list[Path]) -> None:
    """Python would import a folder that holds only bytecode as an empty package."""
    above = {folder for file in removed for folder in file.parents if project in folder.parents}
    for folder in sorted(above, reverse=True):
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()
