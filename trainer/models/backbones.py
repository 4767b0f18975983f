"""The backbones by name. One maps normalised [images, 3, height, width] to [images, features]."""

from collections.abc import Callable
from functools import partial

from paddle import nn

from trainer.core.errors import UserError
from trainer.models.card import Architecture
from trainer.models.convnet import ConvNet
from trainer.models.resnet import ResNet

_BACKBONES: dict[str, Callable[..., nn.Layer]] = {
    "convnet": ConvNet,
    **{f"resnet{depth}": partial(ResNet, depth) for depth in (18, 34, 50, 101)},
}


def build_backbone(architecture: Architecture) -> nn.Layer:
    if architecture.type not in _BACKBONES:
        raise UserError(f"This Oarlock has no backbone '{architecture.type}'.")
    return _BACKBONES[architecture.type](**architecture.args)
