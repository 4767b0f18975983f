"""The usable images: those that the params drop, and the checks of those that stay."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import NO_GROUP, SPLITS, UNKNOWN, Attribute, LabelSpace
from .audit import Audit
from .config import DataParams, SplitParams
from .duplicates import Copies, firsts
from .listing import Entry

TRAIN, VAL, TEST = range(3)  # positions in SPLITS
OPEN = -1  # in no split yet
_DARK = 24  # of 255, at the brightest pixel
_FLAT = 6  # levels of 255 between the darkest pixel and the brightest
_TINY = 8  # pixels on the short side; under 4 times this, an image is tiny among far larger ones


@dataclass(frozen=True)
class Dataset:
    rows: np.ndarray  # of each image in the listing
    entries: list[Entry]
    space: LabelSpace
    labels: np.ndarray
    copies: Copies
    pins: np.ndarray  # each image's position in SPLITS by curation/split.csv, or OPEN
    by_time: bool = False  # whether there are too few videos to give each split whole ones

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
        rows, pins = self.rows[keep], self.pins[keep]
        return Dataset(rows, entries, space, labels, copies, pins, self.by_time)

    def labelled(self) -> np.ndarray:
        """False for the images of data.unlabelled."""
        return np.array([not entry.unlabelled for entry in self.entries])

    def groups(self) -> np.ndarray:
        """A number for each image's group: its `split.group` value, or else its family or track."""
        names = sorted({entry.group for entry in self.entries} - {""})
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers.get(entry.group, NO_GROUP) for entry in self.entries], np.int32)

    def label(self, row: int, column: int) -> str:
        """One known label, in words."""
        code = int(self.labels[row, column])
        if column == 0:
            return self.space.classes[code]
        attribute = self.space.attributes[column - 1]
        return f"{attribute.name}={attribute.values[code] if attribute.values else code}"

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


def require_learnable(data: Dataset, audit: Audit) -> None:
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        raise UserError(
            "Every label is unknown.",
            hint="Label some photos with `oarlock label`, or check data.label and data.attributes.",
        )
    if len(data.space.classes) == 1 and not data.space.attributes:
        head = f"every usable image has the class '{data.space.classes[0]}'"
        lines = [f"{head}; a classifier needs two.", *audit.lines("bad"), *audit.lines("dropped")]
        raise UserError("\n".join(lines), key="data.label")


def require_scorable(data: Dataset, splits: np.ndarray, params: SplitParams) -> None:
    if (params.val or params.test) and (data.labels[splits != TRAIN] == UNKNOWN).all():
        sets = len(np.unique(data.copies.near))
        groups = f" in {data.groups().max() + 1:,} groups" if params.group else ""
        raise UserError(
            f"Val and test hold no labelled image, so there is nothing to score. There are "
            f"{sets:,} different images{groups}.",
            hint="Add labelled images, or set data.split.val and data.split.test to 0.",
        )


def check_dataset(
    data: Dataset, splits: np.ndarray, facts: np.ndarray, params: DataParams, audit: Audit
) -> None:
    """`facts` holds each image's `data.images.decode.FACTS` record."""
    _check_copies(data, splits, audit)
    if params.split.group:
        _check_groups(data, splits, audit)
    _check_classes(data, splits, params.rare_classes.below, audit)
    _check_attributes(data, splits, audit)
    side = np.minimum(facts["height"], facts["width"])
    dark = facts["brightest"] < _DARK
    tiny = (side < min(_TINY, params.pack.size)) | (side < min(4 * _TINY, np.median(side) / 4))
    unknown = (data.labels == UNKNOWN).all(axis=1) & data.labelled()
    for finding, found, words in (
        ("dark_image", dark, "its brightest pixel is {brightest} of 255"),
        ("flat_image", (facts["contrast"] < _FLAT) & ~dark, "it spans {contrast} levels of 255"),
        ("tiny_image", tiny, "it is {height} x {width} pixels"),
        ("unlabelled", unknown, "it adds to no loss or score"),
    ):
        for row in np.flatnonzero(found).tolist():
            audit.flag(finding, data.entries[row], words.format_map(facts[row]))


def _check_copies(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    entries, exact, contradicted = data.entries, data.copies.exact, 0
    for first, *rest in data.sets():
        original = entries[first].name
        for row in rest:
            if exact[row] != row:
                detail = f"the same pixels as {entries[exact[row]].name}"
                audit.flag("duplicate", entries[row], detail)
            else:
                audit.flag("near_duplicate", entries[row], f"nearly the same as {original}")
            if splits[row] != splits[first]:
                here, there = SPLITS[splits[row]], SPLITS[splits[first]]
                audit.flag("split_leak", entries[row], f"in {here}, and {original} is in {there}")
        for row, other, column in data.conflicts([first, *rest]):
            here, there = data.label(row, column), data.label(other, column)
            detail = f"'{here}', but '{there}' for {entries[other].name}"
            audit.flag("label_conflict", entries[row], detail)
            contradicted += exact[row] == exact[other]
    # A few are label noise. Many mean that the labels are not one class an image.
    if contradicted >= max(10, 0.1 * len(entries)):
        raise UserError(
            f"{contradicted:,} of {len(entries):,} images repeat another with a different label, "
            f"such as {audit.found['label_conflict'][0]}.",
            hint="If an image can have several, list them in a table with the kind `pooled` "
            "(data.kinds). Else set data.duplicates: drop, which leaves such images out.",
        )


def _check_groups(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    seen: dict[str, dict[int, str]] = {}  # group: an image of it in each split
    for entry, side in zip(data.entries, splits.tolist(), strict=True):
        if entry.group:
            seen.setdefault(entry.group, {}).setdefault(side, entry.name)
        elif not entry.unlabelled:
            audit.flag("no_group", entry, "it is split on its own")
    for group, images in seen.items():
        if len(images) > 1:
            places = listed(f"{SPLITS[side]} ({name})" for side, name in sorted(images.items()))
            audit.add("group_leak", f"'{group}' is in {places}")


def _check_classes(data: Dataset, splits: np.ndarray, below: int, audit: Audit) -> None:
    column, names = data.labels[:, 0], data.space.classes
    totals = value_counts(column, len(names))
    in_train = value_counts(column[splits == TRAIN], len(names))
    for name, total, trained in zip(names, totals, in_train, strict=True):
        if total < below:
            audit.add("rare_class", f"'{name}' has only {total}")
        if not trained:
            audit.add("absent_class", f"'{name}' has {total:,} in val or test, and is never learnt")


def _check_attributes(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    masks = {SPLITS[side]: splits == side for side in np.unique(splits)}
    for column, attribute in zip(data.labels.T[1:], data.space.attributes, strict=True):
        size = len(attribute.values) or 2
        counts = {split: value_counts(column[rows], size) for split, rows in masks.items()}
        for code, output in enumerate(attribute.outputs, 0 if attribute.values else 1):
            lacks = [
                f"no {'negative' if count[code] else 'positive'} in {split}"
                for split, count in counts.items()
                if count[code] in (0, count.sum())
            ]
            if lacks:
                audit.add("unscorable_attribute", f"'{output}' has {listed(lacks)}")
