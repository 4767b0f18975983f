"""The params.yaml of a new project: its data section, a recipe and an image size that fit."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError, nearest
from ..core.places import ROOT
from ..core.yaml12 import load_yaml, read_yaml
from ..ingest.guess import Guess, Hints, guess_data
from ..models.pretrained.hub import hub_host
from .params_text import with_values
from .template import OWN_FOLDERS

_TINY_SIDE = 40  # pixels; pretrained backbones were made for much more
_FEW_ROWS = 1_000
_MANY_ROWS = 20_000
_LEAST_UPDATES = 600  # to train from scratch


@dataclass(frozen=True)
class Plan:
    text: str
    lines: list[str]  # what was chosen, for the user
    data_inside: Path | None = None  # the data's folder, where it lies in the project


def plan_params(
    project: Path, data: Path | None, recipe: str | None, hints: Hints, minutes: float
) -> Plan:
    recipes = {"convnet": ROOT / "params.yaml"}
    recipes |= {file.stem: file for file in sorted(ROOT.glob("recipes/*.yaml"))}
    recipe = recipe and Path(recipe).name.removesuffix(".yaml")
    if recipe is not None and recipe not in recipes:
        raise UserError(f"--recipe: there is no recipe '{recipe}'. {nearest(recipe, recipes)}")
    if data is None:
        text = recipes[recipe or "convnet"].read_text("utf-8")
        if recipe:
            text = with_values(text, {"data": read_yaml(recipes["convnet"])["data"]})
        return Plan(text, ["Data: the Fashion-MNIST sample.", *_download(text)])
    data = _checked(data, project)
    guess = guess_data(data, hints)
    recipe, reason = (recipe, "as asked") if recipe else _fitting_recipe(guess)
    text = recipes[recipe].read_text("utf-8")
    inside = data.relative_to(project) if data.is_relative_to(project) else None
    values = _fitted(recipe, load_yaml(text, recipe), guess)
    values["data"]["path"] = str(inside or data)
    lines = [
        "Data: {} ({:,} images of about {} x {}, height by width).".format(
            inside or data, guess.rows, *guess.typical_size
        ),
        *(f"  {note}" for note in guess.notes),
        f"Recipe: {recipe}, {reason}. --recipe takes {', '.join(recipes)}.",
        "Image size: {} x {}.".format(*values["model"]["image_size"]),
        *_download(text),
    ]
    return Plan(with_values(text, values), lines, inside)


def _checked(data: Path, project: Path) -> Path:
    if not data.expanduser().is_dir():
        fault = "is a file" if data.exists() else "does not exist"
        raise UserError(
            f"--data: {data} {fault}. Name the folder that holds the images and labels."
        )
    data = data.expanduser().resolve()
    if project.is_relative_to(data):
        raise UserError(
            f"The project would lie within its data, {data}, so every run would change the data. "
            "Put DIR beside or above that folder."
        )
    if "${" in str(data):
        raise UserError(f"--data: DVC would expand the '${{' in {data}. Rename the folder.")
    if data.is_relative_to(project):
        inside = data.relative_to(project)
        own = [Path(name) for name in OWN_FOLDERS]
        if any(inside.is_relative_to(folder) or folder.is_relative_to(inside) for folder in own):
            raise UserError(
                f"--data: the project needs {inside}/ for files of its own. Move the data to a "
                "folder such as data/photos, or choose another DIR."
            )
    return data


def _fitting_recipe(guess: Guess) -> tuple[str, str]:
    if max(guess.typical_size) <= _TINY_SIDE:
        return "convnet", "a small network from scratch, since the images are tiny"
    if guess.rows <= _MANY_ROWS:
        return "probe", "a linear head on pretrained features, which suits a set of this size"
    return "finetune", "a pretrained ResNet-18, since there are many images"


def _fitted(recipe: str, params: dict[str, Any], guess: Guess) -> dict[str, Any]:
    """The values that differ from the recipe's. A published recipe keeps its image size."""
    values = {"data": dict(guess.params), "model": {"image_size": params["model"]["image_size"]}}
    if params["data"]["pack"]["format"] != "raw":
        values["data"]["pack"] = params["data"]["pack"]
    # Time grows with the pixels, so large inputs are for a GPU or for few images.
    roomy = shutil.which("nvidia-smi") or guess.rows <= _FEW_ROWS
    if recipe == "convnet":
        values["model"]["image_size"] = image_size(guess.typical_size, 64, 1)
        updates = math.ceil(0.7 * guess.rows / params["train"]["batch_size"])
        epochs = max(params["train"]["epochs"], min(50, _LEAST_UPDATES // updates))
        values["train"] = {"epochs": epochs}
    elif recipe in ("probe", "finetune"):
        step = 14 if recipe == "probe" else 16
        values["model"]["image_size"] = image_size(guess.typical_size, 224 if roomy else 98, step)
    return values


def image_size(typical: tuple[int, int], side: int, step: int) -> list[int]:
    """[height, width] in multiples of `step`: about `side` squared, or the images' own area."""
    ratio = min(4, max(1 / 4, typical[0] / typical[1]))
    if 1 / 1.6 < ratio < 1.6:  # ordinary photos come both upright and lying
        ratio = 1
    side_now = min(side, math.sqrt(typical[0] * typical[1]))
    sides = (side_now * math.sqrt(ratio), side_now / math.sqrt(ratio))
    return [step * max(round(length / step), 2, 8 // step) for length in sides]


def _download(text: str) -> list[str]:
    weights = load_yaml(text, "params.yaml")["model"]["pretrained"]
    if not weights:
        return []
    return [
        f"The first run downloads {weights} from {hub_host()}; --recipe convnet needs no network."
    ]
