"""paddle.vision's MobileNets, whose weights come from .pdparams files."""

from typing import Annotated, Any

from pydantic import Field

from ....core.params import Section
from .spec import Blueprint, Family

_CLASSES = {
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3_small": "MobileNetV3Small",
    "mobilenet_v3_large": "MobileNetV3Large",
}


class _Args(Section):
    scale: Annotated[float, Field(ge=0.1)] = 1.0


def _build(blueprint: Blueprint) -> Any:
    from .. import vision

    return getattr(vision, _CLASSES[blueprint.type])(num_classes=0, **blueprint.args)


FAMILY = Family("paddle.vision's MobileNet", _Args, {kind: {} for kind in _CLASSES}, _build)
