"""A backbone's division into blocks, and its layout.

A backbone maps normalised [images, 3, height, width] to [images, features]. Its `blocks`, in the
order of the forward pass, are what `model.freeze` and layer-wise rate decay count.
"""

from paddle import nn

from ...core.errors import UserError
from .stack import LayoutAware


def layers_by_depth(backbone: nn.Layer, key: str) -> list[list[nn.Layer]]:
    """All that comes before the first block, then each block. `key` is the param that asks."""
    blocks = list(getattr(backbone, "blocks", ()))
    if not blocks:
        raise UserError(
            f"{key} counts the backbone's blocks, and it has no attribute `blocks`. "
            "Give it one: a Sequential or a LayerList, in the order of the forward pass."
        )
    stem: list[nn.Layer] = []
    for layer in backbone.sublayers(include_self=True):
        if layer is blocks[0]:
            break
        if not any(inner is blocks[0] for inner in layer.sublayers()):
            stem.append(layer)
        elif own := layer.parameters(include_sublayers=False):
            stem.append(nn.ParameterList(own))  # such as a class token, held by no smaller layer
    return [stem, *([block] for block in blocks)]


def frozen_layers(backbone: nn.Layer, freeze: bool | int) -> list[nn.Layer]:
    """The layers that `model.freeze` holds still: none, all, or the stem and the first blocks."""
    if freeze is True:
        return [backbone]
    if not freeze:
        return []
    depths = layers_by_depth(backbone, "model.freeze")
    if freeze >= len(depths):
        raise UserError(
            f"model.freeze: {freeze} is more than the backbone's {len(depths) - 1} blocks. "
            "To freeze all of it, write true."
        )
    return [layer for layers in depths[: freeze + 1] for layer in layers]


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
