"""A column that holds several tags in a cell."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from ...tables import cells

_ITEM = "\x1f"  # stands before each item of a cell that was a real list
_BRACKETED = re.compile(r"\[(.*)\]", re.DOTALL)


def list_as_text(items: Iterable[object]) -> str:
    return "[" + "".join(sorted(_ITEM + cells.text(item) for item in items)) + "]"


def is_list(text: str) -> bool:
    """A real list, or one that Python or JSON printed."""
    return text == "[]" or (text.startswith((f"[{_ITEM}", "['", '["')) and text.endswith("]"))


def looks_like_tags(name: str, texts: Collection[str]) -> bool:
    """`texts` are a column's distinct known cells."""
    if cells.key(name) == "tags" or any(is_list(t) or ";" in t or "|" in t for t in texts):
        return True
    # A comma may also be a decimal point, or part of one value: "Shirts, casual".
    if all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts):
        return False
    sets = {frozenset(map(cells.key, text.split(","))) for text in texts}
    uses = Counter(tag for tags in sets for tag in tags)
    return any(uses[tag] > 1 for tags in sets if len(tags) > 1 for tag in tags)


def separator(texts: Collection[str]) -> str:
    """A pattern for what stands between a column's tags: a space only if nothing else does."""
    marks = "".join(mark for mark in ",;|\n\uff0c\uff1b\u3001" if any(mark in t for t in texts))
    return f"[{marks}]" if marks else r"\s"


def tags_in(text: str, between: str) -> list[str]:
    inside = _BRACKETED.fullmatch(text)
    if inside is None:
        parts = re.split(between, text)
    elif _ITEM in text:
        parts = inside[1].split(_ITEM)
    else:
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"", text)
        parts = ["".join(pair) for pair in quoted] or re.split(r"[,\s]", inside[1])
    return [tag for tag in map(cells.value, parts) if tag]
