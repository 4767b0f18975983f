"""What the label columns mean: their kinds, their values, and the label matrix."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ...core import limits
from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...tables import cells
from ...tables.names import as_number
from ..config import DataParams
from ..findings import Audit
from ..listing import Column, Listing
from . import tags
from .layout import LIST_FORMATS

# What -1 means where the format itself says.
_MINUS_ONE = {"celeba": "absent", "paddleclas": "unknown"}


@dataclass(frozen=True)
class Labelling:
    space: LabelSpace
    labels: np.ndarray  # a row for each entry of the listing
    faults: dict[int, str]  # entry: why its labels cannot be read


@dataclass(frozen=True)
class _Meaning:
    """Of one column, by the code of a cell's text."""

    attributes: list[Attribute]
    table: np.ndarray  # [texts, attributes] of labels
    faults: dict[int, str] = field(default_factory=dict)


def read_labels(
    listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
) -> Labelling:
    """`names` names the classes, where they are numbers."""
    reader = _Reader(listing, params, audit)
    reader.refuse_ambiguous()
    meanings = (
        [(listing.classes, reader.classes(listing.classes, names))] if listing.classes else []
    )
    classes = meanings[0][1].attributes[0].values if meanings else ()
    attributes: list[Attribute] = []
    for column in listing.attributes:
        meanings.append((column, reader.attribute(column)))
        attributes += meanings[-1][1].attributes
    space = LabelSpace(classes, tuple(attributes))
    _check_size(len(listing.entries), len(space.attribute_names), len(attributes), "attributes")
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
    return Labelling(space, labels, faults)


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


def _check_size(rows: int, outputs: int, width: int, what: str) -> None:
    if outputs > limits.ATTRIBUTE_OUTPUTS or rows * width > limits.LABEL_CELLS:
        raise UserError(
            f"data.attributes: {what} would need {outputs:,} outputs for {rows:,} images. The "
            f"limits are {limits.ATTRIBUTE_OUTPUTS:,} outputs and {limits.LABEL_CELLS:,} label "
            "cells. Leave out ids and free text."
        )


class _Reader:
    def __init__(self, listing: Listing, params: DataParams, audit: Audit) -> None:
        self.listing, self.params, self.audit = listing, params, audit
        self.minus_one: str = params.minus_one
        if self.minus_one == "auto":
            self.minus_one = _MINUS_ONE.get(listing.format, "auto")
        self.kinds = {cells.column_key(name): kind for name, kind in params.kinds.items()}

    def refuse_ambiguous(self) -> None:
        columns = [*filter(None, [self.listing.classes]), *self.listing.attributes]
        unclear = [column.name for column in columns if _only_one_and_minus_one(column)]
        if unclear and self.minus_one == "auto" and self.listing.format != "folders":
            raise UserError(
                f"Only 1 and -1 stand in the column {listed(map(repr, unclear))}, so -1 could mean "
                "absent (as in CelebA) or unknown. Set data.minus_one to absent or unknown."
            )

    def classes(self, column: Column, names: dict[str, str] | None) -> _Meaning:
        signed = self.minus_one == "absent" and _only_one_and_minus_one(column)
        counts, faults = _counts(column), {}
        spelt: list[str | None] = []
        for code, text in enumerate(column.texts):
            literal = self.listing.format == "folders" or (signed and cells.key(text) == "-1")
            name = cells.value(text) if literal or not cells.is_unknown(text) else None
            if tags.is_list(text):
                raise UserError(
                    f"data.label: the column '{column.name}' holds lists, and an image has one "
                    "class. Name it in data.attributes, and set data.label to null."
                )
            if name is not None and names is not None:
                name = names.get(as_number(text) or "")
                if name is None:
                    faults[code] = f"data.names has no name for the class '{text}'"
            spelt.append(name)
        if len(set(spelt)) > limits.CLASSES:
            raise UserError(
                f"data.label: the column '{column.name}' has {len(set(spelt)):,} classes, and the "
                f"limit is {limits.CLASSES:,}. Does it hold ids?"
            )
        if names is not None:
            self._check_numbering(column, names, faults)
        values, table = self._vocabulary(column, spelt, counts)
        if column.texts and not values:
            self._doubt(column, "it holds no known class")
        if several := [value for value in values if ";" in value or "|" in value]:
            self._doubt(column, f"'{several[0]}' is read as one class; tags go in data.attributes")
        return _Meaning([Attribute(column.name, values)], table, faults)

    def _check_numbering(
        self, column: Column, names: dict[str, str], faults: dict[int, str]
    ) -> None:
        """Skipping the one unnamed number would leave every other class with a wrong name."""
        numbers = set(map(as_number, column.texts))
        if faults and "0" in names and "0" not in numbers and str(len(names)) in numbers:
            raise UserError(
                "data.names: the names count from 0, and the classes from 1. "
                "Start each line of the names file with its class's number."
            )

    def attribute(self, column: Column) -> _Meaning:
        counts = _counts(column)
        known = {t: n for t, n in zip(column.texts, counts, strict=True) if not cells.is_unknown(t)}
        kind = self.kinds.get(cells.column_key(column.name)) or self._kind(column, known)
        if kind == "binary":
            return self._binary(column)
        if kind == "tags":
            return self._tags(column, counts)
        spelt = [cells.value(text) if text in known else None for text in column.texts]
        values, table = self._vocabulary(column, spelt, counts)
        _check_size(len(self.listing.entries), len(values), 1, f"the column '{column.name}'")
        if len(values) > max(20, sum(known.values()) / 2):
            self._doubt(column, f"it has {len(values):,} values; is it an id or free text?")
        return _Meaning([Attribute(column.name, values)], table)

    def _kind(self, column: Column, known: dict[str, int]) -> str:
        others = {text: count for text, count in known.items() if cells.yes_no(text) is None}
        if not others or self.listing.format in LIST_FORMATS:
            return "binary"
        if tags.looks_like_tags(column.name, known):
            return "tags"
        if {True, False} <= set(map(cells.yes_no, known)):
            share = sum(others.values()) / sum(known.values())
            numbers = all(cells.value(text).isdigit() for text in known)
            if not numbers and share < 0.2:
                return "binary"  # with slips, which become bad rows
            if not numbers or share < 0.05:
                self._doubt(
                    column,
                    f"besides yes and no it holds {listed(map(repr, others), 3)}, so it is read as "
                    "named values; data.kinds can make it binary",
                )
        return "values"

    def _binary(self, column: Column) -> _Meaning:
        table, faults = np.full((len(column.texts), 1), UNKNOWN, np.int32), {}
        has_no = False in map(cells.yes_no, column.texts)
        absent = self.params.minus_one == "absent" or (self.minus_one == "absent" and not has_no)
        for code, text in enumerate(column.texts):
            answer = False if absent and cells.key(text) == "-1" else cells.yes_no(text)
            if answer is not None:
                table[code] = answer
            elif not cells.is_unknown(text):
                faults[code] = (
                    f"'{text[:60]}' in the yes/no column '{column.name}'; if it is a value of its "
                    f"own, set data.kinds: {{{column.name}: values}}"
                )
        return _Meaning([Attribute(column.name)], table, faults)

    def _tags(self, column: Column, counts: list[int]) -> _Meaning:
        between = tags.separator(column.texts)
        # Where cells are lists, an empty one says "no tags", and so a blank is unknown.
        blank_is_none = not any(map(tags.is_list, column.texts))
        known = [not cells.is_unknown(t) or (not t and blank_is_none) for t in column.texts]
        pairs = [
            (code, tag)
            for code, text in enumerate(column.texts)
            for tag in (tags.tags_in(text, between) if known[code] else ())
        ]
        values, codes = self._vocabulary(
            column, [t for _, t in pairs], [counts[c] for c, _ in pairs]
        )
        _check_size(len(self.listing.entries), len(values), len(values), f"'{column.name}'")
        table = np.zeros((len(column.texts), len(values)), np.int8)
        table[[code for code, _ in pairs], codes[:, 0]] = 1
        table[~np.array(known)] = UNKNOWN
        note = f"The column '{column.name}' is read as {len(values):,} tags (data.kinds)."
        if blank_is_none and "" in column.texts:
            note += f" Its {counts[column.texts['']]:,} blanks mean no tags; write NA for unknown."
        self.listing.notes.append(note)
        return _Meaning([Attribute(value) for value in values], table)

    def _vocabulary(
        self, column: Column, spelt: list[str | None], counts: list[int]
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The values, each in its commonest spelling, and [len(spelt), 1] of their numbers."""
        fold = str if self.params.match_case else str.casefold
        uses: Counter[str] = Counter()
        for name, count in zip(spelt, counts, strict=True):
            if name is not None:
                uses[name] += count
        chosen: dict[str, str] = {}
        for name in sorted(uses, key=lambda name: (-uses[name], name)):
            if (usual := chosen.setdefault(fold(name), name)) != name:
                detail = f"'{name}' is read as '{usual}' in '{column.name}' (data.match_case)"
                self.audit.add("merged_spelling", "warning", "", "", detail)
        values = tuple(sorted(chosen.values(), key=cells.natural))
        for a, b in cells.alike(values):
            self._doubt(column, f"'{a}' and '{b}' are read as two values")
        numbers = {fold(name): number for number, name in enumerate(values)}
        table = [UNKNOWN if name is None else numbers[fold(name)] for name in spelt]
        return values, np.array(table, np.int32).reshape(-1, 1)

    def _doubt(self, column: Column, detail: str) -> None:
        self.audit.add("doubtful_column", "warning", "", "", f"'{column.name}': {detail}")


def _counts(column: Column) -> list[int]:
    return list(np.bincount(column.codes, minlength=len(column.texts)).tolist())


def _only_one_and_minus_one(column: Column) -> bool:
    keys = {cells.key(text) for text in column.texts}
    return "-1" in keys and {key for key in keys if not cells.is_unknown(key)} == {"1"}
