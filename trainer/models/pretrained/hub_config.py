"""What timm's and transformers' config files say about their weights. No Paddle."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ..backbones.families.spec import Args, Config, Family
from ..card import Architecture

CONFIG_FILE = "config.json"
PIXELS_FILE = "preprocessor_config.json"
TENSORS_FILE = "model.safetensors"


def read_config(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: it does not hold a JSON object.") from None


def read_architecture(folder: Path, source: str, families: Sequence[Family]) -> Architecture:
    """With only the arguments that the config sets. `source` names the weights in messages."""
    config = read_config(folder / CONFIG_FILE)
    try:
        return _with_statistics(Architecture(*_type_and_args(config, families)), config, folder)
    except NotImplementedError as error:
        # Those without a reader of their own have no hub weights.
        known = [family.name for family in families if family.read_config is not Family.read_config]
        raise UserError(
            f"model.pretrained: {source} has {error}, which Oarlock cannot build. It reads "
            f"{', '.join(known)}. docs/models.md lists their variants, and docs/extending.md "
            "shows how to add a backbone."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"model.pretrained: the config of {source} is neither timm's nor transformers', "
            f"or is damaged ({error!r})."
        ) from None


def has_statistics(folder: Path) -> bool:
    """Whether the folder's files give the pixels' mean and std."""
    return (folder / PIXELS_FILE).is_file() or "architecture" in read_config(folder / CONFIG_FILE)


def _rgb(value: Any) -> tuple[float, ...]:
    red, green, blue = value if isinstance(value, list) else [value] * 3
    return float(red), float(green), float(blue)


def _type_and_args(config: Config, families: Sequence[Family]) -> tuple[str, Args]:
    key = "architecture" if "architecture" in config else "model_type"
    if key == "architecture":  # timm's, which transformers may have wrapped under a type of its own
        config = config | {"model_type": None}
    for family in families:
        if found := family.read_config(config):
            return found
    raise NotImplementedError(f"the {key} '{config[key]}'")


def _with_statistics(architecture: Architecture, config: Config, folder: Path) -> Architecture:
    if "architecture" in config:
        pixels = config.get("pretrained_cfg", config)
        return replace(architecture, mean=_rgb(pixels["mean"]), std=_rgb(pixels["std"]))
    if not (folder / PIXELS_FILE).is_file():
        return architecture
    pixels = read_config(folder / PIXELS_FILE)
    if not pixels.get("do_normalize", True):
        return replace(architecture, mean=(0, 0, 0), std=(1, 1, 1))
    return replace(architecture, mean=_rgb(pixels["image_mean"]), std=_rgb(pixels["image_std"]))
