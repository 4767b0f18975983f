"""What the loop trains on: images, or the cached features of a frozen backbone."""

from collections.abc import Iterator

import numpy as np
from paddle import Tensor, nn

from ..data.loader import Batch, augmented_batches
from ..data.pack import Pack
from ..inference.loop import Forward, infer, pack_batches
from ..inference.network_model import PackModel
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .job import Job
from .probe import fit_standardizers, heads_of, stronger_heads_of


class _Logits(nn.Layer):
    """From a batch's inputs to each head's logits, then any auxiliary ones."""

    def __init__(self, network: Network, cached: bool) -> None:
        """If `cached`, the inputs are the network's features."""
        super().__init__()
        self.network = None if cached else network
        self.heads = nn.LayerList(list((heads_of(network) | stronger_heads_of(network)).values()))

    def forward(self, inputs: Tensor) -> list[Tensor]:
        network = self.network
        features, aux = (inputs, []) if network is None else network.training_outputs(inputs)
        return [head(features) for head in self.heads] + aux


class DataSource:
    def __init__(
        self, job: Job, config: ModelConfig, network: Network, pack: Pack, group: ProcessGroup
    ) -> None:
        """Collective. It also fits the heads' standardizers, where the model has them."""
        params, train, workers = job.train, pack.rows("train"), job.workers
        self._pack, self._preprocessing, self._network = pack, config.preprocessing, network
        self._val_amp = params.amp if params.amp.validation else FLOAT32
        self._cached = cached = config.frozen and not params.augment.is_random
        if cached or config.standardized:
            splits = {"train": params.amp} | ({"val": self._val_amp} if cached else {})
            size, cache_gb = params.batch_size, job.runtime.cache_gb
            model = PackModel(config, network, pack, size, workers, cache_gb=cache_gb, group=group)
            self._features = features = model.frozen_features(splits)
        if config.standardized:
            fit_standardizers(network, features["train"])

        def feature_batch(epoch: int, rows: np.ndarray) -> Batch:
            return Batch(features["train"][np.searchsorted(train, rows)], pack.labels[rows])

        image_batch = augmented_batches(pack, config.preprocessing, params.augment, params.seed)
        self.make_batch, self.workers = (feature_batch, 0) if cached else (image_batch, workers)
        self.model = _Logits(network, cached)

    def val_logits(self, head: Forward, parts: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For batches of positions in val."""
        if self._cached:
            return infer(head, (self._features["val"][part] for part in parts), self._val_amp)
        rows = map(self._pack.rows("val").take, parts)
        batches = pack_batches(self._pack, self._preprocessing, rows, self.workers)
        return infer(lambda images: head(self._network.features(images)), batches, self._val_amp)
