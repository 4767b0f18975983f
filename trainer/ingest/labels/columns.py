"""From a listing's label columns to the label space and the label matrix."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ..config import DataParams
from ..findings import Audit
from ..listing import Listing
from .kinds import guessed_kind, only_one_and_minus_one
from .meaning import ColumnReader, check_size


@dataclass(frozen=True)
class Labelling:
    space: LabelSpace
    labels: np.ndarray  # a row for each entry of the listing
    faults: dict[int, str]  # entry: why its labels cannot be read


def read_labels(
    listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
) -> Labelling:
    """`names` is what the file in data.names says."""
    reader = ColumnReader(listing, params, names, audit)
    if reader.minus_one == "auto" and listing.format != "folders":
        _refuse_ambiguous(listing, reader)
    _note_ticks(listing, reader)
    meanings = [(listing.classes, reader.classes(listing.classes))] if listing.classes else []
    classes = meanings[0][1].attributes[0].values if meanings else ()
    attributes: list[Attribute] = []
    for column in listing.attributes:
        meanings.append((column, reader.attribute(column)))
        attributes += meanings[-1][1].attributes
    space = LabelSpace(classes, tuple(attributes))
    check_size(len(listing.entries), len(space.attribute_names), len(attributes), "attributes")
    if twice := [name for name, uses in Counter(space.attribute_names).items() if uses > 1]:
        raise UserError(f"data.attributes: two columns both give {listed(twice)}. Leave one out.")
    labels = np.full((len(listing.entries), 1 + len(attributes)), UNKNOWN, np.int32)
    faults: dict[int, str] = {}
    start = 0 if listing.classes else 1
    for column, meaning in meanings:
        codes = column.codes
        labels[:, start : start + len(meaning.attributes)] = meaning.table[codes]
        start += len(meaning.attributes)
        for row in np.flatnonzero(np.isin(codes, list(meaning.faults))).tolist():
            faults.setdefault(row, meaning.faults[int(codes[row])])
    if not classes and len(attributes) == len(listing.attributes) > 2 and is_one_hot(labels[:, 1:]):
        detail = (
            f"each image has exactly one of {listed(space.attribute_names, 3)}; to learn them as "
            "classes, list them in data.label and not in data.attributes"
        )
        if not space.many_valued and len(labels) >= 3 * len(attributes):
            audit.add("doubtful_column", "warning", "", "", detail)
    return Labelling(space, labels, faults)


def is_one_hot(labels: np.ndarray) -> bool:
    """Whether each row of yes/no labels that is not all unknown has exactly one yes."""
    rows = labels[(labels != UNKNOWN).any(axis=1)]
    return bool(len(rows)) and bool(((rows == 1).sum(axis=1) == 1).all())


def _refuse_ambiguous(listing: Listing, reader: ColumnReader) -> None:
    columns = [*filter(None, [listing.classes]), *listing.attributes]
    if "-1" not in reader.unknown:  # it is then a label, but for a yes/no column
        columns = [c for c in listing.attributes if reader.given_kind(c) != "values"]
    if unclear := [column.name for column in columns if only_one_and_minus_one(column)]:
        raise UserError(
            f"Only 1 and -1 stand in the column {listed(map(repr, unclear))}, so -1 could mean "
            "absent (as in CelebA) or unknown. Set data.minus_one to absent or unknown."
        )


def _note_ticks(listing: Listing, reader: ColumnReader) -> None:
    guessed = [c for c in listing.attributes if not reader.given_kind(c)]
    if ticked := [c.name for c in guessed if guessed_kind(c, reader.unknown) == "ticks"]:
        listing.notes.append(
            f"Only ticks and blanks stand in {listed(map(repr, ticked))}, so a blank means no. "
            "The kind `binary` in data.kinds makes it unknown."
        )


def narrowed(space: LabelSpace, labels: np.ndarray) -> tuple[LabelSpace, np.ndarray]:
    """Without the classes and values that no row has."""
    labels, kept = labels.copy(), []
    every = [space.classes, *(attribute.values for attribute in space.attributes)]
    for column, values in zip(labels.T, every, strict=True):
        known = column != UNKNOWN
        if values and known.any():
            used, column[known] = np.unique(column[known], return_inverse=True)
            values = tuple(values[code] for code in used)
        kept.append(values)
    attributes = (Attribute(a.name, v) for a, v in zip(space.attributes, kept[1:], strict=True))
    return LabelSpace(kept[0], tuple(attributes)), labels
