"""The lines of a text file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..core import limits
from ..core.errors import UserError

_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")
MEND = "Save it as UTF-8, or name its encoding in data.encoding"


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    notes: tuple[str, ...] = ()

    def lines(self) -> Iterator[str]:
        """Each line, ending in \\n whichever ending the file has."""
        number = 0
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                while line := file.readline(limits.LINE_CHARACTERS):
                    number += 1
                    if _NOT_TEXT.search(line):
                        raise UserError(
                            f"{self.path} line {number} is not {self.encoding} text. {MEND}."
                        )
                    if len(line) == limits.LINE_CHARACTERS:
                        raise UserError(
                            f"{self.path} line {number} is longer than the limit of "
                            f"{limits.LINE_CHARACTERS:,} characters. Is this a label file?"
                        )
                    yield line.lstrip("\ufeff").rstrip("\x1a")  # DOS ends a file with Ctrl-Z
        except UnicodeError:
            raise UserError(f"{self.path} is not {self.encoding} text. {MEND}.") from None

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, with their numbers."""
        for number, line in enumerate(self.lines(), 1):
            if words := line.strip():
                yield number, words

    def read(self, characters: int) -> str:
        """The start of the file as one text, for formats that may be one long line."""
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                text = file.read(characters).lstrip("\ufeff")
        except UnicodeError:
            text = "\0"
        if odd := _NOT_TEXT.search(text):
            line = text.count("\n", 0, odd.start()) + 1
            raise UserError(f"{self.path} line {line} is not {self.encoding} text. {MEND}.")
        return text
