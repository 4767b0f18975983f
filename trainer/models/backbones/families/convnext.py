"""ConvNeXt (Liu et al. 2022), from timm or transformers."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from ....core.errors import UserError
from ....core.params import Count, Positive, Section, ShareBelowOne, refuse
from ...tensors import Tensors
from .key_conversion import Rule, as_linear, numbered_blocks, renamed
from .spec import Args, Blueprint, Config, Family, pooled_in_timm, require

_EPS = 1e-6
_TYPES: dict[str, Args] = {
    f"convnext_{size}": {"widths": [width * 2**stage for stage in range(4)], "depths": depths}
    for size, width, depths in [
        ("atto", 40, [2, 2, 6, 2]),
        ("femto", 48, [2, 2, 6, 2]),
        ("pico", 64, [2, 2, 6, 2]),
        ("nano", 80, [2, 2, 8, 2]),
        ("tiny", 96, [3, 3, 9, 3]),
        ("small", 96, [3, 3, 27, 3]),
        ("base", 128, [3, 3, 27, 3]),
        ("large", 192, [3, 3, 27, 3]),
    ]
}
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


class _Args(Section):
    widths: Annotated[list[Count], Field(min_length=1)]
    depths: Annotated[list[Count], Field(min_length=1)]
    last_norm_eps: Positive = _EPS
    drop_path: ShareBelowOne = 0.0

    @model_validator(mode="after")
    def _one_of_each_a_stage(self) -> "_Args":
        if len(self.depths) != len(self.widths):
            raise refuse("depths", f"{len(self.widths)} widths need as many depths.")
        return self


def _build(blueprint: Blueprint) -> Any:
    from paddle import nn

    from ..stack import PerPixel, Stack, drop_rates

    widths, depths = blueprint.args["widths"], blueprint.args["depths"]
    rates = iter(drop_rates(blueprint.args["drop_path"], sum(depths)))
    first_norm = PerPixel(("norm", nn.LayerNorm(widths[0], _EPS)))
    stem = nn.Sequential(nn.Conv2D(3, widths[0], 4, 4), first_norm)
    stages = [
        [_block(None if index else before, width, next(rates)) for index in range(depth)]
        for before, width, depth in zip([None, *widths], widths, depths, strict=False)
    ]
    return Stack(stem, stages, head=nn.LayerNorm(widths[-1], blueprint.args["last_norm_eps"]))


def _block(before: int | None, width: int, drop_path: float) -> Any:
    """Given the width `before` it, it begins by halving the maps."""
    from paddle import nn

    from ..stack import LayerScale, PerPixel, Residual

    layers = []
    if before:
        layers.append(("before", PerPixel(("norm", nn.LayerNorm(before, _EPS)))))
        layers.append(("downsample", nn.Conv2D(before, width, 2, 2)))
    depthwise = nn.Conv2D(width, width, 7, padding=3, groups=width)
    mlp = PerPixel(
        ("norm", nn.LayerNorm(width, _EPS)),
        ("fc1", nn.Linear(width, 4 * width)),
        ("act", nn.GELU()),
        ("fc2", nn.Linear(4 * width, width)),
        ("scale", LayerScale(width, start=1e-6)),
    )
    branch = Residual(drop_path, ("conv_dw", depthwise), ("mlp", mlp))
    return nn.Sequential(*layers, ("branch", branch))


def _read_config(config: Config) -> tuple[str, Args] | None:
    if config.get("model_type") != "convnext":
        return pooled_in_timm(config, _TYPES)
    require(config, hidden_act="gelu", patch_size=4)
    shape = {"widths": config["hidden_sizes"], "depths": config["depths"]}
    kind = next((kind for kind, args in _TYPES.items() if args == shape), "convnext_tiny")
    return kind, shape | {"last_norm_eps": config["layer_norm_eps"]}


def _convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
    tensors = numbered_blocks(renamed(tensors, _RULES), r"^stages\.(\d+)\.blocks\.(\d+)\.")
    return as_linear(tensors, r"\.fc\d\.")  # timm's small sizes have 1x1 convolutions here


def _check_size(blueprint: Blueprint) -> None:
    least = 2 ** (len(blueprint.args["widths"]) + 1)
    if min(blueprint.size) < least:
        raise UserError(
            f"model.image_size: {list(blueprint.size)} is too small for {blueprint.type}, "
            f"which needs {least} pixels a side."
        )


FAMILY = Family("ConvNeXt", _Args, _TYPES, _build, _read_config, _convert, check_size=_check_size)
