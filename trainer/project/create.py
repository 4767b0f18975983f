"""A new project, which the user owns and DVC can watch."""

import os
from pathlib import Path

from ..core.errors import UserError, listed
from ..ingest.guess import Hints
from .changes import apply_changes
from .outside_data import copied_in, left_outside
from .plan import plan_params
from .record import RECORD_FILE, has_record, record_bytes
from .repository import put_under_git, require_git
from .requirements import requirements_file
from .template import maintained_files, sample_files, settings_files

# Where the folder has an ignore file already, these do its work and leave it as it is.
_BYTECODE = b"__pycache__\n"
_IGNORES = {
    ".gitignore": {
        **{f"{folder}/.gitignore": _BYTECODE for folder in ("stages", "plugins")},
        **{
            f"{folder}/.gitignore": b"*\n"
            for folder in ("runs", "artifacts", "review", "dvc_plots")
        },
    },
    ".dvcignore": {"plugins/.dvcignore": _BYTECODE},
}
# A file of the user's with one of these names stays, and the project works all the same.
_SPARE = (
    ".gitignore",
    ".dvcignore",
    ".dvc/",
    "README.md",
    "recipes/",
    "curation/",
    "data/weights/",
)

_SPACE = (
    "Disk: the pack goes to artifacts/, DVC keeps each version of it in .dvc/cache, and runs/ "
    "keeps decoded images and features. `dvc gc -w` drops old versions; runs/ can be deleted."
)


def create_project(
    folder: Path,
    data: Path | None,
    recipe: str | None,
    hints: Hints,
    minutes: float,
    track_data: bool = False,
) -> list[str]:
    """Gives lines that say what was chosen."""
    require_git()
    project, maintained = folder.resolve(), maintained_files()
    files = maintained | settings_files() | ({} if data else sample_files())
    _check_free(folder, list(files))
    plan = plan_params(project, data, recipe, hints, minutes)
    if data and not plan.data_inside:
        outside = data.expanduser().resolve()
        plan = copied_in(plan, outside, project) if track_data else left_outside(plan, outside)
    files |= {"params.yaml": plan.text.encode(), RECORD_FILE: record_bytes(maintained)}
    kept = [name for name in files if os.path.lexists(project / name)]
    for name in kept:
        files |= _IGNORES.get(name, {})
    files = {name: one for name, one in files.items() if not os.path.lexists(project / name)}
    files |= requirements_file(project)
    apply_changes(project, files)
    notes = put_under_git(project, list(files), plan.data_inside)
    if kept:
        notes.insert(0, f"Left as you had them: {listed(kept)}.")
    return [*plan.lines, *notes, *([_SPACE] if data else [])]


def _check_free(folder: Path, names: list[str]) -> None:
    if has_record(folder):
        raise UserError(
            f"{folder} is a project already. To update it, run `oarlock upgrade` there."
        )
    needed = [name for name in names if not name.startswith(_SPARE)]
    parents = sorted({parent.as_posix() for name in names for parent in Path(name).parents})
    taken = [name for name in needed if os.path.lexists(folder / name)]
    taken += [n for n in parents if os.path.lexists(folder / n) and not (folder / n).is_dir()]
    if taken:
        raise UserError(
            f"{folder} already has {listed(taken)}, and nothing is overwritten. "
            f"Choose a new folder, such as {folder / 'classifier'}."
        )
