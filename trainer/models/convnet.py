"""A small convolutional backbone, for small images and quick runs."""

import paddle
from paddle import nn


class ConvNet(nn.Layer):
    """3x3 convolutions that halve the map after the first, pooled to a 4x4 grid."""

    def __init__(self, widths: list[int], batch_norm: bool, dropout: float) -> None:
        super().__init__()
        bias = False if batch_norm else None  # None asks Paddle for its default bias
        # Strides take the place of max pooling, which is slow on Paddle's CPU kernels.
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2D(before, after, 3, 2 if i else 1, 1, bias_attr=bias),
                    nn.BatchNorm2D(after) if batch_norm else nn.Identity(),
                    nn.ReLU(),
                )
                for i, (before, after) in enumerate(zip([3, *widths], widths, strict=False))
            )
        )
        self.pool = nn.AdaptiveAvgPool2D(4)
        self.dropout = nn.Dropout(dropout)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.dropout(self.pool(self.blocks(images)).flatten(1))
