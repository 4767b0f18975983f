"""What timm's and transformers' config files say about their weights. No Paddle."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ..backbones.family import Family, HubConfig
from ..card import Architecture

CONFIG_FILE = "config.json"
PIXELS_FILE = "preprocessor_config.json"
TENSORS_FILE = "model.safetensors"


def read_config(path: Path) -> HubConfig:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: it does not hold a JSON object.") from None


def read_architecture(folder: Path, source: str, families: Sequence[Family]) -> Architecture:
    """With only what the configs state: mean and std may be empty. `source` is for messages."""
    config = read_config(folder / CONFIG_FILE)
    key = "architecture" if "architecture" in config else "model_type"
    if key == "architecture":  # timm's, which transformers may have wrapped under a type of its own
        config["model_type"] = None
    try:
        for family in families:
            if family.read_config and (found := family.read_config(config)):
                return Architecture(*found, *_statistics(config, folder))
        raise NotImplementedError(f"the {key} '{config[key]}'")
    except NotImplementedError as error:
        known = ", ".join(family.name for family in families if family.read_config)
        raise UserError(
            f"{source} has {error}, which Oarlock cannot build. It reads {known}.",
            key="model.pretrained",
            hint="docs/models.md lists their variants, and docs/extending.md shows how to add one.",
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"the config of {source} is damaged, or is neither timm's nor transformers'"
        raise UserError(f"{message} ({error!r}).", key="model.pretrained") from None


def _statistics(config: HubConfig, folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if "architecture" in config:
        pixels = config.get("pretrained_cfg") or config
        return _rgb(pixels["mean"]), _rgb(pixels["std"])
    if not (folder / PIXELS_FILE).is_file():
        return (), ()
    pixels = read_config(folder / PIXELS_FILE)
    if not pixels.get("do_normalize", True):
        return _rgb(0), _rgb(1)
    return _rgb(pixels["image_mean"]), _rgb(pixels["image_std"])


def _rgb(value: Any) -> tuple[float, ...]:
    red, green, blue = value if isinstance(value, list) else [value] * 3
    return float(red), float(green), float(blue)
