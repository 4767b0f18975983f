"""A small convnet, for small images and quick runs."""

from typing import Annotated, Any

from pydantic import Field

from ....core.params import Count, Section, ShareBelowOne
from .spec import Blueprint, Family


class _Args(Section):
    widths: Annotated[list[Count], Field(min_length=1)] = [16, 32, 64, 128]
    batch_norm: bool = True
    dropout: ShareBelowOne = 0.0


def _build(blueprint: Blueprint) -> Any:
    from ..convnet import ConvNet

    return ConvNet(blueprint.size, **blueprint.args)


FAMILY = Family("convnet", _Args, {"convnet": {}}, _build)
