"""Excel workbooks: the sheet that holds the labels, or one sheet a split."""

import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...core import limits
from ...core.errors import UserError, listed
from . import cells
from .table import HEAD_ROWS, Row, Table, header_position, hits, is_header_again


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
    sheets, lines, headers = _visible_sheets(path), {}, {}
    for title, sheet in sheets.items():
        if head := list(islice(sheet.records(), HEAD_ROWS)):
            lines[title], header = head[header_position([record for _, record in head], expect)]
            named = max(n for n, cell in enumerate(header, 1) if cells.text(cell))
            headers[title] = tuple(map(cells.text, header[:named]))
    if not headers:
        raise UserError(f"{path} is empty.")
    best = max(hits(header, expect) for header in headers.values())
    titles = [title for title, header in headers.items() if hits(header, expect) == best]
    if not best:
        titles = [max(titles, key=lambda title: len(headers[title]))]
    columns, by_split = headers[titles[0]], len(titles) > 1
    if by_split and not all(cells.split_name(t) and headers[t] == columns for t in titles):
        raise UserError(
            f"{path}: the sheets {listed(titles)} all hold labels. Hide all but one, or give "
            "them the same header and name them train, val and test."
        )
    add_split = by_split and not hits(columns, ["split"])

    def rows() -> Iterator[Row]:
        for title in titles:
            for line, record in sheets[title].records():
                record = record[: len(columns)]
                if line > lines[title] and not is_header_again(record, columns):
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
