"""What a column's cells say of it: its kind, and which of them are labels or the same label."""

import re
from collections.abc import Container

from ..config import Kind
from ..listing import TextColumn
from ..tables import cells
from . import tags

_LETTER = r"[^\W\d_]"
# Not that of A- or 1.5, which tells labels apart.
_PUNCTUATION = re.compile(rf"(?<={_LETTER})(?:[\s_.,\-]+(?={_LETTER})|[.,]+$)")


def label_key(label: str, match_case: bool) -> str:
    """What two spellings of a label have in common, such as `Navy Blue` and `navy_blue.`."""
    return label if match_case else _PUNCTUATION.sub("", label).casefold()


def known_counts(column: TextColumn, unknown: Container[str]) -> dict[str, int]:
    """text: how many rows hold it, without the texts that mean unknown."""
    pairs = zip(column.texts, column.counts, strict=True)
    return {text: count for text, count in pairs if not cells.is_unknown(text, unknown)}


def known_keys(column: TextColumn, unknown: Container[str]) -> set[str]:
    return set(map(cells.key, known_counts(column, unknown)))


def _neither_yes_nor_no(known: dict[str, int]) -> dict[str, int]:
    """-1 belongs to a yes/no column whatever data.unknown says, since data.minus_one rules it."""
    return {t: n for t, n in known.items() if cells.yes_no(t) is None and cells.key(t) != "-1"}


def guessed_kind(column: TextColumn, unknown: Container[str]) -> Kind:
    known = known_counts(column, unknown)
    signed = "-1" in map(cells.key, column.texts)
    if known and "" in column.texts and not signed and all(map(cells.is_tick, known)):
        return "ticks"
    if not _neither_yes_nor_no(known) or known_keys(column, unknown) == {"1", "2"}:
        return "binary"
    if tags.looks_like_vectors(known):
        return "vector"
    if tags.looks_like_tags(column.name, known):
        return "tags"
    numbers = all(cells.value(text).isdigit() for text in known)
    few_slips = 0 < sum(strays_among_yes_no(known).values()) < 0.2 * sum(known.values())
    return "binary" if few_slips and not numbers else "values"


def strays_among_yes_no(known: dict[str, int]) -> dict[str, int]:
    """The other texts of a column with both yes and no, unless all are numbered values."""
    others = _neither_yes_nor_no(known)
    if not {True, False} <= set(map(cells.yes_no, known)):
        return {}
    numbers = all(cells.value(text).isdigit() for text in known)
    return others if not numbers or sum(others.values()) < 0.05 * sum(known.values()) else {}


def only_one_and_minus_one(column: TextColumn) -> bool:
    keys = {cells.key(text) for text in column.texts}
    return "-1" in keys and {key for key in keys if not cells.is_unknown(key)} == {"1"}


def could_be_value(word: str, count: int, known: dict[str, int], is_class: bool) -> bool:
    """Whether a word that means unknown may be a label: NA beside EU and AS, -1 beside 0 and 1.

    A class counts also by being about as common as the others. Attributes are often unknown.
    """
    if cells.key(word) == "-1":
        number = r"-?\d+" if is_class else r"-\d+"
        return any(re.fullmatch(number, cells.value(text)) for text in known)
    if not word.isalpha() or word == "NaN":
        return False
    like = {"NA": "[A-Z]{2,5}", "Na": "[A-Z][a-z]?", "na": "[a-z]{2}"}.get(word)
    if like and 2 * sum(bool(re.fullmatch(like, text)) for text in known) >= len(known) > 0:
        return True
    return is_class and bool(known) and count >= max(3, sum(known.values()) / len(known) / 2)
