"""CSV, TSV and Excel workbooks: cells in a grid, under a header that may have a title above it."""

import csv
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from operator import eq
from pathlib import Path
from statistics import mode
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...core import limits
from ...core.errors import UserError, listed
from ...core.files import from_cell
from ...data.images.walk import is_image_name
from . import cells
from .table import HEAD_ROWS, Row, Table, TextFile

_UNASSIGNED = ("", "unassigned")
_Records = Iterator[tuple[int, list[Any]]]  # those that are not blank, each with its line


def _hits(row: Sequence[object], expect: Sequence[str]) -> int:
    """How many of the expected column names a row holds."""
    return len(set(map(cells.column_key, row)) & set(map(cells.column_key, expect)))


class _Grid:
    """Records, with the header that stands among the first of them, below any title."""

    def __init__(self, records: Callable[[], _Records], expect: Sequence[str]) -> None:
        self.records, self.head = records, dict(islice(records(), HEAD_ROWS)) or {0: []}
        filled = {line: sum(map(bool, map(cells.text, row))) for line, row in self.head.items()}
        width = mode([count for count in filled.values() if count > 1] or [1])
        wide = {line: count >= max(min(2, width), 0.7 * width) for line, count in filled.items()}
        self.line = max(self.head, key=lambda line: (_hits(self.head[line], expect), wide[line]))
        self.columns = tuple(_trimmed(list(map(cells.text, self.head[self.line]))))

    def body(self) -> _Records:
        """Files that were joined end to end repeat their header."""
        for line, row in self.records():
            is_header = all(map(eq, map(cells.text, row), self.columns))
            if line > self.line and (len(row) < len(self.columns) or not is_header):
                yield line, row


def _trimmed(record: list[str]) -> list[str]:
    return record[: max((n for n, cell in enumerate(record, 1) if cell.strip()), default=0)]


def read_delimited(file: TextFile, expect: Sequence[str]) -> Table:
    separator = _separator(file, expect)
    grid = _Grid(partial(_records, file, separator), expect)
    if not (named := len(grid.columns)):
        raise UserError(f"{file.path} is empty.")
    if any(map(is_image_name, grid.columns)):
        return _headerless(file.path, grid)
    # Some programs end each row with a separator. A longer row among others may be shifted.
    widths = [len(record) for line, record in grid.head.items() if line > grid.line]
    longest = max(len(grid.head[grid.line]), mode(widths or [0]))

    def rows() -> Iterator[Row]:
        for line, record in grid.body():
            if named <= len(record) <= longest and not any(map(str.strip, record[named:])):
                yield Row(line, record[:named])
            else:
                hint = f"; quote a cell that holds {separator!r}" if len(record) > named else ""
                yield Row(line, record, f"{len(record)} cells under {named} column names{hint}")

    note = f"{file.path.name}: the header is on line {grid.line}; above it is a title."
    notes = (note,) if grid.line > min(grid.head) else ()
    return Table(file.path, "csv", grid.columns, rows, notes=notes)


def _headerless(path: Path, grid: _Grid) -> Table:
    """An image, its labels and perhaps its split, as in Vertex AI's `TRAIN,gs://b/1.jpg,cat`."""
    head = [record for record in grid.head.values() if any(map(is_image_name, record))]
    image = max(list(map(is_image_name, record)).index(True) for record in head)

    def aligned(record: list[str]) -> list[str]:
        """Vertex AI lets a row leave out the split, and gives it as many cells as it has labels."""
        return [""] * (image == 1 and is_image_name(record[0])) + _trimmed(record)

    head = list(map(aligned, head))
    width = max(map(len, head))
    others = [n for n in range(width) if n != image]
    split = [n for n in others if width > 2 and _holds_splits([r[n] for r in head if r[n:]])][:1]
    others = [n for n in others if n not in split]
    is_list = len(others) > 1 and others[0] > max([image, *split]) and min(map(len, head)) < width
    names = ["label"] if len(others) == 1 or is_list else [f"column_{n + 1}" for n in others]

    def rows() -> Iterator[Row]:
        for line, record in grid.records():
            record = aligned(record)
            fault = f"{len(record)} cells, where the first rows have {width}"
            record += [""] * (width - len(record))
            labels: list[object] = [record[n] for n in others]
            if is_list:
                labels = [list(filter(None, record[others[0] :])) or None]
            sides = ["train" if cells.key(record[n]) in _UNASSIGNED else record[n] for n in split]
            row = [record[image], *labels, *sides]
            yield Row(line, row, None if is_list or len(record) == width else fault)

    columns = ("image", *names, "split") if split else ("image", *names)
    note = f"{path.name} has no header, so its columns are named {listed(columns)}."
    return Table(path, "csv", columns, rows, notes=(note,))


def _holds_splits(column: list[str]) -> bool:
    named = sum(bool(cells.split_name(cell)) or cells.key(cell) in _UNASSIGNED for cell in column)
    return any(column) and named > 0.7 * len(column)


def _separator(file: TextFile, expect: Sequence[str]) -> str:
    """The one that reveals the expected names, else that cuts the most rows to one width."""
    head = [line[:100_000] for line in file.head().values()]
    if head and (declared := re.fullmatch(r'"?sep=([,;|])"?', head[0])):
        return declared[1]

    def merit(separator: str) -> tuple[int, int, int]:
        records: list[list[str]] = []
        for line in head:
            with suppress(csv.Error):
                records += csv.reader([line], delimiter=separator, skipinitialspace=True)
        wide = [record for record in records if len(record) > 1]
        width, count = (Counter(map(len, wide)).most_common(1) or [(0, 0)])[0]
        return max((_hits(record, expect) for record in wide), default=0), count, width

    best = max(",\t;|", key=merit)
    named, count, _ = merit(best)
    return " " if not named and 2 * count < len(head) and merit(" ")[0] else best


def _records(file: TextFile, separator: str) -> _Records:
    """A record's line is the one on which it starts."""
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
                many = f"{len(record):,} cells; the limit is {limits.COLUMNS:,}"
                raise UserError(f"{file.path} line {start} has {many}.")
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


def read_workbook(path: Path, expect: Sequence[str]) -> Table:
    """The sheet that holds the labels, or one sheet a split."""
    sheets = {title: _Grid(records, expect) for title, records in _visible_sheets(path).items()}
    hits = {title: _hits(grid.columns, expect) for title, grid in sheets.items() if grid.columns}
    if not hits:
        raise UserError(f"{path} is empty.")
    titles = [title for title in hits if 0 < hits[title] == max(hits.values())]
    titles = titles or [max(hits, key=lambda title: len(sheets[title].columns))]
    columns, by_split = sheets[titles[0]].columns, len(titles) > 1
    if by_split and not all(cells.split_name(t) and sheets[t].columns == columns for t in titles):
        raise UserError(
            f"{path}: the sheets {listed(titles)} all hold labels. Hide all but one, or give "
            "them the same header and name them train, val and test."
        )
    add_split = by_split and not _hits(columns, ["split"])

    def rows() -> Iterator[Row]:
        for title in titles:
            for line, record in sheets[title].body():
                yield Row(line, record[: len(columns)] + ([title] if add_split else []))

    notes = (f"{path.name}: read from the sheet {listed(titles)}.",) if len(hits) > 1 else ()
    return Table(path, "xlsx", (*columns, "split") if add_split else columns, rows, "row", notes)


def _visible_sheets(path: Path) -> dict[str, Callable[[], _Records]]:
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                most = f"{limits.WORKBOOK_BYTES:,} bytes, which is the limit"
                raise UserError(f"{path} inflates to over {most}. Save it as CSV.")
            book = CalamineWorkbook.from_filelike(file)  # given a path, it would trust the suffix
            shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            titles = [one.name for one in book.sheets_metadata if (one.typ, one.visible) == shown]
            return {
                t: partial(_rows, book.get_sheet_by_name(t), _errors(archive, t)) for t in titles
            }
    except UserError:
        raise
    except Exception as error:  # from zip, XML or calamine, which has its own limit on cells
        why = f"{path} is damaged, too large, or is no xlsx workbook ({error})."
        raise UserError(why, hint="Save it as CSV.") from None


def _rows(sheet: CalamineSheet, errors: dict[int, dict[int, str]]) -> _Records:
    """A cell merged downwards gives its value to each of its rows."""
    left = (sheet.start or (0, 0))[1]  # calamine leaves out the blank columns before it
    merged = sorted(sheet.merged_cell_ranges or [], reverse=True)
    carried: dict[int, tuple[int, object]] = {}  # column: the last row, and the value
    for row, values in enumerate(sheet.iter_rows()):
        record: list[object] = [""] * left
        record += [datetime.combine(v, time()) if type(v) is date else v for v in values]
        if row in errors:
            record = [errors[row].get(column, cell) for column, cell in enumerate(record)]
        while merged and merged[-1][0][0] <= row:
            (_, column), (last, _) = merged.pop()
            if column < len(record):
                carried[column] = last, record[column]
        if any(map(cells.text, record)):
            for column, (last, value) in carried.items():
                record[column] = value if row <= last else record[column]
            yield row + 1, record


def _errors(archive: zipfile.ZipFile, title: str) -> dict[int, dict[int, str]]:
    """Such as #N/A, by row and column from 0. calamine gives a blank, which can mean no."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
    link = next(value for name, value in sheet.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    errors: dict[int, dict[int, str]] = {}
    with archive.open(posixpath.join("xl", target).lstrip("/")) as file:
        for _, cell in ElementTree.iterparse(file):
            namespace, _, tag = cell.tag.rpartition("}")
            if tag == "row":
                cell.clear()
            if tag != "c":
                continue
            place, value = cell.get("r", ""), cell.findtext(namespace + "}v")
            if not value and cell.get("t") != "str" and cell.find(namespace + "}f") is not None:
                raise UserError(
                    f"{archive.filename}: the formula in {title}!{place} was saved without its "
                    "result. Open the workbook in a spreadsheet and save it again."
                )
            if value and cell.get("t") == "e":
                letters = place.rstrip("0123456789")
                column = sum(26**n * (ord(c) - 64) for n, c in enumerate(reversed(letters)))
                errors.setdefault(int(place[len(letters) :]) - 1, {})[column - 1] = value
    return errors
