"""A model folder's network, run on images or over the splits of a pack."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..core.cache import DEFAULT_GB
from ..core.console import track
from ..core.labels import Span
from ..data.pack import Pack
from ..metrics.arrays import row_blocks
from ..metrics.eval_prediction import to_probabilities
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..runtime.config import AmpParams
from ..runtime.cpu_kernels.fast_layers import speed_up
from ..runtime.device import using
from ..runtime.precision import FLOAT32
from ..runtime.process_group import ProcessGroup
from .cam import heat_maps
from .loop import Forward, chunks, frozen_features, infer, pack_batches
from .manifest import Manifest
from .model import Model, Outputs
from .ood import MahalanobisOOD


@dataclass
class PackModel:
    """A network and a pack. Features are the backbone's own output, whatever the head reads.

    With a `group`, every pass is collective. Only `cached_features` is then whole on all processes,
    and the rest on the main one.
    """

    config: ModelConfig
    network: Network
    pack: Pack
    batch_size: int
    workers: int
    amp: AmpParams = FLOAT32
    cache_gb: float = DEFAULT_GB
    keeps_features: bool = False  # whether `logits` does, to save `features` a second pass
    group: ProcessGroup = field(default_factory=ProcessGroup)
    _kept: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        speed_up(self.network, fixed=True)

    def logits(self, split: str) -> np.ndarray:
        """float32 [images, outputs], for a split that is not empty."""
        network, width, rows = self.network, self.config.space.width, self.pack.rows(split)
        title = f"Scoring {split}"
        if self.config.frozen:
            features = self.cached_features(split)
            if self.keeps_features:
                self._kept[split] = network.last_features(features)
            return self._run(network.classify, features, [width], title)[0]
        if not self.keeps_features:
            return self._run(network, rows, [width], title)[0]
        widths = [width, network.last_width]
        logits, self._kept[split] = self._run(logits_and_features(network), rows, widths, title)
        return logits

    def features(self, split: str, positions: np.ndarray) -> np.ndarray:
        """float32 [positions, features], of the images at these positions in a split."""
        network = self.network
        if split in self._kept:
            return self._kept[split][positions]
        if self.config.frozen:
            return network.last_features(self.cached_features(split, positions))
        return self._run(
            lambda images: network.last_features(network.features(images)),
            self.pack.rows(split)[positions],
            [network.last_width],
            f"Features of {split}",
        )[0]

    def cached_features(
        self, split: str, positions: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """All that the head reads, by default for a whole split."""
        return frozen_features(
            self.config,
            self.network,
            self.pack,
            {split: self.amp},
            self.batch_size,
            self.workers,
            self.group,
            self.cache_gb,
            positions,
        )[split]

    def heat_maps(self, rows: list[int], answers: list[tuple[Span, int]]) -> list[np.ndarray] | str:
        return heat_maps(self.config, self.network, list(map(self.pack.image, rows)), answers)

    def _run(
        self, forward: Forward, inputs: np.ndarray, widths: list[int], title: str
    ) -> list[np.ndarray]:
        """The outputs for rows of the pack, or for [images, features], cut into these widths.

        Each process takes whole batches, since a batch's size can change the last bits.
        """
        group, parts = self.group, chunks(np.arange(len(inputs)), self.batch_size)
        parts = parts[group.rank :: group.world_size]
        batches: Iterable[np.ndarray] = (inputs[part] for part in parts)
        if inputs.ndim == 1:
            batches = pack_batches(self.pack, self.config.preprocessing, batches, self.workers)
        results = [np.zeros((len(inputs), width), np.float32) for width in widths]
        outputs = infer(forward, track(batches, title, len(parts)), self.amp)
        for part, output in zip(parts, outputs, strict=True):
            for result, own in zip(results, np.split(output, widths[:-1], axis=1), strict=True):
                result[part] = own
        if group.world_size > 1:
            for result in results:
                _gather(result, group)
        return results


def _gather(matrix: np.ndarray, group: ProcessGroup) -> None:
    """Fill in the main process's rows of zeros. Added as integers, every bit arrives as it is."""
    bits = matrix.view(np.int32)
    for rows in row_blocks(bits):
        total = group.all_reduce_array(bits[rows])
        if group.is_main:
            bits[rows] = total


def logits_and_features(network: Network) -> Forward:
    """Gives [images, outputs + the backbone's own features] from one pass."""

    def forward(images: paddle.Tensor) -> paddle.Tensor:
        features = network.features(images)
        parts = (network.classify(features), network.last_features(features))
        return paddle.concat([part.astype("float32") for part in parts], axis=1)

    return forward


class NetworkModel(Model):
    """It stays on the device that was current when it was made. Arrays are float32."""

    def __init__(self, config: ModelConfig, network: Network, folder: Path = Path()) -> None:
        self.config, self.network, self.folder = config, network, folder
        self.device = paddle.get_device()

    @cached_property
    def manifest(self) -> Manifest:  # type: ignore[override]
        """Read on first use: a teacher's post-process need not be in the student's project."""
        return Manifest.of(self.config)

    @cached_property
    def ood(self) -> MahalanobisOOD | None:
        """What a model that rejects measures distances with."""
        width = self.network.last_width
        return MahalanobisOOD.read(self.folder, width) if self.manifest.rejects else None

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
        space, ood = self.config.space, self.ood
        forward = logits_and_features(self.network)
        logits, features = np.split(self._infer(forward, images), [space.width], axis=1)
        with np.errstate(invalid="ignore"):  # `outputs` explains those that are not numbers
            probabilities = to_probabilities(space, self.manifest.decisions.scaled(space, logits))
            return Outputs(probabilities, ood.distances(features) if ood else None, features)

    def _infer(self, forward: Forward, images: np.ndarray) -> np.ndarray:
        with using(self.device):
            return next(infer(forward, [images]))
