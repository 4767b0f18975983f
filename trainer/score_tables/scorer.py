"""Scoring any system's predictions against labels, row for row, by evaluate's formulas."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import UNKNOWN, Attribute, LabelSpace
from ..ingest.config import DataParams
from ..ingest.findings import Audit
from ..ingest.labels import tags
from ..ingest.labels.columns import Labelling, read_labels
from ..ingest.labels.layout import is_row_number
from ..ingest.listing import Column, Entry, Listing
from ..scoring.attributes import attribute_scores, unscorable
from ..scoring.classes import class_scores
from ..scoring.outcome import Outcome, judge
from ..serving.prediction_table import ATTRIBUTE_PREFIX, CLASS_PREFIX, found_names
from ..tables import cells
from .sheet import Sheet, probability


@dataclass(frozen=True)
class _Scored:
    """One attribute, or the class."""

    attribute: Attribute
    truth: np.ndarray  # [rows] of labels
    probabilities: np.ndarray  # [rows, its outputs]


class Scorer:
    """`labels` and `predictions` have the same images in the same order."""

    def __init__(self, labels: Sheet, predictions: Sheet, minus_one: str, ignore: set[str]) -> None:
        self.labels, self.predictions, self.minus_one = labels, predictions, minus_one
        self.notes: list[str] = []
        columns = predictions.table.columns
        self.from_predict = any(name.startswith(ATTRIBUTE_PREFIX) for name in columns)
        self.from_predict |= {"confidence", "attributes"} <= set(columns)
        ignored = set(map(cells.column_key, ignore))
        self.outputs = {  # the columns that may hold an attribute, by its name
            name.removeprefix(ATTRIBUTE_PREFIX): position
            for position, name in enumerate(columns)
            if name.startswith(ATTRIBUTE_PREFIX)
            or not (self.from_predict or is_row_number(name) or name.startswith(CLASS_PREFIX))
            if cells.column_key(name.partition("=")[0]) not in ignored
        }

    def class_scores(self, label: str | None) -> dict[str, float]:
        table = self.predictions.table
        name = label or "label"
        by_class = {
            column.removeprefix(prefix): position
            for prefix in (CLASS_PREFIX, f"{name}=")
            for position, column in enumerate(table.columns)
            if column.startswith(prefix)
        }
        own = next((p for p in (table.find(name), table.find("label")) if p is not None), None)
        if not by_class and (own is None or not any(self.predictions.texts(own))):
            if label:
                raise UserError(f"--label: {table.path} has no classes under '{label}' or 'label'.")
            return {}
        if label is None and self.labels.table.find(name) is None:
            self.notes.append("The class is not scored. Name its column with --label.")
            return {}
        column = self.labels.table.column(name, "--label")
        if own is not None and not by_class and self._holds_probabilities(column, own):
            self.outputs[name] = own  # of a yes/no label, so it is a binary attribute
            return {}
        scored = self._named_values(column, by_class, own)
        space = LabelSpace(scored.attribute.values)
        scores = class_scores(judge(space, scored.truth[:, None], scored.probabilities))
        return {key: value for key, value in scores.items() if by_class or key == "acc1"}

    def attribute_scores(self, threshold: float | None) -> dict[str, float]:
        """With no threshold, predict's own decisions are scored."""
        left = dict(self.outputs)
        parts = [
            part for c in range(len(self.labels.table.columns)) if (part := self._part(c, left))
        ]
        if left:
            parts += self._tags(left)
        if left:
            self.notes.append(f"No labels for, and not scored: {listed(left)}.")
        if not parts:
            return {}
        space = LabelSpace((), tuple(part.attribute for part in parts))
        if not self.from_predict:
            self.notes.append(f"Attributes: {listed((a.name for a in space.attributes), 30)}.")
        truth = np.stack([np.full_like(parts[0].truth, UNKNOWN), *(p.truth for p in parts)], axis=1)
        probabilities = np.concatenate([part.probabilities for part in parts], axis=1)
        outcome = judge(space, truth, probabilities, 0.5 if threshold is None else threshold)
        decided = self._as_predicted(outcome)
        if threshold is None:
            if decided is None:
                raise UserError("--threshold predicted needs a table that `oarlock predict` wrote.")
            outcome = decided
        elif decided and (decided.found != outcome.found).any():
            self.notes.append(
                f"This scores at {threshold}, and predict used other thresholds. "
                "Add --threshold predicted to score its own decisions."
            )
        if names := unscorable(outcome):
            self.notes.append(f"Left out of ma and map, lacking a yes or a no: {listed(names)}.")
        return attribute_scores(outcome)

    def _part(self, column: int, left: dict[str, int]) -> _Scored | None:
        """The attribute in one label column. The outputs that it uses are taken from `left`."""
        key = cells.column_key(self.labels.table.columns[column])
        by_value = {
            name[at + 1 :]: left.pop(name)
            for name in list(left)
            for at, sign in enumerate(name)
            if sign == "=" and cells.column_key(name[:at]) == key
        }
        if by_value:
            return self._named_values(column, by_value, None)
        name = next((name for name in left if cells.column_key(name) == key), None)
        if name is None:
            return None
        own = left.pop(name)
        yes_no = all(
            cells.is_unknown(text) or cells.yes_no(text) is not None
            for text in set(self.labels.texts(column))
        )
        if not (yes_no or self.from_predict or self._holds_probabilities(column, own)):
            return self._named_values(column, {}, own)
        return self._binary(name, self._read(column, "binary").labels[:, 1], own)

    def _holds_probabilities(self, column: int, own: int) -> bool:
        """Whether the predictions have fractions that are not simply the labels' values."""
        named = set(map(cells.key, set(self.labels.texts(column))))
        fractions = {t for t in set(self.predictions.texts(own)) if probability(t) % 1 > 0}
        return bool(fractions) and not named & set(map(cells.key, fractions))

    def _tags(self, left: dict[str, int]) -> list[_Scored]:
        """The outputs that stand among the tags of a label column."""
        parts, absent = [], None
        for column, title in enumerate(self.labels.table.columns):
            texts = set(self.labels.texts(column))
            if not (tags.looks_like_tags(title, texts) or tags.joining_mark(texts)):
                continue
            between = tags.separator(texts)
            seen = {cells.key(tag) for text in texts for tag in tags.tags_in(text, between)}
            if not (names := [name for name in left if cells.key(name) in seen]):
                continue
            read = self._read(column, "tags")
            absent = np.minimum(read.labels[:, 1], 0)
            keys = [cells.key(attribute.name) for attribute in read.space.attributes]
            for name in names:
                truth = read.labels[:, 1:][:, [key == cells.key(name) for key in keys]].max(axis=1)
                parts.append(self._binary(name, truth, left.pop(name)))
        if absent is not None and self.from_predict:  # the rest are tags that no row here has
            parts += [self._binary(n, absent, left.pop(n)) for n in list(left) if "=" not in n]
        return parts

    def _binary(self, name: str, truth: np.ndarray, own: int) -> _Scored:
        return _Scored(Attribute(name), truth, self.predictions.probabilities(own)[:, None])

    def _named_values(self, column: int, by_value: dict[str, int], own: int | None) -> _Scored:
        """From a probability for each value, or else from the column `own` of chosen values."""
        title = self.labels.table.columns[column]
        read = self._read(column, "values", by_value)
        chosen = (
            [] if by_value or own is None else list(map(cells.value, self.predictions.texts(own)))
        )
        if "" in chosen:
            place = self.predictions.table.place(self.predictions.rows[chosen.index("")].line)
            raise UserError(f"{place}: the prediction for '{title}' is blank. Fill it in.")
        values = list(by_value or dict.fromkeys(chosen))
        positions = _positions(read.space.attributes[0].values, values)
        offered = len(by_value or set(chosen))
        if positions and offered > 1 and min(positions) >= offered:
            raise UserError(
                f"'{title}' holds {listed(values[offered:], 3)} in the labels, and "
                f"{listed(values[:offered], 3)} in the predictions. Use the same names in both."
            )
        if by_value:
            given = np.zeros((len(read.labels), len(values)))
            for number, position in enumerate(by_value.values()):
                given[:, number] = self.predictions.probabilities(position)
        else:
            numbers = {value: number for number, value in enumerate(values)}
            given = np.zeros((len(read.labels), len(values)), np.uint8)
            given[np.arange(len(chosen)), [numbers[value] for value in chosen]] = 1
        truth = np.array([*positions, UNKNOWN], np.int32)[read.labels[:, 1]]
        return _Scored(Attribute(title, tuple(values)), truth, given)

    def _read(self, column: int, kind: str, kept: Iterable[str] = ()) -> Labelling:
        """One label column, read as prepare reads it. A value in `kept` is never unknown."""
        table, texts = self.labels.table, Column(self.labels.table.columns[column])
        for text in self.labels.texts(column):
            texts.append(text)
        entries = [Entry("", "", None)] * len(self.labels.rows)
        listing = Listing(table.path, None, [texts], entries, format=table.format)
        asked = {
            "kinds": {texts.name: kind},
            "minus_one": self.minus_one,
            "match_case": True,
            "unknown": sorted(set(cells.UNKNOWN_WORDS) - set(map(cells.key, kept))),
        }
        try:
            read = read_labels(listing, DataParams.model_validate(asked), None, Audit())
        except UserError as error:
            raise UserError(str(error).replace("data.minus_one", "--minus-one")) from None
        if read.faults:
            row, fault = next(iter(read.faults.items()))
            place = table.place(self.labels.rows[row].line)
            raise UserError(f"{place}: {fault.partition('; if')[0]}. Write 1, 0 or a blank.")
        return read

    def _as_predicted(self, outcome: Outcome) -> Outcome | None:
        """The outcome with the binary decisions of predict's `attributes` column."""
        column = self.predictions.table.find("attributes") if self.from_predict else None
        if column is None:
            return None
        named = [set(found_names(cell)) for cell in self.predictions.cells(column)]
        found = outcome.found.copy()
        for span in outcome.space.binary:
            found[:, span.start] = [outcome.space.attribute_names[span.start] in n for n in named]
        return replace(outcome, found=found)


def _positions(names: Sequence[str], values: list[str]) -> list[int]:
    """Where each name stands in `values`, whatever its letter case. New ones are appended."""
    exact = {cells.value(value): number for number, value in enumerate(values)}
    folded = {cells.key(value): number for number, value in enumerate(values)}
    for name in names:
        if cells.key(name) not in folded:
            folded[cells.key(name)] = len(values)
            values.append(name)
    return [exact.get(name, folded[cells.key(name)]) for name in names]
