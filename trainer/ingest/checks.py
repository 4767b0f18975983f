"""Checks of the usable images: what stops the stage, and what the audit points out."""

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import SPLITS, UNKNOWN
from .audit import Audit
from .config import DataParams, SplitParams
from .dataset import Dataset, value_counts
from .split import TRAIN

_DARK = 24  # of 255, at the brightest pixel
_FLAT = 6  # levels of 255 between the darkest pixel and the brightest
_TINY = 8  # pixels on the short side; under 4 times this, an image is tiny among far larger ones


def require_learnable(data: Dataset, audit: Audit) -> None:
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        raise UserError("Every label is unknown. Check data.label and data.attributes.")
    if len(data.space.classes) == 1 and not data.space.attributes:
        head = (
            f"every usable image has the class '{data.space.classes[0]}'; a classifier needs two."
        )
        why = audit.lines("bad") + audit.lines("dropped")
        raise UserError("\n".join([head, *why]), key="data.label")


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
    """`facts` holds each image's `images.decode.FACTS` record."""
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


def _label(data: Dataset, row: int, column: int) -> str:
    code = int(data.labels[row, column])
    if column == 0:
        return data.space.classes[code]
    attribute = data.space.attributes[column - 1]
    return f"{attribute.name}={attribute.values[code] if attribute.values else code}"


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
            here, there = _label(data, row, column), _label(data, other, column)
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
