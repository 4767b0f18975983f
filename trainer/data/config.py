"""The schema of `train.augment`."""

from typing import Annotated

from pydantic import Field

from trainer.core.params import Section, Share, Whole


class AugmentParams(Section):
    resized_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    pad_crop: Whole = 0
    flip: Share = 0.0
    color_jitter: Share = 0.0
    erase: Share = 0.0

    @property
    def is_random(self) -> bool:
        return self != AugmentParams()
