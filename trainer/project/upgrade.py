"""oarlock upgrade: a project's pipeline code, brought up to the installed version."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click

from oarlock import __version__
from oarlock._places import carried_root

from ..core.errors import UserError, listed, plain_errors
from ..core.files import atomic_file, write_text
from .carried import carried_names
from .params_text import with_new_keys
from .record import RECORD_FILE, SETTINGS, digest, read_record, write_record

# Run in the project, because the user may have edited its schemas.
_PARAMS_IN_FORCE = """
import json
from ..pipeline.check import checked_params
from ..core.errors import plain_errors
with plain_errors():
    print(json.dumps({k: v.model_dump(mode="json") for k, v in vars(checked_params()).items()}))
"""


@click.command()
@click.option("--dry-run", is_flag=True, help="Say which files would change, and change nothing.")
@plain_errors()
def upgrade(dry_run: bool) -> None:
    """Bring the project's pipeline code up to the installed version. Files that you edited stay."""
    project, root = _project(), carried_root()
    record = read_record(project)
    if _numbers(record.version) > _numbers(__version__):
        raise UserError(
            f"The project has Oarlock {record.version}, and {__version__} is installed. "
            "Install the newer one."
        )
    new = {name: digest(root / name) for name in carried_names(root) if name not in SETTINGS}
    fates = defaultdict(list)
    for name in sorted({*new, *record.digests}):
        fates[_fate(project / name, record.digests.get(name), new.get(name))].append(name)
    if not dry_run:
        for name in fates["Added"] + fates["Updated"]:
            with atomic_file(project / name) as draft:
                draft.write_bytes((root / name).read_bytes())
        for name in fates["Removed"]:
            (project / name).unlink()
        # An edited file keeps its old digest, so it is named until it is merged or restored.
        behind = {name: record.digests.get(name, "") for name in fates["behind"] if name in new}
        write_record(project, new | behind)
    _report(fates, root)
    if dry_run:
        print("Nothing was changed.")
        return
    added = _add_params(project, root)
    if added or any(fates[fate] for fate in ("Added", "Updated", "Removed")):
        print(f"The project now has Oarlock {__version__}. See `git diff`, then run `dvc repro`.")
    else:
        print(f"Nothing to change for Oarlock {__version__}.")


def _project() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / RECORD_FILE).is_file():
            return folder
    raise UserError(
        f"There is no {RECORD_FILE} here or above. Run this in a project that `oarlock init` "
        "wrote; a clone of Oarlock itself is updated with `git pull`."
    )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _fate(file: Path, old: str | None, new: str | None) -> str:
    """What becomes of a file, given its digests when it was written and in this version."""
    own = digest(file) if file.is_file() else None
    if own == new:
        return "same"
    if own == old and not file.is_symlink() and not file.is_dir():
        return "Removed" if new is None else "Added" if old is None else "Updated"
    return "edited" if old == new else "behind"


def _report(fates: dict[str, list[str]], root: Path) -> None:
    for fate in ("Added", "Updated", "Removed"):
        if fates[fate]:
            print(f"{fate}: {listed(fates[fate], 10)}")
    if fates["edited"]:
        print("Left as you edited them; this version does not change them:")
        print("\n".join(f"  {name}" for name in fates["edited"]))
    if fates["behind"]:
        print(f"Left as you edited them, though this version changes them. Merge from {root}:")
        for name in fates["behind"]:
            print(f"  {name}" + ("" if (root / name).exists() else " (no longer part of Oarlock)"))


def _add_params(project: Path, root: Path) -> bool:
    """`dvc exp run -S` refuses a key that params.yaml lacks, so new keys are written into it."""
    command = [sys.executable, "-B", "-c", _PARAMS_IN_FORCE]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if result.returncode:
        reason = "\n".join(result.stderr.replace("Error: params", "params").splitlines()[-10:])
        raise UserError(
            f"The files are in place, but the project cannot read its params:\n{reason}\n"
            "Mend that and run `oarlock upgrade` again, to add any new keys."
        )
    own, template = ((folder / "params.yaml").read_text("utf-8") for folder in (project, root))
    text, added = with_new_keys(own, template, json.loads(result.stdout))
    if added:
        write_text(project / "params.yaml", text)
        print(f"New in params.yaml, at their defaults: {', '.join(added)}")
    return bool(added)
