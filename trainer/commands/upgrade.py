"""`oarlock upgrade`. The whole change is worked out before any of it is made."""

import re
from pathlib import Path

import click
from packaging.version import Version

from ..core.code import source_files, text_digest
from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.paths import ROOT, find_project
from ..version import __version__
from .project.migrations import merged_pipeline, migrated_params
from .project.record import (
    FIRST_RECORD_FILE,
    RECORD_FILE,
    Changes,
    Record,
    apply_changes,
    read_records,
    record_bytes,
)
from .project.template import maintained_files, requirements_file

_IMPORTS_COPY = re.compile(rb"^\s*(from|import)\s+(trainer|stages\.check)\b", re.MULTILINE)
_NAMES_COPY = re.compile(rb"^[^#\n]*(?<![\w./-])trainer[./]", re.MULTILINE)


@click.command()
@click.option("--dry-run", is_flag=True, help="Say which files would change, and change nothing.")
def upgrade(dry_run: bool) -> None:
    """Move the project to the installed version. Files that you edited stay."""
    project = find_project()
    if project is None or not (records := read_records(project)):
        raise UserError(
            f"There is no {RECORD_FILE} here or above. Run this in a project that `oarlock init` "
            "wrote; a clone of Oarlock itself is updated with `git pull`."
        )
    if Version(records[0].oarlock_version) > Version(__version__):
        raise UserError(
            f"The project has Oarlock {records[0].oarlock_version}, and {__version__} is "
            "installed. Install the newer one."
        )
    changes, notes = _plan(project, records)
    fates: dict[str, list[str]] = {"Added": [], "Updated": [], "Removed": []}
    for name, content in changes.items():
        there = (project / name).exists()
        fates["Removed" if content is None else "Updated" if there else "Added"].append(name)
    # Before the change: once it is made, a second run has nothing to tell.
    for line in [f"{fate}: {listed(names, 10)}" for fate, names in fates.items() if names] + notes:
        print(printable(line), flush=True)
    if dry_run:
        print("Nothing was changed.")
    elif changes:
        apply_changes(project, changes)
        print(f"The project now has Oarlock {__version__}. Commit it, and run `dvc repro`.")
    else:
        print(f"Nothing to change for Oarlock {__version__}.")


def _plan(project: Path, records: list[Record]) -> tuple[Changes, list[str]]:
    """The files to change, in order, and what to tell the user."""
    new, wanted, kept = maintained_files(), Changes(), []
    # Version 1 recorded the sample too, which is data, and may be in use.
    written = {k: v for r in records for k, v in r.digests.items() if "data/sample/" not in k}
    for name in sorted({*new, *written}):
        file, digest = project / name, _digest(new.get(name))
        is_plain = not file.is_symlink() and not file.is_dir()
        if name.startswith(".oarlock/") or (is_plain and _digest(file) == written.get(name)):
            wanted[name] = new.get(name)
        elif name == "dvc.yaml":
            wanted[name] = merged_pipeline(file.read_text("utf-8"), new[name].decode()).encode()
        elif digest not in (_digest(file), written.get(name)):
            kept.append(name)
    version = records[0].format_version
    try:
        wanted["params.yaml"], notes = migrated_params(project, version)
    except UserError as error:
        hint = f"{error.hint or 'Fix that.'} Then upgrade again: nothing was changed."
        raise error.replace(hint=hint) from None
    if version == 1:
        _check_needs_no_copy(project, wanted, kept)
        wanted[".dvcignore"] = _with_newer_patterns(project / ".dvcignore")
    if kept:
        notes.append(
            f"Left as you edited them, though this version changes them: {listed(kept, 20)}"
        )
    # The records go last. Until then the old one holds, so a killed upgrade can be run again.
    wanted |= {
        **requirements_file(project),
        RECORD_FILE: record_bytes(new),
        FIRST_RECORD_FILE: None,
    }
    return {n: one for n, one in wanted.items() if _digest(project / n) != _digest(one)}, notes


def _digest(content: Path | bytes | None) -> str | None:
    """None for a file that is absent."""
    if isinstance(content, Path):
        content = content.read_bytes() if content.is_file() else None
    return None if content is None else text_digest(content)


def _with_newer_patterns(file: Path) -> bytes:
    lines = file.read_bytes().splitlines() if file.is_file() else []
    lines += [line for line in (ROOT / file.name).read_bytes().splitlines() if line not in lines]
    return b"\n".join([*lines, b""])


def _check_needs_no_copy(project: Path, wanted: Changes, edited: list[str]) -> None:
    """A version 1 project loses its copy of trainer/, so nothing may still need that."""
    faults = []
    folders = (project / name for name in ("trainer", "stages", "plugins"))
    for file in [*project.glob("*.py"), *(f for folder in folders for f in source_files(folder))]:
        name = file.relative_to(project).as_posix()
        if name in wanted:
            continue
        if name.startswith("trainer/") or (name.startswith("stages/") and name in edited):
            faults.append(f"{name} was edited or added")
        elif _IMPORTS_COPY.search(file.read_bytes()):
            faults.append(f"{name} imports the project's copy of Oarlock")
    for name in ("dvc.yaml", "params.yaml"):
        if _NAMES_COPY.search(wanted[name] or b""):
            faults.append(f"{name} names something in trainer/")
    if faults:
        raise UserError(
            "A project now uses the installed package, and this one needs its own trainer/:\n"
            + "".join(f"  {fault}\n" for fault in faults)
            + "Nothing was changed, and `dvc repro` goes on running that copy. To upgrade, move "
            "your changes into plugins/ (report templates into plugins/report/templates/), put "
            "those files back as `oarlock init` wrote them, and run this again."
        )
