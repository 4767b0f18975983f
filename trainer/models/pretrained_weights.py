"""Finding a run's starting weights, on the hub or on disk."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.files import file_digest
from ..core.labels import LabelSpace
from ..core.params import parse_section
from ..core.plugins import is_plugin
from .backbones.conversion import in_paddle_layout, without_head
from .backbones.family import BackboneConfig, built_in_families, family_of
from .config import ModelParams
from .hub import CONFIG_FILE, TENSORS_FILE, fetch, read_architecture, read_interpolation
from .model_folder import MODEL_FILE, WEIGHTS_FILE, Architecture, read_model_config, read_weights
from .preprocessing import Interpolation, Preprocessing
from .tensors import Tensors, read_pdparams, read_tensors


@dataclass(frozen=True)
class PretrainedWeights:
    """What a run starts from."""

    architecture: Architecture
    preprocessing: Preprocessing
    origin: dict[str, Any] = field(default_factory=dict)  # name, revision and digest of the file
    backbone: Tensors | None = None  # under the backbone's own names
    head: Tensors | None = None  # of an earlier model folder
    head_space: LabelSpace = field(default_factory=LabelSpace)


def find_pretrained(params: ModelParams) -> PretrainedWeights:
    """Downloads the weights if they are on the hub and not yet in its cache."""
    if (name := params.pretrained) is None:
        return PretrainedWeights(_resolve(params, None), _preprocessing(params))
    path = Path(name) if params.local_weights else fetch(name, params.revision)
    origin = {"pretrained": name} | ({} if params.local_weights else {"revision": path.name})
    file = _weights_file(path)
    earlier = file.name == WEIGHTS_FILE and (file.parent / MODEL_FILE).is_file()
    start = _from_model_folder(params, file) if earlier else _from_file(params, file)
    return replace(start, origin=origin | {"sha256": file_digest(file)})


def _weights_file(path: Path) -> Path:
    if path.is_file() and path.suffix in (".safetensors", ".pdparams"):
        return path
    for name in (WEIGHTS_FILE, TENSORS_FILE):
        if (path / name).is_file():
            return path / name
    fault = "holds no weights that Oarlock reads" if path.exists() else "does not exist"
    raise UserError(
        f"model.pretrained: {path} {fault}. Name a .safetensors or .pdparams file, a folder with "
        f"{TENSORS_FILE}, or a copy of a model folder. PyTorch's .bin and .pth files "
        "are pickles, and are never read."
    )


def _from_model_folder(params: ModelParams, file: Path) -> PretrainedWeights:
    config, tensors = read_model_config(file.parent), read_weights(file.parent)
    architecture = _resolve(params, config.architecture)
    backbone, head = (
        {name.removeprefix(part): one for name, one in tensors.items() if name.startswith(part)}
        for part in ("backbone.", "head.")
    )
    if resize := family_of(architecture.type).resize:
        old = (config.preprocessing.height, config.preprocessing.width)
        backbone = resize(backbone, _backbone_config(architecture, params), old)
    preprocessing = _preprocessing(params, config.preprocessing.interpolation)
    return PretrainedWeights(architecture, preprocessing, {}, backbone, head, config.space)


def _from_file(params: ModelParams, file: Path) -> PretrainedWeights:
    pdparams, stated = file.suffix == ".pdparams", None
    tensors = read_pdparams(file) if pdparams else read_tensors(file)
    # A config speaks only for model.safetensors: other files may merely share its folder.
    has_config = file.name == TENSORS_FILE and file.with_name(CONFIG_FILE).is_file()
    if has_config and _follows_weights(params.type):
        families = [family_of(params.type)] if is_plugin(params.type) else built_in_families()
        stated = read_architecture(file.parent, str(params.pretrained), families)
    elif not pdparams and _follows_weights(params.type):  # paddle.vision's all expect the defaults
        stated = Architecture(params.type, {}, mean=(), std=())
    architecture = _resolve(params, stated)
    convert = family_of(architecture.type).convert
    if convert or not is_plugin(params.type):  # otherwise it is a user's backbone's own state dict
        tensors = in_paddle_layout(tensors, from_torch=not pdparams)
        config = _backbone_config(architecture, params)
        tensors = convert(tensors, config) if convert else without_head(tensors)
    own = read_interpolation(file.parent) if has_config else "bilinear"
    return PretrainedWeights(architecture, _preprocessing(params, own), {}, tensors)


def _preprocessing(params: ModelParams, own: Interpolation = "bilinear") -> Preprocessing:
    """`own` is how the weights' training images were resized."""
    (height, width), method = params.image_size, params.interpolation or own
    plain = Preprocessing(height, width, params.center_crop)
    return replace(plain, letterbox=params.letterbox, interpolation=method)


def _follows_weights(kind: str) -> bool:
    """Whether weights may give this type its args. A user's backbone has to ask for that."""
    return not is_plugin(kind) or family_of(kind).read_config is not None


def _resolve(params: ModelParams, own: Architecture | None) -> Architecture:
    """The weights' own architecture, where they state one, with the user's params over it."""
    name = own.type if own and params.type == "auto" else params.type
    if name == "auto":
        raise UserError(
            f"model.type: auto needs a config.json beside {TENSORS_FILE}, and "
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
    args = (own.args if own and own.type == name and _follows_weights(name) else {}) | params.args
    part = parse_section({"model": {"type": name, "args": args}}, "model", ModelParams)
    base = own or Architecture(name, {})
    mean, std = tuple(params.mean or base.mean), tuple(params.std or base.std)
    if not (mean and std):
        raise UserError(
            f"{params.pretrained} does not say how its pixels were normalised.",
            key="model.mean",
            hint="Set model.mean and model.std as the weights were trained. ImageNet's are "
            f"{list(Architecture.mean)} and {list(Architecture.std)}; many ViTs have 0.5 for all.",
        )
    architecture = Architecture(name, part.full_args, mean, std)
    if not is_plugin(name) and (check_size := family_of(name).check_size):
        check_size(_backbone_config(architecture, params))
    return architecture


def _backbone_config(architecture: Architecture, params: ModelParams) -> BackboneConfig:
    height, width = params.image_size
    return BackboneConfig(architecture.type, architecture.args, (height, width))
