"""The schema of the `model` section."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field, model_validator

from trainer.core.params import Count, Part, Section, ShareBelowOne, refuse

WEIGHTS_FOLDER = "data/weights"


class _ConvNetArgs(Section):
    widths: Annotated[list[Count], Field(min_length=1)] = [16, 32, 64, 128]
    batch_norm: bool = True
    dropout: ShareBelowOne = 0.0


class ModelParams(Part):
    built_in = {
        "convnet": _ConvNetArgs,
        **{f"resnet{depth}": Section for depth in (18, 34, 50, 101)},
    }

    type: str = "convnet"
    pretrained: str | None = None
    image_size: Annotated[list[Count], Field(min_length=2, max_length=2)] = [28, 28]
    center_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    freeze: bool = False

    @property
    def local_weights(self) -> bool:
        return PurePosixPath(self.pretrained or "").is_relative_to(WEIGHTS_FOLDER)

    @model_validator(mode="after")
    def _weights_are_watched(self) -> "ModelParams":
        if self.pretrained is not None:
            parts = self.pretrained.split("/")
            hub_id = len(parts) == 2 and parts[0] not in ("", ".", "~", "data", "artifacts")
            if ".." in parts or not (hub_id or self.local_weights):
                raise refuse(
                    "pretrained",
                    f"'{self.pretrained}' is neither a Hugging Face id (owner/name) nor a path "
                    f"under {WEIGHTS_FOLDER}/. Copy local weights there, where DVC sees them change.",
                )
        return self
