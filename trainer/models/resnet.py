"""ResNets from paddle.vision, without their classifier."""

import paddle
from paddle.vision.models import resnet


class ResNet(resnet.ResNet):
    def __init__(self, depth: int) -> None:
        block = resnet.BasicBlock if depth < 50 else resnet.BottleneckBlock
        super().__init__(block, depth, num_classes=0)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return super().forward(images).flatten(1)
