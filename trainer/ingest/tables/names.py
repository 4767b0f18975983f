"""Names for numbered or coded classes, and for the columns of a list that has no header."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable

from ...core import limits
from ...core.errors import UserError
from . import cells
from .table import TextFile, parsing

_NUMBERED = re.compile(r"([0-9]+)(?:\s*[,;:]\s*|\s+)(.+)")
_CODED = re.compile(r"([^\s,;:]+)(?:\s*[,;:]\s*|\s+)(.+)")
_HEADER = re.compile(r"(?i)\w*(id|index|number|label|class)\s*[,;\t]\s*\w*(name|label|class)")


def read_names(file: TextFile, classes: Collection[str] = ()) -> dict[str, str]:
    """number: name, from lines of `number name`, or from one name a line counted from 0.

    Where `classes` are codes such as n01440764, the lines are `code name`.
    """
    lines = _json_lines(file) if file.path.suffix.lower() == ".json" else list(file.numbered())
    if not lines:
        raise UserError(f"data.names: {file.path} is empty.")
    if codes := {cells.key(code) for code in classes if cells.number(code) is None}:
        pairs = filter(None, (_CODED.fullmatch(line) for _, line in lines))
        if coded := {cells.key(m[1]): _name(m[2]) for m in pairs if cells.key(m[1]) in codes}:
            return told_apart(coded)
    if _HEADER.fullmatch(lines[0][1]):
        lines = lines[1:]
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    if 2 * sum(map(bool, matches)) <= len(lines):
        return numbered(line for _, line in lines)
    names: dict[str, str] = {}
    for (line, words), match in zip(lines, matches, strict=True):
        number = cells.number(match[1]) if match else None
        if match is None or number is None or number in names:
            raise UserError(
                f"data.names: {file.path} line {line} is '{words[:60]}'. Like the other lines it "
                "needs a number of its own, then a name."
            )
        names[number] = _name(match[2])
    return told_apart(dict(sorted(names.items(), key=lambda item: cells.natural(item[0]))))


def _name(words: str) -> str:
    return cells.text(re.sub(r'^"(.*)"$', r"\1", words))


def _json_lines(file: TextFile) -> list[tuple[int, str]]:
    """A list of names, or an object of `key: name`, as lines of `key name`."""
    with parsing(file.path, "valid JSON"):
        content = json.loads(file.read(limits.LINE_CHARACTERS))
    names = dict(enumerate(content)) if isinstance(content, list) else content
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise UserError(f'data.names: {file.path} must be ["cat", ...] or {{"0": "cat", ...}}.')
    return [(n, f"{key} {name}") for n, (key, name) in enumerate(names.items(), 1)]


def with_names(
    spelt: list[str | None], names: dict[str, str], what: str
) -> tuple[list[str | None], dict[int, str]]:
    """Each label's name, and by position why some have none."""
    keys = [None if label is None else cells.code(label) for label in spelt]
    faults = {
        position: f"data.names has no name for the {what} '{spelt[position]}'"
        for position, key in enumerate(keys)
        if key is not None and key not in names
    }
    # Skipping the one unnamed number would leave every other label with a wrong name.
    if faults and "0" in names and "0" not in keys and str(len(names)) in keys:
        raise UserError(
            "data.names: the names count from 0, and the classes from 1. "
            "Start each line of the names file with its class's number."
        )
    return [names.get(key or "") for key in keys], faults


def numbered(names: Iterable[object]) -> dict[str, str]:
    return told_apart({str(number): cells.text(name) for number, name in enumerate(names)})


def told_apart(names: dict[str, str]) -> dict[str, str]:
    """Two numbers are two classes, even with one name: ImageNet has two called crane."""
    uses = Counter(map(cells.key, names.values()))
    clear = {name for name in names.values() if uses[cells.key(name)] == 1}
    clear -= set(filter(cells.is_unknown, clear))
    return {n: name if name in clear else f"{name} ({n})".strip() for n, name in names.items()}
