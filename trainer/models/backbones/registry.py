"""Every built-in `model.type`: the schema and defaults of its args, and the module that builds it.

These stand apart from the families' code because checking params must not import Paddle.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, create_model, model_validator

from ...core.params import Count, FractionBelowOne, Positive, Section, refuse

Args = dict[str, Any]
_Counts = Annotated[list[Count], Field(min_length=1)]


class _ConvNetArgs(Section):
    widths: _Counts = [16, 32, 64, 128]
    batch_norm: bool = True
    dropout: FractionBelowOne = 0.0


class _MobileNetArgs(Section):
    scale: Annotated[float, Field(ge=0.1)] = 1.0


class _LCNetArgs(_MobileNetArgs):
    dropout: FractionBelowOne = 0.0


class _MobileNetV3Args(_LCNetArgs):
    drop_path: FractionBelowOne = 0.0


class _EfficientNetArgs(_MobileNetV3Args):
    depth_scale: Positive = 1.0


class _ConvNeXtArgs(Section):
    widths: _Counts
    depths: _Counts
    last_norm_eps: Positive = 1e-6
    drop_path: FractionBelowOne = 0.0

    @model_validator(mode="after")
    def _one_of_each_a_stage(self) -> "_ConvNeXtArgs":
        if len(self.depths) != len(self.widths):
            raise refuse("depths", f"{len(self.widths)} widths need as many depths.")
        return self


class SwinArgs(Section):
    width: Count
    depths: _Counts
    heads: list[Count]
    window: Count = 7
    patch_size: Count = 4
    mlp_ratio: Positive = 4.0
    drop_path: FractionBelowOne = 0.0

    @model_validator(mode="after")
    def _heads_divide_each_width(self) -> "SwinArgs":
        if len(self.heads) != len(self.depths):
            raise refuse("heads", f"{len(self.depths)} depths need as many numbers of heads.")
        for stage, heads in enumerate(self.heads):
            if (width := self.width * 2**stage) % heads:
                raise refuse("heads", f"{heads} heads do not divide a width of {width}.")
        return self


class ViTArgs(Section):
    width: Count
    depth: Count
    heads: Count
    patch_size: Count = 16
    mlp_ratio: Positive = 4.0
    qkv_bias: bool = True
    layer_scale: bool = False
    norm_eps: Positive = 1e-6
    pool: Literal["token", "mean"] = "token"
    drop_path: FractionBelowOne = 0.0

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> "ViTArgs":
        if self.width % self.heads:
            raise refuse("heads", f"{self.heads} heads do not divide a width of {self.width}.")
        return self


class _RegistersArgs(ViTArgs):
    registers: Count = 4


_MOBILENETV3: dict[str, Args] = {
    f"mobilenetv3_{size}_{percent:03}": {"scale": percent / 100}
    for size, percents in (("small", (50, 75, 100)), ("large", (75, 100)))
    for percent in percents
}
_EFFICIENTNET: dict[str, Args] = {
    f"efficientnet_b{number}": {"scale": scale, "depth_scale": depth_scale}
    for number, (scale, depth_scale) in enumerate(
        [(1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2)]
    )
}
_LCNET = {f"lcnet_{percent:03}": {"scale": percent / 100} for percent in (35, 50, 75, 100, 150)}
CONVNEXT: dict[str, Args] = {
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
SWIN: dict[str, Args] = {
    f"swin_{size}": {
        "width": 32 * heads,
        "depths": [2, 2, third, 2],
        "heads": [heads * 2**stage for stage in range(4)],
    }
    for size, heads, third in [("tiny", 3, 6), ("small", 3, 18), ("base", 4, 18), ("large", 6, 18)]
}
VIT_SIZES: dict[str, Args] = {
    "tiny": {"width": 192, "depth": 12, "heads": 3},
    "small": {"width": 384, "depth": 12, "heads": 6},
    "base": {"width": 768, "depth": 12, "heads": 12},
    "large": {"width": 1024, "depth": 24, "heads": 16},
}
_DINOV2 = {
    size: VIT_SIZES[size] | {"patch_size": 14, "layer_scale": True}
    for size in ("small", "base", "large")
}

# A module in this folder that has a FAMILY, a schema of args, and types with their own defaults.
_ENTRIES: list[tuple[str, type[Section], dict[str, Args]]] = [
    ("convnet", _ConvNetArgs, {"convnet": {}}),
    ("vision", Section, {f"resnet{depth}": {} for depth in (18, 34, 50, 101)}),
    ("vision", _MobileNetArgs, {f"mobilenet_v{v}": {} for v in (1, 2, "3_small", "3_large")}),
    ("vit", ViTArgs, {f"vit_{size}": args for size, args in VIT_SIZES.items()}),
    ("vit", ViTArgs, {f"dinov2_{size}": args for size, args in _DINOV2.items()}),
    ("vit", _RegistersArgs, {f"dinov2_registers_{size}": args for size, args in _DINOV2.items()}),
    ("inverted", _MobileNetV3Args, _MOBILENETV3),
    ("inverted", _EfficientNetArgs, _EFFICIENTNET),
    ("inverted", _LCNetArgs, _LCNET),
    ("convnext", _ConvNeXtArgs, CONVNEXT),
    ("swin", SwinArgs, SWIN),
]


def _with_defaults(schema: type[Section], defaults: Args) -> type[Section]:
    fields: dict[str, Any] = {}
    for name, value in defaults.items():
        field = schema.model_fields[name]
        fields[name] = (Annotated[(field.annotation, *field.metadata, name)], value)
    return create_model(schema.__name__, __base__=schema, **fields)


MODULES = {kind: module for module, _, types in _ENTRIES for kind in types}
TYPES = {
    kind: _with_defaults(schema, defaults)
    for _, schema, types in _ENTRIES
    for kind, defaults in types.items()
}
