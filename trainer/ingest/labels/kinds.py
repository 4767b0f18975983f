"""Which kind of attribute a column holds, where `data.kinds` does not say."""

from collections.abc import Container

from ...tables import cells
from ..config import Kind
from ..listing import Column
from . import tags


def known_counts(column: Column, unknown: Container[str]) -> dict[str, int]:
    """text: how many rows hold it, without the texts that mean unknown."""
    pairs = zip(column.texts, column.counts, strict=True)
    return {text: count for text, count in pairs if not cells.is_unknown(text, unknown)}


def neither_yes_nor_no(known: dict[str, int]) -> dict[str, int]:
    """-1 belongs to a yes/no column whatever data.unknown says, since data.minus_one rules it."""
    return {t: n for t, n in known.items() if cells.yes_no(t) is None and cells.key(t) != "-1"}


def guessed_kind(column: Column, unknown: Container[str]) -> Kind:
    known = known_counts(column, unknown)
    signed = "-1" in map(cells.key, column.texts)
    if known and "" in column.texts and not signed and all(map(cells.is_tick, known)):
        return "ticks"
    others = neither_yes_nor_no(known)
    if not others:
        return "binary"
    if tags.looks_like_vectors(known):
        return "vector"
    if tags.looks_like_tags(column.name, known):
        return "tags"
    numbers = all(cells.value(text).isdigit() for text in known)
    few_slips = sum(others.values()) < 0.2 * sum(known.values())
    both = {True, False} <= set(map(cells.yes_no, known))
    return "binary" if both and few_slips and not numbers else "values"


def only_one_and_minus_one(column: Column) -> bool:
    keys = {cells.key(text) for text in column.texts}
    return "-1" in keys and {key for key in keys if not cells.is_unknown(key)} == {"1"}
