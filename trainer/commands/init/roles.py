"""Which column of a table is the split, the group, the class or an attribute."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ...core.errors import listed
from ...core.labels import UNKNOWN
from ...ingest.labels import tags
from ...ingest.labels.columns import is_one_hot
from ...ingest.labels.kinds import guessed_kind, known_counts
from ...ingest.labels.sources import LIST_FORMATS, bookkeeping, is_row_number, unlabelled_column
from ...ingest.listing import TextColumn
from ...ingest.tables import cells
from ...ingest.tables.table import Table

CLASS_NAMES = (
    *("label", "class", "class_name", "category", "target", "species", "labels", "label_name"),
    *("choice", "diagnosis", "dx", "breed", "class_id", "label_id", "category_id", "class_index"),
)
SPLIT_NAMES = ("split", "set", "subset", "partition")
SEXES = ("sex", "gender")
GROUP_WORDS = "patient|subject|person|participant|lesion|study|case|slide|video|scene|session|group"
_GROUP = re.compile(
    rf"({GROUP_WORDS}|identity|pid|track|individual|product|item)(id|no|number|name|uid)?"
)
_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](ID|Id)$")
_LABELS = re.compile(r"(?i)(?<![a-z])(labels?|findings?|class(es)?|diagnos[ei]s)(?![a-z])")
_FOLD = re.compile(r"(?i)(?<![a-z])k?folds?$")
_MOST_VALUES = 50  # of a column that is taken as an attribute
_LEAST_GROUPS = 10  # with fewer, a split by group cannot keep its fractions
_MOST_SHOWN = 24
_MEASURE = re.compile(r"(?i)(?<![a-z])(age|width|height|weight|price|[xy]_?m(in|ax))(?![a-z])")
DATE = re.compile(r"(19|20)\d\d([-_./]?)[01]\d\2[0-3]\d|\d\d?([-_./])\d\d?\3(19|20)\d\d")
_CONTEXT = re.compile(
    r"(camera|cam|device|scanner|site|hospital|date|day|batch|(patient|subject)(sex|gender))(id)?"
)
_MOST_CELLS = 2_000_000  # that are looked at
_NESTED = "{...}"  # stands for a cell that holds more than a list of labels


@dataclass(frozen=True)
class Hints:
    """None leaves a part to the guess, and an empty value says that there is none."""

    labels: tuple[str, ...] | None = None  # files; none means class folders
    image: str | None = None
    label: tuple[str, ...] | None = None  # the class column, or one-hot columns
    attributes: tuple[str, ...] | None = None  # columns, or ("all",)
    split: str | None = None
    group: str | None = None
    encoding: str = "utf-8"
    pattern: str | None = None
    exclude: tuple[str, ...] = ()
    key: str | None = None
    box_format: str = "auto"
    classes: tuple[str, ...] | None = None
    command: tuple[str, ...] = ("oarlock", "init")  # as it was typed

    @property
    def columns(self) -> list[str]:
        named = [self.image, *(self.label or ()), *(self.attributes or ()), self.split, self.group]
        return [name for name in named if name and not name.startswith("/")]

    @property
    def default_split(self) -> str | None:
        """data.split.column where no column is the split. A table need not have the default."""
        return None if self.split == "" else "split"


def named(columns: Iterable[str], usual: Sequence[str]) -> str | None:
    by_key = {cells.column_key(column): column for column in columns}
    return next((by_key[key] for key in map(cells.column_key, usual) if key in by_key), None)


def is_group(column: str) -> bool:
    return bool(_GROUP.fullmatch(cells.column_key(column)))


def is_id(column: str) -> bool:
    """Such as `person` or `shelf_id`, by which one table may refer to another."""
    is_named = is_group(column) or _ID.search(column)
    return bool(is_named) and not named([column], CLASS_NAMES) and not re.search("[{}/]", column)


class _Column:
    """What a column could be, by its name and its cells."""

    def __init__(self, text: TextColumn) -> None:
        self.name, self.key = text.name, cells.column_key(text.name)
        self.texts, self.codes = text.texts, text.codes
        self.known = known = known_counts(text, cells.UNKNOWN_WORDS)
        self.kind = guessed_kind(text, cells.UNKNOWN_WORDS)
        self.distinct = len(set(map(cells.key, known)))
        self.has_class_name = bool(named([self.name], CLASS_NAMES))
        self.is_numbers = all(re.fullmatch(r"-?[\d.,]+", cells.value(one)) for one in known)
        # When, where or of whom a photo was taken, which is not what it shows.
        self.is_context = all(map(DATE.match, known)) or _CONTEXT.fullmatch(self.key)
        # Tags that prepare must be told of, since `hat bag` might be one value.
        mark = self.kind == "values" and tags.joining_mark(known)
        self.is_joined = bool(mark) and sum(str(mark) in one for one in known) > 1

    def holds_values(self) -> bool:
        """They repeat, and are neither ids nor measurements."""
        fractions = (re.search("[.,]", cells.value(text)) for text in self.known)
        is_measure = self.is_numbers and (any(fractions) or _MEASURE.search(self.name))
        repeats = 1 < self.distinct <= len(self.codes) / 2
        return repeats and not is_measure and not _ID.search(self.name)

    def holds_several(self) -> bool:
        if self.kind != "tags" and not self.is_joined:
            return self.kind == "vector"
        between = tags.separator(self.known)  # free text has commas too, but no piece repeats
        uses = Counter(tag for text in self.known for tag in tags.tags_in(text, between))
        recur = cells.key(self.name) == "tags" or max(uses.values(), default=0) > 1
        are_few = len(uses) <= max(10, len(self.codes) / 5)
        return any(map(tags.is_list, self.known)) or (recur and are_few)

    def holds_one_in_a_list(self) -> bool:
        """Such as `["cat"]`, or a one-hot vector. Among tags, [0, 1] is two of them."""
        known, is_vector = self.known, self.kind == "vector"
        if cells.key(self.name) == "tags" or not all(map(tags.is_list, known)):
            return False
        return all(tags.one_label(t) and (is_vector or len(tags.items_in(t)) == 1) for t in known)

    def holds_splits(self) -> bool:
        rows = sum(n for text, n in self.known.items() if cells.split_in_cell(text, self.name))
        # A yes/no column named train may be about trains, as in Pascal VOC.
        is_flag = self.key.startswith("is") or not cells.split_name(self.name)
        is_meant = is_flag or any(map(cells.split_name, self.known))
        return is_meant and rows >= 0.8 * sum(self.known.values())

    def holds_shared_ids(self) -> bool:
        is_shared = self.kind == "values" and 1 < self.distinct < sum(self.known.values())
        is_named = bool(_ID.search(self.name)) or self.names_groups(_LEAST_GROUPS)
        return is_shared and is_named and not self.has_class_name

    def names_groups(self, least: int) -> bool:
        return is_group(self.name) and self.distinct >= least

    def ticks(self) -> np.ndarray:
        meant = [UNKNOWN if cells.is_unknown(text) else cells.is_tick(text) for text in self.texts]
        return np.array(meant, np.int8)[self.codes]


def _read_columns(table: Table, image: str) -> tuple[np.ndarray, dict[str, _Column]]:
    """Of the first labelled rows: a number for each row's image, and the other columns."""
    images, own, marker = TextColumn(image), table.columns.index(image), unlabelled_column(table)
    places = sorted({table.columns.index(name) for name in table.columns} - {own, marker})
    texts = {p: TextColumn(table.columns[p]) for p in places if not is_row_number(table.columns[p])}
    for row in islice(table.rows(), max(5000, _MOST_CELLS // len(table.columns))):
        if not row.fault and (marker is None or not cells.yes_no(row.cells[marker])):
            path = row.cells[own]
            images.append(str(path if isinstance(path, str | int) else row.line))
            for place, column in texts.items():
                column.append(_text(row.cells[place]))
    return images.codes, {text.name: _Column(text) for text in texts.values()}


def _text(cell: object) -> str:
    try:
        return "" if isinstance(cell, bytes) and len(cell) > 1000 else tags.cell_text(cell)
    except tags.Nested:
        return _NESTED


class Roles:
    """The roles that the options give, and a guess at the others."""

    def __init__(self, table: Table, image: str, hints: Hints, has_boxes: bool) -> None:
        def given(name: str, option: str) -> str:
            return table.columns[table.column(name, option)]

        self._hints, self.every_attribute = hints, hints.attributes == ("all",)
        attributes = () if self.every_attribute else hints.attributes or ()
        self.label = [given(name, "--label") for name in hints.label or ()]  # several are one-hot
        self.attributes = [given(name, "--attributes") for name in attributes]
        self.split = given(hints.split, "--split") if hints.split else None
        self.group = hints.group or None
        if self.group and not self.group.startswith("/"):
            self.group = given(self.group, "--group")
        self.kinds, self.slices, self.notes = dict[str, str](), list[str](), list[str]()
        if table.format in LIST_FORMATS and table.columns != ("image", "label"):
            self.every_attribute = not self.attributes
            return
        images, self._columns = _read_columns(table, image)
        tools, key = bookkeeping(table), hints.key and given(hints.key, "--key")
        taken = {*self.label, *self.attributes, self.split, self.group, key, *tools}
        usable = (one for one in self._columns.values() if one.known and _NESTED not in one.texts)
        self._guess([one for one in usable if one.name not in taken])
        if has_boxes and not hints.label and (self.attributes or hints.attributes == ()):
            # such as the one class `pedestrian`
            self.label = [name for name in self.label if self._columns[name].distinct > 1]
        if not (hints.label or has_boxes) and all(map(is_row_number, tools)):
            self._pool_rows(images)  # with a tool's columns, there may be a row an annotator
        if len(self._columns) != 1 or not self.label:  # there is more than one way to read it
            self.notes[:0] = self._shown(tools)

    def params(self) -> dict[str, Any]:
        return {
            "label": self.label if len(self.label) > 1 else next(iter(self.label), None),
            "attributes": "all" if self.every_attribute else self.attributes,
            "kinds": self.kinds,
            "slices": self.slices,
            "split": {"column": self.split or self._hints.default_split, "group": self.group},
        }

    def _guess(self, free: list[_Column]) -> None:
        hints, splits = self._hints, [one.name for one in free if one.holds_splits()]
        # A column named split is the split whatever it holds, so that a slip in it is told.
        splits = splits or [one.name for one in free if named([one.name], ["split"])]
        split = named(splits, SPLIT_NAMES) or next(iter(splits), None)
        self.split = split if hints.split is None else self.split
        free = [one for one in free if one.name != split]
        self.slices = [c.name for c in free if c.is_context and 1 < c.distinct <= _MOST_VALUES]
        free = [one for one in free if not one.is_context]
        groups = [one for one in free if (len(free) > 1 or self.label) and one.holds_shared_ids()]
        pooled = _numbered_tags(free) if hints.attributes is None else []
        free = [one for one in free if one not in groups and one.name not in pooled]
        self._choose_labels([one for one in free if not _FOLD.search(one.name)])
        if hints.group is None and not hints.key:  # the key is the group
            self._choose_group(groups)
        self.attributes += pooled
        self.kinds = {name: "tags" for name in self.attributes if self._columns[name].is_joined}
        self.kinds |= dict.fromkeys(pooled, "pooled")

    def _choose_labels(self, free: list[_Column]) -> None:
        binary = [one for one in free if one.kind in ("binary", "ticks")]
        several = [one for one in free if one not in binary and one.holds_several()]
        valued = [one for one in free if one not in binary + several and one.holds_values()]
        if self._hints.label is None:
            single = [one for one in free if one not in several or one.holds_one_in_a_list()]
            names = [one.name for one in single if one.kind != "ticks"]
            worded = [one for one in valued if not named([one.name], SEXES)]
            worded = [one for one in worded if not one.is_numbers] or worded
            worded = [one for one in worded if _LABELS.search(one.name)] or worded
            are_tags = any(one.has_class_name or _LABELS.search(one.name) for one in several)
            if (usual := named(names, CLASS_NAMES)) or self.every_attribute:
                self.label = [usual] if usual else []
            elif len(binary) > 1 and is_one_hot(np.stack([one.ticks() for one in binary], axis=1)):
                self.label = [one.name for one in binary]
            elif len(free) == 1 and not self.attributes:
                is_caption = free[0].distinct > max(20, 0.9 * len(free[0].codes))
                self.label = [] if is_caption else names
            elif worded and len(binary) <= len(valued) and not are_tags:
                self.label = [max(worded, key=lambda one: one.distinct).name]
        if self._hints.attributes is None:
            usable = {*binary, *several, *(one for one in valued if one.distinct <= _MOST_VALUES)}
            if len(self.label) == 1:
                # Such as class_id beside class_name. Codes count up as values first appear.
                codes = self._columns[self.label[0]].codes
                usable -= {c for c in usable if c.has_class_name and np.array_equal(c.codes, codes)}
            self.attributes = [c.name for c in free if c in usable and c.name not in self.label]

    def _choose_group(self, groups: list[_Column]) -> None:
        classes = self._columns[self.label[0]].distinct if len(self.label) == 1 else len(self.label)
        if sure := [one for one in groups if one.names_groups(max(_LEAST_GROUPS, 2 * classes))]:
            # The coarsest: a patient's lesions then stay together too.
            self.group = min(sure, key=lambda one: one.distinct).name
        elif groups:
            self.notes.append(
                f"Several images share a value of {listed((repr(c.name) for c in groups), 3)}. If "
                "such images are alike, --group keeps them on one side of the split."
            )

    def _pool_rows(self, images: np.ndarray) -> None:
        """One row for each tag of an image."""
        names = [*self.label, *self.attributes]
        if len(names) != 1 or self._columns[names[0]].kind != "values":
            return
        splits = [self._columns[self.split].codes] if self.split else []  # they may share names
        rows = np.stack([images, *splits, self._columns[names[0]].codes])
        labels = np.unique(np.unique(rows, axis=1)[:-1], axis=1, return_counts=True)[1]
        if (labels > 1).mean() >= 0.1:
            self.label, self.attributes, self.kinds = [], names, {names[0]: "pooled"}

    def _shown(self, tools: set[str]) -> list[str]:
        """Each column with its role and its commonest values."""
        parts: dict[str | None, str] = dict.fromkeys(tools, "a tool's")
        parts |= {name: self.kinds.get(name, "attribute") for name in self.attributes}
        parts |= dict.fromkeys(self.label, "class" if len(self.label) == 1 else "one class")
        parts |= dict.fromkeys(self.slices, "slice")
        parts |= {self.split: "split", self.group: "group", self._hints.key: "key"}
        names, other = list(self._columns), "attribute" if self.every_attribute else "not used"
        lines, width = ["Columns:"], min(30, max(map(len, names[:_MOST_SHOWN]), default=0))
        for name in names[:_MOST_SHOWN]:
            common = Counter(self._columns[name].known).most_common()
            values = listed((tags.shown(text)[:24] for text, _ in common), 3) or "(blank)"
            lines.append(f"  {name[:30]:{width}}  {parts.get(name, other):9}  {values}")
        if len(names) > _MOST_SHOWN:
            lines.append(f"  and {len(names) - _MOST_SHOWN:,} more")
        advice = "--label, --attributes, --split and --group choose otherwise, and take `none`."
        return [*lines, f"{advice} data.slices scores by a column that is not learnt."]


def _numbered_tags(free: list[_Column]) -> list[str]:
    """Such as tag1, tag2 and tag3, which share their values and are blank where tags run out."""
    stems: dict[str, list[_Column]] = {}
    for column in free:
        if column.kind == "values" and (stem := re.fullmatch(r"(\D+)\d+", column.name)):
            stems.setdefault(cells.column_key(stem[1]), []).append(column)
    for first, *rest in stems.values():
        overlap = rest and first.known.keys() & rest[0].known.keys()
        if overlap and "" in rest[-1].texts and not first.is_numbers:
            return [column.name for column in (first, *rest)]
    return []
