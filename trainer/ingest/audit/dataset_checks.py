"""The audit of the usable images: copies, leaks, rare classes, and what cannot be scored."""

from dataclasses import replace

import numpy as np

from ...core.errors import listed
from ...core.labels import UNKNOWN
from ...core.splits import SPLITS
from ..config import DataParams
from ..dataset import Dataset
from ..duplicates import Copies
from ..findings import Audit
from ..split.stratified import TRAIN


def without_look_alikes(data: Dataset, audit: Audit) -> Dataset:
    """Frames of a fixed camera can chain into one vast set of near copies, which no split fits."""
    exact, near = data.copies.exact, data.copies.near.copy()
    for members in data.sets():
        if len(set(exact[members].tolist())) > max(20, 0.05 * len(near)):
            near[members] = exact[members]
            entry = data.entries[members[0]]
            detail = f"{len(members):,} images look alike; name their scenes in data.split.group"
            audit.add("look_alikes", "warning", entry.name, entry.place, detail)
    return replace(data, copies=Copies(exact, near))


def without_dropped(data: Dataset, params: DataParams, audit: Audit) -> Dataset:
    """Leave out the copies and the rare classes that the params ask to drop."""
    keep = np.ones(len(data.entries), bool)

    def drop(row: int, finding: str, detail: str) -> None:
        keep[row] = False
        audit.add(finding, "dropped", data.entries[row].name, data.entries[row].place, detail)

    if params.duplicates == "drop":
        for members in data.sets():
            disputed = bool(_disputes(data, members))
            # Keep test whole, so that its scores stay comparable with others', and pinned images.
            labelled = [row for row in members if not data.entries[row].unlabelled] or members
            kept = max(
                labelled,
                key=lambda row: (SPLITS.index(data.entries[row].split or "train"), data.pins[row]),
            )
            for row in members:
                if disputed:
                    drop(row, "dropped_duplicate", "its copies have other labels")
                elif row != kept:
                    drop(row, "dropped_duplicate", f"a copy of {data.entries[kept].name}")
    if params.rare_classes.action == "drop" and data.space.classes:
        column = data.labels[:, 0]
        counts = _counts(column[keep], len(data.space.classes))
        rare = keep & (column != UNKNOWN) & (counts[column] < params.rare_classes.below)
        for row in np.flatnonzero(rare).tolist():
            name, count = data.space.classes[column[row]], counts[column[row]]
            drop(row, "dropped_rare_class", f"'{name}' has only {count}")
    return data.only(keep)


def check_dataset(data: Dataset, splits: np.ndarray, params: DataParams, audit: Audit) -> None:
    _check_copies(data, splits, audit)
    if params.split.group:
        _check_groups(data, splits, audit)
    _check_classes(data, splits, params.rare_classes.below, audit)
    _check_attributes(data, splits, audit)
    for row in np.flatnonzero((data.labels == UNKNOWN).all(axis=1)):
        entry = data.entries[row]
        if not entry.unlabelled:
            detail = "it adds to no loss or score"
            audit.add("unlabelled", "warning", entry.name, entry.place, detail)


def _counts(column: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(column[column != UNKNOWN], minlength=size)


def _disputes(data: Dataset, members: list[int]) -> list[tuple[int, int, int]]:
    """(row, earlier row, label column) for each copy that contradicts an earlier one."""
    labels = data.labels[members]
    first_known = (labels != UNKNOWN).argmax(axis=0)
    differs = (labels != UNKNOWN) & (labels != labels[first_known, np.arange(labels.shape[1])])
    columns = differs.argmax(axis=1)
    return [
        (members[n], members[first_known[columns[n]]], int(columns[n]))
        for n in np.flatnonzero(differs.any(axis=1))
    ]


def _label(data: Dataset, row: int, column: int) -> str:
    code = int(data.labels[row, column])
    if column == 0:
        return data.space.classes[code]
    attribute = data.space.attributes[column - 1]
    return f"{attribute.name}={attribute.values[code] if attribute.values else code}"


def _check_copies(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    def warn(row: int, finding: str, detail: str) -> None:
        audit.add(finding, "warning", data.entries[row].name, data.entries[row].place, detail)

    for members in data.sets():
        first = members[0]
        original = data.entries[first].name
        for row in members[1:]:
            if (twin := data.copies.exact[row]) != row:
                warn(row, "duplicate", f"the same pixels as {data.entries[twin].name}")
            else:
                warn(row, "near_duplicate", f"nearly the same as {original}")
            if splits[row] != splits[first]:
                here, there = SPLITS[splits[row]], SPLITS[splits[first]]
                warn(row, "split_leak", f"in {here}, and its copy {original} is in {there}")
        for row, other, column in _disputes(data, members):
            here, there = _label(data, row, column), _label(data, other, column)
            warn(row, "label_conflict", f"'{here}', but '{there}' for {data.entries[other].name}")


def _check_groups(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    seen: dict[str, dict[int, str]] = {}  # group: an image of it in each split
    for entry, side in zip(data.entries, splits.tolist(), strict=True):
        if entry.group:
            seen.setdefault(entry.group, {}).setdefault(side, entry.name)
        elif not entry.unlabelled:
            audit.add("no_group", "warning", entry.name, entry.place, "it is split on its own")
    for group, images in seen.items():
        if len(images) > 1:
            places = listed(f"{SPLITS[side]} ({name})" for side, name in sorted(images.items()))
            audit.add("group_leak", "warning", "", "", f"'{group}' is in {places}")


def _check_classes(data: Dataset, splits: np.ndarray, below: int, audit: Audit) -> None:
    column, names = data.labels[:, 0], data.space.classes
    totals, in_train = _counts(column, len(names)), _counts(column[splits == TRAIN], len(names))
    for name, total, trained in zip(names, totals, in_train, strict=True):
        if total < below:
            audit.add("rare_class", "warning", "", "", f"'{name}' has only {total}")
        if not trained:
            detail = f"'{name}' has {total:,} in val or test, and cannot be learnt"
            audit.add("absent_class", "warning", "", "", detail)


def _check_attributes(data: Dataset, splits: np.ndarray, audit: Audit) -> None:
    masks = {SPLITS[side]: splits == side for side in np.unique(splits)}
    for column, attribute in zip(data.labels.T[1:], data.space.attributes, strict=True):
        counts = {s: _counts(column[rows], len(attribute.values) or 2) for s, rows in masks.items()}
        for code, output in enumerate(attribute.outputs, 0 if attribute.values else 1):
            lacks = [
                f"no {'negative' if count[code] else 'positive'} in {split}"
                for split, count in counts.items()
                if count[code] in (0, count.sum())
            ]
            if lacks:
                detail = f"'{output}' has {listed(lacks)}"
                audit.add("unscorable_attribute", "warning", "", "", detail)
