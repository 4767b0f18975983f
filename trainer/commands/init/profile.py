"""What each column of a table could be, by its cells."""

import re
from collections import Counter
from itertools import islice

import numpy as np

from ...core.labels import UNKNOWN
from ...ingest.labels import tags
from ...ingest.labels.columns import is_one_hot
from ...ingest.labels.kinds import guessed_kind, known_counts
from ...ingest.labels.sources import is_row_number, unlabelled_column
from ...ingest.listing import TextColumn
from ...ingest.tables import cells
from ...ingest.tables.table import Table

_MEASURE = re.compile(r"(?i)(?<![a-z])(age|width|height|weight|price|[xy]_?m(in|ax))(?![a-z])")
DATE = re.compile(r"(19|20)\d\d([-_./]?)[01]\d\2[0-3]\d|\d\d?([-_./])\d\d?\3(19|20)\d\d")
_CONTEXT = re.compile(
    r"(camera|cam|device|scanner|site|hospital|date|day|batch|(patient|subject)(sex|gender))(id)?"
)
_MOST_CELLS = 2_000_000  # that are looked at


class Profile:
    """A table's columns but for the image's, and what each could be."""

    def __init__(self, table: Table, image: str) -> None:
        self.images, self.nested = TextColumn(image), set[str]()
        self.columns = {
            c: TextColumn(c) for c in table.columns if c != image and not is_row_number(c)
        }
        if (unlabelled := unlabelled_column(table)) is not None:
            self.columns.pop(table.columns[unlabelled], None)
        places = [(table.columns.index(c), self.columns[c]) for c in self.columns]
        own = table.columns.index(image)
        for row in islice(table.rows(), max(5000, _MOST_CELLS // len(table.columns))):
            if not row.fault and (unlabelled is None or not cells.yes_no(row.cells[unlabelled])):
                path = row.cells[own]
                self.images.append(str(path if isinstance(path, str | int) else row.line))
                for place, column in places:
                    column.append(self._text(column, row.cells[place]))
        self.rows = len(self.images.codes)
        self.known = {c: known_counts(v, cells.UNKNOWN_WORDS) for c, v in self.columns.items()}
        self.distinct = {c: len(set(map(cells.key, known))) for c, known in self.known.items()}
        self.kinds = {c: guessed_kind(v, cells.UNKNOWN_WORDS) for c, v in self.columns.items()}

    def _text(self, column: TextColumn, cell: object) -> str:
        try:
            return "" if isinstance(cell, bytes) and len(cell) > 1000 else tags.cell_text(cell)
        except tags.Nested:
            self.nested.add(column.name)
            return "{...}"

    def repeats(self, name: str) -> bool:
        return 1 < self.distinct[name] <= self.rows / 2

    def is_numbers(self, name: str) -> bool:
        return all(re.fullmatch(r"-?[\d.,]+", cells.value(text)) for text in self.known[name])

    def is_measure(self, name: str) -> bool:
        fractions = any(re.search("[.,]", cells.value(text)) for text in self.known[name])
        return self.is_numbers(name) and (fractions or bool(_MEASURE.search(name)))

    def is_context(self, name: str) -> bool:
        """When, where or of whom a photo was taken, which is not what it shows."""
        are_dates = all(map(DATE.match, self.known[name]))
        return are_dates or bool(_CONTEXT.fullmatch(cells.column_key(name)))

    def is_joined(self, name: str) -> bool:
        """Tags that prepare must be told of, since `hat bag` might be one value."""
        mark = self.kinds[name] == "values" and tags.joining_mark(self.known[name])
        return bool(mark) and sum(str(mark) in text for text in self.known[name]) > 1

    def holds_several(self, name: str) -> bool:
        known = self.known[name]
        if self.kinds[name] == "vector":
            return True
        if self.kinds[name] != "tags" and not self.is_joined(name):
            return False
        between = tags.separator(known)  # free text has commas too, but its pieces do not repeat
        uses = Counter(tag for text in known for tag in tags.tags_in(text, between))
        recur = cells.key(name) == "tags" or max(uses.values(), default=0) > 1
        return any(map(tags.is_list, known)) or (recur and len(uses) <= max(10, self.rows / 5))

    def holds_one_in_a_list(self, name: str) -> bool:
        """Such as `["cat"]`, or a one-hot vector."""
        known = self.known[name]
        if cells.key(name) == "tags" or not all(map(tags.is_list, known)):
            return False
        # Among tags, [0, 1] is two of them.
        is_vector = self.kinds[name] == "vector"
        return all(tags.one_label(t) and (is_vector or len(tags.items_in(t)) == 1) for t in known)

    def is_one_hot(self, names: list[str]) -> bool:
        labels = []
        for column in map(self.columns.__getitem__, names):
            meant = [UNKNOWN if cells.is_unknown(t) else cells.is_tick(t) for t in column.texts]
            labels.append(np.array(meant, np.int8)[column.codes])
        return len(names) > 1 and is_one_hot(np.stack(labels, axis=1))
