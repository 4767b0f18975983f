"""The params of a new project: its data section, and a recipe that fits the data and the time."""

import math
import shutil
from dataclasses import dataclass
from importlib.metadata import distributions
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2

from ...core.errors import UserError
from ...core.process import core_count
from ...core.yaml12 import read_yaml
from ...evaluation.config import EvaluateParams
from ...inference.ood import images_needed_to_reject
from ...models.hub import hub_host, is_available, is_cached
from ..project import recipes
from .guess import Guess, guess_data
from .roles import Hints

_FEW_ROWS, _MANY_ROWS = 1_000, 50_000
_TRAIN_FRACTION = 0.7
_LEAST_UPDATES = 600  # to train from scratch
_HEAD_UPDATES = 400
_HEAD_EPOCHS = (5, 60)
_MOST_QUERIES = 100  # one for each output; more would take longer to learn than the features
_MOST_FEATURE_BYTES = 4e9  # train holds them in memory
_PERSON_WIDTH = 112
_LEAST_PACK_SIDE = 96  # for the pictures in a report or a review
_MOST_RAW_BYTES = 1e9
_MOST_SHRUNK_BYTES = 1e8  # shrinking has changed the pixels already, and hides JPEG's loss

PATCH = 14  # DINOv2's, in pixels
_BLOCKS = 12
_GPU_GFLOPS = 3_000  # in float32; assumed, for a modest GPU
# Of one core, by OpenCV's number for its instruction set: AVX-512, AVX2, and any other. The first
# is fitted to whole runs on an AMD EPYC. Timing the machine would make the params follow its load.
_CORE_GFLOPS, _PLAIN_CORE_GFLOPS = {13: 97, 11: 72}, 40
_SECONDS_TO_START = 25  # DVC, four stages, and loading the weights twice
_SECONDS_AN_IMAGE = 0.004  # on one core: packing, the head's epochs, scoring
_SECONDS_A_MEGAPIXEL = 0.005


@dataclass(frozen=True)
class Backbone:
    pretrained: str
    width: int
    megabytes: int

    def gflop(self, size: list[int]) -> float:
        """For one image of this height and width."""
        tokens = 1 + math.prod(size) // PATCH**2
        return _BLOCKS * tokens * (24 * self.width**2 + 4 * tokens * self.width) / 1e9


SMALL = Backbone("facebook/dinov2-small", 384, 88)
BASE = Backbone("facebook/dinov2-base", 768, 346)
# Backbones and the sides of their inputs, worst and cheapest first.
LADDER = (
    *((SMALL, side) for side in (56, 70, 84, 98, 112, 140, 168)),
    *((BASE, side) for side in (126, 168, 224)),
)


@dataclass(frozen=True)
class Machine:
    cores: int
    gflops: float  # that a transformer reaches, on all the cores or on the GPU
    gpu: bool = False


def this_machine() -> Machine:
    cores = core_count()
    if shutil.which("nvidia-smi") and any(distributions(name="paddlepaddle-gpu")):
        return Machine(cores, _GPU_GFLOPS, gpu=True)
    speeds = [gflops for kind, gflops in _CORE_GFLOPS.items() if cv2.checkHardwareSupport(kind)]
    return Machine(cores, max(speeds, default=_PLAIN_CORE_GFLOPS) * cores**0.85)


def plan_params(
    data: Path | None, recipe: str | None, hints: Hints, minutes: float
) -> tuple[dict[str, Any], list[str]]:
    """The values to lay over Oarlock's params.yaml, and lines that say what was chosen."""
    name, reason = "convnet", "from scratch, since HF_HUB_OFFLINE is set and no DINOv2 is cached"
    if recipe:
        name, reason = recipe, "as asked"
    elif data and any(is_available(backbone.pretrained) for backbone in (SMALL, BASE)):
        name, reason = "probe", "a linear head on frozen pretrained features"
    file = recipes.find_recipe(name)
    name, values = file.stem, recipes.recipe_values(file)
    if name == "distill":
        hint = "Start without it, run `dvc repro`, and then `oarlock recipe distill`."
        raise UserError("--recipe: distill needs a trained model to teach.", hint=hint)
    if data is None:
        return values, ["Data: the Fashion-MNIST sample.", *_pin_weights(values["model"])]
    guess = guess_data(data, hints)
    choices = _fit(name, values, guess, minutes)
    recipes_pack = read_yaml(file).get("data", {}).get("pack", {})
    is_chosen = recipes_pack.get("format") == "jpeg"  # a published recipe keeps its own
    pack = guess.params["pack"] | (recipes_pack if is_chosen else _pack(values, guess))
    values["data"] = guess.params | {"pack": pack}
    if (reject := EvaluateParams().reject) and guess.val_size < images_needed_to_reject(reject):
        values["evaluate"] = {"reject": None}
        choices.append("Val is too small to tell unusual photos by, so evaluate.reject is null.")
    (height, width), others = guess.typical_size, ", ".join(recipes.recipe_files())
    return values, [
        f"Data: {data} ({guess.rows:,} images of about {height} x {width}, height by width).",
        *(f"  {note}" for note in guess.notes),
        f"Recipe: {name}, {reason}. `oarlock recipe NAME` switches it: {others}.",
        "Image size: {} x {}.".format(*values["model"]["image_size"]),
        "Pack: {format}, with a short side of at most {size}.".format(**pack),
        *choices,
        *_pin_weights(values["model"]),
    ]


def _fit(recipe: str, values: dict[str, Any], guess: Guess, minutes: float) -> list[str]:
    """Fit `values` to the data, and say how. A published recipe keeps its own."""
    model, train, lines = values["model"], values["train"], []
    updates = math.ceil(_TRAIN_FRACTION * guess.rows / train["batch_size"])
    ratio, own_side = _aspect(guess.typical_size), math.sqrt(math.prod(guess.typical_size))
    if recipe == "convnet":
        model["image_size"] = recipes.shaped(ratio, min(64, own_side), 1)
        train["epochs"] = max(train["epochs"], min(50, _LEAST_UPDATES // updates))
    elif recipe == "finetune":
        roomy = guess.rows <= _FEW_ROWS or this_machine().gpu
        side = max(64, min(224 if roomy else 96, own_side))
        model["image_size"] = recipes.shaped(ratio, side, recipes.SIDE_STEPS[recipe])
    elif recipe == "probe_base":
        model["image_size"] = recipes.shaped(ratio, model["image_size"][0], PATCH)
    elif recipe == "probe":
        lines = _fit_backbone(model, guess, minutes)
    if model["freeze"] is True:
        train["epochs"] = head_epochs(updates)
    return lines


def head_epochs(updates: int) -> int:
    """For a head on frozen features, with so many updates in an epoch."""
    least, most = _HEAD_EPOCHS
    return max(least, min(most, round(_HEAD_UPDATES / updates)))


def _fit_backbone(model: dict[str, Any], guess: Guess, minutes: float) -> list[str]:
    """The highest rung of the ladder that the time allows."""
    machine, ratio = this_machine(), _aspect(guess.typical_size)
    rungs = [(one, recipes.shaped(ratio, side, PATCH)) for one, side in LADDER]
    if ratio > 1 and guess.has_attributes:  # a person's parts need pixels more than a larger model
        rungs = [rung for rung in rungs if rung[0] is SMALL or rung[1][1] >= _PERSON_WIDTH]
        model["features"] = "queries" if guess.outputs <= _MOST_QUERIES else "bands"
    rungs = [rung for rung in rungs if is_available(rung[0].pretrained)] or rungs
    decoding = math.prod(guess.typical_size) / 1e6 * _SECONDS_A_MEGAPIXEL / machine.cores
    fixed = _SECONDS_TO_START + guess.rows * (_SECONDS_AN_IMAGE + decoding)
    costs = [fixed + guess.rows * one.gflop(size) / machine.gflops for one, size in rungs]
    # Where reading the photos takes most of the time, the worst model would save little of it.
    allowed = max(60 * minutes, 1.25 * fixed)
    best = max((i for i, cost in enumerate(costs) if cost <= allowed), default=0)
    backbone, model["image_size"] = rungs[best]
    model["pretrained"] = backbone.pretrained
    # Each kind of features is so many times as wide as the last ones.
    widths = {"queries": math.prod(model["image_size"]) // PATCH**2 + 2, "bands": 18, "auto": 8}
    for wide, narrower in pairwise([*widths, "last"]):
        size_in_bytes = guess.rows * widths[wide] * backbone.width * 4
        if model["features"] == wide and size_in_bytes > _MOST_FEATURE_BYTES:
            model["features"] = narrower
    where = "a modest GPU" if machine.gpu else "this machine's CPU"
    lines = [
        f"Backbone: {backbone.pretrained} ({backbone.megabytes} MB), features {model['features']}.",
        f"Estimate: about {math.ceil(costs[best] / 60):,} min on {where}, and any download.",
    ]
    if costs[best] > 60 * minutes:
        lines.append(f"  That is over --minutes {minutes:g}: nothing is much quicker on this data.")
    if best + 1 < len(rungs):
        (better, (height, width)), more = rungs[best + 1], math.ceil(1.1 * costs[best + 1] / 60)
        lines.append(f"  --minutes {more} would allow {better.pretrained} at {height} x {width}.")
    return lines


def _aspect(typical: tuple[int, int]) -> float:
    """The input's height over its width. Ordinary photos come both upright and lying."""
    ratio = min(4, max(1 / 4, typical[0] / typical[1]))
    return 1 if 1 / 1.6 < ratio < 1.6 else ratio


def _pack(values: dict[str, Any], guess: Guess) -> dict[str, Any]:
    """No more pixels than the model reads."""
    crop = values["train"]["augment"]["resized_crop"] or 1
    size = max(_LEAST_PACK_SIDE, round(min(values["model"]["image_size"]) / math.sqrt(crop)))
    short = min(guess.typical_size)
    raw_bytes = 3 * guess.rows * math.prod(guess.typical_size) * min(1, size / short) ** 2
    large = raw_bytes > (_MOST_SHRUNK_BYTES if size < short else _MOST_RAW_BYTES)
    if short > 64 and (large or guess.rows > _MANY_ROWS):
        return {"size": size, "format": "jpeg", "quality": 95}
    return {"size": size}


def _pin_weights(model: dict[str, Any]) -> list[str]:
    lines, name = recipes.pin_revision(model), model["pretrained"]
    if name and not is_cached(name):
        lines.append(f"The first run downloads {name} from {hub_host()}.")
        lines.append("  --recipe convnet needs no network.")
    return lines
