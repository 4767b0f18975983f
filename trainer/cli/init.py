"""oarlock init."""

import csv
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..core.console import printable, shell_words
from ..ingest.guess import Hints
from ..project.create import create_project

_NONE = ("none", "null", "")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="A folder of class folders, or of images and a table. Without it: the sample.",
)
@click.option(
    "--labels",
    metavar="FILE",
    multiple=True,
    help="The label file in that folder; one for each split; or `none` for class folders.",
)
@click.option("--image", metavar="COLUMN", help="The column that names the image.")
@click.option(
    "--label", metavar="COLUMN", help="The class column, one-hot columns a,b,c, or `none`."
)
@click.option(
    "--attributes", metavar="A,B", multiple=True, help="Attribute columns, `all` or `none`."
)
@click.option("--split", metavar="COLUMN", help="The column with the split, or `none`.")
@click.option(
    "--group",
    metavar="COLUMN",
    help="The column, or /pattern/ in the paths, whose images stay on one side; or `none`.",
)
@click.option("--encoding", metavar="NAME", help="Of the label file, such as utf-8, gbk or cp949.")
@click.option(
    "--track-data",
    is_flag=True,
    help="Copy data from outside into the project, under dvc add, so that a remote holds it.",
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
    folder: Path,
    data: Path | None,
    recipe: str | None,
    minutes: float,
    track_data: bool,
    **told: Any,
) -> None:
    """Write a git and DVC project into DIR, ready for `dvc repro`. No file is overwritten.

    What the options do not say of the data is guessed, and shown.
    """
    if data is None and (given := [name for name, value in told.items() if value]):
        raise click.UsageError(f"--{given[0]} describes the folder in --data. Give that too.")
    lines = create_project(folder, data, recipe, _hints(told, data), minutes, track_data)
    print("\n".join(map(printable, [f"Wrote a project in {folder}.", *lines])))
    print("\n  ".join(["\nNext:", *map(printable, _next_commands(folder))]))


def _hints(told: dict[str, Any], data: Path | None) -> Hints:
    def one(written: str | None) -> str | None:
        return "" if written in _NONE else written

    def several(written: Sequence[str]) -> tuple[str, ...] | None:
        """As a CSV line, so that quotes keep a name with a comma whole."""
        names = (name.strip() for line in csv.reader(written) for name in line)
        return tuple(name for name in names if name not in _NONE) if written else None

    def in_data(name: str) -> str:
        """The shell completes a path from here, and params.yaml has it from the data's folder."""
        is_from_here = data and not (data / name).exists() and Path(name).exists()
        return str(Path(name).parent.resolve() / Path(name).name) if is_from_here else name

    files = several(told["labels"])
    return Hints(
        labels=files and tuple(map(in_data, files)),
        image=told["image"],
        label=several([] if told["label"] is None else [told["label"]]),
        attributes=several(told["attributes"]),
        split=one(told["split"]),
        group=one(told["group"]),
        encoding=told["encoding"] or "auto",
    )


def _next_commands(folder: Path) -> list[str]:
    """One to a line, since Windows PowerShell has no `&&`."""
    commands = [] if folder.resolve() == Path.cwd() else [shell_words("cd", folder.as_posix())]
    # dvc.yaml's commands call `python`, which must be the one that has Oarlock's dependencies.
    here, found = Path(sys.executable).parent, shutil.which("python")
    if not (found and Path(found).parent.samefile(here)) and (here / "activate").is_file():
        script = shell_words((here / "activate").as_posix())
        commands.insert(0, script.replace("/", "\\") if os.name == "nt" else f"source {script}")
    return [*commands, "dvc repro"]
