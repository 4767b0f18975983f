"""A model folder's network, run on images or over the splits of a pack.

The cache in runs/features/ spares a frozen backbone its passes.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..core.cache import DEFAULT_GB, Cache
from ..core.console import track
from ..core.labels import Span
from ..data.pack import Pack
from ..metrics.arrays import block_rows, require_memory, row_blocks
from ..metrics.eval_prediction import to_probabilities
from ..models.model_folder import ModelConfig
from ..models.network import Network
from ..runtime.config import AmpParams
from ..runtime.cpu_kernels.fast_layers import speed_up
from ..runtime.device import on_gpu, using
from ..runtime.identity import feature_code_digest, machine_kind
from ..runtime.precision import FLOAT32, uses_amp
from ..runtime.process_group import ProcessGroup
from .cam import heat_maps
from .loop import Forward, chunks, infer, infer_on_device, pack_batches
from .manifest import Manifest
from .model import Model, Outputs
from .ood import MahalanobisOOD

# A batch's size can change the last bits of its results. So for the cache it never depends on free
# memory, and a short batch is padded.
_CPU_BATCH, _LARGEST_BATCH = 24, 256
_SAVED_BATCHES = 16  # at a time: the most that an interruption loses
_HELD_FEATURES = 1 << 26  # numbers that wait on the device, unless one batch has more
_ALL = slice(None)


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
        self.network.eval()
        speed_up(self.network, fixed=True)  # whoever computes features must get the same bits

    def logits(self, split: str) -> np.ndarray:
        """float32 [images, outputs], for a split that is not empty."""
        network, width, rows = self.network, self.config.space.width, self.pack.rows(split)
        title = f"Scoring {split}"
        if self.config.frozen:
            features = self.cached_features(split)
            if self.keeps_features:
                self._kept[split] = network.last_features(features)
            return self._run(network.classify, features, width, title)
        if not self.keeps_features:
            return self._run(network, rows, width, title)
        both = self._run(partial(_with_features, network), rows, width + network.last_width, title)
        self._kept[split] = both[:, width:].copy()
        return both[:, :width].copy()

    def features(self, split: str, positions: np.ndarray) -> np.ndarray:
        """float32 [positions, features], of the images at these positions in a split."""
        network, own = self.network, self.network.last_features
        if split in self._kept:
            return self._kept[split][positions]
        if self.config.frozen:
            return own(self.cached_features(split, positions))
        rows, title = self.pack.rows(split)[positions], f"Features of {split}"
        return self._run(lambda x: own(network.features(x)), rows, network.last_width, title)

    def heat_maps(self, rows: list[int], answers: list[tuple[Span, int]]) -> list[np.ndarray] | str:
        return heat_maps(self.config, self.network, list(map(self.pack.image, rows)), answers)

    def _run(self, forward: Forward, inputs: np.ndarray, width: int, title: str) -> np.ndarray:
        """[inputs, width], for rows of the pack or for [images, features].

        Each process takes whole batches, since a batch's size can change the last bits.
        """
        group, parts = self.group, chunks(np.arange(len(inputs)), self.batch_size)
        parts = parts[group.rank :: group.world_size]
        batches: Iterable[np.ndarray] = (inputs[part] for part in parts)
        if inputs.ndim == 1:
            batches = pack_batches(self.pack, self.config.preprocessing, batches, self.workers)
        result = np.zeros((len(inputs), width), np.float32)
        outputs = infer(forward, track(batches, title, len(parts)), self.amp)
        for part, output in zip(parts, outputs, strict=True):
            result[part] = output
        bits = result.view(np.int32)  # added to zeros as integers, every bit arrives as it is
        for rows in row_blocks(bits) if group.world_size > 1 else ():
            total = group.all_reduce_array(bits[rows])
            if group.is_main:
                bits[rows] = total
        return result

    def cached_features(self, split: str, positions: np.ndarray | slice = _ALL) -> np.ndarray:
        """All that the head reads, by default for a whole split."""
        return self.frozen_features({split: self.amp}, positions)[split]

    def frozen_features(
        self, splits: dict[str, AmpParams], positions: np.ndarray | slice = _ALL
    ) -> dict[str, np.ndarray]:
        """float32 [images, features] for each split, the same bytes whether kept or new."""
        result, computed, is_main = {}, 0, self.group.is_main
        for split, amp in splits.items():
            identity = [self._identity, f"{amp.level}-{amp.dtype}" if uses_amp(amp) else "float32"]
            cache = Cache("features", identity, self.cache_gb) if is_main else None
            rows = self.pack.rows(split)[positions]
            keys = self.pack.packed_digests(rows)
            features, missing = self._read(cache, keys)
            batches = _HELD_FEATURES // (self._batch * self.network.feature_width)
            parts = chunks(missing, min(max(batches, 1), _SAVED_BATCHES) * self._batch)
            for part in track(parts, f"Features of {split}", len(parts)) if is_main else parts:
                features[part] = self._compute(rows[part], amp)
                if cache:
                    for place in part:
                        cache.put(keys[place], features[place].tobytes())
                    cache.flush()
            result[split], computed = features, computed + len(missing)
        if is_main:
            kept = sum(map(len, result.values())) - computed
            print(f"Features of {' and '.join(splits)}: {computed:,} computed, {kept:,} reused.")
        return result

    def _read(self, cache: Cache | None, keys: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The features in the main process's cache, and the places of those that it lacks."""
        width = self.network.feature_width
        hint = "Set model.features to a narrower kind, or to last."
        require_memory(4 * len(keys) * width, f"Holding {len(keys):,} images' features", hint)
        features = np.zeros((len(keys), width), np.float32)
        found = np.zeros(len(keys), np.int64)
        for part in chunks(np.arange(len(keys)), block_rows(width)):
            for place in part:
                if cache and (value := cache.get(keys[place])):
                    features[place], found[place] = np.frombuffer(value, np.float32), 1
            found[part] = self.group.all_reduce_array(found[part])
            if found[part].any():
                features[part] = self.group.all_reduce_array(features[part])
        return features, np.flatnonzero(found == 0)

    def _compute(self, rows: np.ndarray, amp: AmpParams) -> np.ndarray:
        """An image's features do not depend on the others in its batch."""
        group, batch = self.group, self._batch
        features = np.zeros((len(rows), self.network.feature_width), np.float32)
        mine = np.array_split(np.arange(len(rows)), group.world_size)[group.rank]
        if len(mine):
            number, turn = np.divmod(np.arange(len(mine)), len(self._slots))
            places = number * batch + self._slots[turn]
            padded = np.full((number[-1] + 1, batch), rows[0])
            padded.flat[places] = rows[mine]
            batches = pack_batches(self.pack, self.config.preprocessing, padded, self.workers)
            # It waits for the device once. Adding turns -0 into 0, as a sum over processes does.
            outputs = list(infer_on_device(self.network.features, batches, amp))
            features[mine] += paddle.concat(outputs).numpy()[places]
        return group.all_reduce_array(features)

    @property
    def _batch(self) -> int:
        """With no backward pass, a GPU has room for several times the stage's own batch."""
        return min(max(4 * self.batch_size, 32), _LARGEST_BATCH) if on_gpu() else _CPU_BATCH

    @cached_property
    def _slots(self) -> np.ndarray:
        """The places in a batch that round alike, and so are given images. Others hold padding.

        MKL sums the rows at the edge of a thread's part of a product in another order. Which those
        are depends on the processor and the threads, so one image is tried in every place.
        """
        if on_gpu():
            return np.arange(self._batch)
        noise = np.random.RandomState(0).randint(256, size=(1, *self.network.size, 3), dtype="u1")
        [outputs] = infer(self.network.features, [noise.repeat(self._batch, 0)])
        bits = [row.tobytes() for row in outputs]
        usual = Counter(bits).most_common(1)[0][0]
        return np.flatnonzero([one == usual for one in bits])

    @cached_property
    def _identity(self) -> list[object]:
        """All, beside an image and the precision, that decides the bits of its features."""
        network, weights = self.network, hashlib.sha256()
        for tensor in network.backbone.state_dict().values():
            weights.update(tensor.numpy().tobytes())
        shape = [network.feature_key, network.feature_width, self._batch]
        kernels = [network.fast_paths, network.cpu_dtype, network.layout]
        return [weights.hexdigest(), shape, kernels, feature_code_digest(), machine_kind()]


def _with_features(network: Network, images: paddle.Tensor) -> paddle.Tensor:
    """[images, outputs + the backbone's own features], from one pass."""
    features = network.features(images)
    parts = (network.classify(features), network.last_features(features))
    return paddle.concat([part.astype("float32") for part in parts], axis=1)


class NetworkModel(Model):
    """It stays on the device that was current when it was made. Arrays are float32."""

    def __init__(self, config: ModelConfig, network: Network, folder: Path = Path()) -> None:
        self.config, self.network, self.folder = config, network, folder
        self.device = paddle.get_device()

    @cached_property
    def manifest(self) -> Manifest:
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
        forward = partial(_with_features, self.network)
        logits, features = np.split(self._infer(forward, images), [space.width], axis=1)
        with np.errstate(invalid="ignore"):  # `outputs` explains those that are not numbers
            probabilities = to_probabilities(space, self.manifest.decisions.scaled(space, logits))
            return Outputs(probabilities, ood.distances(features) if ood else None, features)

    def _infer(self, forward: Forward, images: np.ndarray) -> np.ndarray:
        with using(self.device):
            return next(infer(forward, [images]))
