"""A backbone's layers on oneDNN: fused for fixed weights, else one by one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle import Tensor, float32, nn
from paddle.vision.models import mobilenetv3, resnet
from paddle.vision.ops import ConvNormActivation

from ...models.backbones import inverted, stack, vision, vit
from . import fused, operators
from . import onednn as dnn
from .flat import move_towards

_STEPS = {
    nn.ReLU: dnn.RELU,
    nn.ReLU6: dnn.RELU6,
    nn.Hardswish: dnn.HARDSWISH,
    nn.Silu: dnn.SILU,
    nn.GELU: dnn.GELU,
}
_SHORTCUT = object()  # in a list of layers: add the shortcut here


@dataclass
class Mode:
    """What a network's fast layers share. Each holds it as `mode`."""

    dtype: Any
    fixed: bool  # the weights no longer change
    _folded: dict[tuple[int, int], fused.Folded] = field(default_factory=dict)

    @property
    def fuses(self) -> bool:
        return self.fixed and paddle.in_dynamic_mode() and not paddle.is_grad_enabled()

    def folded(self, layer: nn.Layer, after: nn.Layer | None = None) -> fused.Folded:
        if (key := (id(layer), id(after))) not in self._folded:
            self._folded[key] = fused.Folded(layer, after)
        return self._folded[key]


def _run(mode: Mode, layers: Sequence[Any], maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """The layers in turn, with each product taking in what it can of those that follow."""
    rest = [layer for layer in reversed(layers) if not isinstance(layer, nn.Identity)]

    def take(kinds: Any) -> Any:
        return rest.pop() if rest and isinstance(rest[-1], kinds) else None

    while rest:
        if not (layer := take(_Conv2D | _Linear)):
            layer = rest.pop()
            maps = maps + shortcut if layer is _SHORTCUT else layer(maps)
            continue
        is_conv = isinstance(layer, _Conv2D)
        folded = mode.folded(layer, take(_BatchNorm2D if is_conv else stack.LayerScale))
        adds = bool(rest) and rest[-1] is _SHORTCUT and rest.pop()
        steps = [dnn.SUM] if adds else []
        if activation := take(_Activation):
            steps.append(activation.step)
        result = mode.dtype if rest and isinstance(rest[-1], _Conv2D | _Linear) else float32
        product = fused.convolve if is_conv else fused.linear
        how = tuple(steps), shortcut if adds else None, (mode.dtype, result)
        maps = product(layer, folded, maps, *how)
    return maps


class _Conv2D(nn.Conv2D):
    def forward(self, maps: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return nn.Conv2D.forward(self, maps)
        if self.mode.fuses:
            return _run(self.mode, [self], maps)
        shapes = operators.Geometry.of(self, maps.shape)
        maps = operators.Convolution.apply(maps, self.weight, shapes, self.mode.dtype)
        return maps if self.bias is None else maps + self.bias


class _Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.mode.fuses:
            return _run(self.mode, [self], inputs)
        if self.mode.dtype == float32 or not paddle.in_dynamic_mode():
            return nn.Linear.forward(self, inputs)
        rows = inputs.reshape([-1, inputs.shape[-1]])
        rows = operators.Product.apply(rows, self.weight, self.mode.dtype)
        return (rows if self.bias is None else rows + self.bias).reshape([*inputs.shape[:-1], -1])


class _BatchNorm2D(nn.BatchNorm2D):
    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and paddle.in_dynamic_mode()):
            return nn.BatchNorm2D.forward(self, maps)
        found = {arg: dnn.empty(self.weight.shape) for arg in (dnn.MEAN, dnn.VARIANCE)}
        maps = operators.BatchNorm.apply(maps, self.weight, self.bias, found, self._epsilon)
        for running, value in zip((self._mean, self._variance), found.values(), strict=True):
            move_towards(running, value, 1 - self._momentum)
        return maps


class _LayerNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.mode.fuses:
            return fused.layer_norm(self, inputs, float32)
        return nn.LayerNorm.forward(self, inputs)


class _Activation(nn.Layer):
    @property
    def step(self) -> dnn.Step:
        return _STEPS[self.plain]

    def forward(self, inputs: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return self.plain.forward(self, inputs)
        return operators.Activation.apply(inputs, self.step)


class _MaxPool2D(nn.MaxPool2D):
    def forward(self, maps: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return nn.MaxPool2D.forward(self, maps)
        return operators.MaxPool.apply(maps, self.ksize, self.stride, self.padding)


def _mean(maps: Tensor) -> Tensor:
    return operators.summed(maps, 1 / (maps.shape[1] * maps.shape[2]))


class _GlobalPool(nn.AdaptiveAvgPool2D):
    def forward(self, maps: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return nn.AdaptiveAvgPool2D.forward(self, maps)
        return _mean(maps).reshape([maps.shape[0], 1, 1, -1])


class _Stack(stack.Stack):
    def averaged(self, maps: Tensor) -> Tensor:
        return _mean(maps) if paddle.in_dynamic_mode() else stack.Stack.averaged(self, maps)


class _SqueezeExcite(inverted.SqueezeExcite):
    def forward(self, maps: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return inverted.SqueezeExcite.forward(self, maps)
        gains = self.gate(self.conv_expand(self.act(self.conv_reduce(_mean(maps)))))
        return operators.Gate.apply(maps, gains)


class _VisionSqueezeExcite(mobilenetv3.SqueezeExcitation):
    def forward(self, maps: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            return mobilenetv3.SqueezeExcitation.forward(self, maps)
        return operators.Gate.apply(maps, self._scale(maps).flatten(1))


class _Sequential(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        if self.mode.fuses:
            return _run(self.mode, list(self._sub_layers.values()), maps)
        return nn.Sequential.forward(self, maps)


class _Residual(stack.Residual):
    def forward(self, maps: Tensor) -> Tensor:
        if self.mode.fuses:
            return _run(self.mode, [*self._sub_layers.values(), _SHORTCUT], maps, maps)
        return stack.Residual.forward(self, maps)


class _ResNetBlock(nn.Layer):
    def forward(self, maps: Tensor) -> Tensor:
        if not self.mode.fuses:
            return self.plain.forward(self, maps)
        layers = [self.conv1, self.bn1, self.relu, self.conv2, self.bn2]
        if self.plain is resnet.BottleneckBlock:
            layers += [self.relu, self.conv3, self.bn3]
        shortcut = maps if self.downsample is None else self.downsample(maps)
        return _run(self.mode, [*layers, _SHORTCUT, self.relu], maps, shortcut)


class _ResNet(vision.ResNet):
    def stem(self, images: Tensor) -> Tensor:
        if self.mode.fuses:
            return _run(self.mode, [self.conv1, self.bn1, self.relu, self.maxpool], images)
        return vision.ResNet.stem(self, images)


class _Block(vit.Block):
    def forward(self, tokens: Tensor) -> Tensor:
        mode, attention = self.mode, self.attn
        if not mode.fuses:
            return vit.Block.forward(self, tokens)

        def widened(layer: nn.Linear, norm: nn.LayerNorm, *steps: dnn.Step) -> Tensor:
            inputs = fused.layer_norm(norm, tokens, mode.dtype)
            return fused.linear(layer, mode.folded(layer), inputs, steps, None, (mode.dtype,) * 2)

        if isinstance(attention, vit.Attention):
            mixed = fused.attend(widened(attention.qkv, self.norm1), attention._heads)
            tokens = _run(mode, [attention.proj, self.ls1, _SHORTCUT], mixed, tokens)
        else:
            tokens = tokens + self.ls1(attention(self.norm1(tokens)))
        hidden = widened(self.fc1, self.norm2, dnn.GELU)
        return _run(mode, [self.fc2, self.ls2, _SHORTCUT], hidden, tokens)


_FAST_CLASSES: dict[type, type] = dict.fromkeys(_STEPS, _Activation) | {
    nn.Conv2D: _Conv2D,
    nn.Linear: _Linear,
    nn.BatchNorm2D: _BatchNorm2D,
    nn.LayerNorm: _LayerNorm,
    nn.MaxPool2D: _MaxPool2D,
    nn.AdaptiveAvgPool2D: _GlobalPool,
    nn.Sequential: _Sequential,
    ConvNormActivation: _Sequential,
    stack.Stack: _Stack,
    stack.Residual: _Residual,
    inverted.SqueezeExcite: _SqueezeExcite,
    mobilenetv3.SqueezeExcitation: _VisionSqueezeExcite,
    resnet.BasicBlock: _ResNetBlock,
    resnet.BottleneckBlock: _ResNetBlock,
    vision.ResNet: _ResNet,
    vit.Block: _Block,
}


def fast_class(layer: nn.Layer) -> type | None:
    """For a layer of one of Oarlock's own backbones, which use no unusual options."""
    if isinstance(layer, nn.Conv2D) and layer._data_format != "NHWC":
        return None  # a transformer's patches
    return _FAST_CLASSES.get(type(layer))
