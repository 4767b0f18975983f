"""Building a backbone, and its division into blocks.

A backbone maps normalised [images, 3, height, width] to [images, features]. Its `blocks`, in the
order of the forward pass, are what `model.freeze` and layer-wise rate decay count.
"""

from paddle import nn

from ...core.errors import UserError
from ..card import Architecture
from .family import BackboneConfig, family_of


def build_backbone(architecture: Architecture, size: tuple[int, int]) -> nn.Layer:
    """`size` is the input's height and width."""
    name = architecture.type
    backbone = family_of(name).build(BackboneConfig(name, architecture.args, size))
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
