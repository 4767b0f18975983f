"""Running a convnet with its channels last (NHWC), the layout that tensor cores work in.

Paddle's filters have one shape in both layouts, so weights and checkpoints do not change.
"""

from paddle import nn

from .backbones import vision
from .backbones.convnet import ConvNet
from .backbones.stack import LayoutAware, Stack

# A user's backbone may index or join its maps by axis, so only these exact types are switched.
_CONVNETS = (
    ConvNet,
    Stack,
    vision.ResNet,
    vision.MobileNetV1,
    vision.MobileNetV2,
    vision.MobileNetV3Small,
    vision.MobileNetV3Large,
)


def suits_channels_last(backbone: nn.Layer, repeatable: bool) -> bool:
    # In NHWC, CUDA adds up a depthwise filter's gradient in no fixed order.
    depthwise = any(getattr(layer, "_groups", 1) > 1 for layer in backbone.sublayers())
    convnet = type(backbone) in _CONVNETS and backbone.data_format == "NCHW"
    return convnet and not (repeatable and depthwise)


def set_channels_last(backbone: nn.Layer) -> None:
    """paddle.vision's models take no layout, so it is set in their layers afterwards."""
    for layer in backbone.sublayers(include_self=True):
        if isinstance(layer, nn.Conv2D):
            layer._data_format, layer._channel_dim = "NHWC", 3
        elif isinstance(layer, nn.BatchNorm2D | nn.AdaptiveAvgPool2D):
            layer._data_format = "NHWC"
        elif isinstance(layer, nn.MaxPool2D | LayoutAware):
            layer.data_format = "NHWC"
