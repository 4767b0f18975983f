"""Finding a run's starting weights, on the hub or on disk. No Paddle."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer.core.errors import UserError
from trainer.core.files import file_digest
from trainer.core.labels import LabelSpace
from trainer.models.card import CARD_FILE, WEIGHTS_FILE, Architecture, read_card
from trainer.models.config import WEIGHTS_FOLDER, ModelParams
from trainer.models.tensors import Tensors, read_tensors


@dataclass(frozen=True)
class Start:
    """What a run starts from."""

    architecture: Architecture
    origin: dict[str, Any] = field(default_factory=dict)  # name, revision and digest of the file
    backbone: Tensors | None = None  # under the backbone's own names
    head: Tensors | None = None  # of an earlier model folder
    head_space: LabelSpace = field(default_factory=LabelSpace)


def find_start(params: ModelParams) -> Start:
    architecture = Architecture(params.type, params.full_args)
    if params.pretrained is None:
        return Start(architecture)
    folder = Path(params.pretrained) if params.local_weights else _download(params.pretrained)
    origin = {"pretrained": params.pretrained}
    if (folder / CARD_FILE).is_file():
        card, tensors = read_card(folder), read_tensors(folder / WEIGHTS_FILE)
        return Start(
            replace(card.architecture, type=params.type, args=card.architecture.args | params.args),
            origin | {"sha256": file_digest(folder / WEIGHTS_FILE)},
            _under("backbone.", tensors),
            _under("head.", tensors),
            card.space,
        )
    file = folder if folder.is_file() else folder / "model.safetensors"
    backbone = _from_timm(read_tensors(file))
    if (folder / "config.json").is_file():
        config = json.loads((folder / "config.json").read_bytes()).get("pretrained_cfg", {})
        architecture = replace(
            architecture, **{key: tuple(config[key]) for key in ("mean", "std") if key in config}
        )
    return Start(architecture, origin | {"sha256": file_digest(file)}, backbone)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _from_timm(tensors: Tensors) -> Tensors:
    return {
        name.replace("running_mean", "_mean").replace("running_var", "_variance"): tensor
        for name, tensor in tensors.items()
        if not name.startswith("fc.") and not name.endswith("num_batches_tracked")
    }


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in ("config.json", "model.safetensors"):
        path = try_to_load_from_cache(name, file)
        if not isinstance(path, str):
            print(f"Downloading {file} of {name} from huggingface.co", flush=True)
            try:
                path = hf_hub_download(name, file)
            except Exception as error:
                raise UserError(
                    f"model.pretrained: cannot download {file} of {name} "
                    f"({type(error).__name__}). Check the name; to work offline, put the model's "
                    f"files in a folder under {WEIGHTS_FOLDER}/ and name that."
                ) from None
    return Path(path).parent
