"""Recipes: finding one, and switching a params.yaml to it."""

import filecmp
import itertools
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError, nearest
from ..core.files import atomic_folder
from ..core.params import flatten, parse_section, read_params
from ..core.places import ROOT
from ..models.card import CARD_FILE, read_card
from ..models.config import WEIGHTS_FOLDER, ModelParams
from ..training.config import TrainParams
from .changes import apply_changes
from .params_text import with_values
from .repository import track_with_dvc

# The recipes that take an input of any shape, and what its sides must be a multiple of.
SIDE_STEPS = {"probe": 14, "probe_base": 14, "finetune": 16, "distill": 16}
_MACHINES_OWN = ("device", "processes", "threads")
_RELEASE = Path("artifacts/release")


@dataclass(frozen=True)
class Switch:
    changes: list[tuple[str, Any, Any]]  # each key, with its value before and after
    notes: list[str]


def recipe_files(project: Path | None = None) -> dict[str, Path]:
    """By name. A project's own files come before the installed ones."""
    files = [file for top in (ROOT, project) if top for file in sorted(top.glob("recipes/*.yaml"))]
    return {"convnet": ROOT / "params.yaml"} | {file.stem: file for file in files}


def recipe_name(given: str, files: dict[str, Path]) -> str:
    """`given` may also be a file's path."""
    name = Path(given).name.removesuffix(".yaml")
    if name not in files:
        raise UserError(f"There is no recipe '{name}'. {nearest(name, files)}")
    return name


def recipe_values(file: Path) -> dict[str, Any]:
    """Its `model` and `train`, with the default of each key that it leaves out."""
    raw = read_params(file)
    try:
        sections = (
            parse_section(raw, "model", ModelParams),
            parse_section(raw, "train", TrainParams),
        )
    except UserError as error:
        raise UserError(str(error).replace("params.yaml:", f"{file}:")) from None
    model, train = (section.model_dump(mode="json") for section in sections)
    return {"model": model, "train": train}


def shaped(ratio: float, side: float, step: int) -> list[int]:
    """[height, width] in that `ratio` and in multiples of `step`, of about `side` squared."""
    sides = (side * math.sqrt(ratio), side / math.sqrt(ratio))
    return [step * max(round(length / step), 2, 8 // step) for length in sides]


def switch_recipe(project: Path, given: str) -> Switch:
    """Set `model` and `train` in params.yaml. All else stays, with the comments."""
    files, file = recipe_files(project), project / "params.yaml"
    name, before = recipe_name(given, files), read_params(file)
    if files[name].samefile(file):
        raise UserError("In a clone, convnet is params.yaml as git has it: `git diff params.yaml`.")
    values, old, notes = recipe_values(files[name]), flatten(before), []
    for key in _MACHINES_OWN:
        del values["train"][key]
    if name in SIDE_STEPS:
        values["model"]["image_size"] = _in_shape(
            old, values["model"]["image_size"], SIDE_STEPS[name]
        )
    if name == "distill":
        teacher = values["train"]["distill"]["teacher"] = _release_as_teacher(project)
        kind = read_card(project / teacher).architecture.type
        notes.append(f"The teacher is the release, a {kind}. DVC tracks its copy in {teacher}.")
    packed, side = old.get("data.pack.size"), min(values["model"]["image_size"])
    if isinstance(packed, int) and packed < side:
        notes.append(
            f"data.pack.size shrinks photos to {packed}. If yours are larger, set it to {side}."
        )
    text = with_values(file.read_text("utf-8"), values)
    apply_changes(project, {file.name: text.encode()})
    new = flatten(read_params(file))
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return Switch([(key, old.get(key), new.get(key)) for key in keys], notes)


def _in_shape(old: dict[str, Any], size: list[int], step: int) -> list[int]:
    """The recipe's area, in the shape of the present input: that follows the photos."""
    match old.get("model.image_size"):
        case [int(height), int(width)] if height != width and min(height, width) > 0:
            return shaped(height / width, math.sqrt(math.prod(size)), step)
    return size


def _release_as_teacher(project: Path) -> str:
    """Copy the release to where DVC keeps it. An earlier teacher stays, for its experiments."""
    release = project / _RELEASE
    if not (release / CARD_FILE).is_file():
        raise UserError(
            f"The teacher is {_RELEASE}, and there is none yet. Run `dvc repro` (or `dvc pull`) "
            "with the model that is to teach, then this again."
        )
    names = [file.name for file in release.iterdir()]
    for number in itertools.count(1):
        name = f"{WEIGHTS_FOLDER}/teacher{'' if number == 1 else number}"
        if filecmp.cmpfiles(release, project / name, names, shallow=False)[0] == names:
            break
        if not (project / name).exists() and not (project / f"{name}.dvc").exists():
            with atomic_folder(project / name) as draft:
                shutil.copytree(release, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
            break
    track_with_dvc(project, Path(name))
    return name
