"""The schema of `train.augment`."""

from typing import Annotated, Literal

from pydantic import Field

from ..core.params import NonNegative, Part, Section, Share, Whole


class AugmentParams(Section):
    """In the order in which they are applied. Each default changes nothing."""

    resized_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    pad_crop: Whole = 0
    flip: Share | Literal["auto"] = 0.0  # train turns auto into a number before it starts
    rand_augment: Annotated[float, Field(ge=0, le=10)] = 0.0
    color_jitter: Share = 0.0
    custom: list[Part] = []
    erase: Share = 0.0
    mixup: NonNegative = 0.0
    cutmix: NonNegative = 0.0

    @property
    def is_random(self) -> bool:
        """Whether a training image can differ from its eval transform. A user's own step may."""
        return any(getattr(self, key) for key in AugmentParams.model_fields)
