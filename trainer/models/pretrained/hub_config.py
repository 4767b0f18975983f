"""What timm's and transformers' config files say about their weights. No Paddle.

Two networks can have tensors of the same names and shapes and yet compute different things, so
only what is known to match is accepted.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ..card import Architecture
from ..config import TRANSFORMERS, VIT_SIZES

CONFIG_FILE = "config.json"
PIXELS_FILE = "preprocessor_config.json"
TENSORS_FILE = "model.safetensors"

_RESNETS = {
    ("basic", 2, 2, 2, 2): "resnet18",
    ("basic", 3, 4, 6, 3): "resnet34",
    ("bottleneck", 3, 4, 6, 3): "resnet50",
    ("bottleneck", 3, 4, 23, 3): "resnet101",
}
_TIMM_VIT = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+|dinov2)")
# These show in the tensors' shapes, or are read below, or matter only in training.
_HARMLESS_ARGS = {"num_classes", "in_chans", "img_size", "global_pool", "drop_path_rate"}
_Config = dict[str, Any]


def read_config(path: Path) -> _Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: it does not hold a JSON object.") from None


def read_architecture(folder: Path, source: str) -> Architecture:
    """With only the arguments that the config sets. `source` names the weights in messages."""
    config = read_config(folder / CONFIG_FILE)
    try:
        if "architecture" in config:
            return _from_timm(config)
        architecture = _from_transformers(config)
        if not (folder / PIXELS_FILE).is_file():
            return architecture
        pixels = read_config(folder / PIXELS_FILE)
        if not pixels.get("do_normalize", True):
            return replace(architecture, mean=(0, 0, 0), std=(1, 1, 1))
        return replace(architecture, mean=_rgb(pixels["image_mean"]), std=_rgb(pixels["image_std"]))
    except NotImplementedError as error:
        raise UserError(
            f"model.pretrained: {source} has {error}, which Oarlock cannot build. It reads plain "
            "ResNet-18/34/50/101, ViT and DINOv2; docs/extending.md shows how to add a backbone."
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


def _require(config: _Config, **expected: Any) -> None:
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise NotImplementedError(f"{key} {config[key]!r}")


def _from_timm(config: _Config) -> Architecture:
    name, pixels = config["architecture"], config.get("pretrained_cfg", config)
    changes = config.get("model_args", {})
    if unknown := changes.keys() - _HARMLESS_ARGS:
        raise NotImplementedError(f"model_args {sorted(unknown)}")
    args: _Config = {}
    if match := _TIMM_VIT.fullmatch(name):
        name = f"{'dinov2' if match[3] == 'dinov2' else 'vit'}_{match[1]}"
        pool = (config | changes).get("global_pool")
        args = {"patch_size": int(match[2]), "pool": "mean" if pool == "avg" else "token"}
    if name not in (*TRANSFORMERS, *_RESNETS.values()):
        raise NotImplementedError(f"the architecture '{name}'")
    return Architecture(name, args, _rgb(pixels["mean"]), _rgb(pixels["std"]))


def _from_transformers(config: _Config) -> Architecture:
    kind = config["model_type"]
    if kind == "resnet":
        _require(
            config,
            hidden_act="relu",
            downsample_in_first_stage=False,
            downsample_in_bottleneck=False,
        )
        layout = (config["layer_type"], *config["depths"])
        if layout not in _RESNETS:
            raise NotImplementedError(f"the layers {layout}")
        return Architecture(_RESNETS[layout], {})
    if kind not in ("vit", "vit_mae", "dinov2"):
        raise NotImplementedError(f"the model_type '{kind}'")
    _require(config, hidden_act="gelu", use_swiglu_ffn=False)
    width, family = config["hidden_size"], kind.removesuffix("_mae")
    args = {
        "width": width,
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "patch_size": config["patch_size"],
        "mlp_ratio": config.get("mlp_ratio") or config["intermediate_size"] / width,
        "qkv_bias": config.get("qkv_bias", True),
        "norm_eps": config["layer_norm_eps"],
    }
    sizes = [size for size in VIT_SIZES if f"{family}_{size}" in TRANSFORMERS]
    nearest = min(sizes, key=lambda size: abs(VIT_SIZES[size][0] - width))
    return Architecture(f"{family}_{nearest}", args)
