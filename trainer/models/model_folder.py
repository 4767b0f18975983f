"""The files of a model folder, and model.json, which describes the model. No Paddle.

Version 2 adds `features`, `standardized` and `view.letterbox`. Version 3 adds model.sha256.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from ..core.errors import UserError
from ..core.files import files_under, read_versioned, write_json
from ..core.labels import LabelSpace
from .checksums import verify_checksums, write_checksums
from .preprocessing import Preprocessing
from .tensors import Tensors, read_tensors

VERSION = 3
MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PARAMS_FILE = "params.yaml"
TRAINED_ON_FILE = "trained_on.npy"  # sorted `Pack.image_digests`; older folders lack it


@dataclass(frozen=True)
class Architecture:
    """A backbone with every argument resolved, and the pixel statistics that it expects."""

    type: str
    args: dict[str, Any]
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of RGB scaled to 0..1
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ModelConfig:
    """What model.json holds. An alias is a field's key in the file."""

    architecture: Architecture
    space: Annotated[LabelSpace, Field(alias="labels")]
    preprocessing: Annotated[Preprocessing, Field(alias="view")]
    pack: dict[str, Any]  # how prepare shrank and stored the images
    origin: dict[str, Any] = field(default_factory=dict)  # of the starting weights
    frozen: bool = False  # whether the whole backbone kept its starting weights
    decisions: dict[str, Any] | None = None  # evaluate adds these, in artifacts/release
    features: Literal["last", "layers"] = "last"  # what `Network.features` gives
    standardized: bool = False  # whether the weights hold a mean and a scale for each feature


_SCHEMA = TypeAdapter(ModelConfig)


def write_model_config(folder: Path, config: ModelConfig) -> None:
    """Write model.json, and the checksums of all the folder's files. Call it last."""
    about = _SCHEMA.dump_python(config, by_alias=True)
    write_json(folder / MODEL_FILE, {"format_version": VERSION, **about})
    files = (file for file in files_under(folder) if file.parent == folder)
    write_checksums(folder / MODEL_FILE, (file.name for file in files if file.suffix != ".sha256"))


def read_model_config(folder: Path) -> ModelConfig:
    about = _verified(folder, only=MODEL_FILE)
    try:
        return _SCHEMA.validate_json(json.dumps(about), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UserError(f"{folder / MODEL_FILE} is damaged at {key}: {first['msg']}.") from None


def read_weights(folder: Path) -> Tensors:
    """It checks every file of the folder first."""
    _verified(folder)
    return read_tensors(folder / WEIGHTS_FILE)


def read_trained_on(folder: Path) -> np.ndarray | None:
    """uint64: the digests of the images that a model has learnt from, if its folder says."""
    verify_checksums(folder / MODEL_FILE, required=False, only=TRAINED_ON_FILE)
    file = folder / TRAINED_ON_FILE
    try:
        return np.load(file) if file.is_file() else None
    except (ValueError, EOFError):
        raise UserError(f"{file} is damaged. Copy the model folder again.") from None


def _verified(folder: Path, only: str | None = None) -> dict[str, Any]:
    about = read_versioned(folder / MODEL_FILE, "model folder", VERSION)
    verify_checksums(folder / MODEL_FILE, required=int(about["format_version"]) >= 3, only=only)
    return about
