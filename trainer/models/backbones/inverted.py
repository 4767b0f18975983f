"""MobileNetV3 (Howard et al. 2019), EfficientNet (Tan and Le 2019) and PP-LCNet (Cui et al. 2021).

All are inverted residual networks, built as timm builds them, with timm's names within a block.
timm's tf_ ports pad unevenly, and are not among them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import paddle
from paddle import nn

from ..tensors import Tensors
from .conversion import Rule, as_linear, numbered_blocks, renamed, without_head
from .family import BackboneConfig, Family, read_timm_convnet
from .stack import LayoutAware, Residual, Stack, drop_rates

# Each block's kernel, stride, expansion, channels, and whether it squeezes and has hard swish.
_V3_SMALL = [
    (3, 2, 1, 16, True, False),
    (3, 2, 4.5, 24, False, False),
    (3, 1, 3.67, 24, False, False),
    (5, 2, 4, 40, True, True),
    *[(5, 1, 6, 40, True, True)] * 2,
    *[(5, 1, 3, 48, True, True)] * 2,
    (5, 2, 6, 96, True, True),
    *[(5, 1, 6, 96, True, True)] * 2,
]
_V3_LARGE = [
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
# Each stage of B0: its blocks, kernel, first stride, expansion and channels.
_EFFICIENTNET_B0 = [
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
]
# Each block's kernel, stride and channels, and whether it squeezes.
_LCNET = [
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


@dataclass(frozen=True)
class Block:
    before: int  # channels
    expanded: int | None  # None leaves out the first 1x1 convolution
    after: int
    kernel: int
    stride: int
    act: type[nn.Layer]
    squeezed: int | None  # the inner width of its squeeze-and-excitation, if it has one
    linear: bool = True  # False ends in the activation, and has no shortcut


class SqueezeExcite(LayoutAware):
    def __init__(self, channels: int, squeezed: int, smooth: bool) -> None:
        super().__init__()
        act, gate = (nn.Silu, nn.Sigmoid) if smooth else (nn.ReLU, nn.Hardsigmoid)
        self.conv_reduce, self.act = nn.Linear(channels, squeezed), act()
        self.conv_expand, self.gate = nn.Linear(squeezed, channels), gate()

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        gains = self.gate(self.conv_expand(self.act(self.conv_reduce(self.averaged(maps)))))
        return maps * gains.unsqueeze([2, 3] if self.data_format == "NCHW" else [1, 2])


def _inverted_net(
    blocks: Sequence[Block],
    act: type[nn.Layer],
    *,
    top: int | None,
    head: int | None,
    dropout: float,
    drop_path: float,
) -> Stack:
    """`top` is the width of a last 1x1 convolution, and `head` that of a layer after pooling."""
    stem = _conv_bn_act(3, blocks[0].before, 3, 2, act)
    stages: list[list[nn.Layer]] = []
    for block, rate in zip(blocks, drop_rates(drop_path, len(blocks)), strict=True):
        if block.stride > 1 or not stages:
            stages.append([])
        stages[-1].append(_block(block, rate))
    last = _conv_bn_act(blocks[-1].after, top, 1, 1, act) if top else None
    hidden = [nn.Linear(top or blocks[-1].after, head), act()] if head else []
    return Stack(stem, stages, last, nn.Sequential(*hidden, nn.Dropout(dropout)))


def _conv(before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2D:
    return nn.Conv2D(before, after, kernel, stride, kernel // 2, groups=groups, bias_attr=False)


def _conv_bn_act(
    before: int, after: int, kernel: int, stride: int, act: type[nn.Layer]
) -> nn.Layer:
    conv = _conv(before, after, kernel, stride)
    return nn.Sequential(("conv", conv), ("bn1", nn.BatchNorm2D(after)), ("act", act()))


def _block(block: Block, drop_path: float) -> nn.Layer:
    layers: list[tuple[str, nn.Layer]] = []
    numbers = iter("123")

    def add(name: str, conv: nn.Conv2D, activated: bool) -> None:
        number = next(numbers)
        layers.extend([(name, conv), (f"bn{number}", nn.BatchNorm2D(conv.weight.shape[0]))])
        if activated:
            layers.append((f"act{number}", block.act()))

    inner = block.expanded or block.before
    if block.expanded:
        add("conv_pw", _conv(block.before, inner, 1), True)
    add("conv_dw", _conv(inner, inner, block.kernel, block.stride, inner), True)
    if block.squeezed:
        layers.append(("se", SqueezeExcite(inner, block.squeezed, smooth=block.act is nn.Silu)))
    add("conv_pwl" if block.expanded else "conv_pw", _conv(inner, block.after, 1), not block.linear)
    if block.linear and block.stride == 1 and block.before == block.after:
        return Residual(drop_path, *layers)
    return nn.Sequential(*layers)


def _rounded(channels: float) -> int:
    """The nearest multiple of 8 that is not more than a tenth below."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def _mobilenetv3(config: BackboneConfig) -> Stack:
    args = dict(config.args)
    scale = args.pop("scale")
    rows, top, head = (_V3_SMALL, 576, 1024) if "small" in config.type else (_V3_LARGE, 960, 1280)
    blocks, before = [], 16 if scale < 0.75 else _rounded(16 * scale)
    for kernel, stride, expansion, channels, squeezes, hard in rows:
        expanded = _rounded(before * expansion) if expansion > 1 else None
        squeezed = _rounded((expanded or before) / 4) if squeezes else None
        after, act = _rounded(channels * scale), nn.Hardswish if hard else nn.ReLU
        blocks.append(Block(before, expanded, after, kernel, stride, act, squeezed))
        before = after
    return _inverted_net(blocks, nn.Hardswish, top=_rounded(top * scale), head=head, **args)


def _efficientnet(config: BackboneConfig) -> Stack:
    args = dict(config.args)
    scale, depth_scale = args.pop("scale"), args.pop("depth_scale")
    blocks, before = [], _rounded(32 * scale)
    for count, kernel, first_stride, expansion, channels in _EFFICIENTNET_B0:
        for stride in [first_stride] + [1] * (math.ceil(count * depth_scale) - 1):
            expanded = before * expansion if expansion > 1 else None
            after = _rounded(channels * scale)
            blocks.append(Block(before, expanded, after, kernel, stride, nn.Silu, before // 4))
            before = after
    return _inverted_net(blocks, nn.Silu, top=_rounded(1280 * scale), head=None, **args)


def _lcnet(config: BackboneConfig) -> Stack:
    scale, dropout = config.args["scale"], config.args["dropout"]
    blocks, before = [], _rounded(16 * scale)
    for kernel, stride, channels, squeezes in _LCNET:
        after = _rounded(channels * scale)
        squeezed = before // 4 if squeezes else None
        blocks.append(Block(before, None, after, kernel, stride, nn.Hardswish, squeezed, False))
        before = after
    return _inverted_net(blocks, nn.Hardswish, top=None, head=1280, dropout=dropout, drop_path=0)


_BUILDERS = {"mobilenetv3": _mobilenetv3, "efficientnet": _efficientnet, "lcnet": _lcnet}


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    rules: list[Rule] = [(r"^conv_stem\.", "stem.conv."), (r"^bn1\.", "stem.bn1.")]
    if config.type.startswith("efficientnet"):
        rules += [(r"^conv_head\.", "top.conv."), (r"^bn2\.", "top.bn1.")]
    if config.type.startswith("mobilenetv3"):  # timm's last block is a plain convolution
        rules.append((rf"^blocks\.{5 if 'small' in config.type else 6}\.0\.", "top."))
    rules.append((r"^conv_head\.", "head.0."))
    tensors = numbered_blocks(renamed(without_head(tensors), rules), r"^blocks\.(\d+)\.(\d+)\.")
    return as_linear(tensors, r"\.se\.|^head\.")


FAMILY = Family(
    "MobileNetV3, EfficientNet, PP-LCNet",
    lambda config: _BUILDERS[config.type.partition("_")[0]](config),
    lambda config: read_timm_convnet(config, *_BUILDERS),
    _convert,
)
