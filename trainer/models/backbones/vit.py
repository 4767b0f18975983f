"""The vision transformer (Dosovitskiy et al. 2021), which with layer scale is also DINOv2.

Registers (Darcet et al. 2024) are learnt tokens with no position, after the class token.
"""

import math
import platform
import re
import sys

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from ...core.errors import UserError
from ..tensors import Tensors
from .conversion import Rule, Size, renamed, resize_positions, with_joined_qkv, without_head
from .family import BackboneConfig, Family, HubConfig, require, timm_name, timm_pool
from .registry import TYPES, VIT_SIZES, Args, ViTArgs
from .stack import LayerScale, bands_of, drop_path, drop_rates

_POSITIONS, _REGISTERS = "embed.pos_embed", "embed.registers"
_TIMM_NAME = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+|(?:reg4_)?dinov2)")
_TIMM_STEMS = {"dinov2": "dinov2", "reg4_dinov2": "dinov2_registers"}
_TRANSFORMERS_STEMS = {
    "vit": "vit",
    "vit_mae": "vit",
    "dinov2": "dinov2",
    "dinov2_with_registers": "dinov2_registers",
}
# From transformers' and timm's names within a `Block`.
BLOCK_RULES: list[Rule] = [
    (r"\.attention\.(attention|self)\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".fc1."),
    (r"\.output\.dense\.", ".fc2."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"\.mlp\.fc", ".fc"),
]
_RULES: list[Rule] = [
    *BLOCK_RULES,
    (r"^(vit|dinov2|dinov2_with_registers)\.", ""),
    (r"^(pooler|decoder)\.|mask_token$", None),  # these served pretraining only
    (r"^(reg_token|embeddings\.register_tokens)$", _REGISTERS),
    # transformers
    (r"^embeddings\.patch_embeddings\.projection", "embed.patches"),
    (r"^embeddings\.position_embeddings", _POSITIONS),
    (r"^embeddings\.", "embed."),
    (r"^encoder\.layer\.", "blocks."),
    # timm
    (r"^(layernorm|fc_norm)\.", "norm."),
    (r"^(cls_token|pos_embed)$", r"embed.\1"),
    (r"^patch_embed\.proj", "embed.patches"),
]
# Paddle 2.6's fused attention has no kernel for float32 or for the CPU, and does not fall back.
_FUSED = not paddle.__version__.startswith("2.")
# Paddle builds flash attention only where `NOT WITH_ARM AND NOT WIN32` (cmake/third_party.cmake),
# yet chooses it by the card alone (nn/functional/sdpa.py), and the kernel then throws.
_HAS_FLASH = (sys.platform, platform.machine()) == ("linux", "x86_64")


class Embedding(nn.Layer):
    """Pixels to tokens. Pretrained positions are resized to `grid` once, as they are loaded."""

    def __init__(self, grid: Size, width: int, patch_size: int, registers: int) -> None:
        # Stored checkpoints key the optimizer's state by the parameter names that follow from this.
        super().__init__(name_scope="with_registers" if registers else "embedding")
        small = nn.initializer.Normal(std=0.02)
        tokens = 1 + grid[0] * grid[1]
        self.cls_token = self.create_parameter([1, 1, width], default_initializer=small)
        self.pos_embed = self.create_parameter([1, tokens, width], default_initializer=small)
        self.patches = nn.Conv2D(3, width, patch_size, patch_size)
        self._registers_shape = [1, registers, width] if registers else None
        if registers:  # flat, so that weight decay leaves them alone, as it does the class token
            self.registers = self.create_parameter([registers * width], default_initializer=small)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(images).flatten(2).transpose([0, 2, 1])
        # Broadcasting, unlike `expand`, needs no batch size, so an exported model takes any.
        first = paddle.zeros_like(patches[:, :1]) + self.cls_token.astype(patches.dtype)
        tokens = paddle.concat([first, patches], axis=1).astype("float32") + self.pos_embed
        if self._registers_shape is None:
            return tokens
        first, patches = tokens[:, :1], tokens[:, 1:]
        registers = paddle.zeros_like(first) + self.registers.reshape(self._registers_shape)
        return paddle.concat([first, registers, patches], axis=1)


class Attention(nn.Layer):
    def __init__(self, width: int, heads: int, qkv_bias: bool) -> None:
        super().__init__()
        self.heads, self._head_width = heads, width // heads
        self.qkv = nn.Linear(width, 3 * width, bias_attr=None if qkv_bias else False)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        stacked = self.qkv(tokens).reshape([0, 0, 3 * self.heads, self._head_width])
        query, key, value = paddle.split(stacked, 3, axis=2)  # [images, tokens, heads, head width]
        # The fused call cannot be traced, and an export needs operators that every runtime has.
        if paddle.in_dynamic_mode() and _has_fused_kernel(query):
            mixed = F.scaled_dot_product_attention(query, key, value, training=self.training)
        else:
            query = query.transpose([0, 2, 1, 3]) * self._head_width**-0.5
            weights = F.softmax(paddle.matmul(query, key.transpose([0, 2, 3, 1])))
            mixed = paddle.matmul(weights, value.transpose([0, 2, 1, 3])).transpose([0, 2, 1, 3])
        return self.proj(mixed.reshape([0, 0, self.heads * self._head_width]))


def _has_fused_kernel(tensor: paddle.Tensor) -> bool:
    # Paddle's fused float32 kernel is not built for the newest GPUs.
    on_gpu = _HAS_FLASH and tensor.dtype != paddle.float32
    return _FUSED and bool(tensor.place.is_cpu_place() or on_gpu)


class Block(nn.Layer):
    def __init__(
        self, attention: nn.Layer, hidden: int, layer_scale: bool, eps: float, drop_rate: float
    ) -> None:
        super().__init__()
        width = attention.proj.weight.shape[0]
        self._drop_rate = drop_rate
        self.norm1, self.attn = nn.LayerNorm(width, eps), attention
        self.ls1 = LayerScale(width) if layer_scale else nn.Identity()
        self.norm2 = nn.LayerNorm(width, eps)
        self.fc1, self.act, self.fc2 = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        self.ls2 = LayerScale(width) if layer_scale else nn.Identity()

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        rate = self._drop_rate if self.training else 0
        tokens = tokens + drop_path(self.ls1(self.attn(self.norm1(tokens))), rate)
        return tokens + drop_path(self.ls2(self.fc2(self.act(self.fc1(self.norm2(tokens))))), rate)


class ViT(nn.Layer):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        given = dict(config.args)
        registers, args = given.pop("registers", 0), ViTArgs(**given)
        self._pool, self._grid = args.pool, _grid(config, config.size)
        self._quarters = {-(-args.depth * quarter // 4) for quarter in (1, 2, 3, 4)}
        self.embed = Embedding(self._grid, args.width, args.patch_size, registers)
        hidden, blocks = round(args.width * args.mlp_ratio), []
        for rate in drop_rates(args.drop_path, args.depth):
            attention = Attention(args.width, args.heads, args.qkv_bias)
            blocks.append(Block(attention, hidden, args.layer_scale, args.norm_eps, rate))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(args.width, args.norm_eps)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self._pooled(self.blocks(self.embed(images)))

    def _pooled(self, tokens: paddle.Tensor) -> paddle.Tensor:
        return self.norm(tokens[:, 0] if self._pool == "token" else self._patches(tokens).mean(1))

    def _patches(self, tokens: paddle.Tensor) -> paddle.Tensor:
        return tokens[:, -self._grid[0] * self._grid[1] :]

    def features_by_depth(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        """The class token and the mean patch token, after each quarter; `pool`'s comes last."""
        features = []
        for tokens in self._by_quarter(images):
            if self._pool == "token":
                features += [self.norm(self._patches(tokens)).mean(axis=1), self._pooled(tokens)]
            else:
                features += [self.norm(tokens[:, 0]), self._pooled(tokens)]
        return features

    def features_by_band(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        """Each band's mean patch token after each quarter of the blocks, then the plain output."""
        (rows, columns), depths, features = self._grid, self._by_quarter(images), []
        for tokens in depths:
            patches = self.norm(self._patches(tokens))
            features += [patches[:, a * columns : b * columns].mean(1) for a, b in bands_of(rows)]
        return [*features, self._pooled(depths[-1])]

    def features_by_patch(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        tokens = self.blocks(self.embed(images))
        return [self.norm(self._patches(tokens)), self._pooled(tokens)]

    def _by_quarter(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        tokens, depths = self.embed(images), []
        for index in range(len(self.blocks)):
            tokens = self.blocks[index](tokens)
            if index + 1 in self._quarters:
                depths.append(tokens)
        return depths


def _read_config(config: HubConfig) -> tuple[str, Args] | None:
    if match := _TIMM_NAME.fullmatch(timm_name(config)):
        kind = f"{_TIMM_STEMS.get(match[3], 'vit')}_{match[1]}"
        pool = "mean" if timm_pool(config, "token", "avg") == "avg" else "token"
        return (kind, {"patch_size": int(match[2]), "pool": pool}) if kind in TYPES else None
    if not (stem := _TRANSFORMERS_STEMS.get(config.get("model_type", ""))):
        return None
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
    if stem == "dinov2_registers":
        args["registers"] = config["num_register_tokens"]
    sizes = (size for size in VIT_SIZES if f"{stem}_{size}" in TYPES)
    return f"{stem}_{min(sizes, key=lambda size: abs(VIT_SIZES[size]['width'] - width))}", args


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    # timm antialiases as it resizes the positions, and transformers only with registers.
    antialias = "pos_embed" in tensors or "registers" in config.args
    if "reg_token" in tensors and "pos_embed" in tensors:
        # timm has added the class token's position to the token, and left it out of the table.
        tensors = tensors | {"pos_embed": np.pad(tensors["pos_embed"], [(0, 0), (1, 0), (0, 0)])}
    tensors = with_joined_qkv(renamed(without_head(tensors), _RULES))
    if _REGISTERS in tensors:
        tensors[_REGISTERS] = tensors[_REGISTERS].ravel()
    if _POSITIONS not in tensors:
        return tensors
    side = math.isqrt(tensors[_POSITIONS].shape[1] - 1)
    return _resize(tensors, config, (side * config.args["patch_size"],) * 2, antialias)


def _grid(config: BackboneConfig, size: Size) -> Size:
    patch = config.args["patch_size"]
    return size[0] // patch, size[1] // patch


def _resize(
    tensors: Tensors, config: BackboneConfig, old: Size, antialias: bool = False
) -> Tensors:
    """A table that is not for the size `old` stays as it is, for the strict load to report."""
    table, grids = tensors.get(_POSITIONS), (_grid(config, old), _grid(config, config.size))
    if table is None or table.ndim != 3 or table.shape[1] != 1 + math.prod(grids[0]):
        return tensors
    return tensors | {_POSITIONS: resize_positions(table, *grids, antialias)}


def check_patches(config: BackboneConfig) -> None:
    patch = config.args["patch_size"]
    if any(side % patch for side in config.size):
        raise UserError(
            f"{list(config.size)} is not a whole number of {patch}-pixel patches, so "
            f"{config.type} would not see the right or bottom edge of any image.",
            key="model.image_size",
            hint=f"Set it to {[side + -side % patch for side in config.size]}.",
        )


FAMILY = Family("ViT, DINOv2", ViT, _read_config, _convert, _resize, check_patches)
