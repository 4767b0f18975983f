"""The usable images: those that the params drop, and the checks of those that stay."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import NO_GROUP, SPLITS, UNKNOWN, Attribute, LabelSpace
from .audit import Audit
from .config import DataParams, SplitParams
from .duplicates import Copies, firsts, members_of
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
    pins: np.ndarray  # each image's split by curation/, or OPEN
    splits: np.ndarray  # until a split is made: the one that the data gives, else TRAIN
    audit: Audit
    by_time: bool = False  # whether there are too few videos to give each split whole ones

    def flag(self, finding: str, row: int, detail: str) -> None:
        self.audit.flag(finding, self.entries[row], detail)

    def without(self, finding: str, reasons: dict[int, str]) -> "Dataset":
        """Drop these rows, each for its reason, and the classes and values that no other has."""
        for row, detail in reasons.items():
            self.flag(finding, row, detail)
        keep = np.delete(np.arange(len(self.rows)), list(reasons))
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
        arrays = {name: getattr(self, name)[keep] for name in ("rows", "pins", "splits")}
        entries = [self.entries[row] for row in keep]
        return replace(self, entries=entries, space=space, labels=labels, copies=copies, **arrays)

    @cached_property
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

    def conflicts(self, members: list[int]) -> list[tuple[int, int, int]]:
        """(row, earlier row, label column) for each copy that contradicts an earlier one."""
        labels = self.labels[members]
        first_known = (labels != UNKNOWN).argmax(axis=0)
        differs = (labels != UNKNOWN) & (labels != labels[first_known, np.arange(labels.shape[1])])
        found = ((n, int(differs[n].argmax())) for n in np.flatnonzero(differs.any(axis=1)))
        return [(members[n], members[first_known[column]], column) for n, column in found]


def _value_counts(column: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(column[column != UNKNOWN], minlength=size)


def without_look_alikes(data: Dataset) -> Dataset:
    """Frames of a fixed camera can chain into one vast set of near copies, which no split fits."""
    exact, near = data.copies.exact, data.copies.near.copy()
    for members in members_of(data.copies.near):
        if len(set(exact[members].tolist())) > max(20, 0.05 * len(near)):
            near[members] = exact[members]
            detail = f"{len(members):,} images look alike; name their scenes in data.split.group"
            data.flag("look_alikes", members[0], detail)
    return replace(data, copies=Copies(exact, near))


def learnable(data: Dataset, params: DataParams) -> Dataset:
    """Without the copies and rare classes that the params drop. Enough must be left to learn."""
    data = data.without("dropped_duplicate", _copies(data) if params.duplicates == "drop" else {})
    if params.rare_classes.action == "drop":
        rare, codes = _rare_classes(data, params), enumerate(data.labels[:, 0].tolist())
        data = data.without("dropped_rare_class", {n: rare[c] for n, c in codes if c in rare})
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        hint = "Label some photos with `oarlock label`, or check data.label and data.attributes."
        raise UserError("Every label is unknown.", hint=hint)
    if len(data.space.classes) == 1 and not data.space.attributes:
        head = f"every usable image has the class '{data.space.classes[0]}'"
        lost = [*data.audit.lines("bad"), *data.audit.lines("dropped")]
        raise UserError("\n".join([f"{head}; a classifier needs two.", *lost]), key="data.label")
    return data


def _copies(data: Dataset) -> dict[int, str]:
    """Why each copy goes. One of a set stays: test's, to keep its scores comparable, or a pin's."""
    reasons: dict[int, str] = {}
    for members in members_of(data.copies.near):
        kept = max(members, key=lambda n: (data.labelled[n], data.splits[n], data.pins[n]))
        if data.conflicts(members):
            reasons |= dict.fromkeys(members, "its copies have other labels")
        else:
            reasons |= {n: f"a copy of {data.entries[kept].name}" for n in members if n != kept}
    return reasons


def _rare_classes(data: Dataset, params: DataParams) -> dict[int, str]:
    counts = _value_counts(data.labels[:, 0], len(data.space.classes))
    rare = np.flatnonzero(counts < params.rare_classes.below).tolist()
    return {code: f"'{data.space.classes[code]}' has only {counts[code]}" for code in rare}


def require_scorable(data: Dataset, split: SplitParams) -> None:
    if (split.val or split.test) and (data.labels[data.splits != TRAIN] == UNKNOWN).all():
        count = data.groups().max(initial=NO_GROUP) + 1
        groups = f", and groups that stay together: {count:,}" if count else ""
        why = "Val and test hold no labelled image, so there is nothing to score. Different images:"
        lines = [
            f"{why} {len(np.unique(data.copies.near)):,}{groups}.",
            *data.audit.lines("dropped"),
        ]
        hint = "Add labelled photos or videos, or set data.split.val and data.split.test to 0."
        raise UserError("\n".join(lines), hint=hint)


def check_dataset(data: Dataset, facts: np.ndarray, params: DataParams) -> None:
    """`facts` holds each image's `data.images.decode.FACTS` record."""
    _check_copies(data)
    if params.split.group:
        _check_groups(data)
    _check_labels(data, params)
    side = np.minimum(facts["height"], facts["width"])
    dark = facts["brightest"] < _DARK
    tiny = (side < min(_TINY, params.pack.size)) | (side < min(4 * _TINY, np.median(side) / 4))
    unknown = (data.labels == UNKNOWN).all(axis=1) & data.labelled
    for finding, found, words in (
        ("dark_image", dark, "its brightest pixel is {brightest} of 255"),
        ("flat_image", (facts["contrast"] < _FLAT) & ~dark, "it spans {contrast} levels of 255"),
        ("tiny_image", tiny, "it is {height} x {width} pixels"),
        ("unlabelled", unknown, "it adds to no loss or score"),
    ):
        for row in np.flatnonzero(found).tolist():
            data.flag(finding, row, words.format_map(facts[row]))


def _check_copies(data: Dataset) -> None:
    entries, exact, splits, contradicted = data.entries, data.copies.exact, data.splits, 0
    for first, *rest in members_of(data.copies.near):
        original = entries[first].name
        for row in rest:
            if exact[row] != row:
                data.flag("duplicate", row, f"the same pixels as {entries[exact[row]].name}")
            else:
                data.flag("near_duplicate", row, f"nearly the same as {original}")
            if splits[row] != splits[first]:
                here, there = SPLITS[splits[row]], SPLITS[splits[first]]
                data.flag("split_leak", row, f"in {here}, and {original} is in {there}")
        for row, other, column in data.conflicts([first, *rest]):
            here, there = data.label(row, column), data.label(other, column)
            data.flag("label_conflict", row, f"'{here}', but '{there}' for {entries[other].name}")
            contradicted += exact[row] == exact[other]
    # A few are label noise. Many mean that the labels are not one class an image.
    if contradicted >= max(10, 0.1 * len(entries)):
        raise UserError(
            f"{contradicted:,} of {len(entries):,} images repeat another with a different label, "
            f"such as {data.audit.found['label_conflict'][0]}.",
            hint="If an image can have several, list them in a table with the kind `pooled` "
            "(data.kinds). Else set data.duplicates: drop, which leaves such images out.",
        )


def _check_groups(data: Dataset) -> None:
    seen: dict[str, dict[int, str]] = {}  # group: an image of it in each split
    for entry, side in zip(data.entries, data.splits.tolist(), strict=True):
        if entry.group:
            seen.setdefault(entry.group, {}).setdefault(side, entry.name)
        elif not entry.unlabelled:
            data.audit.flag("no_group", entry, "it is split on its own")
    for group, images in seen.items():
        if len(images) > 1:
            places = listed(f"{SPLITS[side]} ({name})" for side, name in sorted(images.items()))
            data.audit.add("group_leak", f"'{group}' is in {places}")


def _check_labels(data: Dataset, params: DataParams) -> None:
    audit, names, classes = data.audit, data.space.classes, data.labels[:, 0]
    for detail in _rare_classes(data, params).values():
        audit.add("rare_class", detail)
    totals = _value_counts(classes, len(names))
    for code in np.setdiff1d(np.arange(len(names)), classes[data.splits == TRAIN]):
        detail = f"'{names[code]}' has {totals[code]:,} in val or test, and is never learnt"
        audit.add("absent_class", detail)
    masks = {SPLITS[side]: data.splits == side for side in np.unique(data.splits)}
    for column, attribute in zip(data.labels.T[1:], data.space.attributes, strict=True):
        size = len(attribute.values) or 2
        counts = {split: _value_counts(column[rows], size) for split, rows in masks.items()}
        for code, output in enumerate(attribute.outputs, 0 if attribute.values else 1):
            lacks = [
                f"no {'negative' if count[code] else 'positive'} in {split}"
                for split, count in counts.items()
                if count[code] in (0, count.sum())
            ]
            if lacks:
                audit.add("unscorable_attribute", f"'{output}' has {listed(lacks)}")
