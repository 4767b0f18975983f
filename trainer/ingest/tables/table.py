"""A table of any format, as named columns and numbered rows, and the lines of a text file."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO
from xml.etree.ElementTree import ParseError

from ...core import limits
from ...core.boxes import Drawn
from ...core.errors import UserError, nearest
from . import cells

HEAD_ROWS = 200  # how far into a file its header and its layout are looked for
_DOCUMENT_BYTES = 1 << 29  # JSON or XML is parsed whole, into several times its size
OWN_READER = "A few lines of your own can read any layout: see data.reader in docs/data.md."
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")  # a surrogate stands for a byte that did not decode
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


@dataclass(frozen=True)
class Row:
    line: int  # from 1, as an editor or a spreadsheet counts
    cells: Sequence[object]  # one for each column, unless there is a fault
    fault: str | None = None  # why the cells cannot be matched with the columns
    box: Drawn | None = None


@dataclass(frozen=True)
class Table:
    path: Path
    format: str
    columns: tuple[str, ...]  # blank where the header has no name
    rows: Callable[[], Iterator[Row]]  # reads the file anew, as a stream
    unit: str = "line"  # what `Row.line` counts
    notes: tuple[str, ...] = ()  # what was guessed about the file
    incidental: tuple[str, ...] = ()  # columns that the format adds, such as a frame's number

    def __post_init__(self) -> None:
        if (count := len(self.columns)) > limits.COLUMNS:
            raise UserError(f"{self.path} has {count:,} columns; the limit is {limits.COLUMNS:,}.")

    def find(self, name: str) -> int | None:
        """The position of a column, whatever its letter case and spacing."""
        spell = str if name in self.columns else cells.column_key
        found = [n for n, column in enumerate(self.columns) if spell(column) == spell(name)]
        if len(found) > 1:
            both = f"columns {found[0] + 1} and {found[1] + 1}"
            raise UserError(f"{self.path}: {both} are both named '{name}'. Rename one of them.")
        return found[0] if found else None

    def column(self, name: str, key: str) -> int:
        """Like `find`, for a column that must exist. `key` is the param or option that names it."""
        if (position := self.find(name)) is None:
            names = [column[:60] for column in self.columns if column]
            raise UserError(f"{key}: {self.path} has no column '{name}'. {nearest(name, names)}")
        return position

    def head(self, count: int = HEAD_ROWS) -> list[Sequence[object]]:
        """The cells of the first so many rows, without the rows that have a fault."""
        return [row.cells for row in islice(self.rows(), count) if not row.fault]

    def place(self, line: int) -> str:
        return f"{self.path.as_posix()} {self.unit} {line}"


def path_table(root: Path, columns: tuple[str, ...], rows: list[list[str]]) -> Table:
    """Rows that come from the images' own paths."""
    return Table(root, "folders", columns, lambda: (Row(0, row) for row in rows))


@contextmanager
def parsing(path: Path, expected: str, hint: str | None = None) -> Iterator[None]:
    """Around the reading of a JSON or XML document, whose content may have any shape."""
    if path.stat().st_size > _DOCUMENT_BYTES:
        raise UserError(f"{path} has over {_DOCUMENT_BYTES:,} bytes, the limit. Export it as CSV.")
    try:
        yield
    except (ParseError, LookupError, ValueError, TypeError, AttributeError, RecursionError) as why:
        cause = f"it lacks {why}" if isinstance(why, KeyError) else why
        raise UserError(f"{path} is not {expected}: {cause}.", hint=hint) from None


class NotText(UserError):
    """A file that is not in its stated encoding."""

    def __init__(self, place: str, encoding: str) -> None:
        hint = "Save it as UTF-8, or name its encoding in data.encoding, such as gbk or cp1252."
        super().__init__(f"{place} is not {encoding} text.", hint=hint)


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str = "utf-8"  # unless the file states its own by a byte-order mark, as Excel's do

    def lines(self) -> Iterator[str]:
        """Each line, ending in \\n whichever ending the file has."""
        with self._opened() as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS), "")):
                self._check(line, number + 1, file.encoding)
                if len(line) == limits.LINE_CHARACTERS:
                    raise UserError(
                        f"{self.path} line {number + 1} is longer than the limit of "
                        f"{limits.LINE_CHARACTERS:,} characters. Is this a label file?"
                    )
                yield line.lstrip("\ufeff").rstrip("\x1a")  # DOS ends a file with Ctrl-Z

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, with their numbers."""
        return ((n, words) for n, line in enumerate(self.lines(), 1) if (words := line.strip()))

    def head(self) -> dict[int, str]:
        return dict(islice(self.numbered(), HEAD_ROWS))

    def read(self, characters: int = _DOCUMENT_BYTES) -> str:
        """The start of the file as one text, for formats that may be one long line."""
        with self._opened() as file:
            text = file.read(characters)
            self._check(text, 1, file.encoding)
        return text.lstrip("\ufeff")

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with self.path.open("rb") as raw:
            start = raw.read(4)
        marked = (encoding for encoding, marks in _MARKS.items() if start.startswith(marks))
        encoding = next(marked, self.encoding)
        try:
            with self.path.open(encoding=encoding, errors="surrogateescape") as file:
                yield file
        except UnicodeError:
            raise NotText(str(self.path), encoding) from None

    def _check(self, text: str, first_line: int, encoding: str) -> None:
        if odd := _NOT_TEXT.search(text):
            line = first_line + text.count("\n", 0, odd.start())
            raise NotText(f"{self.path} line {line}", encoding)
