"""A backbone's layers on oneDNN: fused for fixed weights, else one by one."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import paddle
from paddle import Tensor, float32, nn
from paddle.vision.models import mobilenetv3, resnet
from paddle.vision.ops import ConvNormActivation

from ...models.backbones import inverted, stack, vision, vit
from . import fused, operators
from . import onednn as dnn
from .operators import Geometry, Permute
from .winograd import TiledConvolution, tiling_for

_STEPS = {
    nn.ReLU: dnn.RELU,
    nn.ReLU6: dnn.RELU6,
    nn.Hardswish: dnn.HARDSWISH,
    nn.Hardsigmoid: dnn.HARDSIGMOID,
    nn.Sigmoid: dnn.SIGMOID,
    nn.Silu: dnn.SILU,
    nn.GELU: dnn.GELU,
}
_SHORTCUT = operator.add  # in a list of layers: add the shortcut here
_FAST_CLASSES: dict[type, type] = {}  # by Paddle's or Oarlock's plain class
Forward = Callable[[Any, Tensor], Tensor]


class Mode:
    """What a network's fast layers share, as their `mode`. `fixed` weights no longer change."""

    def __init__(self, dtype: Any, fixed: bool) -> None:
        self.dtype, self._fixed = dtype, fixed
        self._calls = cache(lambda layers, last: list(self._fuse(layers, last)))

    @property
    def fuses(self) -> bool:
        return self._fixed and paddle.in_dynamic_mode() and not paddle.is_grad_enabled()

    def run(
        self, layers: Sequence[Any], maps: Tensor, shortcut: Tensor = None, last: Any = float32
    ) -> Tensor:
        """The layers in turn. `last` is the result's dtype."""
        for call in self._calls(tuple(layers), last) if self.fuses else layers:
            adds = call is _SHORTCUT or type(call) is fused.Fused
            maps = call(maps, shortcut) if adds else call(maps)
        return maps

    def _fuse(self, layers: Sequence[Any], last: Any) -> Iterator[Any]:
        """Each product takes in what it can of the layers that follow it."""
        rest = [layer for layer in reversed(layers) if not isinstance(layer, nn.Identity)]
        products = _FAST_CLASSES[nn.Conv2D], _FAST_CLASSES[nn.Linear], _ChannelsFirst

        def take(*kinds: Any) -> Any:
            return rest.pop() if rest and isinstance(rest[-1], kinds) else None

        def result_dtype() -> Any:
            return last if not rest else self.dtype if isinstance(rest[-1], products) else float32

        while rest:
            if layer := take(*products):
                after = take(nn.BatchNorm2D if isinstance(layer, nn.Conv2D) else stack.LayerScale)
                steps = [dnn.SUM] if rest and rest[-1] is _SHORTCUT and rest.pop() else []
                if activation := take(*_STEPS):
                    steps.append(_STEPS[activation.plain])
                yield fused.Fused(layer, after, tuple(steps), (self.dtype, result_dtype()))
            elif layer := take(nn.LayerNorm):
                yield partial(fused.layer_norm, layer, dtype=result_dtype())
            else:
                yield rest.pop()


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
        return layer.mode.run([layer], maps)
    shapes = Geometry.of(layer, maps.shape)
    if tiling := tiling_for(shapes, layer.mode.dtype):
        maps = TiledConvolution.apply(maps, layer.weight, tiling)
    else:
        maps = operators.Convolution.apply(maps, layer.weight, shapes, layer.mode.dtype)
    return maps if layer.bias is None else maps + layer.bias


class _ChannelsFirst(nn.Conv2D):
    """A plug-in's convolution. All around it stays in NCHW, and in Paddle's own layers."""

    plain = nn.Conv2D

    def forward(self, maps: Tensor) -> Tensor:
        fits = maps.ndim == 4 and maps.shape[1] == self._in_channels and maps.dtype == float32
        # For these, oneDNN 3.6's gradient with AVX2 writes past the end of its scratchpad.
        overruns = max(self._kernel_size) == 1 < max(self._stride) and self.weight.shape[1] % 16
        if overruns or not (fits and paddle.in_dynamic_mode()):
            return nn.Conv2D.forward(self, maps)  # which also explains any mistake
        return Permute.apply(_convolution(self, Permute.apply(maps, (0, 2, 3, 1))), (0, 3, 1, 2))


@_replaces(nn.Linear)
def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    if layer.mode.fuses:
        return layer.mode.run([layer], inputs)
    if layer.mode.dtype == float32:
        return nn.Linear.forward(layer, inputs)
    rows = inputs.reshape([-1, inputs.shape[-1]])
    rows = operators.Product.apply(rows, layer.weight, layer.mode.dtype)
    return (rows if layer.bias is None else rows + layer.bias).reshape([*inputs.shape[:-1], -1])


@_replaces(nn.BatchNorm2D)
def _batch_norm(layer: nn.BatchNorm2D, maps: Tensor) -> Tensor:
    return (operators.batch_norm if layer.training else nn.BatchNorm2D.forward)(layer, maps)


_replaces(nn.LayerNorm, fused_only=True)(fused.layer_norm)
_replaces(nn.MaxPool2D)(operators.max_pool)
_replaces(*_STEPS)(lambda layer, inputs: operators.activation(_STEPS[layer.plain], inputs))


@_replaces(stack.Stack, method="averaged")
def _mean(layer: nn.Layer, maps: Tensor) -> Tensor:
    return operators.summed(maps, 1 / (maps.shape[1] * maps.shape[2]))


@_replaces(nn.AdaptiveAvgPool2D)
def _global_pool(layer: nn.AdaptiveAvgPool2D, maps: Tensor) -> Tensor:
    return _mean(layer, maps).reshape([maps.shape[0], 1, 1, -1])


@_replaces(inverted.SqueezeExcite, mobilenetv3.SqueezeExcitation)
def _squeeze_excite(block: nn.Layer, maps: Tensor) -> Tensor:
    if isinstance(block, inverted.SqueezeExcite):
        layers, pooled = block._sub_layers.values(), _mean(block, maps)
    else:
        layers = block.fc1, block.activation, block.fc2, block.scale_activation
        pooled = block.avgpool(maps)
    return operators.Gate.apply(maps, block.mode.run(layers, pooled).flatten(1))


@_replaces(nn.Sequential, ConvNormActivation, stack.Residual, fused_only=True)
def _sequential(block: nn.Sequential, maps: Tensor) -> Tensor:
    last = [_SHORTCUT] if isinstance(block, stack.Residual) else []
    return block.mode.run([*block._sub_layers.values(), *last], maps, maps)


@_replaces(resnet.BasicBlock, resnet.BottleneckBlock, fused_only=True)
def _resnet_block(block: nn.Layer, maps: Tensor) -> Tensor:
    layers = [block.conv1, block.bn1, block.relu, block.conv2, block.bn2]
    if isinstance(block, resnet.BottleneckBlock):
        layers += [block.relu, block.conv3, block.bn3]
    shortcut = maps if block.downsample is None else block.downsample(maps)
    return block.mode.run([*layers, _SHORTCUT, block.relu], maps, shortcut)


@_replaces(vision.ResNet, method="stem", fused_only=True)
def _resnet_stem(model: vision.ResNet, images: Tensor) -> Tensor:
    return model.mode.run([model.conv1, model.bn1, model.relu, model.maxpool], images)


@_replaces(vit.Attention)
def _attention(layer: vit.Attention, tokens: Tensor) -> Tensor:
    stacked = layer.qkv(tokens).reshape([*tokens.shape[:2], 3, layer.heads, -1])
    query, key, value = Permute.apply(stacked, (2, 0, 3, 1, 4)).unbind()
    scores = paddle.matmul(query * query.shape[-1] ** -0.5, key, transpose_y=True)
    mixed = paddle.matmul(nn.functional.softmax(scores), value)
    return layer.proj(Permute.apply(mixed, (0, 2, 1, 3)).reshape(tokens.shape))


@_replaces(vit.Block, fused_only=True)
def _transformer_block(block: vit.Block, tokens: Tensor) -> Tensor:
    run, attention = block.mode.run, block.attn
    if isinstance(attention, vit.Attention):
        stacked = run([block.norm1, attention.qkv], tokens, last=block.mode.dtype)
        mixed = fused.attend(stacked, attention.heads)
        tokens = run([attention.proj, block.ls1, _SHORTCUT], mixed, tokens)
    else:
        tokens = tokens + block.ls1(attention(block.norm1(tokens)))
    return run([block.norm2, block.fc1, block.act, block.fc2, block.ls2, _SHORTCUT], tokens, tokens)


def fast_class(layer: nn.Layer, built_in: bool) -> type | None:
    """Oarlock's own backbones use no unusual options. A plug-in's layers may use any."""
    if type(layer) is not nn.Conv2D:  # exactly: a subclass may have a forward pass of its own
        return _FAST_CLASSES.get(type(layer)) if built_in else None
    if built_in:  # in NCHW, it cuts a transformer's patches
        return _FAST_CLASSES[nn.Conv2D] if layer._data_format == "NHWC" else None
    options = layer._data_format, layer._padding_algorithm, layer._padding_mode, *layer._dilation
    usual = options == ("NCHW", "EXPLICIT", "zeros", 1, 1) and len(layer._updated_padding) == 2
    return _ChannelsFirst if usual else None
