"""How an image of any shape becomes a model's input when nothing is random."""

from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np
from PIL import Image

LETTERBOX_GREY = 128  # of the padding, in each channel
Interpolation = Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    center_crop: float | None = None  # the fraction of the side that is kept; None stretches it all
    letterbox: bool = field(default=False, kw_only=True)  # pad to the shape, and stretch nothing
    interpolation: Interpolation = field(default="bilinear", kw_only=True)

    @property
    def is_bicubic(self) -> bool:
        return self.interpolation == "bicubic"

    def __call__(self, image: np.ndarray) -> np.ndarray:
        top, left, rows, columns = self.crop_box(*image.shape[:2])
        return self.resize(image[top : top + rows, left : left + columns])

    def crop_box(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The top, left, rows and columns that are kept of an image of this size."""
        if self.center_crop is None:
            return 0, 0, height, width
        scale = self.center_crop * min(height / self.height, width / self.width)
        rows, columns = max(1, round(self.height * scale)), max(1, round(self.width * scale))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def resize(self, image: np.ndarray, quick: bool = False) -> np.ndarray:
        """A new uint8 [height, width, 3].

        Bicubic is Pillow's, as in timm and transformers. A random crop need not match that to the
        grey level, and `quick` gives it OpenCV's nearest method, in a fraction of the time.
        """
        rows, columns = self.content_size(*image.shape[:2])
        shrinkage, cubic = max(image.shape[0] / rows, image.shape[1] / columns), self.is_bicubic
        if cubic and not quick:
            # Left to itself, Pillow 13 may take the two passes in the other order.
            wide = Image.fromarray(image).resize((columns, len(image)), Image.Resampling.BICUBIC)
            content = np.array(wide.resize((columns, rows), Image.Resampling.BICUBIC))
        else:
            method = cv2.INTER_CUBIC if cubic and shrinkage < 1 else cv2.INTER_LINEAR
            # Beyond twofold, bilinear skips pixels.
            method = cv2.INTER_AREA if shrinkage > 2 else method
            content = cv2.resize(image, (columns, rows), interpolation=method)
        if (rows, columns) == (self.height, self.width):
            return content
        padded = np.full((self.height, self.width, 3), LETTERBOX_GREY, np.uint8)
        top, left = (self.height - rows) // 2, (self.width - columns) // 2
        padded[top : top + rows, left : left + columns] = content
        return padded

    def content_size(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of the input that an image of this size fills."""
        if not self.letterbox:
            return self.height, self.width
        # Halves round up, in whole numbers, so that any runtime gets the same size.
        rows = (2 * height * self.width + width) // (2 * width)
        columns = (2 * width * self.height + height) // (2 * height)
        return max(1, min(rows, self.height)), max(1, min(columns, self.width))
