"""CSV, TSV and Excel workbooks: cells in a grid, under a header that may have a title above it."""

import csv
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...core import limits
from ...core.errors import UserError, listed
from ...core.files import from_cell
from . import cells
from .label_lists import is_image_file
from .table import HEAD_ROWS, Row, Table, TextFile

_SEPARATORS = ",\t;|"


def _hits(row: Sequence[object], expect: Sequence[str]) -> int:
    """How many of the expected column names a row holds."""
    return len(set(map(cells.column_key, row)) & set(map(cells.column_key, expect)))


def _header_position(head: Sequence[Sequence[object]], expect: Sequence[str]) -> int:
    """Which of a table's first rows is its header, below any title."""
    filled = [sum(1 for cell in row if cells.text(cell)) for row in head]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    width = usual[0][0] if usual else 1
    wide = [count >= max(min(2, width), 0.7 * width) for count in filled]
    return max(range(len(head)), key=lambda n: (_hits(head[n], expect), wide[n], -n))


def _is_header_again(row: Sequence[object], columns: Sequence[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return cells.text(row[0]) == columns[0] and tuple(map(cells.text, row)) == tuple(columns)


def read_delimited(file: TextFile, expect: Sequence[str]) -> Table:
    separator = _separator(file, expect)
    head = list(islice(_records(file, separator), HEAD_ROWS))
    if not head:
        raise UserError(f"{file.path} is empty.")
    position = _header_position([record for _, record in head], expect)
    if any(map(is_image_file, head[position][1])):
        return _headerless(file, separator, [record for _, record in head])
    header_line, header = head[position]
    columns = tuple(map(cells.text, header))
    named = max((n + 1 for n, name in enumerate(columns) if name), default=0)
    # Some programs end each row with a separator. A longer row among others may be shifted.
    widths = Counter(len(record) for _, record in head[position + 1 :]).most_common(1)
    longest = max(len(columns), widths[0][0] if widths else 0)

    def rows() -> Iterator[Row]:
        for line, record in _records(file, separator):
            if line <= header_line or _is_header_again(record, columns):
                continue
            if named <= len(record) <= longest and not any(map(str.strip, record[named:])):
                yield Row(line, record[:named])
            else:
                hint = f"; quote a cell that holds {separator!r}" if len(record) > named else ""
                yield Row(line, record, f"{len(record)} cells under {named} column names{hint}")

    note = f"{file.path.name}: the header is on line {header_line}; above it is a title."
    return Table(file.path, "csv", columns[:named], rows, notes=(note,) if position else ())


def _headerless(file: TextFile, separator: str, head: list[list[str]]) -> Table:
    """An image, its labels and perhaps its split, as in Vertex AI's `TRAIN,gs://b/1.jpg,cat`."""
    head = [record for record in head if any(map(is_image_file, record))]
    image = max(list(map(is_image_file, record)).index(True) for record in head)

    def aligned(record: list[str]) -> list[str]:
        """Vertex AI lets a row leave out the split, and gives it as many cells as it has labels."""
        end = max(n for n, cell in enumerate(record, 1) if cell.strip())
        return [""] * (image == 1 and is_image_file(record[0])) + record[:end]

    head = list(map(aligned, head))
    width = max(map(len, head))
    others = [n for n in range(width) if n != image]
    split = [n for n in others if width > 2 and _holds_splits([r[n] for r in head if n < len(r)])]
    others = [n for n in others if n not in split[:1]]
    is_list = (
        len(others) > 1 and others[0] > max([image, *split[:1]]) and min(map(len, head)) < width
    )
    names = ["label"] if len(others) == 1 or is_list else [f"column_{n + 1}" for n in others]

    def rows() -> Iterator[Row]:
        for line, record in _records(file, separator):
            record = aligned(record)
            fault = f"{len(record)} cells, where the first rows have {width}"
            record += [""] * (width - len(record))
            tags = [list(filter(None, record[others[0] :])) or None] if is_list else []
            sides = [record[n] if _is_assigned(record[n]) else "train" for n in split[:1]]
            labels = tags if is_list else [record[n] for n in others]
            fits = is_list or len(record) == width
            yield Row(line, [record[image], *labels, *sides], None if fits else fault)

    columns = ("image", *names, *["split"] * bool(split))
    note = f"{file.path.name} has no header, so its columns are named {listed(columns)}."
    return Table(file.path, "csv", columns, rows, notes=(note,))


def _is_assigned(split: str) -> bool:
    return cells.key(split) not in ("", "unassigned")


def _holds_splits(column: list[str]) -> bool:
    named = sum(bool(cells.split_name(cell)) or not _is_assigned(cell) for cell in column)
    return any(column) and named > 0.7 * len(column)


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
        return max((_hits(record, expect) for record in wide), default=0), count, width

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


@dataclass(frozen=True)
class _Sheet:
    content: CalamineSheet
    errors: dict[int, dict[int, str]]  # such as #N/A, by row and column from 0

    def records(self) -> Iterator[tuple[int, list[object]]]:
        """The rows that are not blank. A cell merged downwards gives its value to each of them."""
        left = (self.content.start or (0, 0))[1]  # calamine leaves out the blank columns before it
        merged = sorted(self.content.merged_cell_ranges or [], reverse=True)
        carried: dict[int, tuple[int, object]] = {}  # column: the last row, and the value
        for row, values in enumerate(self.content.iter_rows()):
            record: list[object] = [""] * left
            record += [datetime.combine(v, time()) if type(v) is date else v for v in values]
            if errors := self.errors.get(row):
                record = [errors.get(column, cell) for column, cell in enumerate(record)]
            while merged and merged[-1][0][0] <= row:
                (_, column), (last, _) = merged.pop()
                if column < len(record):
                    carried[column] = last, record[column]
            if any(map(cells.text, record)):
                for column, (last, value) in carried.items():
                    record[column] = value if row <= last else record[column]
                yield row + 1, record


def read_workbook(path: Path, expect: Sequence[str]) -> Table:
    """The sheet that holds the labels, or one sheet a split."""
    sheets, lines, headers = _visible_sheets(path), {}, {}
    for title, sheet in sheets.items():
        if head := list(islice(sheet.records(), HEAD_ROWS)):
            lines[title], header = head[_header_position([record for _, record in head], expect)]
            named = max(n for n, cell in enumerate(header, 1) if cells.text(cell))
            headers[title] = tuple(map(cells.text, header[:named]))
    if not headers:
        raise UserError(f"{path} is empty.")
    best = max(_hits(header, expect) for header in headers.values())
    titles = [title for title, header in headers.items() if _hits(header, expect) == best]
    if not best:
        titles = [max(titles, key=lambda title: len(headers[title]))]
    columns, by_split = headers[titles[0]], len(titles) > 1
    if by_split and not all(cells.split_name(t) and headers[t] == columns for t in titles):
        raise UserError(
            f"{path}: the sheets {listed(titles)} all hold labels. Hide all but one, or give "
            "them the same header and name them train, val and test."
        )
    add_split = by_split and not _hits(columns, ["split"])

    def rows() -> Iterator[Row]:
        for title in titles:
            for line, record in sheets[title].records():
                record = record[: len(columns)]
                if line > lines[title] and not _is_header_again(record, columns):
                    yield Row(line, [*record, title] if add_split else record)

    notes = (f"{path.name}: read from the sheet {listed(titles)}.",) if len(headers) > 1 else ()
    return Table(path, "xlsx", (*columns, "split") if add_split else columns, rows, "row", notes)


def _visible_sheets(path: Path) -> dict[str, _Sheet]:
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise UserError(
                    f"{path} inflates to over {limits.WORKBOOK_BYTES:,} bytes, which is the "
                    "limit. Save it as CSV."
                )
            book = CalamineWorkbook.from_filelike(file)  # given a path, it would trust the suffix
            return {
                one.name: _Sheet(book.get_sheet_by_name(one.name), _errors(archive, one.name))
                for one in book.sheets_metadata
                if (one.typ, one.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            }
    except UserError:
        raise
    except Exception as error:  # from zip, XML or calamine, which has its own limit on cells
        raise UserError(
            f"{path} is damaged, too large, or is no xlsx workbook ({error}). Save it as CSV."
        ) from None


def _errors(archive: zipfile.ZipFile, title: str) -> dict[int, dict[int, str]]:
    """calamine gives a blank for an error or a formula with no result, and a blank can mean no."""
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
