"""Which images each update gets, and their batches, made on threads."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import chain, islice

import numpy as np

from ..core.process import ordered_map
from ..models.preprocessing import Preprocessing
from .augment import AugmentParams, build_augment, mix_pair
from .pack import Pack


class Purpose(IntEnum):
    """Keeps the random streams of one seed apart."""

    SHUFFLE = 1
    AUGMENT = 2
    NETWORK = 3
    MIX = 4


def random_for(purpose: Purpose, seed: int, *position: int) -> np.random.Generator:
    return np.random.default_rng([int(purpose), seed, *position])


@dataclass(frozen=True)
class Sampler:
    """The order of the images: a pure function of the seed and the epoch."""

    rows: np.ndarray  # the training images, by their numbers in the pack
    seed: int
    batch_size: int
    accum_steps: int = 1
    processes: int = 1

    @property
    def updates_per_epoch(self) -> int:
        full, rest = divmod(len(self.rows), self.batch_size * self.accum_steps * self.processes)
        # A lone last image joins the update before it: BatchNorm cannot normalise one image.
        return max(1, full + (rest > 1))

    def global_batches(self, epoch: int) -> list[np.ndarray]:
        """The images of each update. Every image is in exactly one."""
        shuffled = random_for(Purpose.SHUFFLE, self.seed, epoch).permutation(self.rows)
        size = self.batch_size * self.accum_steps * self.processes
        return np.split(shuffled, size * np.arange(1, self.updates_per_epoch))

    def micro_batches(self, global_batch: np.ndarray, rank: int) -> list[np.ndarray]:
        """One process's micro-batches of an update. A short global batch is split evenly.

        Every process gets the same number of them, so in a tiny update one may be empty.
        """
        count = -(-len(global_batch) // (self.batch_size * self.processes))
        return np.array_split(global_batch, count * self.processes)[rank :: self.processes]


@dataclass(frozen=True)
class Batch:
    inputs: np.ndarray  # uint8 [images, height, width, 3]
    labels: np.ndarray  # integers [images, 1 + attributes]
    partners: np.ndarray | None = None  # under mixup or CutMix, the position of the image mixed in
    fractions: np.ndarray | None = None  # and then how much of each image is its own
    teacher: np.ndarray | None = None  # under distillation, its logits of [images, outputs]


@dataclass(frozen=True)
class Update:
    rows: np.ndarray  # the images of all processes together
    batches: list[Batch]  # this process's shard


MakeBatch = Callable[[int, np.ndarray], Batch]  # from an epoch and rows of the pack


def plain_images(pack: Pack, preprocessing: Preprocessing, rows: np.ndarray) -> np.ndarray:
    return np.stack([preprocessing(pack.image(row)) for row in rows])


def augmented_batches(
    pack: Pack, preprocessing: Preprocessing, params: AugmentParams, seed: int
) -> MakeBatch:
    """Each image's augmentation depends on (seed, epoch, image); mixing, on its neighbour too."""
    augment = build_augment(params, preprocessing)

    def make(epoch: int, rows: np.ndarray) -> Batch:
        images = np.empty((len(rows), preprocessing.height, preprocessing.width, 3), np.uint8)
        for i, row in enumerate(rows.tolist()):
            images[i] = augment(pack.image(row), random_for(Purpose.AUGMENT, seed, epoch, row))
        if not (params.mixup or params.cutmix):
            return Batch(images, pack.labels[rows])
        partners, fractions = np.arange(len(rows)), np.ones(len(rows))
        for i in range(0, len(rows) - 1, 2):  # neighbours in a shuffle are a random pair
            pair, rng = slice(i, i + 2), random_for(Purpose.MIX, seed, epoch, int(rows[i]))
            fractions[pair] = mix_pair(images[pair], rng, params.mixup, params.cutmix)
            partners[pair] = i + 1, i
        return Batch(images, pack.labels[rows], partners, fractions)

    return make


@dataclass(frozen=True)
class Loader:
    """Paddle's DataLoader hangs on or hides exceptions, and leaves workers behind when killed."""

    sampler: Sampler
    make: MakeBatch
    rank: int = 0
    workers: int = 0

    def updates(self, epoch: int, start: int = 0) -> Generator[Update, None, None]:
        """The updates of an epoch, from number `start` on."""
        global_batches = self.sampler.global_batches(epoch)[start:]
        shards = [self.sampler.micro_batches(rows, self.rank) for rows in global_batches]
        parts, ahead = chain.from_iterable(shards), self.workers + self.sampler.accum_steps
        batches = ordered_map(partial(self.make, epoch), parts, self.workers, ahead)
        with closing(batches):
            for global_batch, shard in zip(global_batches, shards, strict=True):
                yield Update(global_batch, list(islice(batches, len(shard))))
