"""The lines of a text file, in the stated encoding."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from ..core import limits
from ..core.errors import UserError

_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")  # a surrogate stands for a byte that did not decode
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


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
        for number, line in enumerate(self.lines(), 1):
            if words := line.strip():
                yield number, words

    def read(self, characters: int) -> str:
        """The start of the file as one text, for formats that may be one long line."""
        with self._opened() as file:
            text = file.read(characters)
            self._check(text, 1, file.encoding)
        return text.lstrip("\ufeff")

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with self.path.open("rb") as raw:
            start = raw.read(4)
        encoding = next(
            (e for e, marks in _MARKS.items() if start.startswith(marks)), self.encoding
        )
        try:
            with self.path.open(encoding=encoding, errors="surrogateescape") as file:
                yield file
        except UnicodeError:
            raise NotText(str(self.path), encoding) from None

    def _check(self, text: str, first_line: int, encoding: str) -> None:
        if odd := _NOT_TEXT.search(text):
            line = first_line + text.count("\n", 0, odd.start())
            raise NotText(f"{self.path} line {line}", encoding)
