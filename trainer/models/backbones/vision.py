"""ResNet (He et al. 2016) and the MobileNets of paddle.vision, without their classifiers.

ResNet reads weights from timm, transformers or paddle.vision, and the MobileNets from the last.
"""

import paddle
from paddle import nn
from paddle.vision import models
from paddle.vision.models import resnet

from ..tensors import Tensors
from .conversion import Rule, renamed, without_head
from .family import BackboneConfig, Family, HubConfig, read_timm_convnet, require
from .registry import Args
from .stack import Staged, run_stages

_LAYOUTS = {
    ("basic", 2, 2, 2, 2): "resnet18",
    ("basic", 3, 4, 6, 3): "resnet34",
    ("bottleneck", 3, 4, 6, 3): "resnet50",
    ("bottleneck", 3, 4, 23, 3): "resnet101",
}
_FROM_TRANSFORMERS: list[Rule] = [
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d+)\.layers\.(\d+)\.", lambda m: f"layer{int(m[1]) + 1}.{m[2]}."),
    (r"\.layer\.(\d)\.convolution", lambda m: f".conv{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda m: f".bn{int(m[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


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


def _build(config: BackboneConfig) -> nn.Layer:
    if config.type.startswith("resnet"):
        return ResNet(int(config.type.removeprefix("resnet")))
    mobilenets = {
        "mobilenet_v1": MobileNetV1,
        "mobilenet_v2": MobileNetV2,
        "mobilenet_v3_small": MobileNetV3Small,
        "mobilenet_v3_large": MobileNetV3Large,
    }
    return mobilenets[config.type](num_classes=0, **config.args)


def _read_config(config: HubConfig) -> tuple[str, Args] | None:
    if config.get("model_type") != "resnet":
        return read_timm_convnet(config, "resnet")
    require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    layout = (config["layer_type"], *config["depths"])
    if layout not in _LAYOUTS:
        raise NotImplementedError(f"the layers {layout}")
    return _LAYOUTS[layout], {}


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    return renamed(without_head(tensors), _FROM_TRANSFORMERS)


FAMILY = Family("ResNet", _build, _read_config, _convert)
