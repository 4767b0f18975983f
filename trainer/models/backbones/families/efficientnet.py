"""EfficientNet (Tan and Le 2019), as timm builds it: not its tf_ ports, which pad unevenly."""

import math
from typing import Any

from ....core.params import Positive
from ...tensors import Tensors
from .mobilenetv3 import MobileArgs, convert
from .spec import Args, Blueprint, Config, Family, pooled_in_timm

# Each stage of B0: its blocks, kernel, first stride, expansion and channels.
_STAGES = [
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
]
_SCALES = [(1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2)]
_TYPES = {
    f"efficientnet_b{number}": {"scale": scale, "depth_scale": depth_scale}
    for number, (scale, depth_scale) in enumerate(_SCALES)
}


class _Args(MobileArgs):
    depth_scale: Positive = 1.0


def _build(blueprint: Blueprint) -> Any:
    from paddle import nn

    from ..inverted import Block, Squeeze, inverted_net, rounded

    args = dict(blueprint.args)
    scale, depth_scale = args.pop("scale"), args.pop("depth_scale")
    blocks, before = [], rounded(32 * scale)
    for count, kernel, first_stride, expansion, channels in _STAGES:
        for stride in [first_stride] + [1] * (math.ceil(count * depth_scale) - 1):
            expanded = before * expansion if expansion > 1 else None
            after, squeeze = rounded(channels * scale), Squeeze(before // 4, nn.Silu, nn.Sigmoid)
            blocks.append(Block(before, expanded, after, kernel, stride, nn.Silu, squeeze))
            before = after
    return inverted_net(blocks, nn.Silu, top=rounded(1280 * scale), head=None, **args)


def _read_config(config: Config) -> tuple[str, Args] | None:
    return pooled_in_timm(config, _TYPES)


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    return convert(tensors, [(r"^conv_head\.", "top.conv."), (r"^bn2\.", "top.bn1.")])


FAMILY = Family("EfficientNet", _Args, _TYPES, _build, _read_config, _convert)
