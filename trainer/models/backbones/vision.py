"""The backbones that paddle.vision has, without their classifiers and under their own names."""

import paddle
from paddle import nn
from paddle.vision import models
from paddle.vision.models import resnet

from .staged import Staged, run_stages


class ResNet(Staged, resnet.ResNet):
    def __init__(self, depth: int) -> None:
        block = resnet.BasicBlock if depth < 50 else resnet.BottleneckBlock
        super().__init__(block, depth, num_classes=0)

    @property
    def blocks(self) -> list[nn.Layer]:
        return [*self.layer1, *self.layer2, *self.layer3, *self.layer4]

    def stem(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.maxpool(self.relu(self.bn1(self.conv1(images))))

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        return run_stages([self.layer1, self.layer2, self.layer3, self.layer4], self.stem(images))

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.avgpool(maps).flatten(1)


class MobileNetV1(Staged, models.MobileNetV1):
    @property
    def blocks(self) -> list[nn.Layer]:
        return list(self.dwsl)

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        return run_stages(self.dwsl, self.conv1(images))

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.pool2d_avg(maps).flatten(1)


class MobileNetV2(Staged, models.MobileNetV2):
    @property
    def blocks(self) -> list[nn.Layer]:
        return list(self.features)[1:-1]

    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        return run_stages(self.features, images)

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.pool2d_avg(maps).flatten(1)


class _MobileNetV3(Staged):
    def stage_maps(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        stages = run_stages(self.blocks, self.conv(images))
        return [*stages[:-1], self.lastconv(stages[-1])]

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.avgpool(maps).flatten(1)


class MobileNetV3Small(_MobileNetV3, models.MobileNetV3Small):
    pass


class MobileNetV3Large(_MobileNetV3, models.MobileNetV3Large):
    pass
