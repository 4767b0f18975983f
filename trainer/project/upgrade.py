"""Moving a project to the installed version. The whole change is worked out before any is made."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ..core.code import source_files, text_digest
from ..core.errors import UserError
from ..core.places import ROOT
from ..pipeline.check import checked_params
from ..version import __version__
from .first_release import code_edits
from .params_text import with_new_keys
from .pipeline_text import merged_pipeline
from .record import FIRST_RECORD_FILE, RECORD_FILE, current_digest, read_record, record_bytes
from .requirements import requirements_file
from .template import maintained_files

_IMPORTS_COPY = re.compile(rb"^\s*(from|import)\s+(trainer|stages\.check)\b", re.MULTILINE)
_NAMES_COPY = re.compile(rb"^[^#\n]*(?<![\w./-])trainer[./]", re.MULTILINE)


@dataclass(frozen=True)
class Upgrade:
    changes: dict[str, bytes | None]  # by path in the project; None removes the file
    kept: list[str]  # edited files that this version would have changed
    new_keys: list[str]  # of params.yaml


def plan_upgrade(project: Path) -> Upgrade:
    written, new = _written(project), maintained_files()
    wanted: dict[str, bytes | None] = {}
    kept = []
    for name in sorted({*new, *written}):
        own = current_digest(project / name)
        digest = text_digest(new[name]) if name in new else None
        if name.startswith(".oarlock/") or (own == written.get(name) and _is_plain(project / name)):
            wanted[name] = new.get(name)
        elif name == "dvc.yaml":
            text = merged_pipeline((project / name).read_text("utf-8"), new[name].decode())
            wanted[name] = text.encode()
        elif digest not in (own, written.get(name)):
            kept.append(name)
    params, new_keys = _with_new_params(project)
    wanted |= {"params.yaml": params, **requirements_file(project)}
    if not (project / RECORD_FILE).is_file():
        _check_convertible(project, wanted)
        wanted |= _newer_ignores(project)
    # The new record comes first and the old one goes last, so a killed conversion can be finished.
    ordered = {RECORD_FILE: record_bytes(new)} if (project / FIRST_RECORD_FILE).is_file() else {}
    everything = ordered | wanted | {RECORD_FILE: record_bytes(new), FIRST_RECORD_FILE: None}
    changes = {name: one for name, one in everything.items() if _differs(project / name, one)}
    return Upgrade(changes, kept, new_keys)


def _written(project: Path) -> dict[str, str]:
    """The digest of each file as Oarlock last wrote it."""
    digests: dict[str, str] = {}  # the older record wins: while it is there, its files may be
    for name in (RECORD_FILE, FIRST_RECORD_FILE):
        if (project / name).is_file():
            record = read_record(project, name)
            if Version(record.version) > Version(__version__):
                raise UserError(
                    f"The project has Oarlock {record.version}, and {__version__} is installed. "
                    "Install the newer one."
                )
            digests |= record.digests
    # The first release recorded the sample, which is data, and may be in use.
    return {name: one for name, one in digests.items() if not name.startswith("data/sample/")}


def _is_plain(file: Path) -> bool:
    return not file.is_symlink() and not file.is_dir()


def _differs(file: Path, content: bytes | None) -> bool:
    return current_digest(file) != (None if content is None else text_digest(content))


def _with_new_params(project: Path) -> tuple[bytes, list[str]]:
    """`dvc exp run -S` refuses a key that params.yaml lacks, so new keys are written into it."""
    file = project / "params.yaml"
    try:
        sections = vars(checked_params(file))
    except UserError as error:
        raise UserError(f"{error}\nNothing was changed. Mend that, and upgrade again.") from None
    in_force = {name: section.model_dump(mode="json") for name, section in sections.items()}
    template = (ROOT / "params.yaml").read_text("utf-8")
    text, added = with_new_keys(file.read_text("utf-8"), template, in_force)
    return text.encode(), added


def _newer_ignores(project: Path) -> dict[str, bytes]:
    """.dvcignore, with the patterns that the first release lacked."""
    file = project / ".dvcignore"
    lines = file.read_bytes().splitlines() if file.is_file() else []
    lines += [line for line in (ROOT / file.name).read_bytes().splitlines() if line not in lines]
    return {file.name: b"\n".join([*lines, b""])}


def _check_convertible(project: Path, wanted: dict[str, bytes | None]) -> None:
    """A first-release project loses its copy of trainer/, so nothing may still need that."""
    edits = code_edits(project)
    faults = [f"{name} was edited, added or deleted" for name in edits]
    code = [*project.glob("*.py"), *source_files(project / "plugins")]
    for file in [*code, *source_files(project / "stages")]:
        name = file.relative_to(project).as_posix()
        if name not in wanted and name not in edits and _IMPORTS_COPY.search(file.read_bytes()):
            faults.append(f"{name} imports the project's copy of Oarlock")
    for name in ("dvc.yaml", "params.yaml"):
        if _NAMES_COPY.search(wanted[name] or b""):
            faults.append(f"{name} names something in trainer/")
    if faults:
        raise UserError(
            "A project now uses the installed package, and this one needs its own trainer/:\n"
            + "".join(f"  {fault}\n" for fault in faults)
            + "Nothing was changed, and the project goes on working as it is. To upgrade, move "
            "your changes into plugins/ (report templates into plugins/report/templates/), put "
            "those files back as `oarlock init` wrote them, and run this again."
        )
