"""The schema of the `model` section, and of each built-in backbone's arguments."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import Field, create_model, model_validator

from ..core.params import Count, Part, Positive, Section, Share, ShareBelowOne, Whole, refuse

WEIGHTS_FOLDER = "data/weights"
RESNET_DEPTHS = (18, 34, 50, 101)
MOBILENETS = ("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_large")
# Width, depth and heads.
VIT_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
}


class _ConvNetArgs(Section):
    widths: Annotated[list[Count], Field(min_length=1)] = [16, 32, 64, 128]
    batch_norm: bool = True
    dropout: ShareBelowOne = 0.0


class _MobileNetArgs(Section):
    scale: Annotated[float, Field(ge=0.1)] = 1.0


class _ViTArgs(Section):
    width: Count
    depth: Count
    heads: Count
    patch_size: Count = 16
    mlp_ratio: Positive = 4.0
    qkv_bias: bool = True
    layer_scale: bool = False
    norm_eps: Positive = 1e-6
    pool: Literal["token", "mean"] = "token"
    drop_path: ShareBelowOne = 0.0

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> "_ViTArgs":
        if self.width % self.heads:
            raise refuse("heads", f"{self.heads} heads do not divide a width of {self.width}.")
        return self


class _DinoArgs(_ViTArgs):
    patch_size: Count = 14
    layer_scale: bool = True


class _AutoArgs(Section):
    """What weights leave open. These are checked again once the architecture is known."""

    pool: Literal["token", "mean"] | None = None
    drop_path: ShareBelowOne | None = None
    dropout: ShareBelowOne | None = None


def _sized(base: type[_ViTArgs], size: str) -> type[Section]:
    width, depth, heads = ((Count, value) for value in VIT_SIZES[size])
    return create_model(base.__name__, __base__=base, width=width, depth=depth, heads=heads)


TRANSFORMERS = {
    **{f"vit_{size}": _sized(_ViTArgs, size) for size in VIT_SIZES},
    **{f"dinov2_{size}": _sized(_DinoArgs, size) for size in ("small", "base", "large")},
}


class ModelParams(Part):
    built_in = {
        "auto": _AutoArgs,
        "convnet": _ConvNetArgs,
        **{f"resnet{depth}": Section for depth in RESNET_DEPTHS},
        **TRANSFORMERS,
        **dict.fromkeys(MOBILENETS, _MobileNetArgs),
    }

    type: str = "convnet"
    pretrained: str | None = None
    revision: str | None = None
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] = [28, 28]
    center_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    letterbox: bool = False
    features: Literal["last", "layers", "auto"] = "last"
    mean: Annotated[list[Share], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None
    freeze: bool | Whole = False  # 1 == True in Python: ask `freeze is True` for the whole backbone

    @property
    def local_weights(self) -> bool:
        return PurePosixPath(self.pretrained or "").is_relative_to(WEIGHTS_FOLDER)

    @model_validator(mode="after")
    def _choices_agree(self) -> "ModelParams":
        if self.features == "auto" and self.freeze is not True:
            raise refuse(
                "features",
                "auto compares heads on fixed features, so it needs model.freeze: true. "
                "To train the backbone, write last or layers.",
            )
        if self.letterbox and self.center_crop is not None:
            raise refuse(
                "letterbox",
                "it keeps the whole image, and model.center_crop keeps its middle. "
                "Set letterbox to false, or center_crop to null.",
            )
        return self

    @model_validator(mode="after")
    def _weights_are_watched(self) -> "ModelParams":
        if self.pretrained is None and self.type == "auto":
            raise refuse(
                "type", "auto reads the architecture from model.pretrained, which is null."
            )
        if self.revision is not None and (self.pretrained is None or self.local_weights):
            raise refuse("revision", "only a Hugging Face id has one. Set it to null.")
        if self.pretrained is not None:
            parts = self.pretrained.split("/")
            hub_id = len(parts) == 2 and parts[0] not in ("", ".", "~", "data", "artifacts")
            if ".." in parts or not (hub_id or self.local_weights):
                raise refuse(
                    "pretrained",
                    f"'{self.pretrained}' is neither a Hugging Face id (owner/name) nor a path "
                    f"under {WEIGHTS_FOLDER}/. Copy local weights there, where DVC watches them.",
                )
        return self
