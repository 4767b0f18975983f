"""Cells that hold several labels: lists in any notation, tags between marks, and 0/1 vectors."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import numpy as np

from ..tables import cells

_ITEM = "\x1f"  # stands before each item of a cell that was a list
_BRACKETED = re.compile(r"[\[{](.*)[\]}]", re.DOTALL)
_MARKS = ",;|\n\uff0c\uff1b\u3001"
_WEAK_MARKS = (",", "+", "/", "&", " ")  # these also stand within one label


class Nested(ValueError):
    """A cell with a structure that is no list of labels, such as boxes."""


def cell_text(cell: object) -> str:
    """A label's cell as text, with every notation of a list brought to one."""
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if not isinstance(cell, list | tuple | set | Mapping):
        text = cells.text(cell)
        return _from_notation(text) if text[:1] in ("[", "{", "(") else text
    items = _items(cell)
    # Label Studio writes one choice bare in its CSV, and wrapped in its JSON.
    first = cell[0] if isinstance(cell, list) and cell else cell
    if len(items) == 1 and isinstance(first, Mapping) and {"choices", "taxonomy"} & set(first):
        return items[0]
    return list_as_text(items)


@lru_cache(maxsize=4096)
def _from_notation(text: str) -> str:
    parsed = cells.parsed(text)
    return cell_text(parsed) if isinstance(parsed, list | set | dict) else text


def _items(cell: object) -> list[str]:
    if isinstance(cell, Mapping):
        if isinstance(cell.get("choices"), list):
            return _items(cell["choices"])
        if isinstance(paths := cell.get("taxonomy"), list):
            return ["/".join(_items(path)) for path in paths]
        answers = {cells.text(name): cells.yes_no(answer) for name, answer in cell.items()}
        if None in answers.values():
            raise Nested
        return [name for name, answer in answers.items() if answer]
    if isinstance(cell, list | tuple | set):
        if any(isinstance(item, list | tuple) for item in cell):
            raise Nested
        items = [text for item in cell for text in _items(item)]
        return sorted(items) if isinstance(cell, set) else items
    return [cells.text(cell)]


def list_as_text(items: Iterable[str]) -> str:
    return "[" + "".join(_ITEM + item for item in items) + "]"


def is_list(text: str) -> bool:
    """Whether `cell_text` found a list."""
    return text == "[]" or text.startswith(f"[{_ITEM}")


def items_in(text: str) -> list[str]:
    """The places of a list, or of a vector such as `1 0 0`, in order."""
    parts = text[1:-1].split(_ITEM)[1:] if is_list(text) else re.split(r"\s*[,;|]\s*|\s+", text)
    return [cells.value(part.removesuffix(".") if part[:-1].isdigit() else part) for part in parts]


def one_label(text: str) -> str | None:
    """The class in a cell: a list's one item, or a one-hot vector's place. None for several."""
    items = items_in(text) if is_list(text) else [text]
    if len(items) < 2:
        return "".join(items)
    answers = list(map(cells.yes_no, items))
    return str(answers.index(True)) if None not in answers and answers.count(True) == 1 else None


def shown(text: str) -> str:
    return f"[{', '.join(items_in(text))}]" if is_list(text) else text


def looks_like_vectors(texts: Collection[str]) -> bool:
    """`texts` are a column's distinct known cells. A list of indices never repeats a number."""
    places = (place for text in texts for place in items_in(text))
    if not all(cells.yes_no(place) is not None or cells.is_unknown(place) for place in places):
        return False
    vectors = list(map(items_in, texts))
    if len(texts) > 1 and {len(vector) for vector in vectors} == {2}:
        return True
    return any(len(vector) > 2 and len(set(vector)) < len(vector) for vector in vectors)


def looks_like_tags(name: str, texts: Collection[str]) -> bool:
    if cells.key(name) == "tags" or any(is_list(t) or ";" in t or "|" in t for t in texts):
        return True
    # A comma may also be a decimal point, or part of one value: "Shirts, casual".
    if all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts):
        return False
    sets = {frozenset(map(cells.key, re.split("[,\uff0c\uff1b\u3001]", text))) for text in texts}
    uses = Counter(tag for tags in sets for tag in tags)
    return any(uses[tag] > 1 for tags in sets if len(tags) > 1 for tag in tags)


def joining_mark(texts: Collection[str]) -> str | None:
    """A mark that seems to join labels which also stand alone: the space of `hat bag`."""
    alone = set(map(cells.key, texts))
    for mark in _WEAK_MARKS:
        joined = [text.split(mark) for text in alone if mark in text]
        pieces = {piece.strip() for parts in joined for piece in parts}
        numbers = mark == " " and all(piece.isdigit() for piece in pieces)
        if joined and (numbers or len(pieces & alone) >= 0.6 * len(pieces)):
            return mark
    return None


def separator(texts: Collection[str]) -> str:
    """A pattern for what stands between a column's tags: a space only if nothing else does."""
    plain = [text for text in texts if not is_list(text)]
    if len(plain) < len(texts):
        return "[;|]"  # beside lists, a plain cell is one tag, whatever spaces it has
    if marks := "".join(mark for mark in _MARKS if any(mark in text for text in plain)):
        return f"[{marks}]"
    mark = joining_mark([text for text in plain if not cells.is_unknown(text)])
    return r"\s" if mark in (None, " ") else f"[{mark}]"


def tags_in(text: str, between: str) -> list[str]:
    if is_list(text):
        parts = items_in(text)
    elif inside := _BRACKETED.fullmatch(text):
        parts = re.split("," if "," in text else r"\s", inside[1])
    else:
        parts = re.split(between, text)
    return [tag for tag in map(cells.value, parts) if tag]
