"""MobileNetV3 (Howard et al. 2019), EfficientNet (Tan and Le 2019) and PP-LCNet (Cui et al. 2021).

All are inverted residual networks, built as timm builds them, with timm's names within a block.
timm's tf_ ports pad unevenly, and are not among them.
"""

import math

import paddle
from paddle import nn

from ..tensors import Tensors
from .conversion import Rule, as_linear, numbered_blocks, renamed, without_head
from .family import BackboneConfig, Family, HubConfig, read_timm_convnet
from .registry import Args
from .stack import LayoutAware, Residual, Stack, drop_rates

Activation = type[nn.Layer]
Layers = list[tuple[str, nn.Layer]]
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


class SqueezeExcite(LayoutAware):
    def __init__(self, channels: int, squeezed: int, smooth: bool) -> None:
        super().__init__()
        act, gate = (nn.Silu, nn.Sigmoid) if smooth else (nn.ReLU, nn.Hardsigmoid)
        self.conv_reduce, self.act = nn.Linear(channels, squeezed), act()
        self.conv_expand, self.gate = nn.Linear(squeezed, channels), gate()

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        gains = self.gate(self.conv_expand(self.act(self.conv_reduce(self.averaged(maps)))))
        return maps * gains.unsqueeze([2, 3] if self.data_format == "NCHW" else [1, 2])


def _conv_bn(name: str, number: int, conv: nn.Conv2D, act: Activation | None) -> Layers:
    layers = [(name, conv), (f"bn{number}", nn.BatchNorm2D(conv.weight.shape[0]))]
    return [*layers, (f"act{number}", act())] if act else layers


def _conv(before: int, after: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2D:
    return nn.Conv2D(before, after, kernel, stride, kernel // 2, groups=groups, bias_attr=False)


def _plain(conv: nn.Conv2D, act: Activation) -> nn.Layer:
    return nn.Sequential(*_conv_bn("conv", 1, conv, act))


def _block(
    widths: list[int], kernel: int, stride: int, squeezed: int, act: Activation, drop: float | None
) -> nn.Layer:
    """`widths` are the channels before, after the first 1x1 convolution if it has one, and after.

    `squeezed` is the inner width of its squeeze-and-excitation, or 0. With a `drop` rate of None
    it ends in the activation, and has no shortcut.
    """
    before, inner, after, expands = widths[0], widths[-2], widths[-1], len(widths) == 3
    layers = _conv_bn("conv_pw", 1, _conv(before, inner), act) if expands else []
    layers += _conv_bn("conv_dw", 1 + expands, _conv(inner, inner, kernel, stride, inner), act)
    if squeezed:
        layers.append(("se", SqueezeExcite(inner, squeezed, smooth=act is nn.Silu)))
    name = "conv_pwl" if expands else "conv_pw"
    layers += _conv_bn(name, 2 + expands, _conv(inner, after), act if drop is None else None)
    if drop is not None and stride == 1 and before == after:
        return Residual(drop, *layers)
    return nn.Sequential(*layers)


def _rounded(channels: float) -> int:
    """The nearest multiple of 8 that is not more than a tenth below."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def _mobilenetv3(kind: str, scale: float, dropout: float, drop_path: float) -> Stack:
    rows, top, hidden = (_V3_SMALL, 576, 1024) if "small" in kind else (_V3_LARGE, 960, 1280)
    before, rates = 16 if scale < 0.75 else _rounded(16 * scale), drop_rates(drop_path, len(rows))
    stem, blocks = _plain(_conv(3, before, 3, 2), nn.Hardswish), []
    for kernel, stride, expansion, channels, squeezes, hard in rows:
        inner, after = _rounded(before * expansion), _rounded(channels * scale)
        widths = [before, inner, after] if expansion > 1 else [before, after]
        squeezed, act = _rounded(inner / 4) if squeezes else 0, nn.Hardswish if hard else nn.ReLU
        blocks.append(_block(widths, kernel, stride, squeezed, act, next(rates)))
        before = after
    last = _plain(_conv(before, top := _rounded(top * scale)), nn.Hardswish)
    head = nn.Sequential(nn.Linear(top, hidden), nn.Hardswish(), nn.Dropout(dropout))
    return Stack(stem, blocks, last, head)


def _efficientnet(scale: float, depth_scale: float, dropout: float, drop_path: float) -> Stack:
    rows = [
        (kernel, 1 if index else stride, expansion, _rounded(channels * scale))
        for depth, kernel, stride, expansion, channels in _EFFICIENTNET_B0
        for index in range(math.ceil(depth * depth_scale))
    ]
    before, rates = _rounded(32 * scale), drop_rates(drop_path, len(rows))
    stem, blocks = _plain(_conv(3, before, 3, 2), nn.Silu), []
    for kernel, stride, expansion, after in rows:
        widths = [before, before * expansion, after] if expansion > 1 else [before, after]
        blocks.append(_block(widths, kernel, stride, before // 4, nn.Silu, next(rates)))
        before = after
    last = _plain(_conv(before, _rounded(1280 * scale)), nn.Silu)
    return Stack(stem, blocks, last, nn.Sequential(nn.Dropout(dropout)))


def _lcnet(scale: float, dropout: float) -> Stack:
    before = _rounded(16 * scale)
    stem, blocks = _plain(_conv(3, before, 3, 2), nn.Hardswish), []
    for kernel, stride, channels, squeezes in _LCNET:
        after, squeezed = _rounded(channels * scale), before // 4 if squeezes else 0
        blocks.append(_block([before, after], kernel, stride, squeezed, nn.Hardswish, None))
        before = after
    head = nn.Sequential(nn.Linear(before, 1280), nn.Hardswish(), nn.Dropout(dropout))
    return Stack(stem, blocks, nn.Identity(), head)


def _build(config: BackboneConfig) -> Stack:
    if config.type.startswith("mobilenetv3"):
        return _mobilenetv3(config.type, **config.args)
    return _lcnet(**config.args) if "lcnet" in config.type else _efficientnet(**config.args)


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    rules: list[Rule] = [(r"^conv_stem\.", "stem.conv."), (r"^bn1\.", "stem.bn1.")]
    if config.type.startswith("efficientnet"):
        rules += [(r"^conv_head\.", "top.conv."), (r"^bn2\.", "top.bn1.")]
    if config.type.startswith("mobilenetv3"):  # timm's last block is a plain convolution
        rules.append((rf"^blocks\.{5 if 'small' in config.type else 6}\.0\.", "top."))
    rules.append((r"^conv_head\.", "head.0."))
    tensors = numbered_blocks(renamed(without_head(tensors), rules), r"^blocks\.(\d+)\.(\d+)\.")
    return as_linear(tensors, r"\.se\.|^head\.")


def _read_config(config: HubConfig) -> tuple[str, Args] | None:
    return read_timm_convnet(config, "mobilenetv3", "efficientnet", "lcnet")


FAMILY = Family("MobileNetV3, EfficientNet, PP-LCNet", _build, _read_config, _convert)
