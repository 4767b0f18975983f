"""export.json, and what a model folder and an export have in common. No Paddle.

Version 2 adds `input.any_size`, `input.steps`, `output` and `int8`. Version 3 adds export.sha256,
the output `features`, a float input, and `input.view.interpolation`.
"""

import filecmp
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasPath, BaseModel, ConfigDict, Field, PositiveInt

from ..core.console import printable
from ..core.errors import UserError
from ..core.files import read_versioned
from ..core.labels import LabelSpace
from ..core.paths import RELEASE
from ..models.model_folder import (
    MODEL_FILE,
    WEIGHTS_FILE,
    ModelConfig,
    read_model_config,
    verify_checksums,
)
from ..models.preprocessing import Interpolation, Preprocessing
from .decisions import Decisions, damaged, validated

VERSION = 3
EXPORT_FILE = "export.json"
INPUT, PROBABILITIES, DISTANCE, FEATURES = "images", "probabilities", "distance", "features"
ONNX_FILE, OPSET = "model.onnx", 17
_FILES = {
    "onnx": [[ONNX_FILE]],
    "paddle": [
        ["inference.json", "inference.pdiparams"],
        ["inference.pdiparams", "inference.pdmodel"],  # from Paddle 2
    ],
}
GRAPH_FILES = sorted({name for kinds in _FILES.values() for files in kinds for name in files})


@dataclass(frozen=True)
class Manifest:
    """All that it takes to use a model, but for its weights."""

    space: LabelSpace
    preprocessing: Preprocessing
    pack: Mapping[str, Any]
    decisions: Decisions
    format: str | None = None  # onnx or paddle; None for a model folder
    files: tuple[str, ...] = ()
    any_size: bool = False
    int8: bool = False
    float_input: bool = False  # float32 NCHW in 0..1, in place of uint8 NHWC
    feature_width: int | None = None  # of an export that gives features

    @staticmethod
    def of(config: ModelConfig) -> "Manifest":
        return Manifest(config.space, config.preprocessing, config.pack, Decisions.of(config))

    @property
    def rejects(self) -> bool:
        return self.decisions.triage.reject is not None

    @property
    def input_shape(self) -> list[int | None]:
        """Of an export's graph, with None for a side that is free."""
        transform = self.preprocessing
        if self.float_input:
            return [None, 3, transform.height, transform.width]
        return [None, *((None, None) if self.any_size else (transform.height, transform.width)), 3]

    @property
    def graph_outputs(self) -> list[str]:
        """Of an export's graph, in order."""
        given = {PROBABILITIES: True, DISTANCE: self.rejects, FEATURES: self.feature_width}
        return [name for name in given if given[name]]

    @property
    def outputs(self) -> list[str]:
        return [*self.space.classes, *self.space.attribute_names]


class _Keys(BaseModel):
    """Part of export.json. It may have other keys: those for callers, and a user's own."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class _Transform(_Keys):
    height: PositiveInt
    width: PositiveInt
    center_crop: Annotated[float, Field(gt=0, le=1)] | None
    letterbox: bool = False
    interpolation: Interpolation = "bilinear"


class _Pack(_Keys, extra="allow"):
    size: PositiveInt
    format: Literal["raw", "jpeg"]
    quality: Annotated[int, Field(ge=1, le=100)]
    pixel_range: (
        Annotated[list[float], Field(min_length=2, max_length=2)] | Literal["auto", "image"]
    ) = "auto"
    bands: list[PositiveInt] | None = None
    margin: Annotated[float, Field(ge=0)] = 0  # around a box, as a fraction of its size


def _input(key: str, default: Any = ...) -> Any:
    return Field(default, validation_alias=AliasPath("input", key))


class _Export(_Keys):
    labels: LabelSpace
    view: _Transform = _input("view")
    pack: _Pack = _input("pack")
    format: Literal["onnx", "paddle"]
    files: tuple[str, ...]
    any_size: bool = _input("any_size", False)
    int8: bool = False
    dtype: Literal["uint8", "float32"] = _input("dtype", "uint8")
    feature_width: PositiveInt | None = None


def is_export(folder: Path) -> bool:
    """An export that was written into a model folder leaves it a model folder."""
    return (folder / EXPORT_FILE).is_file() and not (folder / MODEL_FILE).is_file()


def release_of(folder: Path) -> Path:
    """For train's own folder, the release beside it, which adds the thresholds that were scored."""
    if is_export(folder.parent) and folder.is_file():
        raise UserError(f"{folder} is one file of an export. Name its folder, {folder.parent}.")
    if is_export(folder) or read_model_config(folder).decisions is not None:
        return folder
    release = folder.parent / RELEASE.name
    weights = folder / WEIGHTS_FILE, release / WEIGHTS_FILE
    if release != folder and all(map(Path.is_file, weights)) and filecmp.cmp(*weights, False):
        return release
    note = f"{folder} has not been evaluated, so it uses default thresholds and no temperature."
    print(printable(note), file=sys.stderr)
    return folder


def read_export(folder: Path) -> Manifest:
    """It checks every file of the export."""
    file = folder / EXPORT_FILE
    about = read_versioned(file, "model export", VERSION)
    verify_checksums(file, required=int(about["format_version"]) >= 3)
    stored = validated(_Export, about, str(file))
    manifest = Manifest(
        stored.labels,
        Preprocessing(**stored.view.model_dump()),
        stored.pack.model_dump(exclude_unset=True),
        Decisions.from_json(stored.labels, about.get("decisions"), str(file)),
        float_input=stored.dtype == "float32",
        **stored.model_dump(exclude={"labels", "view", "pack", "dtype"}),
    )
    if sorted(stored.files) not in _FILES[stored.format]:
        raise damaged(str(file), "files", f"they are not those of the format {stored.format}")
    # Other callers go by these two, and Oarlock by the keys that they repeat.
    if about.get("outputs") != manifest.outputs:
        raise damaged(str(file), "outputs", "they are not the names under labels")
    if about["input"].get("shape") != manifest.input_shape:
        raise damaged(str(file), "input.shape", "it does not fit input.view and input.any_size")
    for name in stored.files:
        if not (folder / name).is_file():
            raise UserError(f"The export {folder} lacks {name}. Copy the whole folder again.")
    return manifest
