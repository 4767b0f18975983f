"""Which images each update and each process gets: a pure function of the seed and the epoch."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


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
    def global_batch(self) -> int:
        """The images in a full update."""
        return self.batch_size * self.accum_steps * self.processes

    @property
    def updates_per_epoch(self) -> int:
        full, rest = divmod(len(self.rows), self.global_batch)
        # A lone last image joins the update before it: BatchNorm cannot normalise one image.
        return max(1, full + (rest > 1))

    def global_batches(self, epoch: int) -> list[np.ndarray]:
        """The images of each update. Every image is in exactly one."""
        shuffled = random_for(Purpose.SHUFFLE, self.seed, epoch).permutation(self.rows)
        return np.split(shuffled, self.global_batch * np.arange(1, self.updates_per_epoch))

    def micro_batches(self, global_batch: np.ndarray, rank: int) -> list[np.ndarray]:
        """One process's micro-batches of an update. A short global batch is shared out evenly.

        Every process gets the same number of them, so in a tiny update one may be empty.
        """
        count = -(-len(global_batch) // (self.batch_size * self.processes))
        return np.array_split(global_batch, count * self.processes)[rank :: self.processes]
