"""PP-LCNet (Cui et al. 2021), as timm builds it."""

from typing import Annotated, Any

from pydantic import Field

from ....core.params import Section, ShareBelowOne
from ...tensors import Tensors
from .mobilenetv3 import convert
from .spec import Args, Blueprint, Config, Family, pooled_in_timm

# Each block's kernel, stride and channels, and whether it squeezes.
_BLOCKS = [
    (3, 1, 32, False),
    (3, 2, 64, False),
    (3, 1, 64, False),
    (3, 2, 128, False),
    (3, 1, 128, False),
    (3, 2, 256, False),
    *[(5, 1, 256, False)] * 5,
    (5, 2, 512, True),
    (5, 1, 512, True),
]
_TYPES = {f"lcnet_{percent:03}": {"scale": percent / 100} for percent in (35, 50, 75, 100, 150)}


class _Args(Section):
    """It has no shortcuts, and so no stochastic depth."""

    scale: Annotated[float, Field(ge=0.1)] = 1.0
    dropout: ShareBelowOne = 0.0


def _build(blueprint: Blueprint) -> Any:
    from paddle import nn

    from ..inverted import Block, Squeeze, inverted_net, rounded

    scale, dropout = blueprint.args["scale"], blueprint.args["dropout"]
    blocks, before = [], rounded(16 * scale)
    for kernel, stride, channels, squeezes in _BLOCKS:
        after = rounded(channels * scale)
        squeeze = Squeeze(before // 4, nn.ReLU, nn.Hardsigmoid) if squeezes else None
        blocks.append(Block(before, None, after, kernel, stride, nn.Hardswish, squeeze, False))
        before = after
    return inverted_net(blocks, nn.Hardswish, top=None, head=1280, dropout=dropout, drop_path=0)


def _read_config(config: Config) -> tuple[str, Args] | None:
    return pooled_in_timm(config, _TYPES)


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    return convert(tensors, [(r"^conv_head\.", "head.0.")])


FAMILY = Family("PP-LCNet", _Args, _TYPES, _build, _read_config, _convert)
