"""From a listing's label columns, each read by its kind, to the label space and matrix."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from ...core import limits
from ...core.errors import UserError, listed, nearest
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ..audit import Audit
from ..config import DataParams, Kind
from ..listing import Listing, TextColumn
from ..tables import cells
from ..tables.names import with_names
from . import kinds, tags
from .sources import LIST_FORMATS

# What -1 means where the format itself says.
_MINUS_ONE = {"celeba": "absent", "paddleclas": "unknown"}
_ALPHABET = 5  # this many letters in both cases are no slips of the shift key
_LEAVE_OUT = "Leave it out of data.attributes; or, to learn it all the same, set data.kinds:"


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
    """`names` names the classes; where there are none, numbered tags or a vector's places."""
    encoder = _Encoder(listing, params, names, audit)
    classes, codes = encoder.classes(listing.classes)
    for column in listing.attributes:
        encoder.attribute(column)
    outputs = Counter(name for attribute, _ in encoder.read for name in attribute.outputs)
    if twice := [name for name, uses in outputs.items() if uses > 1]:
        raise UserError(f"data.attributes: two columns both give {listed(twice)}. Leave one out.")
    for name, members in params.one_of.items():
        encoder.one_of(name, members)
    space = LabelSpace(classes, tuple(attribute for attribute, _ in encoder.read))
    labels = np.stack([codes, *(own for _, own in encoder.read)], axis=1, dtype=space.packed_dtype)
    all_binary = not (classes or space.many_valued) and len(outputs) == len(listing.attributes)
    if all_binary and 2 < len(outputs) <= len(labels) / 3 and is_one_hot(labels[:, 1:]):
        detail = (
            f"each image has exactly one of {listed(outputs, 3)}; to learn them as "
            "classes, list them in data.label and not in data.attributes"
        )
        audit.add("doubtful_column", detail)
    return Labelling(space, labels, encoder.faults, encoder.coded)


def is_one_hot(labels: np.ndarray) -> bool:
    """Whether each row of yes/no labels that is not all unknown has exactly one yes."""
    rows = labels[(labels != UNKNOWN).any(axis=1)]
    return bool(len(rows)) and bool(((rows == 1).sum(axis=1) == 1).all())


def describe(space: LabelSpace) -> list[str]:
    """The labels as they were read, for the console."""
    names = [f"{a.name} ({len(a.values)} values)" if a.values else a.name for a in space.attributes]
    parts = (("Classes", space.classes, 5), ("Attributes", names, 8))
    return [f"{title} ({len(own):,}): {listed(own, most)}" for title, own, most in parts if own]


class _Encoder:
    """Works out what each distinct text of a column means, and gives that to its rows."""

    def __init__(
        self, listing: Listing, params: DataParams, names: dict[str, str] | None, audit: Audit
    ) -> None:
        self.listing, self.params, self.names, self.audit = listing, params, names, audit
        self._tag_names = None if listing.classes else names
        self.read: list[tuple[Attribute, np.ndarray]] = []  # each with its label in every row
        self.faults: dict[int, str] = {}
        self.coded: dict[str, tuple[str, str]] = {}
        self._ask, self._note = audit.questions.append, listing.notes.append
        self._unknown, self._outputs = params.unknown_keys, 0
        implied = _MINUS_ONE.get(listing.format, "auto")
        self._minus_one = implied if params.minus_one == "auto" else params.minus_one
        self._kinds = {cells.column_key(name): kind for name, kind in params.kinds.items()}
        self._declared = {cells.column_key(name): values for name, values in params.values.items()}
        self._find_one_two()

    def _given(self, column: TextColumn) -> Kind | None:
        """Its kind by data.kinds, or by data.values."""
        key = cells.column_key(column.name)
        if key in self._kinds or key not in self._declared:
            return self._kinds.get(key)
        return "values" if self._declared[key] else "binary"

    def _find_one_two(self) -> None:
        """The yes/no columns of 1 and 2. Beside them, a column of only 1 or only 2 is one too."""
        columns = (c for c in self.listing.attributes if self._given(c) in (None, "binary"))
        keys = {column.name: kinds.known_keys(column, self._unknown) for column in columns}
        if {"1", "2"} not in keys.values() and "yes_is_2" not in self._kinds.values():
            return
        self.coded = {name: ("1", "2") for name, own in keys.items() if own and own <= {"1", "2"}}
        for name in self.coded:
            if keys[name] == {"1"} and {"0", "1"} in keys.values():
                self._ask(
                    f"Only 1 stands in '{name}', which is yes in some columns and no in others. "
                    f"Set data.kinds: {{{name}: yes_is_1}}, or yes_is_2 if 1 means no."
                )
        if self.coded:
            self._note(
                f"1 is read as no and 2 as yes in {listed(self.coded, 3)}. In "
                "data.kinds, `yes_is_1` turns a column round, and `values` keeps 1 and 2 as names."
            )

    def _reserve(self, column: TextColumn, outputs: int, width: int) -> None:
        """Before a column's labels take any memory."""
        rows, self._outputs = len(self.listing.entries), self._outputs + outputs
        total_cells = rows * (len(self.read) + width)
        if self._outputs > limits.ATTRIBUTE_OUTPUTS or total_cells > limits.LABEL_CELLS:
            raise UserError(
                f"data.attributes: with '{column.name}', they would need {self._outputs:,} outputs "
                f"for {rows:,} images. The limits are {limits.ATTRIBUTE_OUTPUTS:,} outputs and "
                f"{limits.LABEL_CELLS:,} label cells. Leave out ids and free text."
            )

    def _fault(self, column: TextColumn, why: dict[int, str]) -> None:
        """`why` is by the texts' codes. A row keeps its first fault."""
        codes = column.codes
        for row in np.flatnonzero(np.isin(codes, list(why))).tolist():
            self.faults.setdefault(row, why[codes[row]])

    def classes(self, column: TextColumn | None) -> tuple[tuple[str, ...], np.ndarray]:
        if column is None:
            return (), np.full(len(self.listing.entries), UNKNOWN)
        spelt = [self._class(column, text) for text in column.texts]
        if len(set(spelt)) > limits.CLASSES:
            raise UserError(
                f"data.label: the column '{column.name}' has {len(set(spelt)):,} classes, and the "
                f"limit is {limits.CLASSES:,}. Does it hold ids?"
            )
        if self.names:
            spelt, unnamed = with_names(spelt, self.names, "class")
            self._fault(column, unnamed)
        values, numbers = self._vocabulary(column, spelt, column.counts)
        if column.texts and not values:
            self.audit.add("doubtful_column", f"'{column.name}' holds no known class")
        if self.listing.format != "folders":
            self._ask_minus_one(column, "-1" in self._unknown)
            self._ask_unknown(column)
            if not self.names and not self._given(column):
                self._ask_joined(column, values, "name it in data.attributes, not data.label, with")
        return values, numbers[column.codes]

    def _class(self, column: TextColumn, text: str) -> str | None:
        if self.listing.format == "folders":
            return cells.value(text) or None
        if (single := tags.one_label(text)) is None:
            raise UserError(
                f"data.label: the column '{column.name}' holds lists, such as "
                f"{tags.shown(text)[:60]}, and an image has one class. Name it in "
                "data.attributes, and set data.label to null."
            )
        may_be_absent = cells.key(single) == "-1" and self._minus_one == "absent"
        if may_be_absent and kinds.only_one_and_minus_one(column):
            return "-1"
        return None if cells.is_unknown(single, self._unknown) else cells.value(single)

    def attribute(self, column: TextColumn) -> None:
        if (given := self._given(column)) in ("yes_is_1", "yes_is_2"):
            self.coded[column.name] = ("2", "1") if given == "yes_is_1" else ("1", "2")
        if column.name in self.coded:
            return self._binary(column, ticks=False)
        kind = given or kinds.guessed_kind(column, self._unknown)
        if not given and kind != "tags" and self.listing.format in LIST_FORMATS:
            kind = "binary"
        self._ask_minus_one(column, "-1" in self._unknown or given != "values")
        if kind == "ticks" and not given:
            self._note(
                f"Only ticks and blanks stand in '{column.name}', so a blank means no. "
                "The kind `binary` in data.kinds makes it unknown."
            )
        if kind in ("binary", "ticks"):
            return self._binary(column, kind == "ticks")
        return {"values": self._values, "vector": self._vector}.get(kind, self._tags)(column)

    def _values(self, column: TextColumn) -> None:
        known, name = kinds.known_counts(column, self._unknown), column.name
        spelt = [cells.value(tags.shown(text)) if text in known else None for text in column.texts]
        values, numbers = self._vocabulary(column, spelt, column.counts)
        self._reserve(column, len(values), 1)
        self.read.append((Attribute(name, values), numbers[column.codes]))
        self._ask_unknown(column)
        if self._given(column):
            return
        if len(values) > max(20, sum(known.values()) / 2):
            finding = f"has {len(values):,} values, as ids or free text do"
            self._ask(f"The column '{name}' {finding}. {_LEAVE_OUT} {{{name}: values}}.")
        self._ask_joined(column, values, "set")
        if strays := listed(map(repr, kinds.strays_among_yes_no(known)), 3):
            outcome = "so it is read as named values; data.kinds can make it binary"
            detail = f"'{name}' holds {strays} besides yes and no, {outcome}"
            self.audit.add("doubtful_column", detail)

    def _binary(self, column: TextColumn, ticks: bool) -> None:
        table, faults = np.full(len(column.texts), UNKNOWN, np.int8), {}
        coded = dict(zip(self.coded.get(column.name, ()), (False, True), strict=False))
        has_no = False in map(cells.yes_no, column.texts)
        absent = self.params.minus_one == "absent" or (self._minus_one == "absent" and not has_no)
        for text, code in column.texts.items():
            if cells.key(text) == "-1":
                table[code] = 0 if absent else UNKNOWN
            elif ticks and (not text or cells.is_tick(text)):
                table[code] = cells.is_tick(text)
            elif cells.is_unknown(text, self._unknown):
                continue
            elif (answer := coded.get(cells.key(text), cells.yes_no(text))) is not None:
                table[code] = answer
            else:
                faults[code] = (
                    f"'{tags.shown(text)[:60]}' in the yes/no column '{column.name}'; if it is a "
                    f"value of its own, set data.kinds: {{{column.name}: values}}"
                )
        self._reserve(column, 1, 1)
        self.read.append((Attribute(column.name), table[column.codes]))
        self._fault(column, faults)

    def _vector(self, column: TextColumn) -> None:
        known, name = kinds.known_counts(column, self._unknown), column.name
        vectors = {text: tags.items_in(text) for text in known}
        lengths = list(map(len, vectors.values()))
        width = int(np.bincount(lengths, list(known.values()), minlength=1).argmax())
        self._reserve(column, width, width)
        names = [*(self._tag_names or {}).values()] or [f"{name}_{n}" for n in range(width)]
        if len(names) != width:
            raise UserError(f"data.names gives {len(names)} names; '{name}' has {width}.")
        meant = {"1": 1, "0": 0, "true": 1, "false": 0, "": UNKNOWN, "nan": UNKNOWN}
        meant["-1"] = 0 if self._minus_one == "absent" else UNKNOWN
        table, faults = np.full((len(column.texts), width), UNKNOWN, np.int8), {}
        for text, vector in vectors.items():
            code, row = column.texts[text], [meant.get(item.casefold()) for item in vector]
            if len(row) == width and None not in row:
                table[code] = np.array(row)
            else:
                faults[code] = f"'{tags.shown(text)[:60]}' in '{name}' is not {width} times 0 or 1"
        end = "." if self._tag_names else "; data.names can name them."
        self._note(f"The column '{name}' is read as {width:,} yes/no attributes by position{end}")
        self.read += zip(map(Attribute, names), table[column.codes].T, strict=True)
        self._fault(column, faults)

    def _tags(self, column: TextColumn) -> None:
        between, counts, name = tags.separator(column.texts), column.counts, column.name
        known = {text: column.texts[text] for text in kinds.known_counts(column, self._unknown)}
        # Where cells are lists, an empty one says "no tags", and so a blank is unknown.
        if "" in column.texts and not any(map(tags.is_list, column.texts)):
            known[""] = column.texts[""]
        pairs = [(code, tag) for text, code in known.items() for tag in tags.tags_in(text, between)]
        owners = np.array([code for code, _ in pairs], int)
        spelt: list[str | None] = [tag for _, tag in pairs]
        if self._tag_names and all(map(cells.number, spelt)):
            spelt, unnamed = with_names(spelt, self._tag_names, "tag")
            self._fault(column, {owners[n]: fault for n, fault in unnamed.items()})
        numeric = not self._given(column) and all(re.fullmatch(r"[-+.\de]+", t) for _, t in pairs)
        if numeric and (any("." in tag for _, tag in pairs) or len(set(pairs)) < len(pairs)):
            finding = "holds numbers that look like scores or counts"
            self._ask(f"The column '{name}' {finding}. {_LEAVE_OUT} {{{name}: tags}}.")
        values, numbers = self._vocabulary(column, spelt, [counts[code] for code in owners])
        self._reserve(column, len(values), len(values))
        table = np.full((len(column.texts), len(values)), UNKNOWN, np.int8)
        table[list(known.values())] = 0
        table[owners[numbers != UNKNOWN], numbers[numbers != UNKNOWN]] = 1
        self.read += zip(map(Attribute, values), table[column.codes].T, strict=True)
        note = f"The column '{name}' is read as {len(values):,} tags (data.kinds)."
        if "" in known:
            note += f" Its {counts[known['']]:,} blanks mean no tags; write NA for unknown."
        self._note(note)

    def one_of(self, name: str, members: list[str]) -> None:
        """One attribute in place of yes/no ones. Its values are their names, and `none`."""
        binary = {cells.column_key(a.name): (a.name, own) for a, own in self.read if not a.values}
        if odd := [member for member in members if cells.column_key(member) not in binary]:
            hint = nearest(odd[0], dict(binary.values()))
            raise UserError(f"data.one_of.{name}: '{odd[0]}' is no yes/no column. {hint}")
        taken = dict(binary[cells.column_key(member)] for member in members)
        self.read = [(a, own) for a, own in self.read if a.values or a.name not in taken]
        if cells.column_key(name) in (cells.column_key(a.name) for a, _ in self.read):
            raise UserError(f"data.one_of: '{name}' is an attribute already. Choose another name.")
        labels = np.column_stack(list(taken.values()))
        yes, none = labels == 1, (labels == 0).all(axis=1)
        for row in np.flatnonzero(yes.sum(axis=1) > 1).tolist():
            both = listed(compress(taken, yes[row]))
            self.faults.setdefault(row, f"{both} are all yes, and data.one_of.{name} allows one")
        codes = np.select([yes.any(axis=1), none], [yes.argmax(axis=1), len(taken)], UNKNOWN)
        self.read.append((Attribute(name, (*taken, "none") if none.any() else (*taken,)), codes))

    def _vocabulary(
        self, column: TextColumn, spelt: list[str | None], counts: list[int]
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """The values, as declared or most often spelt, and the number of each of `spelt`."""
        is_class, key = column is self.listing.classes, cells.column_key(column.name)
        declared = (self.params.classes if is_class else self._declared.get(key)) or ()
        uses = Counter(dict.fromkeys(map(cells.value, declared), sum(counts) + 1))
        for name, count in zip(spelt, counts, strict=True):
            if name is not None:
                uses[name] += count
        as_written = self.params.match_case or (is_class and bool(self.names))
        keys = {name: kinds.label_key(name, as_written) for name in uses}
        chosen, letters = dict[str, str](), []
        for name in sorted(uses, key=lambda name: (-uses[name], name)):
            if (usual := chosen.setdefault(keys[name], name)) != name:
                detail = f"'{name}' is read as '{usual}' in '{column.name}' (data.match_case)"
                self.audit.add("merged_spelling", detail)
                letters += [f"{usual} and {name}"] * (len(name) == 1)
        if len(letters) >= _ALPHABET:
            self._ask(
                f"The column '{column.name}' holds {listed(letters, 3)}. Set data.match_case: true "
                "to keep them apart; lines in curation/corrections.csv can then merge any."
            )
        values = tuple(sorted(chosen.values(), key=cells.natural))
        numbers = {keys[name]: number for number, name in enumerate(values)}
        table = [UNKNOWN if name is None else numbers[keys[name]] for name in spelt]
        return values, np.array(table, np.int32)

    def _ask_minus_one(self, column: TextColumn, may_be_unknown: bool) -> None:
        if may_be_unknown and self._minus_one == "auto" and kinds.only_one_and_minus_one(column):
            self._ask(
                f"Only 1 and -1 stand in the column '{column.name}', so -1 could mean absent (as "
                "in CelebA) or unknown. Set data.minus_one to absent or unknown."
            )

    def _ask_unknown(self, column: TextColumn) -> None:
        if not self._unknown.issuperset(cells.UNKNOWN_WORDS):  # the user has chosen the words
            return
        known = kinds.known_counts(column, self._unknown)
        is_settled = self._minus_one == "unknown" or kinds.only_one_and_minus_one(column)
        for word, count in zip(column.texts, column.counts, strict=True):
            if word in known or (is_settled and cells.key(word) == "-1"):
                continue
            if kinds.could_be_value(word, count, known, is_class=column is self.listing.classes):
                self._ask(
                    f"'{word}' stands in {count:,} rows of the column '{column.name}', beside "
                    f"{listed(map(tags.shown, known), 3)}. If it is a label, set data.unknown: []. "
                    f'If it means unknown, set data.unknown: ["{word}"].'
                )

    def _ask_joined(self, column: TextColumn, values: tuple[str, ...], step: str) -> None:
        marks = {tags.joining_mark(values) or ";", ";", "|"}
        if joined := next((value for value in values if marks & set(value)), None):
            self._ask(
                f"If '{joined[:40]}' is several tags, {step} data.kinds: {{{column.name}: tags}}. "
                f"If it is one label, set data.kinds: {{{column.name}: values}}."
            )
