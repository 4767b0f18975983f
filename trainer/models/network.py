"""One backbone and one head, from uint8 pixels to logits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ..core.errors import UserError
from ..core.files import value_digest
from .backbones.registry import build_backbone
from .card import Card
from .layout import set_channels_last, suits_channels_last


class Network(nn.Layer):
    fast_paths = True  # whether its layers may be switched to their fast twins

    def __init__(self, card: Card, blank: bool = False) -> None:
        """`blank` leaves the backbone at zero, which is quick, for weights to be loaded over it."""
        super().__init__()
        # Pixels travel to the device as uint8, a quarter of the bytes, and are normalised there.
        mean, std = np.array([card.architecture.mean, card.architecture.std]).reshape(2, 1, 3, 1, 1)
        for name, value in (("gain", 1 / (255 * std)), ("shift", -mean / std)):
            self.register_buffer(name, paddle.to_tensor(value, "float32"), persistable=False)
        self.layout = "NCHW"
        size = (card.preprocessing.height, card.preprocessing.width)
        with _zeros() if blank else nullcontext():
            self.backbone = build_backbone(card.architecture, size)
        self.eval()
        with paddle.no_grad():
            main, aux = self._outputs(paddle.to_tensor(np.zeros((1, *size, 3), np.uint8)))
        _check_outputs(card.architecture.type, main, aux)
        # Auxiliary heads are there to train the backbone, so a frozen one has no use for them.
        self.aux_names: tuple[str, ...] = () if card.frozen else tuple(aux)
        self.feature_width = int(main.shape[1])
        # With the backbone's weights, all that decides `features`.
        self.feature_key = value_digest([asdict(card.architecture), asdict(card.preprocessing)])
        self.head = _head(main, card)
        self.aux_heads = nn.LayerList([_head(aux[name], card) for name in self.aux_names])

    def prefer_channels_last(self, repeatable: bool) -> None:
        """Switch to NHWC, if the backbone can."""
        if suits_channels_last(self.backbone, repeatable):
            set_channels_last(self.backbone)
            self.layout = "NHWC"

    def _normalised(self, images: paddle.Tensor) -> paddle.Tensor:
        pixels = images.astype("float32")
        if self.layout == "NHWC":
            return pixels * self.gain.flatten() + self.shift.flatten()
        return pixels.transpose([0, 3, 1, 2]) * self.gain + self.shift

    def _outputs(self, images: paddle.Tensor) -> tuple[paddle.Tensor, dict[str, paddle.Tensor]]:
        with without_amp():  # O2 would round the gain, and so tint every image
            pixels = self._normalised(images)
        outputs = self.backbone(pixels)
        if isinstance(outputs, tuple) and len(outputs) == 2:
            return outputs
        return outputs, {}

    def features(self, images: paddle.Tensor) -> paddle.Tensor:
        """uint8 RGB [images, height, width, 3] to [images, features]."""
        return self._outputs(images)[0]

    def classify(self, features: paddle.Tensor) -> paddle.Tensor:
        """[images, features] to logits."""
        return self.head(features)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.classify(self.features(images))

    def training_logits(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        """The logits, then those of each of `aux_names`."""
        main, aux = self._outputs(images)
        logits = [self.head(main)]
        for index, name in enumerate(self.aux_names):
            logits.append(self.aux_heads[index](aux[name]))
        return logits


def without_amp() -> AbstractContextManager[object]:
    """Within an AMP block, a part that stays in float32. A traced graph cannot have one."""
    if paddle.in_dynamic_mode() and paddle.get_device() != "cpu":
        return paddle.amp.auto_cast(enable=False)
    return nullcontext()


def _head(features: paddle.Tensor, card: Card) -> nn.Linear:
    # A head that starts near zero does not shake pretrained features in the first updates.
    return nn.Linear(features.shape[1], card.space.width, nn.initializer.Normal(std=0.01))


def _check_outputs(name: str, main: Any, aux: Any) -> None:
    named = isinstance(aux, dict) and all(str(key).isidentifier() for key in aux)
    outputs: list[Any] = [main, *aux.values()] if named else [(main, aux)]
    for output in outputs:
        if not isinstance(output, paddle.Tensor) or output.ndim != 2:
            found = list(output.shape) if hasattr(output, "shape") else f"a {type(output).__name__}"
            raise UserError(
                f"model.type: for one image, {name} gave {found}. A backbone gives features of "
                "[images, width], or a tuple of those and a dict of more such, by one-word names."
            )


@contextmanager
def _zeros() -> Iterator[None]:
    zero = nn.initializer.Constant(0)
    nn.initializer.set_global_initializer(zero, zero)
    try:
        yield
    finally:
        nn.initializer.set_global_initializer(None)
