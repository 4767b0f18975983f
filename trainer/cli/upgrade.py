"""oarlock upgrade."""

import click

from ..core.errors import UserError, listed
from ..core.places import find_project
from ..project.changes import apply_changes
from ..project.record import RECORD_FILE, has_record
from ..project.upgrade import plan_upgrade
from ..version import __version__


@click.command()
@click.option("--dry-run", is_flag=True, help="Say which files would change, and change nothing.")
def upgrade(dry_run: bool) -> None:
    """Move the project to the installed version. Files that you edited stay."""
    project = find_project()
    if project is None or not has_record(project):
        raise UserError(
            f"There is no {RECORD_FILE} here or above. Run this in a project that `oarlock init` "
            "wrote; a clone of Oarlock itself is updated with `git pull`."
        )
    plan = plan_upgrade(project)
    fates: dict[str, list[str]] = {"Added": [], "Updated": [], "Removed": []}
    for name, content in plan.changes.items():
        there = (project / name).exists()
        fates["Removed" if content is None else "Updated" if there else "Added"].append(name)
    if not dry_run:
        apply_changes(project, plan.changes)
    for fate, names in fates.items():
        if names:
            print(f"{fate}: {listed(names, 10)}")
    if plan.kept:
        print(f"Left as you edited them, though this version changes them: {listed(plan.kept, 20)}")
    if plan.new_keys:
        print(f"New in params.yaml, at their defaults: {', '.join(plan.new_keys)}")
    if dry_run:
        print("Nothing was changed.")
    elif plan.changes:
        print(
            f"The project now has Oarlock {__version__}. Commit the changes, and run `dvc repro`."
        )
    else:
        print(f"Nothing to change for Oarlock {__version__}.")
