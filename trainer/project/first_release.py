"""Projects from the first release, each of which has its own copy of trainer/."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from ..core.code import source_files
from ..core.places import find_project
from .record import FIRST_RECORD_FILE, RECORD_FILE, current_digest, read_record

_MODULES = {
    "compare": "trainer.evaluation.compare_command",
    "predict": "trainer.serving.predict_command",
    "score": "trainer.serving.score_command",
    "export": "trainer.serving.export_command",
    "board": "trainer.serving.board_command",
    "doctor": "trainer.doctor.command",
}


def code_edits(project: Path) -> list[str]:
    """The files of the copy that were changed, deleted or added."""
    written = read_record(project, FIRST_RECORD_FILE).digests
    names = {name for name in written if name.startswith(("trainer/", "stages/"))}
    names |= {file.relative_to(project).as_posix() for file in source_files(project / "trainer")}
    names.discard("stages/confusion.vl.json")
    return sorted(name for name in names if current_digest(project / name) != written.get(name))


def edited_command(name: str) -> ModuleType | None:
    """The module of a command in the working folder's copy, where that copy was edited."""
    project = find_project()
    if project is None or name not in _MODULES or (project / RECORD_FILE).is_file():
        return None
    if not project.joinpath(*_MODULES[name].split(".")).with_suffix(".py").is_file():
        return None
    # With no record it is a clone of that release, whose edits cannot be told.
    if (project / FIRST_RECORD_FILE).is_file() and not code_edits(project):
        return None
    sys.path.insert(0, str(project))
    return importlib.import_module(_MODULES[name])
