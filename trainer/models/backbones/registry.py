"""The backbones by name, and their division into blocks.

A backbone maps normalised [images, 3, height, width] to [images, features]. Its `blocks`, in the
order of the forward pass, are what `model.freeze` and layer-wise rate decay count.
"""

from paddle import nn

from ...core.errors import UserError
from ...core.plugins import bind_plugin, is_plugin
from ..card import Architecture
from ..config import RESNET_DEPTHS, TRANSFORMERS
from . import vision
from .convnet import ConvNet
from .vit import ViT

_RESNETS = {f"resnet{depth}": depth for depth in RESNET_DEPTHS}
_SIZED = {"convnet": ConvNet, **dict.fromkeys(TRANSFORMERS, ViT)}
_MOBILENETS = {
    "mobilenet_v1": vision.MobileNetV1,
    "mobilenet_v2": vision.MobileNetV2,
    "mobilenet_v3_small": vision.MobileNetV3Small,
    "mobilenet_v3_large": vision.MobileNetV3Large,
}


def build_backbone(architecture: Architecture, size: tuple[int, int]) -> nn.Layer:
    """`size` is the input's height and width."""
    name, args = architecture.type, architecture.args
    if name in _SIZED:
        return _SIZED[name](size, **args)
    if name in _RESNETS:
        return vision.ResNet(_RESNETS[name])
    if name in _MOBILENETS:
        return _MOBILENETS[name](num_classes=0, **args)
    if not is_plugin(name):
        raise UserError(f"This Oarlock has no backbone '{name}'. Install a newer one.")
    backbone = bind_plugin(name, args, "model")()
    if not isinstance(backbone, nn.Layer):
        raise UserError(f"model.type: {name} gave a {type(backbone).__name__}, not an nn.Layer.")
    return backbone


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
