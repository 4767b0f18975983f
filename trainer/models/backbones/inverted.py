"""The inverted residual networks that MobileNetV3, EfficientNet and PP-LCNet all are.

Within a block, the layers have timm's names.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import paddle
from paddle import nn

from .stack import Residual, Stack, drop_rates
from .staged import LaidOut

Named = list[tuple[str, nn.Layer]]


@dataclass(frozen=True)
class Squeeze:
    """A block's squeeze-and-excitation: its inner width, and its two activations."""

    width: int
    act: type[nn.Layer]
    gate: type[nn.Layer]


@dataclass(frozen=True)
class Block:
    before: int  # channels
    expanded: int | None  # None leaves out the first 1x1 convolution
    after: int
    kernel: int
    stride: int
    act: type[nn.Layer]
    squeeze: Squeeze | None = None
    linear: bool = True  # False ends in the activation, and has no shortcut


class SqueezeExcite(LaidOut):
    def __init__(self, channels: int, squeeze: Squeeze) -> None:
        super().__init__()
        self.conv_reduce, self.act = nn.Linear(channels, squeeze.width), squeeze.act()
        self.conv_expand, self.gate = nn.Linear(squeeze.width, channels), squeeze.gate()

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        gains = self.gate(self.conv_expand(self.act(self.conv_reduce(self.averaged(maps)))))
        return maps * gains.unsqueeze([2, 3] if self.data_format == "NCHW" else [1, 2])


def inverted_net(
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
    layers: Named = []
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
    if block.squeeze:
        layers.append(("se", SqueezeExcite(inner, block.squeeze)))
    add("conv_pwl" if block.expanded else "conv_pw", _conv(inner, block.after, 1), not block.linear)
    if block.linear and block.stride == 1 and block.before == block.after:
        return Residual(drop_path, *layers)
    return nn.Sequential(*layers)


def rounded(channels: float) -> int:
    """The nearest multiple of 8 that is not more than a tenth below."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest
