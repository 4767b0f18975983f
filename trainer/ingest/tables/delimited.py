"""CSV and TSV, with any usual separator and with titles above the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from ...core import limits
from ...core.errors import UserError
from ...core.files import from_cell
from . import cells
from .table import HEAD_ROWS, Row, Table, TextFile, header_position, hits, is_header_again

_SEPARATORS = ",\t;|"


def read_delimited(file: TextFile, expect: Sequence[str]) -> Table:
    separator = _separator(file, expect)
    head = list(islice(_records(file, separator), HEAD_ROWS))
    if not head:
        raise UserError(f"{file.path} is empty.")
    position = header_position([record for _, record in head], expect)
    header_line, header = head[position]
    columns = tuple(map(cells.text, header))
    named = max((n + 1 for n, name in enumerate(columns) if name), default=0)
    # Some programs end each row with a separator. A longer row among others may be shifted.
    widths = Counter(len(record) for _, record in head[position + 1 :]).most_common(1)
    longest = max(len(columns), widths[0][0] if widths else 0)

    def rows() -> Iterator[Row]:
        for line, record in _records(file, separator):
            if line <= header_line or is_header_again(record, columns):
                continue
            if named <= len(record) <= longest and not any(map(str.strip, record[named:])):
                yield Row(line, record[:named])
            else:
                hint = f"; quote a cell that holds {separator!r}" if len(record) > named else ""
                yield Row(line, record, f"{len(record)} cells under {named} column names{hint}")

    note = f"{file.path.name}: the header is on line {header_line}; above it is a title."
    return Table(file.path, "csv", columns[:named], rows, notes=(note,) if position else ())


def _separator(file: TextFile, expect: Sequence[str]) -> str:
    """The one that reveals the expected names, else that cuts the most rows to one width."""
    head = [line[:100_000] for _, line in islice(file.numbered(), HEAD_ROWS)]
    if head and (declared := re.fullmatch(r'"?sep=([,;|])"?', head[0])):
        return declared[1]

    def merit(separator: str) -> tuple[int, int, int]:
        records: list[list[str]] = []
        for line in head:
            with suppress(csv.Error):
                records += csv.reader([line], delimiter=separator, skipinitialspace=True)
        wide = [record for record in records if len(record) > 1]
        width, count = (Counter(map(len, wide)).most_common(1) or [(0, 0)])[0]
        return max((hits(record, expect) for record in wide), default=0), count, width

    best = max(_SEPARATORS, key=merit)
    named, count, _ = merit(best)
    return " " if not named and 2 * count < len(head) and merit(" ")[0] else best


def _records(file: TextFile, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in file.lines():
            taken.append(line)
            yield line

    csv.field_size_limit(limits.CELL_CHARACTERS)
    start = 1
    try:
        for record in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1 and _swallows_rows(taken, separator, len(record)):
                raise UserError(
                    f"{file.path} line {start}: a quotation mark opens a cell that runs on over "
                    f"{len(taken) - 1:,} more lines. Close the quote, or remove it."
                )
            if len(record) > limits.COLUMNS:
                raise UserError(
                    f"{file.path} line {start} has {len(record):,} cells; "
                    f"the limit is {limits.COLUMNS:,}."
                )
            if any(map(str.strip, record)):
                yield start, [from_cell(cell) for cell in record]
            start += len(taken)
            taken.clear()
    except csv.Error:
        raise UserError(
            f"{file.path} line {start}: a cell is longer than the limit of "
            f"{limits.CELL_CHARACTERS:,} characters. Is a quotation mark left open?"
        ) from None


def _swallows_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether a record of several lines comes from a stray quote, not from a note with breaks."""
    if width > 1 and all(line.count(separator) == width - 1 for line in lines if line.strip()):
        return True
    tidy = lines if separator == " " else (re.sub(r'" +', '"', line) for line in lines)
    try:
        list(csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False
