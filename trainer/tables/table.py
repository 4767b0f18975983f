"""A table of any format, as named columns and numbered rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core import limits
from ..core.errors import UserError, nearest
from . import cells

HEAD_ROWS = 200  # how far into a file its header and its layout are looked for
OWN_READER = "A few lines of your own can read any layout: see data.reader in docs/data.md."


@dataclass(frozen=True)
class Row:
    line: int  # from 1, as an editor or a spreadsheet counts
    cells: Sequence[object]  # one for each column, unless there is a fault
    fault: str | None = None  # why the cells cannot be matched with the columns


@dataclass(frozen=True)
class Table:
    path: Path
    format: str
    columns: tuple[str, ...]  # blank where the header has no name
    rows: Callable[[], Iterator[Row]]  # reads the file anew, as a stream
    unit: str = "line"  # what `Row.line` counts
    notes: tuple[str, ...] = ()  # what was guessed about the file

    def __post_init__(self) -> None:
        if len(self.columns) > limits.COLUMNS:
            raise UserError(
                f"{self.path} has {len(self.columns):,} columns; the limit is {limits.COLUMNS:,}."
            )

    def find(self, name: str) -> int | None:
        """The position of a column, whatever its letter case and spacing."""
        wanted = cells.column_key(name)
        found = [n for n, column in enumerate(self.columns) if column == name] or [
            n for n, column in enumerate(self.columns) if cells.column_key(column) == wanted
        ]
        if len(found) > 1:
            raise UserError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"'{name}'. Rename one of them."
            )
        return found[0] if found else None

    def column(self, name: str, key: str) -> int:
        """Like `find`, for a column that must exist. `key` is the param or option that names it."""
        position = self.find(name)
        if position is None:
            names = [column[:60] for column in self.columns if column]
            raise UserError(f"{key}: {self.path} has no column '{name}'. {nearest(name, names)}")
        return position

    def place(self, line: int) -> str:
        return f"{self.path} {self.unit} {line}"


def hits(row: Sequence[object], expect: Sequence[str]) -> int:
    """How many of the expected column names a row holds."""
    return len(set(map(cells.column_key, row)) & set(map(cells.column_key, expect)))


def header_position(head: Sequence[Sequence[object]], expect: Sequence[str]) -> int:
    """Which of a table's first rows is its header, below any title."""
    filled = [sum(1 for cell in row if cells.text(cell)) for row in head]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    width = usual[0][0] if usual else 1
    wide = [count >= max(min(2, width), 0.7 * width) for count in filled]
    return max(range(len(head)), key=lambda n: (hits(head[n], expect), wide[n], -n))


def is_header_again(row: Sequence[object], columns: Sequence[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return cells.text(row[0]) == columns[0] and tuple(map(cells.text, row)) == tuple(columns)
