"""Scoring any system's predictions by evaluate's formulas, on labels read as prepare reads them."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.console import printable
from ...core.errors import UserError, listed
from ...core.files import from_cell
from ...core.labels import UNKNOWN, Attribute, LabelSpace
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.labels import kinds, tags
from ...ingest.labels.columns import read_labels
from ...ingest.labels.from_tables import one_hot_class
from ...ingest.labels.locate import BadRow
from ...ingest.labels.sources import is_row_number
from ...ingest.listing import Entry, Listing, TextColumn
from ...ingest.tables import cells
from ...ingest.tables.cells import UNKNOWN_WORDS
from ...ingest.tables.read import read_table
from ...ingest.tables.table import NotText, Row, Table
from ...metrics.eval_prediction import apply_thresholds
from ...metrics.scores import headline, unscorable
from ...serving.table import ATTRIBUTE_PREFIX, CLASS_PREFIX, found_names


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def probability(text: str) -> float:
    """A number, or 1 and 0 for yes and no. NaN for anything else."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        answer = cells.yes_no(text)
        return np.nan if answer is None else float(answer)


@dataclass(frozen=True)
class Sheet:
    """A table held in memory."""

    table: Table
    rows: list[Row]

    @staticmethod
    def read(
        path: Path, image: str = "image", skip_ragged: bool = False, encoding: str = "utf-8"
    ) -> "Sheet":
        try:
            table = read_table(path, (image,), encoding=encoding)
            rows = list(table.rows())
        except NotText as error:
            raise error.replace(hint="Save it as UTF-8; for the labels, give --encoding.") from None
        if not skip_ragged and (row := next((row for row in rows if row.fault), None)):
            raise UserError(f"{row.fault}.", key=table.place(row.line))
        for text in table.notes:
            note(text)
        return Sheet(table, [row for row in rows if not row.fault])

    @property
    def from_predict(self) -> bool:
        prefixed = any(name.startswith(ATTRIBUTE_PREFIX) for name in self.table.columns)
        return prefixed or {"confidence", "attributes"} <= set(self.table.columns)

    def texts(self, column: int) -> list[str]:
        return [_text(row.cells[column]) for row in self.rows]

    def probabilities(self, column: int) -> np.ndarray:
        """float64 [rows]."""
        texts = [cells.text(row.cells[column]) for row in self.rows]
        numbers = np.array(list(map(probability, texts)), np.float64)
        for row in np.flatnonzero(~((numbers >= 0) & (numbers <= 1))):
            raise UserError(
                f"'{texts[row][:40]}' under '{self.table.columns[column]}' is not a probability "
                "from 0 to 1. Turn logits and percentages into probabilities first.",
                key=self.table.place(self.rows[row].line),
            )
        return numbers


def _text(cell: object) -> str:
    if isinstance(cell, dict) and "path" in cell:  # an embedded image, with its name
        cell = cell["path"]
    try:
        return from_cell(tags.cell_text(cell))
    except tags.Nested:
        return cells.text(cell)


class _Scored(NamedTuple):
    """One attribute, or the class."""

    attribute: Attribute
    truth: np.ndarray  # [rows] of labels
    probabilities: np.ndarray  # [rows, its outputs]


class Scorer:
    """`given` has a prediction for each of `rows` of `labels`. `taken` are no attributes."""

    def __init__(
        self, labels: Sheet, rows: list[int], given: Sheet, minus_one: str, taken: list[str]
    ) -> None:
        self.labels, self.rows, self.given, self.minus_one = labels, rows, given, minus_one
        self._no_tag: np.ndarray | None = None  # the labels of a tag that no row has
        ignored = {"image", "label", "split", *map(cells.column_key, taken)}
        plain = not given.from_predict
        self.outputs = {  # the predictions' columns that may hold an attribute, until it is found
            name.removeprefix(ATTRIBUTE_PREFIX): position
            for position, name in enumerate(given.table.columns)
            if name.startswith(ATTRIBUTE_PREFIX)
            or (plain and not is_row_number(name) and not name.startswith(CLASS_PREFIX))
            if cells.column_key(name.partition("=")[0]) not in ignored
        }

    def class_scores(self, label: str | None) -> dict[str, float]:
        table = self.given.table
        one_hot = label and "," in label and self.labels.table.find(label) is None
        name = "label" if one_hot or not label else label
        by_class = {
            column.removeprefix(prefix): position
            for prefix in (CLASS_PREFIX, f"{name}=")
            for position, column in enumerate(table.columns)
            if column.startswith(prefix)
        }
        own = next((p for p in (table.find(name), table.find("label")) if p is not None), None)
        if not by_class and (own is None or not any(self.given.texts(own))):
            if label:
                raise UserError(f"--label: {table.path} has no classes under '{name}' or 'label'.")
            return {}
        if label is None and self.labels.table.find(name) is None:
            note("The class is not scored. Name its column with --label.")
            return {}
        if label and one_hot:
            texts = self._one_hot(label.split(","))
        else:
            texts = self.labels.texts(self.labels.table.column(name, "--label"))
        if own is not None and not by_class and self._has_chances(texts, own):
            self.outputs[name] = own  # of a yes/no label, so it is a binary attribute
            return {}
        texts = [text if (one := tags.one_label(text)) is None else one for text in texts]
        scored = self._named_values(TextColumn(name, texts), by_class, own, is_class=True)
        space = LabelSpace(scored.attribute.values)
        scores = headline(apply_thresholds(space, scored.truth[:, None], scored.probabilities))
        return {key: value for key, value in scores.items() if by_class or key == "acc1"}

    def attribute_scores(self, threshold: float | None) -> dict[str, float]:
        """With no threshold, predict's own decisions are scored."""
        titles = self.labels.table.columns if self.outputs else []
        columns = [TextColumn(title, self.labels.texts(n)) for n, title in enumerate(titles)]
        scored = set(map(cells.column_key, self.outputs))
        named = (column for column in columns if cells.column_key(column.name) in scored)
        one_two = {"1", "2"} in (kinds.known_keys(column, UNKNOWN_WORDS) for column in named)
        parts = [part for column in columns for part in self._named_by_column(column, one_two)]
        parts += [part for column in columns for part in self._named_in_cells(column)]
        if self._no_tag is not None and self.given.from_predict:  # no row has the other tags
            parts += [self._binary(n, self._no_tag) for n in list(self.outputs) if "=" not in n]
        if self.outputs:
            note(f"No labels for, and not scored: {listed(self.outputs)}.")
        if not parts:
            return {}
        space = LabelSpace((), tuple(part.attribute for part in parts))
        truth = np.stack([np.full_like(parts[0].truth, UNKNOWN), *(p.truth for p in parts)], axis=1)
        probabilities = np.concatenate([part.probabilities for part in parts], axis=1)
        decisions = apply_thresholds(space, truth, probabilities, threshold or 0)
        by_predict = decisions.found.copy()
        if self.given.from_predict and (column := self.given.table.find("attributes")) is not None:
            said = [set(found_names(row.cells[column])) for row in self.given.rows]
            for span in space.binary:
                by_predict[:, span.start] = [space.attribute_names[span.start] in n for n in said]
        elif threshold is None:
            raise UserError("--threshold predicted needs a table that `oarlock predict` wrote.")
        else:
            note(f"Attributes: {listed((a.name for a in space.attributes), 30)}.")
        if threshold is None:
            decisions = replace(decisions, found=by_predict)
        elif (by_predict != decisions.found).any():
            note(
                f"This scores at {threshold}, and predict used other thresholds. "
                "Add --threshold predicted to score its own decisions."
            )
        if names := unscorable(decisions):
            note(f"Left out of ma and map, lacking a yes or a no: {listed(names)}.")
        return headline(decisions)

    def _one_hot(self, names: list[str]) -> list[str]:
        columns = {name.strip(): self.labels.table.column(name, "--label") for name in names}
        classes = []
        for row in self.labels.rows:
            try:
                classes.append(one_hot_class(row, columns, UNKNOWN_WORDS))
            except BadRow as bad:
                raise UserError(f"{bad.args[1]}.", key=self.labels.table.place(row.line)) from None
        return classes

    def _named_by_column(self, column: TextColumn, one_two: bool) -> list[_Scored]:
        """One label column's attribute, where the predictions have `title` or `title=VALUE`.

        `one_two` says that the table codes no and yes as 1 and 2.
        """
        key = cells.column_key(column.name)
        by_value = {
            name[at + 1 :]: self.outputs.pop(name)
            for name in list(self.outputs)
            for at, sign in enumerate(name)
            if sign == "=" and cells.column_key(name[:at]) == key
        }
        if by_value:
            return [self._named_values(column, by_value, None)]
        name = next((name for name in self.outputs if cells.column_key(name) == key), None)
        if name is None:
            return []
        ticks = kinds.guessed_kind(column, UNKNOWN_WORDS) == "ticks"
        yes_no = ticks or None not in map(cells.yes_no, kinds.known_counts(column, UNKNOWN_WORDS))
        if yes_no or self.given.from_predict or self._has_chances(column.texts, self.outputs[name]):
            kind = "ticks" if ticks else "binary"
            if one_two and kinds.known_keys(column, UNKNOWN_WORDS) <= {"1", "2"}:
                kind = "yes_is_2"
                note(f"In '{column.name}', 1 is read as no and 2 as yes.")
            return [self._binary(name, self._read(column, kind)[1][:, 0])]
        return [self._named_values(column, {}, self.outputs.pop(name))]

    def _named_in_cells(self, column: TextColumn) -> list[_Scored]:
        """The tags, or the places of the vectors, in one label column that the predictions name."""
        if not self.outputs:
            return []
        title, wanted = column.name, {name: _key(name) for name in self.outputs}
        if (kind := kinds.guessed_kind(column, UNKNOWN_WORDS)) == "vector":
            is_wanted = any(name.startswith(_key(f"{title}_")) for name in wanted.values())
        elif tags.looks_like_tags(title, column.texts) or tags.joining_mark(column.texts):
            kind, between = "tags", tags.separator(column.texts)
            every = (tag for text in column.texts for tag in tags.tags_in(text, between))
            is_wanted = not set(wanted.values()).isdisjoint(map(_key, every))
        else:
            is_wanted = False
        if not is_wanted:  # free text may pass for more tags than the limit allows
            return []
        attributes, labels = self._read(column, kind)
        if kind == "tags":
            self._no_tag = np.minimum(labels[:, 0], 0)
        keys = np.array([_key(attribute.name) for attribute in attributes])
        found = {name: keys == key for name, key in wanted.items() if key in keys}
        return [self._binary(name, labels[:, same].max(axis=1)) for name, same in found.items()]

    def _has_chances(self, texts: Iterable[str], own: int) -> bool:
        """Whether the predictions have fractions that are not simply the labels' values."""
        fractions = {cells.key(t) for t in set(self.given.texts(own)) if probability(t) % 1 > 0}
        return bool(fractions) and fractions.isdisjoint(map(cells.key, set(texts)))

    def _binary(self, name: str, truth: np.ndarray) -> _Scored:
        probabilities = self.given.probabilities(self.outputs.pop(name))
        return _Scored(Attribute(name), truth, probabilities[:, None])

    def _named_values(
        self, column: TextColumn, by_value: dict[str, int], own: int | None, is_class: bool = False
    ) -> _Scored:
        """From a probability for each value, or else from the column `own` of chosen values."""
        title = column.name
        chosen = [] if by_value or own is None else list(map(cells.value, self.given.texts(own)))
        if "" in chosen:
            place = self.given.table.place(self.given.rows[chosen.index("")].line)
            raise UserError(f"the prediction for '{title}' is blank. Fill it in.", key=place)
        values = list(by_value or dict.fromkeys(chosen))
        offered, kept = len(values), values if is_class else by_value
        (attribute,), labels = self._read(column, "values", kept)
        used = np.setdiff1d(labels, UNKNOWN)
        positions = np.full(len(attribute.values) + 1, UNKNOWN, np.int32)
        positions[used] = _positions([attribute.values[code] for code in used], values)
        if len(used) and 1 < offered <= positions[used].min():
            raise UserError(
                f"'{title}' holds {listed(values[offered:], 3)} in the labels, and "
                f"{listed(values[:offered], 3)} in the predictions. Use the same names in both."
            )
        given = np.zeros((len(labels), len(values)), np.float64 if by_value else np.uint8)
        for number, position in enumerate(by_value.values()):
            given[:, number] = self.given.probabilities(position)
        given[np.arange(len(chosen)), _positions(chosen, values)] = 1
        return _Scored(Attribute(title, tuple(values)), positions[labels[:, 0]], given)

    def _read(
        self, column: TextColumn, kind: str, kept: Iterable[str] = ()
    ) -> tuple[Sequence[Attribute], np.ndarray]:
        """A column's attributes, and the scored rows' labels. `kept` values are never unknown."""
        table, unknown = self.labels.table, {*UNKNOWN_WORDS} - set(map(cells.key, kept))
        unstated = self.minus_one == "auto" and table.format not in ("celeba", "paddleclas")
        if unstated and "-1" in unknown and kinds.only_one_and_minus_one(column):
            raise UserError(
                f"Only 1 and -1 stand in the column '{column.name}', so -1 could mean absent or "
                "unknown. Say which with --minus-one."
            )
        entries = [Entry("", "", None)] * len(self.labels.rows)
        listing = Listing(table.path, None, [column], entries, format=table.format)
        asked = {"kinds": {column.name: kind}, "minus_one": self.minus_one, "match_case": True}
        params = DataParams.model_validate({**asked, "unknown": sorted(unknown)})
        read = read_labels(listing, params, None, Audit())
        for row in filter(read.faults.__contains__, self.rows):
            fault = read.faults[row].partition("; if")[0]  # the rest is advice on params.yaml
            place = table.place(self.labels.rows[row].line)
            raise UserError(f"{fault}. Write 1, 0 or a blank.", key=place)
        return read.space.attributes, read.labels[self.rows, 1:]


def _key(label: str) -> str:
    return kinds.label_key(cells.value(label), match_case=False)


def _positions(names: Sequence[str], values: list[str]) -> list[int]:
    """Where each name stands in `values`, as written or else in another spelling. Adds new ones."""
    found = {cells.value(value): number for number, value in enumerate(values)}
    folded = {_key(value): number for value, number in found.items()}
    for name in dict.fromkeys(names):
        if name not in found:
            found[name] = folded.setdefault(_key(name), len(values))
            if found[name] == len(values):
                values.append(name)
    return [found[name] for name in names]
