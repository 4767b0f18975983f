"""DINOv2 with registers (Darcet et al. 2024), from timm or transformers.

Registers are learnt tokens with no position, between the class token and the patches.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ....core.params import Count
from ...tensors import Tensors
from . import vit
from .key_conversion import Rule, renamed
from .spec import Args, Blueprint, Config, timm_name

_STEM = "dinov2_registers"
_REGISTERS = "embed.registers"
_TIMM_NAME = re.compile(r"vit_(small|base|large)_patch14_reg4_dinov2")
_RULES: list[Rule] = [
    (r"^dinov2_with_registers\.", ""),
    (r"^(reg_token|embeddings\.register_tokens)$", _REGISTERS),
]


class _Args(vit.ViTArgs):
    registers: Count = 4


def _build(blueprint: Blueprint) -> Any:
    import paddle

    from ..vit import Embedding, ViT

    args = dict(blueprint.args)
    count, width = args.pop("registers"), args["width"]

    class WithRegisters(Embedding):
        def __init__(self, *args: Any) -> None:
            super().__init__(*args)
            # Flat, so that weight decay leaves them alone, as it does the class token.
            small = paddle.nn.initializer.Normal(std=0.02)
            self.registers = self.create_parameter([count * width], default_initializer=small)

        def forward(self, images: paddle.Tensor) -> paddle.Tensor:
            tokens = Embedding.forward(self, images)
            first, patches = tokens[:, :1], tokens[:, 1:]
            registers = paddle.zeros_like(first) + self.registers.reshape([1, count, width])
            return paddle.concat([first, registers, patches], axis=1)

    return ViT(blueprint.size, embedding=WithRegisters, **args)


def _read_config(config: Config) -> tuple[str, Args] | None:
    if match := _TIMM_NAME.fullmatch(timm_name(config)):
        return f"{_STEM}_{match[1]}", {"pool": vit.pool_in_timm(config)}
    if config.get("model_type") != "dinov2_with_registers":
        return None
    kind, args = vit.read_transformers(config, _STEM, vit.DINOV2_SIZES)
    return kind, args | {"registers": config["num_register_tokens"]}


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    if "reg_token" in tensors and "pos_embed" in tensors:
        # timm has added the class token's position to the token, and left it out of the table.
        tensors = tensors | {"pos_embed": np.pad(tensors["pos_embed"], [(0, 0), (1, 0), (0, 0)])}
    tensors = vit.convert(renamed(tensors, _RULES), blueprint, antialias=True)
    return {name: t.ravel() if name == _REGISTERS else t for name, t in tensors.items()}


FAMILY = replace(
    vit.FAMILY,
    name="DINOv2 with registers",
    args=_Args,
    types={f"{_STEM}_{size}": args for size, args in vit.DINOV2_SIZES.items()},
    build=_build,
    read_config=_read_config,
    convert=_convert,
)
