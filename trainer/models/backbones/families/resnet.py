"""ResNet (He et al. 2016), from timm, transformers or paddle.vision."""

from typing import Any

from ....core.params import Section
from ...tensors import Tensors
from .key_conversion import Rule, renamed, without_head
from .spec import Args, Blueprint, Config, Family, require, timm_name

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


def _build(blueprint: Blueprint) -> Any:
    from ..vision import ResNet

    return ResNet(int(blueprint.type.removeprefix("resnet")))


def _read_config(config: Config) -> tuple[str, Args] | None:
    if timm_name(config) in _LAYOUTS.values():
        return timm_name(config), {}
    if config.get("model_type") != "resnet":
        return None
    require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    layout = (config["layer_type"], *config["depths"])
    if layout not in _LAYOUTS:
        raise NotImplementedError(f"the layers {layout}")
    return _LAYOUTS[layout], {}


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    return renamed(without_head(tensors), _FROM_TRANSFORMERS)


FAMILY = Family(
    "ResNet", Section, {kind: {} for kind in _LAYOUTS.values()}, _build, _read_config, _convert
)
