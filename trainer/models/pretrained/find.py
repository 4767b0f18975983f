"""Finding a run's starting weights, on the hub or on disk. No Paddle."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.files import file_digest
from ...core.labels import LabelSpace
from ...core.params import parse_section
from ...core.plugins import is_plugin
from ..card import CARD_FILE, WEIGHTS_FILE, Architecture, read_card
from ..config import TRANSFORMERS, ModelParams
from ..tensors import Tensors, read_tensors
from . import hub, hub_config
from .key_conversion import convert_keys
from .pdparams import read_pdparams
from .positions import Grid, resize_positions

_POSITIONS = "embed.pos_embed"


@dataclass(frozen=True)
class PretrainedWeights:
    """What a run starts from."""

    architecture: Architecture
    origin: dict[str, Any] = field(default_factory=dict)  # name, revision and digest of the file
    backbone: Tensors | None = None  # under the backbone's own names
    head: Tensors | None = None  # of an earlier model folder
    head_space: LabelSpace = field(default_factory=LabelSpace)


def find_pretrained(params: ModelParams) -> PretrainedWeights:
    """Downloads the weights if they are on the hub and not yet in its cache."""
    if params.pretrained is None:
        return PretrainedWeights(_resolve(params, None))
    origin = {"pretrained": params.pretrained}
    if params.local_weights:
        path = Path(params.pretrained)
    else:
        path = hub.fetch(params.pretrained, params.revision)
        origin["revision"] = path.name
    file = _weights_file(path)
    earlier = file.name == WEIGHTS_FILE and (file.parent / CARD_FILE).is_file()
    start = _from_model_folder(params, file) if earlier else _from_file(params, file)
    return replace(start, origin=origin | {"sha256": file_digest(file)})


def _weights_file(path: Path) -> Path:
    if path.is_file() and path.suffix in (".safetensors", ".pdparams"):
        return path
    for name in (WEIGHTS_FILE, hub_config.TENSORS_FILE):
        if (path / name).is_file():
            return path / name
    fault = "holds no weights that Oarlock reads" if path.exists() else "does not exist"
    raise UserError(
        f"model.pretrained: {path} {fault}. Name a .safetensors or .pdparams file, a folder with "
        f"{hub_config.TENSORS_FILE}, or a copy of a model folder. PyTorch's .bin and .pth files "
        "are pickles, and are never read."
    )


def _from_model_folder(params: ModelParams, file: Path) -> PretrainedWeights:
    card, tensors = read_card(file.parent), read_tensors(file)
    architecture = _resolve(params, card.architecture)
    backbone = _under("backbone.", tensors)
    if architecture.type in TRANSFORMERS:
        old = _grid(architecture, [card.preprocessing.height, card.preprocessing.width])
        _fit_positions(backbone, old, _grid(architecture, params.image_size), antialias=False)
    return PretrainedWeights(architecture, {}, backbone, _under("head.", tensors), card.space)


def _from_file(params: ModelParams, file: Path) -> PretrainedWeights:
    pdparams = file.suffix == ".pdparams"
    tensors = read_pdparams(file) if pdparams else read_tensors(file)
    if is_plugin(params.type):  # only its author knows its names
        return PretrainedWeights(_resolve(params, None), {}, tensors)
    # A config speaks only for model.safetensors: other files may merely share its folder.
    described = (
        file.name == hub_config.TENSORS_FILE and (file.parent / hub_config.CONFIG_FILE).is_file()
    )
    own = hub_config.read_architecture(file.parent, str(params.pretrained)) if described else None
    architecture = _resolve(params, own)
    if not (described and hub_config.has_statistics(file.parent)) and not (
        params.mean and params.std
    ):
        print(
            f"{params.pretrained} does not say how its pixels were normalised. Using mean "
            f"{list(architecture.mean)} and std {list(architecture.std)}; "
            "model.mean and model.std set them."
        )
    backbone = convert_keys(tensors, from_torch=not pdparams)
    if architecture.type in TRANSFORMERS and _POSITIONS in backbone:
        side = math.isqrt(backbone[_POSITIONS].shape[1] - 1)
        new = _grid(architecture, params.image_size)
        _fit_positions(backbone, (side, side), new, antialias="pos_embed" in tensors)
    return PretrainedWeights(architecture, {}, backbone)


def _resolve(params: ModelParams, own: Architecture | None) -> Architecture:
    """The weights' own architecture, where they state one, with the user's params over it."""
    name = own.type if own and params.type == "auto" else params.type
    if name == "auto":
        raise UserError(
            f"model.type: auto needs a config.json beside {hub_config.TENSORS_FILE}, and "
            f"{params.pretrained} is not such a pair. Name the architecture, such as resnet50."
        )
    if is_plugin(name) and name != params.type:
        raise UserError(
            f"model.type: {params.pretrained} was trained with the backbone {name}. Weights do not "
            "choose code to run: if you trust it, write it in model.type, with its args."
        )
    if own and not is_plugin(name) and own.type != name:
        raise UserError(
            f"model.type is {name}, but {params.pretrained} is a {own.type}. "
            "Write that, or auto, which follows the weights."
        )
    args = (own.args if own and not is_plugin(name) else {}) | params.args
    part = parse_section({"model": {"type": name, "args": args}}, "model", ModelParams)
    base = own or Architecture(name, {})
    mean, std = tuple(params.mean or base.mean), tuple(params.std or base.std)
    architecture = Architecture(name, part.full_args, mean, std)
    if name in TRANSFORMERS:
        _check_patches(params.image_size, architecture.args["patch_size"])
    return architecture


def _check_patches(size: list[int], patch: int) -> None:
    if min(size) < patch:
        raise UserError(f"model.image_size: {size} is smaller than one patch of {patch} pixels.")
    if any(side % patch for side in size):
        print(
            f"model.image_size: {size} is not a whole number of {patch}-pixel patches, so the "
            f"model sees the top left {[side - side % patch for side in size]} of each image."
        )


def _grid(architecture: Architecture, size: list[int]) -> Grid:
    patch = architecture.args["patch_size"]
    return size[0] // patch, size[1] // patch


def _fit_positions(backbone: Tensors, old: Grid, new: Grid, antialias: bool) -> None:
    """A table that is not of the grid `old` stays as it is, for the strict load to report."""
    table = backbone.get(_POSITIONS)
    if table is not None and table.ndim == 3 and table.shape[1] == 1 + old[0] * old[1]:
        backbone[_POSITIONS] = resize_positions(table, old, new, antialias)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
