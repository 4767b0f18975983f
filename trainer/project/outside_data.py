"""Data that lies outside a new project, where no DVC remote can hold it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from ..core.console import track
from ..core.errors import UserError
from ..core.files import atomic_folder
from ..images.walk import walk
from .params_text import with_values
from .plan import Plan

_HOME = "data/photos"


def left_outside(plan: Plan, data: Path) -> Plan:
    note = (
        f"The data is outside the project, so a DVC remote will not hold it, and a clone needs it "
        f"at {data}. To have it held, give init --track-data; or, in this project, copy it to "
        f"{_HOME}, run `dvc add {_HOME}`, and set data.path: {_HOME}."
    )
    return replace(plan, lines=[*plan.lines, note])


def copied_in(plan: Plan, data: Path, project: Path) -> Plan:
    """Copy the data into the project, without hidden files. The original stays as it is."""
    if os.path.lexists(project / _HOME):
        raise UserError(
            f"--track-data: {project / _HOME} exists, and nothing is overwritten. Move it away, or "
            "choose another DIR."
        )
    tree = walk(data)
    names = [name for name in (*tree.images, *tree.others) if (data / name).is_file()]
    with atomic_folder(project / _HOME) as draft:
        for name in track(names, "Copying", len(names)):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / name, draft / name)
    note = f"Copied {len(names):,} files to {_HOME}. Add new photos there, then `dvc add {_HOME}`."
    text = with_values(plan.text, {"data": {"path": _HOME}})
    return replace(plan, text=text, lines=[*plan.lines, note], data_inside=Path(_HOME))
