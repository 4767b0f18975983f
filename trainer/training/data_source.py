"""What the loop trains on: images, or the cached features of a frozen backbone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from paddle import Tensor, nn

from ..data.loader import Batch, MakeBatch, augmented_batches
from ..data.pack import Pack
from ..inference.loop import Forward, infer, pack_batches
from ..inference.network_model import PackModel
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .job import Job
from .probe import PROJECTION, fit_standardizers, heads_of, stronger_heads_of


@dataclass(frozen=True)
class DataSource:
    model: nn.Layer  # from a batch's inputs to each head's logits, then any others
    make_batch: MakeBatch
    # From a head, and batches of positions in val, to their logits.
    val_logits: Callable[[Forward, list[np.ndarray]], Iterator[np.ndarray]]
    workers: int


class _Logits(nn.Layer):
    def __init__(self, network: Network, cached: bool) -> None:
        """If `cached`, the inputs are the network's features."""
        super().__init__()
        self.network, self.projection = (
            None if cached else network,
            getattr(network, PROJECTION, None),
        )
        self.heads = nn.LayerList(list((heads_of(network) | stronger_heads_of(network)).values()))

    def forward(self, inputs: Tensor) -> list[Tensor]:
        features, aux = (
            (inputs, []) if self.network is None else self.network.training_outputs(inputs)
        )
        projected = [] if self.projection is None else [self.projection(features)]
        return [head(features) for head in self.heads] + aux + projected


def open_data_source(
    job: Job, config: ModelConfig, network: Network, pack: Pack, group: ProcessGroup
) -> DataSource:
    """Collective. It also fits the heads' standardizers, where the model has them."""
    params, train, val = job.train, pack.rows("train"), pack.rows("val")
    val_amp = params.amp if params.amp.validation else FLOAT32
    cached, workers = config.frozen and not params.augment.is_random, job.workers
    if cached or config.standardized:
        splits = {"train": params.amp} | ({"val": val_amp} if cached else {})
        size, cache_gb = params.batch_size, job.runtime.cache_gb
        model = PackModel(config, network, pack, size, workers, cache_gb=cache_gb, group=group)
        features = model.frozen_features(splits)
    if config.standardized:
        fit_standardizers(network, features["train"])

    def feature_batch(epoch: int, rows: np.ndarray) -> Batch:
        return Batch(features["train"][np.searchsorted(train, rows)], pack.labels[rows])

    def val_logits(head: Forward, parts: list[np.ndarray]) -> Iterator[np.ndarray]:
        if cached:
            return infer(head, (features["val"][part] for part in parts), val_amp)
        batches = pack_batches(pack, config.preprocessing, (val[part] for part in parts), workers)
        return infer(lambda images: head(network.features(images)), batches, val_amp)

    if cached:
        return DataSource(_Logits(network, cached), feature_batch, val_logits, workers=0)
    image_batch = augmented_batches(pack, config.preprocessing, params.augment, params.seed)
    return DataSource(_Logits(network, cached), image_batch, val_logits, workers)
