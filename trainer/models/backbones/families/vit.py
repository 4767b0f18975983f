"""The vision transformer (Dosovitskiy et al. 2021), which with layer scale is also DINOv2."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import model_validator

from ....core.params import Count, Positive, Section, ShareBelowOne, refuse
from ...tensors import Tensors
from .key_conversion import Rule, renamed, with_joined_qkv, without_head
from .positions import Grid, resize_positions
from .spec import (
    Args,
    Blueprint,
    Config,
    Family,
    Size,
    check_patches,
    require,
    timm_name,
    timm_pool,
)

POSITIONS = "embed.pos_embed"
_SIZES: dict[str, Args] = {
    "tiny": {"width": 192, "depth": 12, "heads": 3},
    "small": {"width": 384, "depth": 12, "heads": 6},
    "base": {"width": 768, "depth": 12, "heads": 12},
    "large": {"width": 1024, "depth": 24, "heads": 16},
}
DINOV2_SIZES = {
    size: _SIZES[size] | {"patch_size": 14, "layer_scale": True}
    for size in ("small", "base", "large")
}
_TIMM_NAME = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+|dinov2)")
_RULES: list[Rule] = [
    (r"^(vit|dinov2)\.", ""),
    (r"^(pooler|decoder)\.|mask_token$", None),  # these served pretraining only
    # transformers
    (r"^embeddings\.patch_embeddings\.projection", "embed.patches"),
    (r"^embeddings\.position_embeddings", POSITIONS),
    (r"^embeddings\.", "embed."),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention\.", "attn."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "fc1"),
    (r"output\.dense", "fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    # timm
    (r"^(layernorm|fc_norm)\.", "norm."),
    (r"^(cls_token|pos_embed)$", r"embed.\1"),
    (r"^patch_embed\.proj", "embed.patches"),
    (r"\.mlp\.fc", ".fc"),
]


class ViTArgs(Section):
    width: Count
    depth: Count
    heads: Count
    patch_size: Count = 16
    mlp_ratio: Positive = 4.0
    qkv_bias: bool = True
    layer_scale: bool = False
    norm_eps: Positive = 1e-6
    pool: Literal["token", "mean"] = "token"
    drop_path: ShareBelowOne = 0.0

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> "ViTArgs":
        if self.width % self.heads:
            raise refuse("heads", f"{self.heads} heads do not divide a width of {self.width}.")
        return self


def _build(blueprint: Blueprint) -> Any:
    from ..vit import ViT

    return ViT(blueprint.size, **blueprint.args)


def _read_config(config: Config) -> tuple[str, Args] | None:
    if match := _TIMM_NAME.fullmatch(timm_name(config)):
        kind = f"{'dinov2' if match[3] == 'dinov2' else 'vit'}_{match[1]}"
        args = {"patch_size": int(match[2]), "pool": pool_in_timm(config)}
        return (kind, args) if kind in FAMILY.types else None
    if config.get("model_type") in ("vit", "vit_mae"):
        return read_transformers(config, "vit", _SIZES)
    if config.get("model_type") == "dinov2":
        return read_transformers(config, "dinov2", DINOV2_SIZES)
    return None


def pool_in_timm(config: Config) -> str:
    return "mean" if timm_pool(config) == "avg" else "token"


def read_transformers(config: Config, stem: str, sizes: Mapping[str, Args]) -> tuple[str, Args]:
    """The type is that of the size nearest in width."""
    require(config, hidden_act="gelu", use_swiglu_ffn=False)
    width = config["hidden_size"]
    args = {
        "width": width,
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "patch_size": config["patch_size"],
        "mlp_ratio": config.get("mlp_ratio") or config["intermediate_size"] / width,
        "qkv_bias": config.get("qkv_bias", True),
        "norm_eps": config["layer_norm_eps"],
    }
    return f"{stem}_{min(sizes, key=lambda size: abs(sizes[size]['width'] - width))}", args


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    return convert(tensors, blueprint, antialias="pos_embed" in tensors)  # as timm does


def convert(tensors: Tensors, blueprint: Blueprint, antialias: bool) -> Tensors:
    tensors = with_joined_qkv(renamed(without_head(tensors), _RULES))
    if POSITIONS not in tensors:
        return tensors
    side = math.isqrt(tensors[POSITIONS].shape[1] - 1)
    return _fit_positions(tensors, (side, side), _grid(blueprint, blueprint.size), antialias)


def _resize(tensors: Tensors, blueprint: Blueprint, old: Size) -> Tensors:
    return _fit_positions(tensors, _grid(blueprint, old), _grid(blueprint, blueprint.size), False)


def _grid(blueprint: Blueprint, size: Size) -> Grid:
    patch = blueprint.args["patch_size"]
    return size[0] // patch, size[1] // patch


def _fit_positions(tensors: Tensors, old: Grid, new: Grid, antialias: bool) -> Tensors:
    """A table that is not of the grid `old` stays as it is, for the strict load to report."""
    table = tensors.get(POSITIONS)
    if table is None or table.ndim != 3 or table.shape[1] != 1 + old[0] * old[1]:
        return tensors
    return tensors | {POSITIONS: resize_positions(table, old, new, antialias)}


FAMILY: Family = Family(
    "ViT, DINOv2",
    ViTArgs,
    {f"vit_{size}": args for size, args in _SIZES.items()}
    | {f"dinov2_{size}": args for size, args in DINOV2_SIZES.items()},
    _build,
    _read_config,
    _convert,
    _resize,
    check_patches,
)
