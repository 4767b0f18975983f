"""How an image of any shape becomes a model's input when nothing is random."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    center_crop: float | None = None  # the share of the side that is kept; None stretches it all

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if self.center_crop is not None:
            height, width = image.shape[:2]
            scale = self.center_crop * min(height / self.height, width / self.width)
            rows, columns = max(1, round(self.height * scale)), max(1, round(self.width * scale))
            top, left = (height - rows) // 2, (width - columns) // 2
            image = image[top : top + rows, left : left + columns]
        return self.resize(image)

    def resize(self, image: np.ndarray) -> np.ndarray:
        """A new uint8 [height, width, 3]."""
        # Bilinear is several times faster, but skips pixels when it shrinks more than twofold.
        skips = image.shape[0] > 2 * self.height or image.shape[1] > 2 * self.width
        method = cv2.INTER_AREA if skips else cv2.INTER_LINEAR
        return cv2.resize(image, (self.width, self.height), interpolation=method)
