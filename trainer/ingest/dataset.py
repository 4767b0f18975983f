"""The usable images, with their labels and their copies."""

from dataclasses import dataclass

import numpy as np

from ..core.labels import LabelSpace
from ..core.splits import NO_GROUP
from .duplicates import Copies, firsts
from .labels.columns import narrowed
from .listing import Entry


@dataclass(frozen=True)
class Dataset:
    rows: np.ndarray  # of each image in the listing
    entries: list[Entry]
    space: LabelSpace
    labels: np.ndarray
    copies: Copies
    pins: np.ndarray  # each image's position in SPLITS by curation/split.csv, or -1

    def only(self, keep: np.ndarray) -> "Dataset":
        """The images where `keep` is true, and the classes and values that they have."""
        entries = [entry for entry, kept in zip(self.entries, keep, strict=True) if kept]
        copies = Copies(firsts(self.copies.exact[keep]), firsts(self.copies.near[keep]))
        space, labels = narrowed(self.space, self.labels[keep])
        return Dataset(self.rows[keep], entries, space, labels, copies, self.pins[keep])

    def groups(self) -> np.ndarray:
        """A number for each image's `split.group` value."""
        names = sorted({entry.group for entry in self.entries} - {""})
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers.get(entry.group, NO_GROUP) for entry in self.entries], np.int32)

    def sets(self) -> list[list[int]]:
        """The members of each set of two or more copies."""
        near = self.copies.near
        sets: dict[int, list[int]] = {}
        for row in np.flatnonzero(near != np.arange(len(near))).tolist():
            sets.setdefault(int(near[row]), [int(near[row])]).append(row)
        return [sets[first] for first in sorted(sets)]
