"""The schema of the `model` section. Each family has that of its own `args`."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import Field, model_validator

from ..core.params import (
    ComponentConfig,
    Count,
    Fraction,
    FractionBelowOne,
    Positive,
    ProjectPath,
    Section,
    Whole,
    refuse,
)
from .backbones.registry import TYPES
from .preprocessing import Interpolation

WEIGHTS_FOLDER = "data/weights"


class _AutoArgs(Section):
    """What weights leave open. These are checked again once the architecture is known."""

    pool: Literal["token", "mean"] | None = None
    drop_path: FractionBelowOne | None = None
    dropout: FractionBelowOne | None = None


class ModelParams(ComponentConfig):
    built_in = {"auto": _AutoArgs, **TYPES}

    type: str = "convnet"
    pretrained: ProjectPath | None = None
    revision: str | None = None
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] = [28, 28]
    center_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    letterbox: bool = False
    interpolation: Interpolation | None = None
    features: Literal["last", "layers", "bands", "queries", "auto"] = "last"
    mean: Annotated[list[Fraction], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None
    freeze: bool | Whole = False  # 1 == True in Python: ask `freeze is True` for the whole backbone

    @property
    def local_weights(self) -> bool:
        return PurePosixPath(self.pretrained or "").is_relative_to(WEIGHTS_FOLDER)

    @model_validator(mode="after")
    def _choices_agree(self) -> "ModelParams":
        if self.features in ("auto", "queries") and self.freeze is not True:
            raise refuse(
                "features",
                f"{self.features} is for a head on fixed features, so it needs model.freeze: true. "
                "To train the backbone, write last, layers or bands.",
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
