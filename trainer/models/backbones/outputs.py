"""A backbone's features at several depths, from normalised pixels and in one pass."""

import paddle
from paddle import nn

from ...core.errors import UserError


def features_by_depth(backbone: nn.Layer, pixels: paddle.Tensor) -> list[paddle.Tensor]:
    """[images, width] for several depths, shallowest first. The last is what `forward` gives."""
    if not hasattr(backbone, "features_by_depth"):
        raise UserError(
            "model.features: layers and auto need the backbone's method "
            "`features_by_depth(images)`, and it has none. Give it one that returns a list of "
            "[images, width], or set model.features: last."
        )
    return backbone.features_by_depth(pixels)
