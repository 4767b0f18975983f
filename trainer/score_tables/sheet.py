"""A table held in memory for score, and its cells as names or probabilities."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.files import from_cell
from ..ingest.labels.tags import Nested, cell_text
from ..tables import cells
from ..tables.read import read_table
from ..tables.table import Row, Table
from ..tables.textfile import is_encoding


@dataclass(frozen=True)
class Sheet:
    table: Table
    rows: list[Row]

    @staticmethod
    def read(path: Path, image: str, skip_ragged: bool = False, encoding: str = "auto") -> "Sheet":
        if encoding != "auto" and not is_encoding(encoding):
            raise UserError(f"--encoding: '{encoding}' is no encoding. Try utf-8, gbk or cp1252.")
        try:
            table = read_table(path, (image,), encoding=encoding)
            rows = list(table.rows())
        except UserError as error:
            raise UserError(str(error).replace("data.encoding", "--encoding")) from None
        table = replace(table, columns=tuple(map(from_cell, table.columns)))
        if not skip_ragged and (row := next((row for row in rows if row.fault), None)):
            raise UserError(f"{table.place(row.line)}: {row.fault}. Mend that row.")
        return Sheet(table, [row for row in rows if not row.fault])

    def only(self, positions: Iterable[int]) -> "Sheet":
        return Sheet(self.table, [self.rows[position] for position in positions])

    def cells(self, column: int) -> list[object]:
        return [row.cells[column] for row in self.rows]

    def texts(self, column: int) -> list[str]:
        return [_text(cell) for cell in self.cells(column)]

    def probabilities(self, column: int) -> np.ndarray:
        """float64 [rows]."""
        numbers = np.array([probability(cell) for cell in self.cells(column)], np.float64)
        if not (sound := (numbers >= 0) & (numbers <= 1)).all():
            row = self.rows[sound.argmin()]
            raise UserError(
                f"{self.table.place(row.line)}: '{cells.text(row.cells[column])[:40]}' under "
                f"'{self.table.columns[column]}' is not a probability from 0 to 1. "
                "Turn logits and percentages into probabilities first."
            )
        return numbers


def probability(cell: object) -> float:
    """A number, or 1 and 0 for yes and no. NaN for anything else."""
    try:
        return float(cells.text(cell).replace(",", "."))
    except ValueError:
        answer = cells.yes_no(cell)
        return np.nan if answer is None else float(answer)


def _text(cell: object) -> str:
    if isinstance(cell, dict) and "path" in cell:  # an embedded image, with its name
        cell = cell["path"]
    try:
        return from_cell(cell_text(cell))
    except Nested:
        return cells.text(cell)
