"""ResNet (He et al. 2016) and the MobileNets of paddle.vision, without their classifiers.

ResNet reads weights from timm, transformers or paddle.vision, and the MobileNets from the last.
"""

import paddle
from paddle import nn
from paddle.vision import models
from paddle.vision.models import resnet
from paddle.vision.ops import ConvNormActivation

from ..tensors import Tensors
from .conversion import Rule, renamed, without_head
from .family import BackboneConfig, Family, HubConfig, read_timm_convnet, require
from .registry import Args
from .stack import Staged

_LAYOUTS = {
    ("basic", 2, 2, 2, 2): "resnet18",
    ("basic", 3, 4, 6, 3): "resnet34",
    ("bottleneck", 3, 4, 6, 3): "resnet50",
    ("bottleneck", 3, 4, 23, 3): "resnet101",
}
_MOBILENETS = {
    "mobilenet_v1": models.MobileNetV1,
    "mobilenet_v2": models.MobileNetV2,
    "mobilenet_v3_small": models.MobileNetV3Small,
    "mobilenet_v3_large": models.MobileNetV3Large,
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
        self.blocks = [*self.layer1, *self.layer2, *self.layer3, *self.layer4]
        self.follow([self.layer1, self.layer2, self.layer3, self.layer4])

    def stem(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.maxpool(self.relu(self.bn1(self.conv1(images))))

    def stage_maps(self, maps: paddle.Tensor) -> list[paddle.Tensor]:
        return Staged.stage_maps(self, self.stem(maps))

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self.avgpool(maps).flatten(1)


class _MobileNet(Staged):
    """Mixed into any of paddle.vision's, which all hold their layers in order, the pooling last."""

    def __init__(self, scale: float) -> None:
        super().__init__(scale=scale, num_classes=0)
        groups = (child if type(child) is nn.Sequential else [child] for child in self.children())
        self._layers = [layer for group in groups for layer in group]
        self.follow(self._layers[:-1])
        if not hasattr(self, "blocks"):
            self.blocks = [one for one in self._path if not isinstance(one, ConvNormActivation)]

    def pooled(self, maps: paddle.Tensor) -> paddle.Tensor:
        return self._layers[-1](maps).flatten(1)


def _build(config: BackboneConfig) -> nn.Layer:
    if plain := _MOBILENETS.get(config.type):
        return type(plain.__name__, (_MobileNet, plain), {})(**config.args)
    return ResNet(int(config.type.removeprefix("resnet")))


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
