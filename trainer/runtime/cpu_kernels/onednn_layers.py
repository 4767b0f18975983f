"""A backbone's layers on oneDNN: fused for fixed weights, else one by one."""

from collections.abc import Callable, Sequence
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
_FAST_CLASSES: dict[type, type] = {}  # by Paddle's or Oarlock's plain class
Forward = Callable[[Any, Tensor], Tensor]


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
        if not (layer := take((_Conv2D, _Linear))):
            layer = rest.pop()
            maps = maps + shortcut if layer is _SHORTCUT else layer(maps)
            continue
        is_conv = isinstance(layer, _Conv2D)
        folded = mode.folded(layer, take(_BatchNorm2D if is_conv else stack.LayerScale))
        adds = bool(rest) and rest[-1] is _SHORTCUT and rest.pop()
        steps = [dnn.SUM] if adds else []
        if activation := take(_ACTIVATIONS):
            steps.append(_STEPS[activation.plain])
        result = mode.dtype if rest and isinstance(rest[-1], (_Conv2D, _Linear)) else float32
        product = fused.convolve if is_conv else fused.linear
        how = tuple(steps), shortcut if adds else None, (mode.dtype, result)
        maps = product(layer, folded, maps, *how)
    return maps


def _replaces(
    *classes: type, method: str = "forward", fused_only: bool = False
) -> Callable[[Forward], Forward]:
    """Give each class a subclass that runs the function as `method`. Traced graphs stay plain."""

    def register(fast: Forward) -> Forward:
        def run(layer: Any, inputs: Tensor) -> Tensor:
            if layer.mode.fuses if fused_only else paddle.in_dynamic_mode():
                return fast(layer, inputs)
            return getattr(layer.plain, method)(layer, inputs)

        for plain in classes:
            _FAST_CLASSES[plain] = type(plain.__name__, (plain,), {method: run, "plain": plain})
        return fast

    return register


@_replaces(nn.Conv2D)
def _convolution(layer: nn.Conv2D, maps: Tensor) -> Tensor:
    if layer.mode.fuses:
        return _run(layer.mode, [layer], maps)
    shapes = operators.Geometry.of(layer, maps.shape)
    maps = operators.Convolution.apply(maps, layer.weight, shapes, layer.mode.dtype)
    return maps if layer.bias is None else maps + layer.bias


@_replaces(nn.Linear)
def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if layer.mode.fuses:
        return _run(layer.mode, [layer], inputs)
    if layer.mode.dtype == float32:
        return nn.Linear.forward(layer, inputs)
    rows = inputs.reshape([-1, inputs.shape[-1]])
    rows = operators.Product.apply(rows, layer.weight, layer.mode.dtype)
    return (rows if layer.bias is None else rows + layer.bias).reshape([*inputs.shape[:-1], -1])


@_replaces(nn.BatchNorm2D)
def _batch_norm(layer: nn.BatchNorm2D, maps: Tensor) -> Tensor:
    if not layer.training:
        return nn.BatchNorm2D.forward(layer, maps)
    found = {arg: dnn.empty(layer.weight.shape) for arg in (dnn.MEAN, dnn.VARIANCE)}
    maps = operators.BatchNorm.apply(maps, layer.weight, layer.bias, found, layer._epsilon)
    for running, value in zip((layer._mean, layer._variance), found.values(), strict=True):
        move_towards(running, value, 1 - layer._momentum)
    return maps


@_replaces(nn.LayerNorm, fused_only=True)
def _layer_norm(layer: nn.LayerNorm, inputs: Tensor) -> Tensor:
    return fused.layer_norm(layer, inputs, float32)


@_replaces(*_STEPS)
def _activation(layer: nn.Layer, inputs: Tensor) -> Tensor:
    return operators.Activation.apply(inputs, _STEPS[layer.plain])


@_replaces(nn.MaxPool2D)
def _max_pool(layer: nn.MaxPool2D, maps: Tensor) -> Tensor:
    return operators.MaxPool.apply(maps, layer.ksize, layer.stride, layer.padding)


@_replaces(stack.Stack, method="averaged")
def _mean(layer: nn.Layer, maps: Tensor) -> Tensor:
    return operators.summed(maps, 1 / (maps.shape[1] * maps.shape[2]))


@_replaces(nn.AdaptiveAvgPool2D)
def _global_pool(layer: nn.AdaptiveAvgPool2D, maps: Tensor) -> Tensor:
    return _mean(layer, maps).reshape([maps.shape[0], 1, 1, -1])


@_replaces(inverted.SqueezeExcite)
def _squeeze_excite(layer: inverted.SqueezeExcite, maps: Tensor) -> Tensor:
    gains = layer.gate(layer.conv_expand(layer.act(layer.conv_reduce(_mean(layer, maps)))))
    return operators.Gate.apply(maps, gains)


@_replaces(mobilenetv3.SqueezeExcitation)
def _vision_squeeze_excite(layer: mobilenetv3.SqueezeExcitation, maps: Tensor) -> Tensor:
    return operators.Gate.apply(maps, layer._scale(maps).flatten(1))


@_replaces(nn.Sequential, ConvNormActivation, fused_only=True)
def _sequential(block: nn.Sequential, maps: Tensor) -> Tensor:
    return _run(block.mode, list(block._sub_layers.values()), maps)


@_replaces(stack.Residual, fused_only=True)
def _residual(block: stack.Residual, maps: Tensor) -> Tensor:
    return _run(block.mode, [*block._sub_layers.values(), _SHORTCUT], maps, maps)


@_replaces(resnet.BasicBlock, resnet.BottleneckBlock, fused_only=True)
def _resnet_block(block: nn.Layer, maps: Tensor) -> Tensor:
    layers = [block.conv1, block.bn1, block.relu, block.conv2, block.bn2]
    if isinstance(block, resnet.BottleneckBlock):
        layers += [block.relu, block.conv3, block.bn3]
    shortcut = maps if block.downsample is None else block.downsample(maps)
    return _run(block.mode, [*layers, _SHORTCUT, block.relu], maps, shortcut)


@_replaces(vision.ResNet, method="stem", fused_only=True)
def _resnet_stem(model: vision.ResNet, images: Tensor) -> Tensor:
    return _run(model.mode, [model.conv1, model.bn1, model.relu, model.maxpool], images)


@_replaces(vit.Block, fused_only=True)
def _transformer_block(block: vit.Block, tokens: Tensor) -> Tensor:
    mode, attention = block.mode, block.attn

    def widened(layer: nn.Linear, norm: nn.LayerNorm, *steps: dnn.Step) -> Tensor:
        inputs = fused.layer_norm(norm, tokens, mode.dtype)
        return fused.linear(layer, mode.folded(layer), inputs, steps, None, (mode.dtype,) * 2)

    if isinstance(attention, vit.Attention):
        mixed = fused.attend(widened(attention.qkv, block.norm1), attention._heads)
        tokens = _run(mode, [attention.proj, block.ls1, _SHORTCUT], mixed, tokens)
    else:
        tokens = tokens + block.ls1(attention(block.norm1(tokens)))
    hidden = widened(block.fc1, block.norm2, dnn.GELU)
    return _run(mode, [block.fc2, block.ls2, _SHORTCUT], hidden, tokens)


_Conv2D, _Linear = _FAST_CLASSES[nn.Conv2D], _FAST_CLASSES[nn.Linear]
_BatchNorm2D = _FAST_CLASSES[nn.BatchNorm2D]
_ACTIVATIONS = tuple(_FAST_CLASSES[plain] for plain in _STEPS)


def fast_class(layer: nn.Layer) -> type | None:
    """For a layer of one of Oarlock's own backbones, which use no unusual options."""
    if isinstance(layer, nn.Conv2D) and layer._data_format != "NHWC":
        return None  # a transformer's patches
    return _FAST_CLASSES.get(type(layer))
