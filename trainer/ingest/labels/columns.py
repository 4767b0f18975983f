"""From a listing's label columns, each read by its kind, to the label space and matrix."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ...core import limits
from ...core.errors import UserError, listed, nearest
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ..audit import Audit
from ..config import DataParams, Kind
from ..listing import Listing, TextColumn
from ..tables import cells
from ..tables.names import as_number, with_names
from . import tags
from .kinds import (
    could_be_value,
    guessed_kind,
    known_counts,
    known_keys,
    label_key,
    only_one_and_minus_one,
    strays_among_yes_no,
)
from .sources import LIST_FORMATS

# What -1 means where the format itself says.
_MINUS_ONE = {"celeba": "absent", "paddleclas": "unknown"}
_ALPHABET = 5  # this many letters in both cases are no slips of the shift key


@dataclass(frozen=True)
class Labelling:
    space: LabelSpace
    labels: np.ndarray  # a row for each entry of the listing
    faults: dict[int, str]  # entry: why its labels cannot be read
    # How the table writes no and yes, for the attributes that it codes as 1 and 2.
    coded: dict[str, tuple[str, str]] = field(default_factory=dict)


def read_labels(
    listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
) -> Labelling:
    """`names` is what the file in data.names says."""
    encoder = _LabelEncoder(listing, params, names, audit)
    of_class = [encoder.classes(listing.classes)] if listing.classes else []
    of_attributes = list(map(encoder.attribute, listing.attributes))
    classes = of_class[0].attributes[0].values if of_class else ()
    attributes = tuple(attribute for encoded in of_attributes for attribute in encoded.attributes)
    space = LabelSpace(classes, attributes)
    encoder.check_size(len(space.attribute_names), len(attributes), "attributes")
    if twice := [name for name, uses in Counter(space.attribute_names).items() if uses > 1]:
        raise UserError(f"data.attributes: two columns both give {listed(twice)}. Leave one out.")
    labels = np.full((len(listing.entries), 1 + len(attributes)), UNKNOWN, np.int32)
    faults: dict[int, str] = {}
    start = 0 if listing.classes else 1
    for column, encoded in zip(listing.columns, of_class + of_attributes, strict=True):
        codes = column.codes
        labels[:, start : start + len(encoded.attributes)] = encoded.table[codes]
        start += len(encoded.attributes)
        for row in np.flatnonzero(np.isin(codes, list(encoded.faults))).tolist():
            faults.setdefault(row, encoded.faults[int(codes[row])])
    for name, members in params.one_of.items():
        space, labels = _one_of(name, members, space, labels, faults)
    all_binary = not classes and not space.many_valued and len(attributes) == len(of_attributes)
    if all_binary and 2 < len(attributes) <= len(labels) / 3 and is_one_hot(labels[:, 1:]):
        detail = (
            f"each image has exactly one of {listed(space.attribute_names, 3)}; to learn them as "
            "classes, list them in data.label and not in data.attributes"
        )
        audit.add("doubtful_column", detail)
    return Labelling(space, labels, faults, encoder.coded)


def _one_of(
    name: str, members: list[str], space: LabelSpace, labels: np.ndarray, faults: dict[int, str]
) -> tuple[LabelSpace, np.ndarray]:
    """One attribute in place of yes/no ones. Its values are their names, and `none`."""
    binary = {
        cells.column_key(a.name): n for n, a in enumerate(space.attributes, 1) if not a.values
    }
    for member in members:
        if cells.column_key(member) not in binary:
            hint = nearest(member, [space.attributes[n - 1].name for n in binary.values()])
            raise UserError(f"data.one_of.{name}: '{member}' is no yes/no column. {hint}")
    columns = list(dict.fromkeys(binary[cells.column_key(member)] for member in members))
    kept = [n for n in range(1, labels.shape[1]) if n not in columns]
    attributes = [space.attributes[n - 1] for n in kept]
    if cells.column_key(name) in (cells.column_key(a.name) for a in attributes):
        raise UserError(f"data.one_of: '{name}' is an attribute already. Choose another name.")
    values, yes = [space.attributes[n - 1].name for n in columns], labels[:, columns] == 1
    for row in np.flatnonzero(yes.sum(axis=1) > 1).tolist():
        both = listed(values[n] for n in np.flatnonzero(yes[row]))
        faults.setdefault(row, f"{both} are all yes, and data.one_of.{name} allows one")
    none = (labels[:, columns] == 0).all(axis=1)
    codes = np.where(yes.any(axis=1), yes.argmax(axis=1), np.where(none, len(values), UNKNOWN))
    attributes.append(Attribute(name, (*values, *["none"] * bool(none.any()))))
    merged = np.column_stack([labels[:, [0, *kept]], codes.astype(np.int32)])
    return LabelSpace(space.classes, tuple(attributes)), merged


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


@dataclass(frozen=True)
class _EncodedColumn:
    """What each text of one column means, by its code."""

    attributes: list[Attribute]
    table: np.ndarray  # [texts, attributes] of labels
    faults: dict[int, str]  # why some cannot be read


class _LabelEncoder:
    """`names` names the classes; where there are none, numbered tags or a vector's places."""

    def __init__(
        self, listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
    ) -> None:
        self.listing, self.params, self.names, self.audit = listing, params, names, audit
        self.tag_names = None if listing.classes else names
        self.unknown = params.unknown_keys
        self.minus_one: str = params.minus_one
        if self.minus_one == "auto":
            self.minus_one = _MINUS_ONE.get(listing.format, "auto")
        self._kinds = {cells.column_key(name): kind for name, kind in params.kinds.items()}
        self._declared = {cells.column_key(name): values for name, values in params.values.items()}
        self.coded: dict[str, tuple[str, str]] = {}
        self._one_two = self._coded_one_two()

    def _coded_one_two(self) -> list[TextColumn]:
        """The yes/no columns of 1 and 2. Beside them, a column of only 1 or only 2 is one too."""
        keys = {
            column: known_keys(column, self.unknown)
            for column in self.listing.attributes
            if self.given_kind(column) in (None, "binary")
            and not self._declared.get(cells.column_key(column.name))
        }
        if {"1", "2"} not in keys.values() and "yes_is_2" not in self._kinds.values():
            return []
        coded = [column for column, found in keys.items() if found and found <= {"1", "2"}]
        if {"0", "1"} in keys.values():
            self.audit.questions += [
                f"Only 1 stands in '{column.name}', which is yes in some columns and no in others. "
                f"Set data.kinds: {{{column.name}: yes_is_1}}, or yes_is_2 if 1 means no."
                for column in coded
                if keys[column] == {"1"}
            ]
        if coded:
            self.listing.notes.append(
                f"1 is read as no and 2 as yes in {listed((c.name for c in coded), 3)}. In "
                "data.kinds, `yes_is_1` turns a column round, and `values` keeps 1 and 2 as names."
            )
        return coded

    def check_size(self, outputs: int, width: int, what: str) -> None:
        rows = len(self.listing.entries)
        if outputs > limits.ATTRIBUTE_OUTPUTS or rows * width > limits.LABEL_CELLS:
            raise UserError(
                f"data.attributes: {what} would need {outputs:,} outputs for {rows:,} images. "
                f"The limits are {limits.ATTRIBUTE_OUTPUTS:,} outputs and {limits.LABEL_CELLS:,} "
                "label cells. Leave out ids and free text."
            )

    def given_kind(self, column: TextColumn) -> Kind | None:
        """By data.kinds."""
        return self._kinds.get(cells.column_key(column.name))

    def classes(self, column: TextColumn) -> _EncodedColumn:
        spelt = [self._class(column, text) for text in column.texts]
        if len(set(spelt)) > limits.CLASSES:
            raise UserError(
                f"data.label: the column '{column.name}' has {len(set(spelt)):,} classes, and the "
                f"limit is {limits.CLASSES:,}. Does it hold ids?"
            )
        faults: dict[int, str] = {}
        if self.names is not None:
            spelt, faults = with_names(spelt, self.names, "class")
        values, table = self._vocabulary(column, spelt, column.counts, self.params.classes or ())
        if column.texts and not values:
            self.audit.add("doubtful_column", f"'{column.name}' holds no known class")
        if self.listing.format != "folders":
            self._ask_minus_one(column, "-1" in self.unknown)
            self._ask_unknown(column, is_class=True)
            if self.names is None and not self.given_kind(column):
                self._ask_joined(column, values, "name it in data.attributes, not data.label, with")
        return _EncodedColumn([Attribute(column.name, values)], table, faults)

    def _class(self, column: TextColumn, text: str) -> str | None:
        if self.listing.format == "folders":
            return cells.value(text) or None
        if (single := tags.one_label(text)) is None:
            raise UserError(
                f"data.label: the column '{column.name}' holds lists, such as "
                f"{tags.shown(text)[:60]}, and an image has one class. Name it in "
                "data.attributes, and set data.label to null."
            )
        if cells.key(single) == "-1" and self.minus_one == "absent":
            return "-1" if only_one_and_minus_one(column) or "-1" not in self.unknown else None
        return None if cells.is_unknown(single, self.unknown) else cells.value(single)

    def attribute(self, column: TextColumn) -> _EncodedColumn:
        declared = self._declared.get(cells.column_key(column.name))
        given = self.given_kind(column)
        if not given and declared is not None:
            given = "values" if declared else "binary"
        if column in self._one_two or given in ("yes_is_1", "yes_is_2"):
            self.coded[column.name] = ("2", "1") if given == "yes_is_1" else ("1", "2")
            return self._binary(column, False)
        kind = given or guessed_kind(column, self.unknown)
        if not given and kind != "tags" and self.listing.format in LIST_FORMATS:
            kind = "binary"
        self._ask_minus_one(column, "-1" in self.unknown or given != "values")
        if kind == "ticks" and not given:
            self.listing.notes.append(
                f"Only ticks and blanks stand in '{column.name}', so a blank means no. "
                "The kind `binary` in data.kinds makes it unknown."
            )
        if kind in ("binary", "ticks"):
            return self._binary(column, kind == "ticks")
        if kind == "vector":
            return self._vector(column)
        if kind in ("tags", "pooled"):
            return self._tags(column)
        known = known_counts(column, self.unknown)
        spelt = [cells.value(tags.shown(t)) if t in known else None for t in column.texts]
        values, table = self._vocabulary(column, spelt, column.counts, declared or ())
        self.check_size(len(values), 1, f"the column '{column.name}'")
        self._ask_unknown(column, is_class=False)
        if not given:
            if len(values) > max(20, sum(known.values()) / 2):
                self._ask_kind(column, f"has {len(values):,} values, as ids or free text do", kind)
            self._ask_joined(column, values, "set")
            if strays := strays_among_yes_no(known):
                self.audit.add(
                    "doubtful_column",
                    f"'{column.name}' holds {listed(map(repr, strays), 3)} besides yes and no, so "
                    "it is read as named values; data.kinds can make it binary",
                )
        return _EncodedColumn([Attribute(column.name, values)], table, {})

    def _binary(self, column: TextColumn, ticks: bool) -> _EncodedColumn:
        table, faults = np.full((len(column.texts), 1), UNKNOWN, np.int32), {}
        coded = dict(zip(self.coded.get(column.name, ()), (False, True), strict=False))
        has_no = False in map(cells.yes_no, column.texts)
        absent = self.params.minus_one == "absent" or (self.minus_one == "absent" and not has_no)
        for code, text in enumerate(column.texts):
            if cells.key(text) == "-1":
                table[code] = 0 if absent else UNKNOWN
            elif ticks and (not text or cells.is_tick(text)):
                table[code] = cells.is_tick(text)
            elif cells.is_unknown(text, self.unknown):
                continue
            elif (answer := coded.get(cells.key(text), cells.yes_no(text))) is not None:
                table[code] = answer
            else:
                faults[code] = (
                    f"'{tags.shown(text)[:60]}' in the yes/no column '{column.name}'; if it is a "
                    f"value of its own, set data.kinds: {{{column.name}: values}}"
                )
        return _EncodedColumn([Attribute(column.name)], table, faults)

    def _vector(self, column: TextColumn) -> _EncodedColumn:
        known = known_counts(column, self.unknown)
        vectors = {text: tags.items_in(text) for text in known}
        lengths = [len(vectors[text]) for text in known]
        width = int(np.bincount(lengths, list(known.values()), minlength=1).argmax())
        self.check_size(width, width, f"'{column.name}'")
        names = list((self.tag_names or {}).values())
        if names and len(names) != width:
            raise UserError(f"data.names gives {len(names)} names; '{column.name}' has {width}.")
        meant = {"1": 1, "0": 0, "true": 1, "false": 0, "": UNKNOWN, "nan": UNKNOWN, "-1": UNKNOWN}
        if self.minus_one == "absent":
            meant["-1"] = 0
        table, faults = np.full((len(column.texts), width), UNKNOWN, np.int8), {}
        for text, vector in vectors.items():
            row = [meant[key] for key in map(str.casefold, vector) if key in meant]
            if len(row) == len(vector) == width:
                table[column.texts[text]] = row
            else:
                faults[column.texts[text]] = (
                    f"'{tags.shown(text)[:60]}' in '{column.name}' is not {width} times 0 or 1"
                )
        self.listing.notes.append(
            f"The column '{column.name}' is read as {width:,} yes/no attributes by position"
            + ("." if names else "; data.names can name them.")
        )
        names = names or [f"{column.name}_{place}" for place in range(width)]
        return _EncodedColumn([Attribute(name) for name in names], table, faults)

    def _tags(self, column: TextColumn) -> _EncodedColumn:
        between, counts = tags.separator(column.texts), column.counts
        # Where cells are lists, an empty one says "no tags", and so a blank is unknown.
        blank_is_none = not any(map(tags.is_list, column.texts))
        known = [
            not cells.is_unknown(t, self.unknown) if t else blank_is_none for t in column.texts
        ]
        pairs = [
            (code, tag)
            for code, text in enumerate(column.texts)
            if known[code]
            for tag in tags.tags_in(text, between)
        ]
        spelt: list[str | None] = [tag for _, tag in pairs]
        faults: dict[int, str] = {}
        if self.tag_names and all(as_number(tag) for _, tag in pairs):
            spelt, unnamed = with_names(spelt, self.tag_names, "tag")
            faults = {pairs[n][0]: fault for n, fault in unnamed.items()}
        if not self.given_kind(column) and all(re.fullmatch(r"[-+.\de]+", t) for _, t in pairs):
            scores = next((tag for _, tag in pairs if "." in tag), None)
            if scores or len(set(pairs)) < len(pairs):
                self._ask_kind(column, "holds numbers that look like scores or counts", "tags")
        values, codes = self._vocabulary(column, spelt, [counts[code] for code, _ in pairs])
        self.check_size(len(values), len(values), f"'{column.name}'")
        table = np.zeros((len(column.texts), len(values)), np.int8)
        named = codes[:, 0] != UNKNOWN
        table[np.array([code for code, _ in pairs], int)[named], codes[named, 0]] = 1
        table[~np.array(known, bool)] = UNKNOWN
        note = f"The column '{column.name}' is read as {len(values):,} tags (data.kinds)."
        if blank_is_none and "" in column.texts:
            note += f" Its {counts[column.texts['']]:,} blanks mean no tags; write NA for unknown."
        self.listing.notes.append(note)
        return _EncodedColumn([Attribute(value) for value in values], table, faults)

    def _vocabulary(
        self,
        column: TextColumn,
        spelt: list[str | None],
        counts: list[int],
        declared: Iterable[str | int] = (),
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The values, as declared or most often spelt, and [len(spelt), 1] of their numbers."""
        uses = Counter(dict.fromkeys(map(cells.value, declared), sum(counts) + 1))
        for name, count in zip(spelt, counts, strict=True):
            if name is not None:
                uses[name] += count
        as_written = self.params.match_case or (column is self.listing.classes and bool(self.names))
        keys = {name: label_key(name, as_written) for name in uses}
        chosen: dict[str, str] = {}
        letters = []
        for name in sorted(uses, key=lambda name: (-uses[name], name)):
            if (usual := chosen.setdefault(keys[name], name)) != name:
                detail = f"'{name}' is read as '{usual}' in '{column.name}' (data.match_case)"
                self.audit.add("merged_spelling", detail)
                letters += [f"{usual} and {name}"] * (len(name) == 1)
        if len(letters) >= _ALPHABET:
            self.audit.questions.append(
                f"The column '{column.name}' holds {listed(letters, 3)}. Set data.match_case: true "
                "to keep them apart; lines in curation/corrections.csv can then merge any."
            )
        values = tuple(sorted(chosen.values(), key=cells.natural))
        numbers = {keys[name]: number for number, name in enumerate(values)}
        table = [UNKNOWN if name is None else numbers[keys[name]] for name in spelt]
        return values, np.array(table, np.int32).reshape(-1, 1)

    def _ask_minus_one(self, column: TextColumn, may_be_unknown: bool) -> None:
        if may_be_unknown and self.minus_one == "auto" and only_one_and_minus_one(column):
            self.audit.questions.append(
                f"Only 1 and -1 stand in the column '{column.name}', so -1 could mean absent (as "
                "in CelebA) or unknown. Set data.minus_one to absent or unknown."
            )

    def _ask_unknown(self, column: TextColumn, is_class: bool) -> None:
        if not self.unknown.issuperset(cells.UNKNOWN_WORDS):  # the user has chosen the words
            return
        known = known_counts(column, self.unknown)
        is_settled = self.minus_one == "unknown" or only_one_and_minus_one(column)
        for word, count in zip(column.texts, column.counts, strict=True):
            if word in known or (is_settled and cells.key(word) == "-1"):
                continue
            if could_be_value(word, count, known, is_class):
                self.audit.questions.append(
                    f"'{word}' stands in {count:,} rows of the column '{column.name}', beside "
                    f"{listed(map(tags.shown, known), 3)}. If it is a label, set data.unknown: []. "
                    f'If it means unknown, set data.unknown: ["{word}"].'
                )

    def _ask_kind(self, column: TextColumn, finding: str, kind: Kind) -> None:
        self.audit.questions.append(
            f"The column '{column.name}' {finding}. Leave it out of data.attributes; or, to learn "
            f"it all the same, set data.kinds: {{{column.name}: {kind}}}."
        )

    def _ask_joined(self, column: TextColumn, values: tuple[str, ...], step: str) -> None:
        marks = {tags.joining_mark(values) or ";", ";", "|"}
        if joined := next((value for value in values if marks & set(value)), None):
            self.audit.questions.append(
                f"If '{joined[:40]}' is several tags, {step} data.kinds: {{{column.name}: tags}}. "
                f"If it is one label, set data.kinds: {{{column.name}: values}}."
            )
