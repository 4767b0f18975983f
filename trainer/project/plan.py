"""The params.yaml of a new project: its data section, and a recipe that fits the data and time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.yaml12 import read_yaml
from ..ingest.guess import Guess, Hints, guess_data
from ..models.pretrained.hub import hub_host
from . import budget
from .params_text import with_values
from .recipes import SIDE_STEPS, recipe_files, recipe_name, recipe_values, shaped
from .template import OWN_FOLDERS

_FEW_ROWS = 1_000
_TRAIN_SHARE = 0.7
_LEAST_UPDATES = 600  # to train from scratch
_HEAD_UPDATES = 400
_HEAD_EPOCHS = (5, 60)
_DEPTHS = 8  # features by depth are so many times as wide as the last ones
_MOST_FEATURE_BYTES = 4e9  # train holds them in memory
_LEAST_PACK_SIDE = 96  # for the pictures in a report or a review
_MOST_RAW_BYTES = 1e9
_MOST_SHRUNK_BYTES = 1e8  # shrinking has changed the pixels already, and hides JPEG's loss


@dataclass(frozen=True)
class Plan:
    text: str
    lines: list[str]  # what was chosen, for the user
    data_inside: Path | None = None  # the data's folder, where it lies in the project


def plan_params(
    project: Path, data: Path | None, recipe: str | None, hints: Hints, minutes: float
) -> Plan:
    files = recipe_files()
    recipe, template = recipe and recipe_name(recipe, files), files["convnet"].read_text("utf-8")
    if recipe == "distill":
        raise UserError(
            "--recipe: distill needs a trained model to teach. Start without it, run `dvc repro`, "
            "and then `oarlock recipe distill`."
        )
    if data is None:
        values = recipe_values(files[recipe or "convnet"])
        text = with_values(template, values) if recipe else template
        return Plan(text, ["Data: the Fashion-MNIST sample.", *_download(values["model"])])
    data = _checked(data, project)
    guess = guess_data(data, hints)
    name, reason = (recipe, "as asked") if recipe else _default_recipe()
    values = recipe_values(files[name])
    choices = _fit(name, values, guess, minutes)
    inside = data.relative_to(project) if data.is_relative_to(project) else None
    pack = _pack(read_yaml(files[name])["data"]["pack"], values, guess)
    values["data"] = guess.params | {"path": (inside or data).as_posix(), "pack": pack}
    lines = [
        "Data: {} ({:,} images of about {} x {}, height by width).".format(
            inside or data, guess.rows, *guess.typical_size
        ),
        *(f"  {note}" for note in guess.notes),
        f"Recipe: {name}, {reason}. `oarlock recipe NAME` switches it: {', '.join(files)}.",
        "Image size: {} x {}.".format(*values["model"]["image_size"]),
        "Pack: {format}, with a short side of at most {size}.".format(**pack),
        *choices,
        *_download(values["model"]),
    ]
    return Plan(with_values(template, values), lines, inside)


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


def _default_recipe() -> tuple[str, str]:
    if any(budget.is_available(backbone.pretrained) for backbone, _ in budget.LADDER):
        return "probe", "a linear head on frozen pretrained features"
    return "convnet", "from scratch, since HF_HUB_OFFLINE is set and no DINOv2 is cached"


def _fit(recipe: str, values: dict[str, Any], guess: Guess, minutes: float) -> list[str]:
    """Fit `values` to the data, and say how. A published recipe keeps its own."""
    model, train, lines = values["model"], values["train"], []
    updates = math.ceil(_TRAIN_SHARE * guess.rows / train["batch_size"])
    ratio, own_side = _aspect(guess.typical_size), math.sqrt(math.prod(guess.typical_size))
    if recipe == "convnet":
        model["image_size"] = shaped(ratio, min(64, own_side), 1)
        train["epochs"] = max(train["epochs"], min(50, _LEAST_UPDATES // updates))
    elif recipe == "finetune":
        roomy = guess.rows <= _FEW_ROWS or budget.this_machine().gpu
        side = max(64, min(224 if roomy else 96, own_side))
        model["image_size"] = shaped(ratio, side, SIDE_STEPS[recipe])
    elif recipe == "probe_base":
        model["image_size"] = shaped(ratio, model["image_size"][0], budget.PATCH)
    elif recipe == "probe":
        lines = _fit_backbone(model, guess, minutes)
    if model["freeze"] is True:
        least, most = _HEAD_EPOCHS
        train["epochs"] = max(least, min(most, round(_HEAD_UPDATES / updates)))
    return lines


def _fit_backbone(model: dict[str, Any], guess: Guess, minutes: float) -> list[str]:
    """The highest rung of the ladder that the time allows."""
    machine, ratio = budget.this_machine(), _aspect(guess.typical_size)
    rungs = [(one, shaped(ratio, side, budget.PATCH)) for one, side in budget.LADDER]
    rungs = [rung for rung in rungs if budget.is_available(rung[0].pretrained)] or rungs
    fixed = machine.seconds_to_prepare(guess.rows, guess.typical_size)
    costs = [fixed + guess.rows * one.gflop(size) / machine.gflops for one, size in rungs]
    # Where reading the photos takes most of the time, the worst model would save little of it.
    allowed = max(60 * minutes, 1.25 * fixed)
    best = max((i for i, cost in enumerate(costs) if cost <= allowed), default=0)
    backbone, model["image_size"] = rungs[best]
    model["pretrained"] = backbone.pretrained
    if guess.rows * _DEPTHS * backbone.width * 4 > _MOST_FEATURE_BYTES:
        model["features"] = "last"
    lines = [
        f"Backbone: {backbone.pretrained} ({backbone.megabytes} MB), features {model['features']}.",
        f"Estimate: about {budget.duration(costs[best])} on {machine}, and any download.",
    ]
    if costs[best] > 60 * minutes:
        lines.append(f"  That is over --minutes {minutes:g}: nothing is much quicker on this data.")
    if best + 1 < len(rungs):
        better, size = rungs[best + 1]
        lines.append(
            f"  --minutes {math.ceil(1.1 * costs[best + 1] / 60)} would allow {better.pretrained} "
            f"at {size[0]} x {size[1]}."
        )
    return lines


def _aspect(typical: tuple[int, int]) -> float:
    """The input's height over its width. Ordinary photos come both upright and lying."""
    ratio = min(4, max(1 / 4, typical[0] / typical[1]))
    return 1 if 1 / 1.6 < ratio < 1.6 else ratio


def _pack(pack: dict[str, Any], values: dict[str, Any], guess: Guess) -> dict[str, Any]:
    """No more pixels than the model reads. A recipe that asks for JPEG has chosen for itself."""
    if pack["format"] != "raw":
        return pack
    crop = values["train"]["augment"]["resized_crop"] or 1
    size = max(_LEAST_PACK_SIDE, round(min(values["model"]["image_size"]) / math.sqrt(crop)))
    short = min(guess.typical_size)
    raw_bytes = 3 * guess.rows * math.prod(guess.typical_size) * min(1, size / short) ** 2
    large = raw_bytes > (_MOST_SHRUNK_BYTES if size < short else _MOST_RAW_BYTES) and short > 64
    if large or guess.params["pack"]["format"] == "jpeg":
        return {"size": size, "format": "jpeg", "quality": 95}
    return pack | {"size": size}


def _download(model: dict[str, Any]) -> list[str]:
    weights = model["pretrained"]
    if not weights or budget.is_cached(weights):
        return []
    return [
        f"The first run downloads {weights} from {hub_host()}; --recipe convnet needs no network."
    ]
