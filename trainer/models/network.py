"""One backbone and one head, from uint8 pixels to the logits of every column."""

from contextlib import ExitStack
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
from .heads import Head, QueryHead, without_amp
from .model_folder import ModelConfig

# A backbone's method for each of model.features.
_METHODS = {
    "layers": "features_by_depth",
    "bands": "features_by_band",
    "queries": "features_by_patch",
}
Rows = TypeVar("Rows", np.ndarray, paddle.Tensor)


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
        self.colours = BandColours(*size) if config.features in ("bands", "queries") else None
        self.eval()
        with paddle.no_grad():
            depths, aux = self._outputs(paddle.to_tensor(np.zeros((1, *size, 3), np.uint8)))
        self._patches = depths[1].shape[1:] if config.features == "queries" else None
        depths = list(map(_flat, depths)) if self._patches else depths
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
        self.head = self.new_head(config.space.width, config.standardized)
        aux_heads = [Head(aux[name].shape[1], config.space.width) for name in self.aux_names]
        self.aux_heads = nn.LayerList(aux_heads)

    def new_head(self, outputs: int, standardized: bool) -> Head:
        """For all of `features`."""
        if self._patches:
            return QueryHead(self.depth_widths[0], self._patches, self.last_width, outputs)
        return Head(self.feature_width, outputs, standardized)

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
            "Give it one, as docs/extending.md says, or set model.features: last."
        )
    return backbone


def _flat(features: paddle.Tensor) -> paddle.Tensor:
    """Patches come as [images, patches, width]."""
    return features.flatten(1) if features.ndim == 3 else features


def _joined(depths: list[paddle.Tensor]) -> paddle.Tensor:
    if len(depths) == 1:
        return depths[0]
    with without_amp():
        return paddle.concat([_flat(one).astype("float32") for one in depths], axis=1)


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
