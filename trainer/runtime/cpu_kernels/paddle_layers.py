"""Faster versions of slow CPU layers, made of Paddle's own operators. They suit any backbone."""

from functools import lru_cache

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from ...models.backbones.vit import Attention
from .winograd import convolve

# Where `convolve` was measured to gain. Its transforms of the maps grow with their side and are
# paid for by many channels; those of the weights are paid for by many pixels in the batch.
_CHANNELS_A_SIDE = {(3, 1): 1, (3, 2): 8, (1, 1): 32, (1, 2): 32}  # by kernel and stride
_LEAST_CHANNELS = 32
_LEAST_PIXELS = 128


def switch_layers(network: nn.Layer) -> None:
    """Switch the layers that gain to their faster versions."""
    for layer in network.sublayers(include_self=True):
        # A subclass may have a forward pass of its own, so only the exact types are switched.
        if type(layer) is nn.Conv2D and _Conv2D.suits(layer):
            layer.__class__ = _Conv2D
        elif type(layer) is nn.MaxPool2D and _MaxPool2D.suits(layer):
            layer.__class__ = _MaxPool2D
        elif type(layer) is Attention:
            layer.__class__ = _Attention


def _is_eager_float32(inputs: paddle.Tensor) -> bool:
    return paddle.in_dynamic_mode() and inputs.dtype == paddle.float32


class _Conv2D(nn.Conv2D):
    @staticmethod
    def suits(layer: nn.Conv2D) -> bool:
        kernel, stride = list(layer._kernel_size), list(layer._stride)
        return (
            kernel in ([1, 1], [3, 3])
            and stride in ([1, 1], [2, 2])
            and layer._padding in (kernel[0] // 2, [kernel[0] // 2] * 2, (kernel[0] // 2,) * 2)
            and list(layer._dilation) == [1, 1]
            and (layer._groups, layer._padding_mode, layer._data_format) == (1, "zeros", "NCHW")
        )

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        if not (_is_eager_float32(maps) and self._gains(maps.shape)):
            return nn.Conv2D.forward(self, maps)
        maps = convolve(maps, self.weight, self._stride[0])
        return maps if self.bias is None else maps + self.bias.reshape([1, -1, 1, 1])

    def _gains(self, shape: list[int]) -> bool:
        if len(shape) != 4 or shape[1] != self.weight.shape[1]:
            return False  # Paddle's own layer explains the mistake
        (images, _, height, width), stride = shape, self._stride[0]
        needed = _CHANNELS_A_SIDE[self._kernel_size[0], stride] * max(height, width)
        return (
            min(self.weight.shape[:2]) >= max(_LEAST_CHANNELS, needed)
            and images * height * width >= _LEAST_PIXELS * stride**2
        )


class _MaxPool2D(nn.MaxPool2D):
    @staticmethod
    def suits(layer: nn.MaxPool2D) -> bool:
        square = all(isinstance(n, int) for n in (layer.ksize, layer.stride, layer.padding))
        odd = layer.return_mask or layer.ceil_mode or getattr(layer, "dilation", 1) != 1
        return square and not odd and layer.data_format == "NCHW"

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        if not _is_eager_float32(maps) or maps.stop_gradient:
            return nn.MaxPool2D.forward(self, maps)
        # With the places of the maxima kept, the backward pass need not search for them again.
        return F.max_pool2d(maps, self.ksize, self.stride, self.padding, return_mask=True)[0]


class _Attention(Attention):
    """Paddle's CPU transpose moves one number at a time; `gather` copies whole rows."""

    def forward(self, tokens: paddle.Tensor) -> paddle.Tensor:
        if not _is_eager_float32(tokens):
            return Attention.forward(self, tokens)
        images, length, _ = tokens.shape
        rows = self.qkv(tokens).reshape([-1, self._head_width])
        by_head, by_token = _row_orders(images, length, self._heads)
        query, key, value = (
            paddle.gather(rows, order).reshape([-1, length, self._head_width]) for order in by_head
        )
        attention = F.softmax(paddle.matmul(query * self._head_width**-0.5, key, transpose_y=True))
        mixed = paddle.matmul(attention, value).reshape([-1, self._head_width])
        return self.proj(paddle.gather(mixed, by_token).reshape(tokens.shape))


@lru_cache(maxsize=8)
def _row_orders(images: int, length: int, heads: int) -> tuple[list[paddle.Tensor], paddle.Tensor]:
    """The rows of query, key and value, head by head; and those of the result, token by token."""
    stacked = np.arange(images * length * 3 * heads).reshape(images, length, 3, heads)
    mixed = np.arange(images * heads * length).reshape(images, heads, length)
    by_head = [paddle.to_tensor(part.ravel()) for part in stacked.transpose(2, 0, 3, 1)]
    return by_head, paddle.to_tensor(mixed.transpose(0, 2, 1).ravel())
