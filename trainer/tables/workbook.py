"""Excel workbooks: the sheet that holds the labels, or one sheet a split."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.errors import UserError, listed
from . import cells
from .table import (
    HEAD_ROWS,
    Row,
    Table,
    filled,
    header_position,
    hits,
    is_header_again,
)

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>)')
_LAST_ROW = 1 << 20

warnings.filterwarnings("ignore", module=r"openpyxl\.")  # about styles and validation rules


@dataclass(frozen=True)
class _Sheet:
    title: str
    header_line: int
    columns: tuple[str, ...]


def read_workbook(path: Path, expect: Sequence[str]) -> Table:
    with _opened(path) as book:
        shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        found = [sheet for sheet in (_with_header(path, s, expect) for s in shown) if sheet]
    if not found:
        raise UserError(f"{path} is empty.")
    best = max(hits(sheet.columns, expect) for sheet in found)
    sheets = [sheet for sheet in found if hits(sheet.columns, expect) == best]
    if not best:
        sheets = [max(sheets, key=lambda sheet: len(sheet.columns))]
    columns = sheets[0].columns
    by_split = len(sheets) > 1
    if by_split and not all(cells.split_name(s.title) and s.columns == columns for s in sheets):
        raise UserError(
            f"{path}: the sheets {listed(sheet.title for sheet in sheets)} all hold labels. Hide "
            "all but one, or give them the same header and name them train, val and test."
        )
    add_split = by_split and not hits(columns, ["split"])

    def rows() -> Iterator[Row]:
        with _opened(path) as book:
            for sheet in sheets:
                for line, record in _records(path, book[sheet.title]):
                    record = (record + [None] * len(columns))[: len(columns)]
                    if line > sheet.header_line and not is_header_again(record, columns):
                        yield Row(line, [*record, sheet.title] if add_split else record)

    note = f"{path.name}: read from the sheet {listed(sheet.title for sheet in sheets)}."
    names = (*columns, "split") if add_split else columns
    return Table(path, "xlsx", names, rows, "row", (note,) if len(found) > 1 else ())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise UserError(
                    f"{path} inflates to over {limits.WORKBOOK_BYTES:,} bytes, which is the "
                    "limit. Save it as CSV."
                )
        with (
            path.open("rb") as file,  # given a path, openpyxl would insist on the suffix
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            yield book
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zip and XML raise
        raise UserError(
            f"{path} is damaged, or is no xlsx workbook ({error}). Save it as xlsx or CSV."
        ) from None


def _with_header(path: Path, sheet: Any, expect: Sequence[str]) -> _Sheet | None:
    head = list(islice(_records(path, sheet), HEAD_ROWS))
    if not head:
        return None
    line, header = head[header_position([record for _, record in head], expect)]
    return _Sheet(sheet.title, line, tuple(map(cells.text, header)))


def _records(path: Path, sheet: Any) -> Iterator[tuple[int, list[object]]]:
    """The rows that are not blank. A cell merged downwards gives its value to each of its rows."""
    merged = _merged_cells(path, sheet)
    carried: dict[int, tuple[int, object]] = {}  # column: the last row, and the value
    sheet.reset_dimensions()  # some programs write a wrong size
    for line, values in enumerate(islice(sheet.iter_rows(values_only=True), _LAST_ROW), 1):
        record = list(values)
        if not filled(record):
            continue
        for column, (last, value) in carried.items():
            if line <= last:
                record += [None] * (column + 1 - len(record))
                record[column] = value
        for column, last in merged.get(line, {}).items():
            carried[column] = last, record[column] if column < len(record) else None
        yield line, record


def _merged_cells(path: Path, sheet: Any) -> dict[int, dict[int, int]]:
    """first row: {column: last row}. openpyxl's streaming mode hides these, and formulas."""
    from openpyxl.utils import column_index_from_string

    merged: dict[int, dict[int, int]] = {}
    with sheet._get_source() as source:
        block = b""
        while more := source.read(1 << 20):
            block = block[-10_000:] + more
            if formula := _NO_RESULT.search(block):
                raise UserError(
                    f"{path}: the formula in {sheet.title}!{formula[1].decode()} was saved without "
                    "its result. Open the workbook in a spreadsheet and save it again."
                )
            for letters, first, last in _MERGED.findall(block):
                column = column_index_from_string(letters.decode()) - 1
                merged.setdefault(int(first), {})[column] = int(last)
    return merged
