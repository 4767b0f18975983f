"""MobileNetV3 (Howard et al. 2019), as timm builds it."""

from typing import Annotated, Any

from pydantic import Field

from ....core.params import Section, ShareBelowOne
from ...tensors import Tensors
from .key_conversion import Rule, as_linear, numbered_blocks, renamed, without_head
from .spec import Args, Blueprint, Config, Family, pooled_in_timm

# Each block's kernel, stride, expansion, channels, and whether it squeezes and has hard swish.
_SMALL = [
    (3, 2, 1, 16, True, False),
    (3, 2, 4.5, 24, False, False),
    (3, 1, 3.67, 24, False, False),
    (5, 2, 4, 40, True, True),
    *[(5, 1, 6, 40, True, True)] * 2,
    *[(5, 1, 3, 48, True, True)] * 2,
    (5, 2, 6, 96, True, True),
    *[(5, 1, 6, 96, True, True)] * 2,
]
_LARGE = [
    (3, 1, 1, 16, False, False),
    (3, 2, 4, 24, False, False),
    (3, 1, 3, 24, False, False),
    (5, 2, 3, 40, True, False),
    *[(5, 1, 3, 40, True, False)] * 2,
    (3, 2, 6, 80, False, True),
    (3, 1, 2.5, 80, False, True),
    *[(3, 1, 2.3, 80, False, True)] * 2,
    *[(3, 1, 6, 112, True, True)] * 2,
    (5, 2, 6, 160, True, True),
    *[(5, 1, 6, 160, True, True)] * 2,
]
_TYPES = {
    f"mobilenetv3_{size}_{percent:03}": {"scale": percent / 100}
    for size, percents in (("small", (50, 75, 100)), ("large", (75, 100)))
    for percent in percents
}


class MobileArgs(Section):
    scale: Annotated[float, Field(ge=0.1)] = 1.0
    dropout: ShareBelowOne = 0.0
    drop_path: ShareBelowOne = 0.0


def _build(blueprint: Blueprint) -> Any:
    from paddle import nn

    from ..inverted import Block, Squeeze, inverted_net, rounded

    args = dict(blueprint.args)
    scale = args.pop("scale")
    rows, top, head = (_SMALL, 576, 1024) if "small" in blueprint.type else (_LARGE, 960, 1280)
    blocks, before = [], 16 if scale < 0.75 else rounded(16 * scale)
    for kernel, stride, expansion, channels, squeezes, hard in rows:
        expanded = rounded(before * expansion) if expansion > 1 else None
        squeeze = Squeeze(rounded((expanded or before) / 4), nn.ReLU, nn.Hardsigmoid)
        after, act = rounded(channels * scale), nn.Hardswish if hard else nn.ReLU
        blocks.append(
            Block(before, expanded, after, kernel, stride, act, squeeze if squeezes else None)
        )
        before = after
    return inverted_net(blocks, nn.Hardswish, top=rounded(top * scale), head=head, **args)


def _read_config(config: Config) -> tuple[str, Args] | None:
    return pooled_in_timm(config, _TYPES)


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    # timm's last block is a plain convolution.
    last = 5 if "small" in blueprint.type else 6
    return convert(tensors, [(rf"^blocks\.{last}\.0\.", "top."), (r"^conv_head\.", "head.0.")])


def convert(tensors: Tensors, last_layers: list[Rule]) -> Tensors:
    """For any of timm's inverted residual networks. They differ in what follows the blocks."""
    rules = [(r"^conv_stem\.", "stem.conv."), (r"^bn1\.", "stem.bn1."), *last_layers]
    tensors = numbered_blocks(renamed(without_head(tensors), rules), r"^blocks\.(\d+)\.(\d+)\.")
    return as_linear(tensors, r"\.se\.|^head\.")


FAMILY = Family("MobileNetV3", MobileArgs, _TYPES, _build, _read_config, _convert)
