"""oarlock init."""

import shlex
import shutil
import sys
from pathlib import Path

import click

from ..ingest.guess import Hints
from ..project.create import create_project


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="A folder of class folders, or of images and a table. Without it: the sample.",
)
@click.option(
    "--labels", metavar="FILE", multiple=True, help="The label file, in the data's folder."
)
@click.option("--recipe", metavar="NAME", help="A file in recipes/, in place of the one picked.")
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    default=5,
    show_default=True,
    help="About how long the first run may take on this machine.",
)
def init(
    folder: Path, data: Path | None, labels: tuple[str, ...], recipe: str | None, minutes: float
) -> None:
    """Write a git and DVC project into DIR, ready for `dvc repro`. No file is overwritten."""
    lines = create_project(folder, data, recipe, Hints(labels), minutes)
    print("\n".join([f"Wrote a project in {folder}.", *lines]))
    print(f"\nNext:\n  {' && '.join(_next_commands(folder))}")


def _next_commands(folder: Path) -> list[str]:
    commands = [] if folder.resolve() == Path.cwd() else [f"cd {shlex.quote(str(folder))}"]
    # dvc.yaml's commands call `python`, which must be the one that has Oarlock's dependencies.
    here, found = Path(sys.executable).parent, shutil.which("python")
    if not (found and Path(found).parent.samefile(here)) and (here / "activate").is_file():
        commands.insert(0, f"source {shlex.quote(str(here / 'activate'))}")
    return [*commands, "dvc repro"]
