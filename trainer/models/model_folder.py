"""The files of a model folder, and model.json, which describes the model. No Paddle.

Version 2 adds `features`, `standardized` and `view.letterbox`. Version 3 adds model.sha256,
`features: bands` or `queries`, and `view.interpolation`.
Checksums are in the format of `sha256sum`, beside the manifest; an export's are in export.sha256.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from ..core.code import text_digest
from ..core.errors import UserError
from ..core.files import file_digest, files_under, read_versioned, write_json, write_text
from ..core.labels import LabelSpace
from .preprocessing import Preprocessing
from .tensors import Tensors, read_tensors

VERSION = 3
MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PARAMS_FILE = "params.yaml"
TRAINED_ON_FILE = "trained_on.npy"  # sorted `Pack.image_digests`; older folders lack it
_LINE = re.compile(rb"([0-9a-f]{64}) [ *]([\w.-]+)")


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
    features: Literal["last", "layers", "bands", "queries"] = "last"  # what the head reads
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


def write_checksums(manifest: Path, names: Iterable[str]) -> None:
    """Of `manifest` and the named files beside it. Call it once they are all written."""
    files = [manifest.with_name(name) for name in sorted({manifest.name, *names})]
    lines = (f"{_digest(file)}  {file.name}\n" for file in files)
    write_text(manifest.with_suffix(".sha256"), "".join(lines))


def verify_checksums(manifest: Path, *, required: bool, only: str | None = None) -> None:
    """Refuse a folder in which a listed file, or the one named `only`, is changed or missing.

    `required` is false for the format versions that had no checksums.
    """
    listing, again = manifest.with_suffix(".sha256"), "Copy the whole folder again."
    if not listing.is_file():
        if required:
            raise UserError(f"{manifest.parent} lacks {listing.name}.", hint=again)
        return
    lines = [_LINE.fullmatch(line) for line in listing.read_bytes().splitlines() if line]
    if not lines or None in lines:
        raise UserError(f"{listing} is damaged.", hint=again)
    for line in filter(None, lines):
        file = manifest.with_name(line[2].decode())
        if only not in (None, file.name):
            continue
        if not file.is_file():
            raise UserError(f"{manifest.parent} lacks {file.name}.", hint=again)
        if _digest(file) != line[1].decode():
            raise UserError(
                f"{file} is damaged: it does not match its checksum.",
                hint=f"{again} If you edited it on purpose, delete its line in {listing.name}.",
            )


def _digest(file: Path) -> str:
    # git's autocrlf may change the line endings of a text file, which is no damage.
    is_text = file.suffix in (".json", ".yaml")
    return text_digest(file.read_bytes()) if is_text else file_digest(file)
