"""Running a saved model over the images of a pack."""

from dataclasses import dataclass, field

import numpy as np
import paddle

from ..core.cache import DEFAULT_GB
from ..core.console import track
from ..core.labels import Span
from ..cpu_kernels.fast_layers import speed_up
from ..models.card import Card
from ..models.network import Network
from ..pack.reader import Pack
from ..runtime.config import AmpParams
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .features import frozen_features
from .heat import heat_maps
from .loop import Forward, chunks, infer, pack_batches


@dataclass
class PackModel:
    """A network and a pack. Features are the backbone's own output, whatever the head reads."""

    card: Card
    network: Network
    pack: Pack
    batch_size: int
    workers: int
    amp: AmpParams = FLOAT32
    cache_gb: float = DEFAULT_GB
    keeps_features: bool = False  # whether `logits` does, to save `features` a second pass
    group: ProcessGroup = field(default_factory=ProcessGroup)  # shares `cached_features`
    _kept: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        speed_up(self.network, fixed=True)

    def logits(self, split: str) -> np.ndarray:
        """float32 [images, outputs], for a split that is not empty."""
        network, rows = self.network, self.pack.rows(split)
        if self.card.frozen:
            features = self.cached_features(split)
            if self.keeps_features:
                self._kept[split] = network.last_features(features)
            parts = chunks(features, self.batch_size)
            return np.concatenate(list(infer(network.classify, parts, self.amp)))
        if not self.keeps_features:
            return self._run(network, rows, f"Scoring {split}")
        both = self._run(logits_and_features(network), rows, f"Scoring {split}")
        logits, self._kept[split] = np.split(both, [self.card.space.width], axis=1)
        return logits.copy()

    def features(self, split: str, positions: np.ndarray) -> np.ndarray:
        """float32 [positions, features], of the images at these positions in a split."""
        network = self.network
        if split in self._kept:
            return self._kept[split][positions]
        if self.card.frozen:
            return network.last_features(self.cached_features(split))[positions]
        return self._run(
            lambda images: network.last_features(network.features(images)),
            self.pack.rows(split)[positions],
            f"Features of {split}",
        )

    def cached_features(self, split: str) -> np.ndarray:
        """All that the head reads, for a whole split."""
        return frozen_features(
            self.card,
            self.network,
            self.pack,
            {split: self.amp},
            self.batch_size,
            self.workers,
            self.group,
            self.cache_gb,
        )[split]

    def heat_maps(self, rows: list[int], answers: list[tuple[Span, int]]) -> list[np.ndarray] | str:
        return heat_maps(self.card, self.network, [self.pack.image(row) for row in rows], answers)

    def _run(self, forward: Forward, rows: np.ndarray, title: str) -> np.ndarray:
        parts = chunks(rows, self.batch_size)
        batches = pack_batches(self.pack, self.card.preprocessing, parts, self.workers)
        return np.concatenate(list(infer(forward, track(batches, title, len(parts)), self.amp)))


def pack_logits(
    card: Card, network: Network, pack: Pack, split: str, batch_size: int, workers: int
) -> np.ndarray:
    return PackModel(card, network, pack, batch_size, workers).logits(split)


def logits_and_features(network: Network) -> Forward:
    """Gives [images, outputs + the backbone's own features] from one pass."""

    def forward(images: paddle.Tensor) -> paddle.Tensor:
        features = network.features(images)
        parts = (network.classify(features), network.last_features(features))
        return paddle.concat([part.astype("float32") for part in parts], axis=1)

    return forward
