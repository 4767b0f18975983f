"""The usable images, with their labels and their copies, less those that the params drop."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.labels import NO_GROUP, SPLITS, UNKNOWN, Attribute, LabelSpace
from .audit import Audit
from .config import DataParams
from .duplicates import Copies, firsts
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
        labels, every = self.labels[keep], []
        attributes = (Attribute("", self.space.classes), *self.space.attributes)
        for column, attribute in zip(labels.T, attributes, strict=True):
            known, values = column != UNKNOWN, attribute.values
            if values and known.any():
                used, column[known] = np.unique(column[known], return_inverse=True)
                values = tuple(values[code] for code in used)
            every.append(Attribute(attribute.name, values))
        space = LabelSpace(every[0].values, tuple(every[1:]))
        return Dataset(self.rows[keep], entries, space, labels, copies, self.pins[keep])

    def labelled(self) -> np.ndarray:
        """False for the images of data.unlabelled."""
        return np.array([not entry.unlabelled for entry in self.entries])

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

    def conflicts(self, members: list[int]) -> list[tuple[int, int, int]]:
        """(row, earlier row, label column) for each copy that contradicts an earlier one."""
        labels = self.labels[members]
        first_known = (labels != UNKNOWN).argmax(axis=0)
        differs = (labels != UNKNOWN) & (labels != labels[first_known, np.arange(labels.shape[1])])
        columns = differs.argmax(axis=1)
        return [
            (members[n], members[first_known[columns[n]]], int(columns[n]))
            for n in np.flatnonzero(differs.any(axis=1))
        ]


def value_counts(column: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(column[column != UNKNOWN], minlength=size)


def without_look_alikes(data: Dataset, audit: Audit) -> Dataset:
    """Frames of a fixed camera can chain into one vast set of near copies, which no split fits."""
    exact, near = data.copies.exact, data.copies.near.copy()
    for members in data.sets():
        if len(set(exact[members].tolist())) > max(20, 0.05 * len(near)):
            near[members] = exact[members]
            detail = f"{len(members):,} images look alike; name their scenes in data.split.group"
            audit.flag("look_alikes", data.entries[members[0]], detail)
    return replace(data, copies=Copies(exact, near))


def without_dropped(data: Dataset, params: DataParams, audit: Audit) -> Dataset:
    """Leave out the copies and the rare classes that the params ask to drop."""
    keep = np.ones(len(data.entries), bool)

    def drop(row: int, finding: str, detail: str) -> None:
        keep[row] = False
        audit.flag(finding, data.entries[row], detail)

    def priority(row: int) -> tuple[bool, int, int]:
        # Keep test whole, so that its scores stay comparable with others', and pinned images.
        entry = data.entries[row]
        return not entry.unlabelled, SPLITS.index(entry.split or "train"), data.pins[row]

    if params.duplicates == "drop":
        for members in data.sets():
            in_conflict, kept = bool(data.conflicts(members)), max(members, key=priority)
            for row in members:
                if in_conflict:
                    drop(row, "dropped_duplicate", "its copies have other labels")
                elif row != kept:
                    drop(row, "dropped_duplicate", f"a copy of {data.entries[kept].name}")
    if params.rare_classes.action == "drop" and data.space.classes:
        column = data.labels[:, 0]
        counts = value_counts(column[keep], len(data.space.classes))
        rare = keep & (column != UNKNOWN) & (counts[column] < params.rare_classes.below)
        for row in np.flatnonzero(rare).tolist():
            name, count = data.space.classes[column[row]], counts[column[row]]
            drop(row, "dropped_rare_class", f"'{name}' has only {count}")
    return data.only(keep)
