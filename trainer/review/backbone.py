"""The frozen pretrained features that a review judges labels by."""

import math

import numpy as np

from ..core.errors import UserError
from ..core.params import parse_section
from ..core.plugins import is_plugin
from ..core.splits import SPLITS
from ..models.config import ModelParams
from ..pack.reader import Pack
from ..runtime.config import DeviceName, RuntimeParams
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle

_WEIGHTS, _PATCH = "facebook/dinov2-small", 14
_SIDE = 168  # a smaller one misses more wrong labels
_MOST_ENLARGED = 4


def choose_backbone(
    own: ModelParams, pack: Pack, pretrained: str | None, side: int | None
) -> ModelParams:
    """The project's own frozen one, whose features are kept already, if it sees enough."""
    if side is None:
        typical = np.median(np.minimum(pack.index["height"], pack.index["width"]))
        side = min(_SIDE, _PATCH * math.ceil(_MOST_ENLARGED * typical / _PATCH))
    values = {"type": "auto", "pretrained": pretrained or _WEIGHTS}
    if own.freeze is True and own.pretrained and pretrained in (None, own.pretrained):
        if own_side(own) >= side or is_plugin(own.type):
            return own
        values = own.model_dump() | {"features": "last"}
    section = values | {"image_size": [side, side], "freeze": True}
    option = "--pretrained" if pretrained else "--size"
    return parse_section({"model": section}, "model", ModelParams, file=option)


def own_side(model: ModelParams) -> int:
    return math.isqrt(math.prod(model.image_size))


def pack_features(
    model: ModelParams, pack: Pack, device: DeviceName, runtime: RuntimeParams
) -> np.ndarray:
    """float32 [images, features]: the backbone's last output for each image."""
    load_paddle()
    from ..inference.network_model import NetworkModel
    from ..models.card import Card
    from ..models.preprocessing import Preprocessing
    from ..models.pretrained.find import find_pretrained
    from ..models.store import start_network
    from ..runtime.device import on_gpu, set_repeatable
    from ..runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device(device, "evaluate.device"):
        set_repeatable(True)
        weights, (height, width) = find_pretrained(model), model.image_size
        preprocessing = Preprocessing(height, width, model.center_crop, letterbox=model.letterbox)
        card = Card(
            weights.architecture,
            pack.space,
            preprocessing,
            pack.settings,
            frozen=True,
            features="last" if model.features == "last" else "layers",
        )
        network, workers = start_network(card, weights, 0), runtime.loader_threads(on_gpu())
        frozen = NetworkModel(card, network).over(pack, 64, workers, cache_gb=runtime.cache_gb)
        features = np.empty((len(pack.index), network.last_width), np.float32)
        for split in SPLITS:
            if len(rows := pack.rows(split)):
                features[rows] = frozen.features(split, np.arange(len(rows)))
    if not np.isfinite(features).all():
        raise UserError(f"{model.pretrained} gives features that are not finite. Try --pretrained.")
    return features
