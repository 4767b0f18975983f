"""The backbones that paddle.vision has, without their classifiers and under their own names."""

import paddle
from paddle import nn
from paddle.vision import models
from paddle.vision.models import resnet


class _Flat:
    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        # to_static reads a bare super() as that of the object's own class, and would loop for ever.
        return super(_Flat, self).forward(images).flatten(1)  # type: ignore[misc]  # noqa: UP008


class ResNet(_Flat, resnet.ResNet):
    def __init__(self, depth: int) -> None:
        block = resnet.BasicBlock if depth < 50 else resnet.BottleneckBlock
        super().__init__(block, depth, num_classes=0)

    @property
    def blocks(self) -> list[nn.Layer]:
        return [*self.layer1, *self.layer2, *self.layer3, *self.layer4]


class MobileNetV1(_Flat, models.MobileNetV1):
    @property
    def blocks(self) -> list[nn.Layer]:
        return list(self.dwsl)


class MobileNetV2(_Flat, models.MobileNetV2):
    @property
    def blocks(self) -> list[nn.Layer]:
        return list(self.features)[1:-1]


class MobileNetV3Small(_Flat, models.MobileNetV3Small):
    pass


class MobileNetV3Large(_Flat, models.MobileNetV3Large):
    pass
