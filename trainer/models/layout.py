"""Running a convnet with its channels last (NHWC), the layout that tensor cores work in."""

from paddle import nn

from .backbones.stack import LayoutAware


def suits_channels_last(backbone: nn.Layer, repeatable: bool) -> bool:
    # In NHWC, CUDA adds up a depthwise filter's gradient in no fixed order.
    depthwise = any(getattr(layer, "_groups", 1) > 1 for layer in backbone.sublayers())
    # A user's backbone may index or join its maps by axis, so only built-in ones are switched.
    built_in = type(backbone).__module__.startswith(f"{__package__}.")
    convnet = built_in and isinstance(backbone, LayoutAware) and backbone.data_format == "NCHW"
    return convnet and not (repeatable and depthwise)


def set_channels_last(backbone: nn.Layer) -> None:
    """paddle.vision's models take no layout, so it is set in their layers afterwards.

    Paddle's filters have one shape in both layouts, so weights and checkpoints do not change.
    """
    for layer in backbone.sublayers(include_self=True):
        if isinstance(layer, nn.Conv2D):
            layer._data_format, layer._channel_dim = "NHWC", 3
        elif isinstance(layer, nn.BatchNorm2D | nn.AdaptiveAvgPool2D):
            layer._data_format = "NHWC"
        elif isinstance(layer, nn.MaxPool2D | LayoutAware):
            layer.data_format = "NHWC"
