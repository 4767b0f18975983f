"""One backbone and one head, from uint8 pixels to logits."""

import numpy as np
import paddle
from paddle import nn

from trainer.models.backbones import build_backbone
from trainer.models.card import Card


class Network(nn.Layer):
    def __init__(self, card: Card) -> None:
        super().__init__()
        # Pixels travel to the device as uint8, a quarter of the bytes, and are normalised there.
        mean, std = np.array([card.architecture.mean, card.architecture.std]).reshape(2, 1, 3, 1, 1)
        for name, value in (("gain", 1 / (255 * std)), ("shift", -mean / std)):
            self.register_buffer(name, paddle.to_tensor(value, "float32"), persistable=False)
        self.backbone = build_backbone(card.architecture)
        self.eval()
        with paddle.no_grad():
            blank = np.zeros((1, card.view.height, card.view.width, 3), np.uint8)
            width = self.features(paddle.to_tensor(blank)).shape[1]
        # A head that starts near zero does not shake pretrained features in the first updates.
        self.head = nn.Linear(width, card.space.width, nn.initializer.Normal(std=0.01))

    def features(self, images: paddle.Tensor) -> paddle.Tensor:
        """uint8 RGB [images, height, width, 3] to [images, features]."""
        pixels = images.astype("float32").transpose([0, 3, 1, 2])
        return self.backbone(pixels * self.gain + self.shift)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.features(images))
