"""oarlock init: a new project, which the user owns and DVC can watch."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from oarlock._places import carried_root

from ..core.errors import UserError, listed, plain_errors
from .carried import carried_names
from .plan import plan_params
from .record import RECORD_FILE, digest, write_record
from .repository import put_under_git, require_git

# Where the folder has an ignore file already, these do its work and leave it as it is.
_BYTECODE = "__pycache__\n"
_IGNORES = {
    ".gitignore": {
        **{f"{folder}/.gitignore": _BYTECODE for folder in ("stages", "trainer", "plugins")},
        **{f"{folder}/.gitignore": "*\n" for folder in ("runs", "artifacts", "dvc_plots")},
    },
    ".dvcignore": {f"{folder}/.dvcignore": _BYTECODE for folder in ("trainer", "plugins")},
}
# A file of the user's with one of these names stays, and the project works all the same.
_SPARE = (".gitignore", ".dvcignore", ".dvc/", "docs/", "recipes/", "data/weights/")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="A folder of class folders, or of images and a table. Without it: the sample.",
)
@click.option("--recipe", metavar="NAME", help="A file in recipes/, in place of the one picked.")
@plain_errors()
def init(folder: Path, data: Path | None, recipe: str | None) -> None:
    """Write a git and DVC project into DIR, ready for `dvc repro`. No file is overwritten."""
    require_git()
    project, root = folder.resolve(), carried_root()
    names = carried_names(root)
    _check_free(folder, names)
    plan = plan_params(project, data, recipe)
    files = {name: (root / name).read_bytes() for name in names}
    files["params.yaml"] = plan.text.encode()
    for name, stand_ins in _IGNORES.items():
        if os.path.lexists(project / name):
            files |= {other: text.encode() for other, text in stand_ins.items()}
    written = _write_new(project, files)
    write_record(project, {name: digest(root / name) for name in names})
    notes = put_under_git(project, [*written, RECORD_FILE], plan.data_inside)
    if kept := [name for name in names if name not in written]:
        notes.insert(0, f"Left as you had them: {listed(kept)}.")
    print("\n".join([f"Wrote a project in {folder}.", *plan.lines, *notes]))
    print(f"\nNext:\n  {' && '.join(_next_commands(folder))}")


def _check_free(folder: Path, names: list[str]) -> None:
    if (folder / RECORD_FILE).exists():
        raise UserError(
            f"{folder} is a project already. To update it, run `oarlock upgrade` there."
        )
    needed = [name for name in names if not name.startswith(_SPARE)]
    parents = sorted({str(parent) for name in names for parent in Path(name).parents})
    taken = [name for name in needed if os.path.lexists(folder / name)]
    taken += [n for n in parents if os.path.lexists(folder / n) and not (folder / n).is_dir()]
    if taken:
        raise UserError(
            f"{folder} already has {listed(taken)}, and nothing is overwritten. "
            f"Choose a new folder, such as {folder / 'classifier'}."
        )


def _write_new(project: Path, files: dict[str, bytes]) -> list[str]:
    """Write the files that are not there. On a failure none stays, so init can run again."""
    written: list[str] = []
    try:
        for name, content in files.items():
            if not os.path.lexists(project / name):
                (project / name).parent.mkdir(parents=True, exist_ok=True)
                with (project / name).open("xb") as file:
                    written.append(name)
                    file.write(content)
    except BaseException:
        for name in written:
            (project / name).unlink()
        raise
    return written


def _next_commands(folder: Path) -> list[str]:
    commands = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    # dvc.yaml's commands call `python`, which must be the one that has Oarlock's dependencies.
    here, found = Path(sys.executable).parent, shutil.which("python")
    if not (found and Path(found).parent.samefile(here)) and (here / "activate").is_file():
        commands.insert(0, f"source {shlex.quote(str(here / 'activate'))}")
    return [*commands, "dvc repro"]
