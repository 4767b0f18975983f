"""A model folder's network, ready for images or for a pack."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..cpu_kernels.fast_layers import speed_up
from ..decisions.reject import TrainingFeatures
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.device import using
from ..scoring.outcome import to_probabilities
from .loop import Forward, infer
from .manifest import Manifest
from .model import Model, Outputs
from .saved import PackModel, logits_and_features


class NetworkModel(Model):
    """It stays on the device that was current when it was made. Arrays are float32."""

    def __init__(
        self, config: Card, network: Network, folder: Path = Path(), fast_layers: bool = True
    ) -> None:
        self.config, self.network, self.folder = config, network, folder
        self.device = paddle.get_device()
        if fast_layers:
            speed_up(network, fixed=True)

    @cached_property
    def manifest(self) -> Manifest:  # type: ignore[override]
        """Read on first use: a teacher's post-process need not be in the student's project."""
        return Manifest.of(self.config)

    @cached_property
    def training_features(self) -> TrainingFeatures | None:
        """What a model that rejects measures distances from."""
        if not self.manifest.rejects:
            return None
        return TrainingFeatures.read(self.folder, self.network.last_width)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """[images, outputs], before the temperature."""
        return self._infer(self.network, images)

    def features(self, images: np.ndarray) -> np.ndarray:
        """[images, features]: the backbone's own output, whatever the head reads."""
        return self.network.last_features(self._infer(self.network.features, images))

    def over(self, pack: Pack, batch_size: int, workers: int, **options: Any) -> PackModel:
        """This model on the splits of `pack`, with the fast layers and `PackModel`'s options."""
        return PackModel(self.config, self.network, pack, batch_size, workers, **options)

    def run(self, images: np.ndarray) -> Outputs:
        space, training = self.config.space, self.training_features
        forward = logits_and_features(self.network) if training else self.network
        logits, features = np.split(self._infer(forward, images), [space.width], axis=1)
        with np.errstate(invalid="ignore"):  # `outputs` explains those that are not numbers
            probabilities = to_probabilities(space, self.manifest.decisions.scaled(space, logits))
            return Outputs(probabilities, training.distances(features) if training else None)

    def _infer(self, forward: Forward, images: np.ndarray) -> np.ndarray:
        with using(self.device):
            return next(infer(forward, [images]))
