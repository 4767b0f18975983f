"""From a listing's label columns to the label space and the label matrix."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ..audit import Audit
from ..config import DataParams
from ..listing import Listing
from .meaning import LabelEncoder, check_size


@dataclass(frozen=True)
class Labelling:
    space: LabelSpace
    labels: np.ndarray  # a row for each entry of the listing
    faults: dict[int, str]  # entry: why its labels cannot be read


def read_labels(
    listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
) -> Labelling:
    """`names` is what the file in data.names says."""
    reader = LabelEncoder(listing, params, names, audit)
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
            audit.add("doubtful_column", detail)
    return Labelling(space, labels, faults)


def is_one_hot(labels: np.ndarray) -> bool:
    """Whether each row of yes/no labels that is not all unknown has exactly one yes."""
    rows = labels[(labels != UNKNOWN).any(axis=1)]
    return bool(len(rows)) and bool(((rows == 1).sum(axis=1) == 1).all())


def describe(space: LabelSpace) -> list[str]:
    """The labels as they were read, for the console."""
    lines = []
    if space.classes:
        lines.append(f"Classes ({len(space.classes):,}): {listed(space.classes)}")
    if space.attributes:
        kinds = (
            f"{a.name} ({len(a.values)} values)" if a.values else a.name for a in space.attributes
        )
        lines.append(f"Attributes ({len(space.attributes):,}): {listed(kinds, 8)}")
    return lines
