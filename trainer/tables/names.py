"""Names for numbered classes and for the columns of a list that has no header."""

import re
from collections import Counter

from ..core.errors import UserError
from . import cells
from .textfile import TextFile

_NUMBERED = re.compile(r"([0-9]+)(?:\s*[,;:]\s*|\s+)(.+)")


def read_names(file: TextFile) -> dict[str, str]:
    """number: name, from lines of `number name`, or from one name a line counted from 0."""
    lines = list(file.numbered())
    if not lines:
        raise UserError(f"data.names: {file.path} is empty.")
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    if 2 * sum(map(bool, matches)) <= len(lines):
        return told_apart({str(n): cells.text(line) for n, (_, line) in enumerate(lines)})
    names: dict[str, str] = {}
    for (line, words), match in zip(lines, matches, strict=True):
        number = as_number(match[1]) if match else None
        if match is None or number is None or number in names:
            raise UserError(
                f"data.names: {file.path} line {line} is '{words[:60]}'. Like the other lines it "
                "needs a number of its own, then a name."
            )
        names[number] = cells.text(match[2])
    return told_apart(dict(sorted(names.items(), key=lambda item: cells.natural(item[0]))))


def as_number(text: str) -> str | None:
    """The key under which `read_names` holds the name of this cell, if it is a number."""
    digits = cells.value(text)
    return digits.lstrip("0") or "0" if digits.isascii() and digits.isdigit() else None


def told_apart(names: dict[str, str]) -> dict[str, str]:
    """Two numbers are two classes, even with one name: ImageNet has two called crane."""
    uses = Counter(map(cells.key, names.values()))
    return {
        number: f"{name} ({number})".strip()
        if uses[cells.key(name)] > 1 or cells.is_unknown(name)
        else name
        for number, name in names.items()
    }
