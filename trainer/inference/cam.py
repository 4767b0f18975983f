"""Class activation maps (CAMs), as in HiResCAM and LayerCAM: which parts drove an answer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cv2
import numpy as np
import paddle
from paddle import nn

from ..core.labels import Span
from ..core.plugins import is_plugin
from ..models.backbones.vit import ViT
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..models.preprocessing import Preprocessing
from ..runtime.device import upload
from .loop import chunks

_BATCH = 8  # a backward pass keeps every layer's maps
_VIT_BLOCKS = 6
_SIDE = 48  # of a finished map, at most


def heat_maps(
    config: ModelConfig, network: Network, photos: list[np.ndarray], answers: list[tuple[Span, int]]
) -> list[np.ndarray] | str:
    """For each photo and its answer, a small uint8 map of the whole photo, 255 at its peak.

    An answer is a column's span, and a value coded like a label. Where a user's backbone allows no
    map, it gives a note that says why.
    """
    maps = []
    for part in chunks(np.arange(len(photos)), _BATCH):
        images = np.stack([config.preprocessing(photos[i]) for i in part])
        logit_weights = np.stack([_logit_weights(config.space.width, *answers[i]) for i in part])
        try:
            depths = _contributions(network, images, logit_weights)
        except Exception as error:
            if isinstance(error, MemoryError) or not is_plugin(config.architecture.type):
                raise
            cause = str(error).strip().partition("\n")[0][:200]
            return f"There are no heat maps, as the backbone's gradient failed: {cause}"
        if not depths:
            return (
                "There are no heat maps: they need a backbone with a Conv2D that a gradient "
                "reaches, or whose `blocks` give [images, channels, rows, columns]."
            )
        for number, i in enumerate(part):
            cam = _merged([depth[number] for depth in depths], config.preprocessing)
            maps.append(_on_photo(cam, config.preprocessing, *photos[i].shape[:2]))
    return maps


def _logit_weights(width: int, span: Span, value: int) -> np.ndarray:
    """Weights on the logits that give this value's margin over the others of its column."""
    weights, count = np.zeros(width, np.float32), span.stop - span.start
    if count == 1:
        weights[span.start] = 1 if value else -1
    else:
        weights[span.start : span.stop] = (np.arange(count) == value) - 1 / count
    return weights


def _contributions(
    network: Network, images: np.ndarray, logit_weights: np.ndarray
) -> list[np.ndarray]:
    """[images, rows, columns] for each depth."""
    backbone = network.backbone
    for layers in _choices(backbone):
        with _watching(network, layers) as seen, paddle.set_grad_enabled(True):
            total = (network(upload(images)) * upload(logit_weights)).sum()
            if not seen or total.stop_gradient:
                continue
            gradients = paddle.grad([total], seen, allow_unused=True)
        pairs = [(a, g) for a, g in zip(seen, gradients, strict=True) if g is not None]
        if pairs:
            return [_by_place(backbone, a.numpy(), g.numpy()) for a, g in pairs]
    return []


def _choices(backbone: nn.Layer) -> list[list[nn.Layer]]:
    """The layers to watch, best first. The earliest ones see only edges, and are left out."""
    if isinstance(backbone, ViT):
        return [[block.attn.qkv for block in backbone.blocks][-_VIT_BLOCKS:]]
    convolutions = [layer for layer in backbone.sublayers() if isinstance(layer, nn.Conv2D)]
    kinds = [list(getattr(backbone, "blocks", ())), convolutions]
    return [layers[len(layers) // 4 :] for layers in kinds if layers]


@contextmanager
def _watching(network: Network, layers: list[nn.Layer]) -> Iterator[list[paddle.Tensor]]:
    """Yields the maps that `layers` give. Gradients go back to the first, and to no weight."""
    seen: list[paddle.Tensor] = []
    axes = 3 if isinstance(network.backbone, ViT) else 4

    def watch(layer: nn.Layer, inputs: Any, output: Any) -> Any:
        if not isinstance(output, paddle.Tensor) or output.ndim != axes:
            return output
        if output.stop_gradient:
            output = output.detach()
            output.stop_gradient = False
        seen.append(output)
        return output.clone()  # the next layer may work in place

    with ExitStack() as undo:
        for layer in layers:
            undo.callback(layer.register_forward_post_hook(watch).remove)
        if isinstance(backbone := network.backbone, ViT):
            undo.callback(backbone.norm.register_forward_post_hook(_with_fixed_scale).remove)
        for tensor in network.parameters():
            undo.callback(setattr, tensor, "stop_gradient", tensor.stop_gradient)
            tensor.stop_gradient = True
        yield seen


def _with_fixed_scale(norm: nn.LayerNorm, inputs: Any, output: paddle.Tensor) -> paddle.Tensor:
    """The last norm's output, with a gradient that takes its divisor as constant (Ali et al. 2022).

    Its true gradient is blind to the very direction in which a sure answer points.
    """
    centred = inputs[0] - inputs[0].mean(axis=-1, keepdim=True)
    variance = centred.detach().square().mean(axis=-1, keepdim=True)
    return centred * (variance + norm._epsilon).rsqrt() * norm.weight + norm.bias


def _by_place(backbone: nn.Layer, activations: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    if isinstance(backbone, ViT):
        # Of query, key and value, the last: what attention carries from a patch to the answer.
        (rows, columns), width = backbone._grid, activations.shape[2] // 3
        products = (activations * gradients)[:, -rows * columns :, -width:]
        return products.sum(axis=2).clip(0).reshape(-1, rows, columns)
    if getattr(backbone, "data_format", "") != "NHWC":
        activations, gradients = (one.transpose(0, 2, 3, 1) for one in (activations, gradients))
    # What a channel gives everywhere alike points to no place.
    own = activations - activations.mean(axis=(1, 2), keepdims=True)
    return (own * gradients).clip(0).sum(axis=3)


def _merged(depths: list[np.ndarray], transform: Preprocessing) -> np.ndarray:
    """Over the model's input. A depth with more places has less in each, which is made up for.

    The deepest maps know the class and the shallower ones the place, so their sum is sharper than
    the last alone, which in a ResNet at 64 px has four cells.
    """
    size = (transform.width, transform.height)
    return np.sum([cv2.resize(np.nan_to_num(one), size) * one.size for one in depths], axis=0)


def _on_photo(cam: np.ndarray, transform: Preprocessing, height: int, width: int) -> np.ndarray:
    """Undo the crop or the padding. What the model never saw stays 0."""
    top, left, rows, columns = transform.crop_box(height, width)
    tall, wide = transform.content_size(rows, columns)
    above, beside = (transform.height - tall) // 2, (transform.width - wide) // 2
    scale = _SIDE / max(height, width)
    result = np.zeros((max(1, round(height * scale)), max(1, round(width * scale))), np.float32)
    y, x = int(top * scale), int(left * scale)
    seen = result[y : len(result) - y, x : result.shape[1] - x]
    content = cam[above : above + tall, beside : beside + wide]
    if seen.size:
        seen[:] = cv2.resize(content, seen.shape[::-1], interpolation=cv2.INTER_AREA)
    return (255 * result / (result.max() or 1)).round().astype(np.uint8)
