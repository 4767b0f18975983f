"""The models that `tune` may try, as params."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.files import value_digest
from ...core.params import parse_section
from ...ingest.config import DataParams
from ...models.config import WEIGHTS_FOLDER, ModelParams
from ..init.plan import LADDER, PATCH, head_epochs
from ..project.params_text import overlay
from ..project.recipes import find_recipe, pin_revision, recipe_values, shaped

Params = dict[str, Any]
RUNGS = {f"{one.pretrained} {side}": (one, side) for one, side in LADDER}
# These suit the user's machine or say what to measure, whatever the model.
_KEPT = ("seed", "device", "threads", "amp", "fast_paths", "cpu_dtype", "deterministic", "metrics")
_STUDENT_SIDES = range(32, 225, 16)
_MOST_ENLARGED = 1.25  # beyond the packed image, where a student gains more from a longer run
STUDENTS = {  # and the backbone's learning rate over the head's
    "timm/resnet18.a1_in1k": 0.8,
    "timm/mobilenetv3_small_100.lamb_in1k": 0.3,
    "timm/mobilenetv3_large_100.ra_in1k": 0.3,
}


@dataclass(frozen=True)
class Candidate:
    kind: str  # start, probe, finetune or student
    title: str
    values: Params  # to lay over the user's params
    parent: "Candidate | None" = None  # whose model it starts from, or is taught by
    weights: dict[str, str] = field(default_factory=dict)  # a folder, and whose release it holds
    ms: float | None = None  # its latency, where that is known before it is trained

    def changed(self, **sections: Params) -> "Candidate":
        return replace(self, values=overlay(self.values, sections))

    def name(self, search: str) -> str:
        """Of its experiment, in the search of this digest."""
        return f"tune-{self.kind}-{value_digest([search, self.values])[:6]}"


@dataclass(frozen=True)
class Space:
    params: Params  # the user's
    images: int  # in train

    def probe(self, rung: str, features: str, crop: float | None, decay: float | None) -> Candidate:
        """`decay` is the weight decay times the number of images; None leaves it to `auto`."""
        backbone, side = RUNGS[rung]
        values = self._recipe("probe", backbone.pretrained, self.size(side, PATCH))
        model, train = values["model"], values["train"]
        model |= {"features": features, "center_crop": None if model["letterbox"] else crop}
        train["epochs"] = head_epochs(math.ceil(self.images / train["batch_size"]))
        title = f"{_title(model)}, features {features}" + (", cropped" if crop else "")
        if decay:
            train["optimizer"]["args"]["weight_decay"] = float(f"{decay / self.images:.3g}")
            title += f", decay {decay:g}"
        return Candidate("probe", title, values)

    def finetune(self, probe: Candidate, name: str, lr: float, frozen: int) -> Candidate:
        """From the model of the experiment `name`, with its fitted head (Kumar et al. 2022)."""
        folder, model = f"{WEIGHTS_FOLDER}/{name}", self._model_of(probe)
        values = self._recipe("finetune", folder, model.image_size)
        features = "layers" if model.features == "auto" else model.features
        values["model"] |= {"features": features, "center_crop": model.center_crop}
        optimizer = {"backbone_lr_scale": 1.0, "layer_decay": 0.9}
        train = {"lr": lr, "optimizer": optimizer, "loss": {"label": {"smoothing": 0.0}}}
        values = overlay(values, {"model": {"freeze": frozen}, "train": train})
        title = f"{_title(model.model_dump())}, fine-tuned from block {frozen + 1} at lr {lr:g}"
        return Candidate("finetune", title, values, probe, {folder: name})

    def student(
        self, teacher: Candidate, name: str, backbone: str, size: list[int], speed: float = 1
    ) -> Candidate:
        """Taught by the model of the experiment `name`, at `speed` times the usual rate."""
        folder, values = f"{WEIGHTS_FOLDER}/{name}", self._recipe("distill", backbone, size)
        train = values["train"]
        train["lr"] *= speed
        train["optimizer"]["backbone_lr_scale"] = STUDENTS[backbone]
        train["distill"]["teacher"] = folder
        if not self.params["data"].get("attributes"):  # a small crop could leave one out
            train["augment"]["resized_crop"] = 0.4
        title = f"{_title(values['model'])}, distilled at lr {train['lr']:g}"
        return Candidate("student", title, values, teacher, {folder: name})

    def student_sizes(self) -> list[list[int]]:
        most = _MOST_ENLARGED * parse_section(self.params, "data", DataParams).pack.size
        sizes = [self.size(side, _STUDENT_SIDES.step) for side in _STUDENT_SIDES]
        return [size for size in sizes if min(size) <= most] or sizes[:1]

    def is_hub_probe(self, candidate: Candidate) -> bool:
        """Whether it is a head on one of the backbones that the settings of `finetune` suit."""
        model = self._model_of(candidate)
        return model.freeze is True and any(one.pretrained == model.pretrained for one, _ in LADDER)

    def can_finetune(self, candidate: Candidate) -> bool:
        """Fine-tuning's low rates need the probe's fitted head, and it cannot take queries."""
        return self.is_hub_probe(candidate) and self._model_of(candidate).features != "queries"

    def _model_of(self, candidate: Candidate) -> ModelParams:
        return parse_section(overlay(self.params, candidate.values), "model", ModelParams)

    def size(self, side: int, step: int) -> list[int]:
        """In the shape of the user's input, which follows the photos."""
        height, width = self.params["model"].get("image_size", (1, 1))
        return shaped(height / width, side, step)

    def _recipe(self, name: str, pretrained: str, size: list[int]) -> Params:
        values, own = recipe_values(find_recipe(name)), self.params
        model, train = values["model"], values["train"]
        model |= {"pretrained": pretrained, "image_size": size}
        model["letterbox"] = own["model"].get("letterbox", False)
        if own["model"].get("pretrained") == pretrained:
            model["revision"] = own["model"].get("revision")
        pin_revision(model)
        train |= {key: own["train"][key] for key in _KEPT if key in own["train"]}
        return values


def _title(model: Params) -> str:
    return "{} at {} x {}".format(model["pretrained"].split("/")[1], *model["image_size"])
