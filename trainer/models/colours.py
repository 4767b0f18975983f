"""Colour histograms of horizontal bands, since a pretrained backbone is poor at telling hues."""

from itertools import product

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from .backbones.stack import bands_of

_ROWS = 28  # an image is first averaged down to about so many, which takes out noise
_OPPONENT = (-0.5, -0.22, 0, 0.22, 0.5)
# The bins' centres, in lightness, red against green, and yellow against blue.
_CENTRES = np.array(list(product((0.15, 0.35, 0.55, 0.8), _OPPONENT, _OPPONENT)), np.float32)
_SHARPNESS = 60.0  # a pixel counts mostly for its nearest bin, and a little for the next


class BandColours(nn.Layer):
    """uint8 RGB [images, height, width, 3] to the square roots of each band's histogram.

    Only the middle half of the width counts, since the sides of a crop are background.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self._left, self._right = width // 4, width - width // 4
        self._cell = max(1, min(height // _ROWS, self._right - self._left))
        self._bands = bands_of(height // self._cell)
        self.width = len(self._bands) * len(_CENTRES)
        self.register_buffer("centres", paddle.to_tensor(_CENTRES), persistable=False)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        middle = images.astype("float32")[:, :, self._left : self._right].transpose([0, 3, 1, 2])
        cells = F.avg_pool2d(middle, self._cell) / 255
        red, green, blue = cells[:, 0], cells[:, 1], cells[:, 2]
        axes = [(red + green + blue) / 3, 2 * (red - green), red + green - 2 * blue]
        # No matrix product, which an int8 export would round.
        offsets = paddle.stack(axes, axis=3).unsqueeze(3) - self.centres
        shares = F.softmax(-_SHARPNESS * (offsets * offsets).sum(axis=4))
        bands = [shares[:, top:end].mean(axis=[1, 2]) for top, end in self._bands]
        return paddle.concat(bands, axis=1).sqrt()
