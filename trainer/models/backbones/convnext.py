"""ConvNeXt (Liu et al. 2022), from timm or transformers."""

import paddle
from paddle import nn

from ...core.errors import UserError
from ..tensors import Tensors
from .conversion import Rule, as_linear, numbered_blocks, renamed
from .family import BackboneConfig, Family, HubConfig, read_timm_convnet, require
from .registry import CONVNEXT, Args
from .stack import LayerScale, LayoutAware, Residual, Stack, drop_rates

_EPS = 1e-6
_RULES: list[Rule] = [
    (r"^(classifier|head\.fc)\.", None),
    # transformers, to timm's names
    (r"^(convnext\.)?(encoder\.)?", ""),
    (r"^embeddings\.patch_embeddings\.", "stem.0."),
    (r"^embeddings\.layernorm\.", "stem.1."),
    (r"^layernorm\.", "head.norm."),
    (r"\.downsampling_layer\.", ".downsample."),
    (r"\.layers\.", ".blocks."),
    (r"\.dwconv\.", ".conv_dw."),
    (r"\.layernorm\.", ".norm."),
    (r"\.pwconv(\d)\.", r".mlp.fc\1."),
    (r"\.layer_scale_parameter$", ".gamma"),
    # timm
    (r"^stem\.1\.", "stem.1.norm."),
    (r"^head\.norm\.", "head."),
    (r"(\.blocks\.\d+)\.conv_dw\.", r"\1.branch.conv_dw."),
    (r"(\.blocks\.\d+)\.(?:mlp\.)?(norm|fc\d)\.", r"\1.branch.mlp.\2."),
    (r"\.gamma$", ".branch.mlp.scale.gamma"),
    (r"\.downsample\.0\.", ".blocks.0.before.norm."),
    (r"\.downsample\.1\.", ".blocks.0.downsample."),
]


class Pointwise(LayoutAware, nn.Sequential):
    """Layers that work on the last axis, applied to each pixel's channels."""

    def forward(self, maps: paddle.Tensor) -> paddle.Tensor:
        if self.data_format == "NHWC":
            return nn.Sequential.forward(self, maps)
        return nn.Sequential.forward(self, maps.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])


def _layer_norm_2d(width: int) -> nn.Layer:
    return Pointwise(("norm", nn.LayerNorm(width, _EPS)))


def _build(config: BackboneConfig) -> Stack:
    widths, depths = config.args["widths"], config.args["depths"]
    rates = drop_rates(config.args["drop_path"], sum(depths))
    stem = nn.Sequential(nn.Conv2D(3, widths[0], 4, 4), _layer_norm_2d(widths[0]))
    blocks = [
        _block(None if index else before, width, next(rates))
        for before, width, depth in zip([None, *widths], widths, depths, strict=False)
        for index in range(depth)
    ]
    return Stack(
        stem, blocks, nn.Identity(), nn.LayerNorm(widths[-1], config.args["last_norm_eps"])
    )


def _block(before: int | None, width: int, drop_path: float) -> nn.Layer:
    """Given the width `before` it, it begins by halving the maps."""
    layers = []
    if before:
        layers.append(("before", _layer_norm_2d(before)))
        layers.append(("downsample", nn.Conv2D(before, width, 2, 2)))
    depthwise = nn.Conv2D(width, width, 7, padding=3, groups=width)
    mlp = Pointwise(
        ("norm", nn.LayerNorm(width, _EPS)),
        ("fc1", nn.Linear(width, 4 * width)),
        ("act", nn.GELU()),
        ("fc2", nn.Linear(4 * width, width)),
        ("scale", LayerScale(width, start=1e-6)),
    )
    branch = Residual(drop_path, ("conv_dw", depthwise), ("mlp", mlp))
    return nn.Sequential(*layers, ("branch", branch))


def _read_config(config: HubConfig) -> tuple[str, Args] | None:
    if config.get("model_type") != "convnext":
        return read_timm_convnet(config, "convnext")
    require(config, hidden_act="gelu", patch_size=4)
    shape = {"widths": config["hidden_sizes"], "depths": config["depths"]}
    kind = next((kind for kind, args in CONVNEXT.items() if args == shape), "convnext_tiny")
    return kind, shape | {"last_norm_eps": config["layer_norm_eps"]}


def _convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
    tensors = numbered_blocks(renamed(tensors, _RULES), r"^stages\.(\d+)\.blocks\.(\d+)\.")
    return as_linear(tensors, r"\.fc\d\.")  # timm's small sizes have 1x1 convolutions here


def _check_size(config: BackboneConfig) -> None:
    least = 2 ** (len(config.args["widths"]) + 1)
    if min(config.size) < least:
        message = f"{config.type} needs {least} pixels a side, and got {list(config.size)}."
        raise UserError(message, key="model.image_size")


FAMILY = Family("ConvNeXt", _build, _read_config, _convert, check_size=_check_size)
