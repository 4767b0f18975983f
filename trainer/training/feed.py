"""What the loop is fed: images, or the kept features of a frozen backbone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import nn

from ..core.cache import DEFAULT_GB
from ..data.loader import Batch, MakeBatch, augmented_batches
from ..inference.features import frozen_features
from ..inference.loop import infer, pack_batches
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .config import TrainParams
from .probe import fit_standardizers
from .validation import ValLogits


@dataclass(frozen=True)
class Feed:
    model: nn.Layer  # from a batch's inputs to the main logits, then any auxiliary ones
    aux_names: list[str]
    make_batch: MakeBatch
    val_logits: ValLogits
    workers: int


class _FromImages(nn.Layer):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: paddle.Tensor) -> list[paddle.Tensor]:
        return self.network.training_logits(images)


class _FromFeatures(nn.Layer):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.heads = nn.LayerList([head for head in (network.head, network.rival) if head])
        self._logits = network.head_logits

    def forward(self, features: paddle.Tensor) -> list[paddle.Tensor]:
        return self._logits(features)


def build_feed(
    params: TrainParams,
    card: Card,
    network: Network,
    pack: Pack,
    workers: int,
    group: ProcessGroup,
    cache_gb: float = DEFAULT_GB,
) -> Feed:
    """Collective. It also fits the heads' standardizers, where the card asks for them."""
    train, val = pack.rows("train"), pack.rows("val")
    val_amp = params.amp if params.amp.validation else FLOAT32
    keeps_features = card.frozen and not params.augment.is_random
    if keeps_features or card.standardized:
        splits = {"train": params.amp} | ({"val": val_amp} if keeps_features else {})
        features = frozen_features(
            card, network, pack, splits, params.batch_size, workers, group, cache_gb
        )
    if card.standardized:
        fit_standardizers(network, features["train"])
    if keeps_features:

        def feature_batch(epoch: int, rows: np.ndarray) -> Batch:
            return Batch(features["train"][np.searchsorted(train, rows)], pack.labels[rows])

        def head_logits(parts: list[np.ndarray]) -> Iterator[np.ndarray]:
            return infer(network.classify, (features["val"][part] for part in parts), val_amp)

        return Feed(_FromFeatures(network), [], feature_batch, head_logits, workers=0)

    def image_logits(parts: list[np.ndarray]) -> Iterator[np.ndarray]:
        batches = pack_batches(pack, card.preprocessing, (val[part] for part in parts), workers)
        return infer(network, batches, val_amp)

    make = augmented_batches(pack, card.preprocessing, params.augment, params.seed)
    return Feed(_FromImages(network), list(network.aux_names), make, image_logits, workers)
