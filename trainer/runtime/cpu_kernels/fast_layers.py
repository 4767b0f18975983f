"""Switching a network's layers to faster ones on a CPU. Weights and their names are untouched."""

import cv2
import numpy as np
import paddle

from ...models.backbones.stack import Stack, suits_channels_last
from ...models.backbones.vit import ViT
from ...models.network import Network
from ..device import on_gpu
from . import onednn, onednn_layers
from .flat import as_array

# How far the features may lie from the plain layers', as a fraction of their length.
_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.2}


def speed_up(network: Network, fixed: bool = False) -> None:
    """`fixed` promises that the backbone's weights no longer change. Traced graphs stay plain.

    It sets `cpu_dtype` to what the backbone really runs in, and says so where that differs.
    """
    if isinstance(network, _Network):
        return
    asked, network.cpu_dtype = network.cpu_dtype, "float32"
    if on_gpu():
        return
    backbone = network.backbone
    built_in = type(backbone) in (ViT, Stack) or suits_channels_last(backbone, repeatable=False)
    if not network.fast_paths:
        hindrance = "train.fast_paths is false"
    elif not onednn.has_bfloat16():
        hindrance = "this processor has no bfloat16 instructions"
    else:
        hindrance = "" if built_in else "the backbone is a plug-in"
    if not hindrance:
        network.cpu_dtype = asked
    elif asked != "float32":
        print(f"cpu_dtype is {asked}, but {hindrance}. It runs in float32.")
    if network.fast_paths and onednn.is_available():
        network.__class__ = _Network
        _use_onednn(network, fixed, built_in)


def _use_onednn(network: Network, fixed: bool, built_in: bool) -> None:
    """The fast layers are kept only if they give the plain layers' features for an image."""
    image = np.random.RandomState(0).randint(256, size=(1, *network.size, 3), dtype=np.uint8)

    def features() -> np.ndarray:
        with paddle.no_grad():
            return network.features(paddle.to_tensor(image)).numpy()

    expected, mode = features(), onednn_layers.Mode(getattr(paddle, network.cpu_dtype), fixed)
    network.prefer_channels_last(repeatable=False)
    layers = network.backbone.sublayers(include_self=True)
    switched = [(one, fast) for one in layers if (fast := onednn_layers.fast_class(one, built_in))]
    for layer, fast in switched:
        layer.mode, layer.__class__ = mode, fast
    gap, length = np.linalg.norm(features() - expected), np.linalg.norm(expected)
    if np.isfinite(length) and not gap <= _TOLERANCE[network.cpu_dtype] * length:
        print(f"oneDNN's {network.cpu_dtype} differs from Paddle's own layers, so those are used.")
        network.cpu_dtype = "float32"
        for layer, _ in switched:
            layer.__class__ = layer.plain


class _Network(Network):
    def normalised(self, images: paddle.Tensor) -> paddle.Tensor:
        """The same bits, from a table of each channel's 256 values."""
        if not paddle.in_dynamic_mode() or images.dtype != paddle.uint8:
            return Network.normalised(self, images)
        gain, shift = as_array(self.gain).ravel(), as_array(self.shift).ravel()
        table = np.arange(256, dtype=np.float32)[:, None, None] * gain + shift
        images, result = onednn.cast(images, paddle.uint8), onednn.empty(images.shape)
        rows = as_array(images).reshape(-1, *images.shape[2:])
        cv2.LUT(rows, table, as_array(result).reshape(rows.shape))
        return result if self.layout == "NHWC" else onednn.permuted(result, (0, 3, 1, 2))
