"""Recipes: files that give the `model` and `train` params that differ from the defaults."""

import math
from pathlib import Path
from typing import Any

from ...core.errors import UserError, nearest
from ...core.params import parse_section, read_params
from ...core.paths import ROOT
from ...models.config import WEIGHTS_FOLDER, ModelParams
from ...models.hub import hub_commit
from ...training.config import TrainParams

# The recipes that take an input of any shape, and what its sides must be a multiple of.
SIDE_STEPS = {"probe": 14, "probe_base": 14, "finetune": 16, "distill": 16}


def recipe_files(project: Path = ROOT) -> dict[str, Path]:
    """By name. A project's own files come before the installed ones."""
    return {f.stem: f for top in (ROOT, project) for f in sorted(top.glob("recipes/*.yaml"))}


def find_recipe(given: str, project: Path = ROOT) -> Path:
    """`given` is a name, or a file's path."""
    name, files = Path(given).name.removesuffix(".yaml"), recipe_files(project)
    if name not in files:
        raise UserError(f"There is no recipe '{name}'. {nearest(name, files)}")
    return files[name]


def recipe_values(file: Path) -> dict[str, Any]:
    """Its `model` and `train`, with the default of each key that it leaves out."""
    raw = read_params(file)
    return {
        "model": parse_section(raw, "model", ModelParams, str(file)).model_dump(),
        "train": parse_section(raw, "train", TrainParams, str(file)).model_dump(),
    }


def pin_revision(model: dict[str, Any]) -> list[str]:
    """Give hub weights their commit, so that a change on the hub changes no result. Gives notes."""
    name = model["pretrained"]
    if name and not name.startswith(WEIGHTS_FOLDER) and model["revision"] is None:
        try:
            model["revision"] = hub_commit(name)
        except UserError:  # the first run will stop too, and say how to work offline
            return [f"The hub did not give the commit of {name}, so model.revision is null."]
    return []


def shaped(ratio: float, side: float, step: int) -> list[int]:
    """[height, width] in that `ratio` and in multiples of `step`, of about `side` squared."""
    stretch = max(ratio, 1 / ratio)
    short = step * max(round(side / math.sqrt(stretch) / step), 2, 8 // step)
    long = step * round(short * stretch / step)
    return [long, short] if ratio > 1 else [short, long]
