"""One backbone and one linear head, from uint8 pixels to the logits of every column."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from typing import Any, TypeVar

import numpy as np
import paddle
from paddle import nn

from ..core.errors import UserError
from ..core.files import value_digest
from .backbones.family import BackboneConfig, family_of
from .backbones.stack import set_channels_last, suits_channels_last
from .colours import BandColours
from .model_folder import ModelConfig

_VARIANCE_FLOOR = 0.01  # of a depth's mean, so that a feature that hardly varies stays small
_ROWS_AT_ONCE = 4096
_METHODS = {"layers": "features_by_depth", "bands": "features_by_band"}  # of a backbone
Rows = TypeVar("Rows", np.ndarray, paddle.Tensor)


def without_amp() -> AbstractContextManager[object]:
    """Within an AMP block, a part that stays in float32. A traced graph cannot have one."""
    if paddle.in_dynamic_mode() and paddle.get_device() != "cpu":
        return paddle.amp.auto_cast(enable=False)
    return nullcontext()


class Standardizer(nn.Layer):
    """Centres the features, and scales them to equal variances that add up to about 1.

    One learning rate and one weight decay then suit a backbone of any width.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", paddle.zeros([width], "float32"))
        self.register_buffer("scale", paddle.ones([width], "float32"))

    def fit(self, features: np.ndarray, widths: Sequence[int]) -> None:
        """`features` are [images, width], from depths of these `widths`."""
        mean = features.mean(axis=0, dtype=np.float64)
        parts = np.array_split(features, -(-len(features) // _ROWS_AT_ONCE))
        variance = sum(np.square(part - mean).sum(axis=0) for part in parts) / len(features)
        depths = np.split(variance, np.cumsum(widths)[:-1])
        floored = np.concatenate([one + (_VARIANCE_FLOOR * one.mean() or 1) for one in depths])
        self.mean.set_value(mean.astype(np.float32))
        self.scale.set_value(((floored * len(mean)) ** -0.5).astype(np.float32))

    def forward(self, features: paddle.Tensor) -> paddle.Tensor:
        return (features.astype("float32") - self.mean) * self.scale


class Head(nn.Linear):
    first_feature = 0  # it ignores those before this one

    def __init__(self, width: int, outputs: int, standardized: bool = False) -> None:
        # A head that starts near zero does not shake pretrained features in the first updates.
        super().__init__(width, outputs, nn.initializer.Normal(std=0.01))
        self.standardizer = Standardizer(width) if standardized else None

    def forward(self, features: paddle.Tensor) -> paddle.Tensor:
        if self.first_feature:
            features = features[:, self.first_feature :]
        if self.standardizer is not None:
            with without_amp():  # a feature's mean can be a hundred times its spread
                features = self.standardizer(features)
        return nn.Linear.forward(self, features)


class Network(nn.Layer):
    fast_paths = True  # whether its layers may be switched to fused ones
    cpu_dtype = "float32"  # what those round the factors of a product to

    def __init__(self, config: ModelConfig, blank: bool = False) -> None:
        """`blank` leaves the backbone at zero, which is quick, for weights to be loaded over it."""
        super().__init__()
        architecture = config.architecture
        # Pixels travel to the device as uint8, a quarter of the bytes, and are normalised there.
        mean, std = np.array([architecture.mean, architecture.std]).reshape(2, 1, 3, 1, 1)
        for name, value in (("gain", 1 / (255 * std)), ("shift", -mean / std)):
            self.register_buffer(name, paddle.to_tensor(value, "float32"), persistable=False)
        self.layout, self._method = "NCHW", _METHODS.get(config.features)
        self.size = size = (config.preprocessing.height, config.preprocessing.width)
        with ExitStack() as stack:
            if blank:
                nn.initializer.set_global_initializer(*[nn.initializer.Constant(0)] * 2)
                stack.callback(nn.initializer.set_global_initializer, None)
            self.backbone = _build_backbone(config, size)
        self.colours = BandColours(*size) if config.features == "bands" else None
        self.eval()
        with paddle.no_grad():
            depths, aux = self._outputs(paddle.to_tensor(np.zeros((1, *size, 3), np.uint8)))
        for features in depths:
            _check_outputs(architecture.type, features, aux)
        # Auxiliary heads are there to train the backbone, so a frozen one has no use for them.
        self.aux_names: tuple[str, ...] = () if config.frozen else tuple(aux)
        self.depth_widths = [int(features.shape[1]) for features in depths]
        self.feature_width, self.last_width = sum(self.depth_widths), self.depth_widths[-1]
        # With the backbone's weights, all that decides `features`.
        self.feature_key = value_digest(
            [asdict(architecture), asdict(config.preprocessing), config.features]
        )
        self.head = Head(self.feature_width, config.space.width, config.standardized)
        aux_heads = [Head(aux[name].shape[1], config.space.width) for name in self.aux_names]
        self.aux_heads = nn.LayerList(aux_heads)

    def prefer_channels_last(self, repeatable: bool) -> None:
        """Switch to NHWC, if the backbone can."""
        if suits_channels_last(self.backbone, repeatable):
            set_channels_last(self.backbone)
            self.layout = "NHWC"

    def normalised(self, images: paddle.Tensor) -> paddle.Tensor:
        pixels = images.astype("float32")
        if self.layout == "NHWC":
            return pixels * self.gain.flatten() + self.shift.flatten()
        return pixels.transpose([0, 3, 1, 2]) * self.gain + self.shift

    def _outputs(self, images: paddle.Tensor) -> tuple[list[paddle.Tensor], dict[str, Any]]:
        """The features of each depth that the head reads, and the auxiliary ones."""
        with without_amp():  # O2 would round the gain, and so tint every image
            pixels = self.normalised(images)
            colours = [] if self.colours is None else [self.colours(images)]
        if self._method:
            return colours + list(getattr(self.backbone, self._method)(pixels)), {}
        outputs = self.backbone(pixels)
        main, aux = outputs if isinstance(outputs, tuple) and len(outputs) == 2 else (outputs, {})
        return [main], aux

    def features(self, images: paddle.Tensor) -> paddle.Tensor:
        """uint8 RGB [images, height, width, 3] to [images, features], the deepest last."""
        return _joined(self._outputs(images)[0])

    def last_features(self, features: Rows) -> Rows:
        """The columns of `features` that are the backbone's own output."""
        return features[:, self.feature_width - self.last_width :]

    def classify(self, features: paddle.Tensor) -> paddle.Tensor:
        """[images, features] to logits."""
        return self.head(features)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.classify(self.features(images))

    def training_outputs(self, images: paddle.Tensor) -> tuple[paddle.Tensor, list[paddle.Tensor]]:
        """`features`, and the logits of each of `aux_names`."""
        depths, aux = self._outputs(images)
        logits = [self.aux_heads[index](aux[name]) for index, name in enumerate(self.aux_names)]
        return _joined(depths), logits


def _build_backbone(config: ModelConfig, size: tuple[int, int]) -> nn.Layer:
    name = config.architecture.type
    backbone = family_of(name).build(BackboneConfig(name, config.architecture.args, size))
    if not isinstance(backbone, nn.Layer):
        raise UserError(f"model.type: {name} gave a {type(backbone).__name__}, not an nn.Layer.")
    if (method := _METHODS.get(config.features)) and not hasattr(backbone, method):
        raise UserError(
            f"model.features needs the backbone's method `{method}(images)`, and it has none. "
            "Give it one that returns a list of [images, width], or set model.features: last."
        )
    return backbone


def _joined(depths: list[paddle.Tensor]) -> paddle.Tensor:
    if len(depths) == 1:
        return depths[0]
    with without_amp():
        return paddle.concat([features.astype("float32") for features in depths], axis=1)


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
