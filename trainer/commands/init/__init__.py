"""`oarlock init`: a new project, which the user owns and DVC can watch."""

import csv
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ...core.console import printable, shell_words, track
from ...core.errors import UserError, listed
from ...core.files import atomic_folder
from ...core.params import read_params
from ...core.paths import ROOT
from ...data.images.walk import walk
from ..project import files
from ..project.params_text import overlay, rewritten
from ..project.repository import put_under_git
from .plan import plan_params
from .roles import Hints

_NONE = ("none", "null", "")
_PHOTOS = Path("data/photos")
# Where the folder has an ignore file already, these do its work and leave it as it is.
_IGNORES = {
    ".gitignore": {f"{name}/.gitignore": b"__pycache__\n" for name in ("stages", "plugins")}
    | {f"{name}/.gitignore": b"*\n" for name in ("runs", "artifacts", "review", "dvc_plots")},
    ".dvcignore": {"plugins/.dvcignore": b"__pycache__\n"},
}
# A file of the user's with one of these names stays, and the project works all the same.
_SPARE = (
    *(".gitignore", ".dvcignore", ".dvc/", ".python-version"),
    *("README.md", "recipes/", "curation/", "data/weights/"),
)
_SPACE = (
    "Disk: the pack goes to artifacts/, DVC keeps each version of it in .dvc/cache, and runs/ "
    "keeps decoded images and features. `dvc gc -w` drops old versions; runs/ can be deleted."
)
# The options that describe the data, by their names in Hints: each one's metavar and help.
_HINTS = {
    "pattern": ("TEXT", "Columns from each path, as in {split}/{label}/{}."),
    "exclude": ("GLOB", "Files to leave out."),
    "labels": ("FILE", "A label file in that folder; repeat it for several; `none` for folders."),
    "classes": ("A,B", "The classes, for photos to label."),
    "key": ("COLUMN", "Joins a table of people or tracks to the images."),
    "box-format": ("NAME", "Of a table's boxes, such as xyxy or xywh."),
    "image": ("COLUMN", "The column that names the image."),
    "label": ("COLUMN", "The class column, one-hot columns a,b,c, or `none`."),
    "attributes": ("A,B", 'Columns, `all` or `none`. For photos to label: "hat,colour=red|blue".'),
    "split": ("COLUMN", "The column with the split, or `none`."),
    "group": ("COLUMN", "The column, or /pattern/ in paths, that no split may part; or `none`."),
    "encoding": ("NAME", "Of the label file, such as utf-8, gbk or cp949."),
}
_LISTS = ("labels", "classes", "label", "attributes")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--data", type=click.Path(path_type=Path), help="Your images. Without it: the sample."
)
@click.option("--track-data", is_flag=True, help="Copy outside data in, so that a remote holds it.")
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
    told = {name: value for name, value in told.items() if value not in (None, ())}
    if told and data is None:
        option = next(iter(told)).replace("_", "-")
        raise click.UsageError(f"--{option} describes the folder in --data. Give that too.")
    if not shutil.which("git"):
        raise UserError("DVC needs git, which is not installed. Install it and run this again.")
    project, maintained = folder.resolve(), files.maintained_files()
    new = maintained | files.starting_files(with_sample=not data)
    _check_free(folder, list(new))
    data = data and _checked_data(data, project)
    values, lines = plan_params(data, recipe, _hints(told, data), minutes)
    inside = data.relative_to(project) if data and data.is_relative_to(project) else None
    if data and not inside and track_data:
        inside, count = _PHOTOS, _copy(data, project / _PHOTOS)
        lines.append(f"Copied {count:,} files to data/photos. After adding more, `dvc add` it.")
    elif data and not inside:
        lines.append(
            "The data is outside the project, so a DVC remote will not hold it, and a clone needs "
            f"it at {data}. To have it held, give init --track-data; or, in this project, copy it "
            "to data/photos, run `dvc add data/photos`, and set data.path: data/photos."
        )
    if data:
        values["data"]["path"] = (inside or data).as_posix()
        lines.append(_SPACE)
    params = rewritten(ROOT / "params.yaml", overlay(read_params(ROOT / "params.yaml"), values))
    new |= {"params.yaml": params.encode(), files.RECORD_FILE: files.record_bytes(maintained)}
    if kept := [name for name in new if os.path.lexists(project / name)]:
        lines.append(f"Left as you had them: {listed(kept)}.")
    for name in kept:
        new |= _IGNORES.get(name, {})
    new = {name: one for name, one in new.items() if not os.path.lexists(project / name)}
    new |= files.requirements_file(project)
    files.apply_changes(project, new)
    lines += put_under_git(project, list(new), inside)
    print("\n".join(map(printable, [f"Wrote a project in {folder}.", *lines])))
    needs_labels = bool(data and (values["data"]["classes"] or values["data"]["values"]))
    print("\n  ".join(["\nNext:", *map(printable, _next_commands(folder, needs_labels))]))


init.params += [
    click.Option([f"--{name}"], metavar=metavar, help=text, multiple=name in (*_LISTS, "exclude"))
    for name, (metavar, text) in _HINTS.items()
]


def _check_free(folder: Path, names: list[str]) -> None:
    if files.read_records(folder):
        raise UserError(f"{folder} is a project already. `oarlock upgrade` there updates it.")
    needed = [name for name in names if not name.startswith(_SPARE)]
    parents = sorted({parent.as_posix() for name in names for parent in Path(name).parents})
    taken = [name for name in needed if os.path.lexists(folder / name)]
    taken += [n for n in parents if os.path.lexists(folder / n) and not (folder / n).is_dir()]
    if taken:
        raise UserError(
            f"{folder} already has {listed(taken)}, and nothing is overwritten. "
            f"Choose a new folder, such as {folder / 'classifier'}."
        )


def _checked_data(data: Path, project: Path) -> Path:
    """Its absolute path, where DVC can watch it."""
    if not data.expanduser().is_dir():
        fault = "is a file" if data.exists() else "does not exist"
        raise UserError(f"--data: {data} {fault}. Name the folder with the images and labels.")
    data = data.expanduser().resolve()
    if project.is_relative_to(data):
        raise UserError(
            f"The project would lie within its data, {data}, so every run would change the data. "
            "Put DIR beside or above that folder."
        )
    if "${" in str(data):
        raise UserError(f"--data: DVC would expand the '${{' in {data}. Rename the folder.")
    own = [project / name for name in files.OWN_FOLDERS]
    if data.is_relative_to(project) and any(
        data.is_relative_to(folder) or folder.is_relative_to(data) for folder in own
    ):
        raise UserError(
            f"--data: the project needs {data.relative_to(project)}/ for files of its own. Move "
            "the data to a folder such as data/photos, or choose another DIR."
        )
    # DVC reads every file, hidden ones too, and stops at such a name without saying which.
    names = (f"{top}{os.sep}{name}" for top, _, found in os.walk(data) for name in found)
    if odd := sorted(name for name in names if re.search("[\ud800-\udfff]", name)):
        shown = (os.fsencode(name).decode(errors="backslashreplace") for name in odd)
        raise UserError(f"--data: DVC needs file names in UTF-8. Rename {listed(shown)}.")
    return data


def _copy(data: Path, target: Path) -> int:
    """Copy all but hidden files, and count them."""
    if os.path.lexists(target):
        hint = "Move it away, or choose another DIR."
        raise UserError(f"--track-data: {target} exists, and nothing is overwritten.", hint=hint)
    tree = walk(data)
    names = [name for name in (*tree.images, *tree.others) if (data / name).is_file()]
    with atomic_folder(target) as draft:
        for name in track(names, "Copying", len(names)):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data / name, draft / name)
    return len(names)


def _hints(told: dict[str, Any], data: Path | None) -> Hints:
    for name, written in told.items():
        if name in _LISTS:  # as a CSV line, so that quotes keep a name with a comma whole
            items = (item.strip() for line in csv.reader(written) for item in line)
            told[name] = tuple(item for item in items if item not in _NONE)
        elif name in ("split", "group") and written in _NONE:
            told[name] = ""
    if data and "labels" in told:
        told["labels"] = tuple(_label_file(name, data) for name in told["labels"])
    return Hints(**told, command=_as_typed(click.get_current_context()))


def _label_file(name: str, data: Path) -> str:
    """The shell completes a path from here, and params.yaml has it from the data's folder."""
    is_from_here = not (data / name).exists() and Path(name).exists()
    return str(Path(name).parent.resolve() / Path(name).name) if is_from_here else name


def _as_typed(context: click.Context) -> tuple[str, ...]:
    words = ["oarlock", "init", context.params["folder"].as_posix()]
    for option in context.command.params[1:]:
        if context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
            given = context.params[str(option.name)]
            for value in given if option.multiple else [given]:
                words += [option.opts[0]] if value is True else [option.opts[0], str(value)]
    return tuple(words)


def _next_commands(folder: Path, needs_labels: bool) -> list[str]:
    """One to a line, since Windows PowerShell has no `&&`."""
    commands = [] if folder.resolve() == Path.cwd() else [shell_words("cd", folder.as_posix())]
    # dvc.yaml's commands call `python`, which must be the one that has Oarlock's dependencies.
    here, found = Path(sys.executable).parent, shutil.which("python")
    if not (found and Path(found).parent.samefile(here)) and (here / "activate").is_file():
        script = shell_words((here / "activate").as_posix())
        commands.insert(0, script.replace("/", "\\") if os.name == "nt" else f"source {script}")
    return [*commands, *["oarlock label"] * needs_labels, "dvc repro"]
