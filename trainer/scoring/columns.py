"""The accuracy of each label column that has one answer: the class, and many-valued attributes."""

from collections.abc import Mapping

import numpy as np

from ..core.console import printable
from ..core.labels import UNKNOWN, LabelSpace, Span
from .ratios import percent

Hits = dict[str, np.ndarray]  # by column: int8 [images] of 1 for right, 0 for wrong, and UNKNOWN


def column_spans(space: LabelSpace, class_column: str) -> dict[str, Span]:
    """By the name that the column has in a metric's key: DVC's diff fails on one with a dot."""
    named = [(class_column, span) for span in space.class_spans]
    named += [(space.attributes[span.column - 1].name, span) for span in space.many_valued]
    spans: dict[str, Span] = {}
    for name, span in named:
        key = printable(name).replace(".", "_")
        while key in spans:
            key += "_"
        spans[key] = span
    return spans


def column_accuracies(hits: Mapping[str, np.ndarray]) -> dict[str, float]:
    """By column, as percentages. A column with no known label has none."""
    known = {name: one[one != UNKNOWN] for name, one in hits.items()}
    return {name: percent(one.mean()) for name, one in known.items() if len(one)}


def column_key(name: str) -> str:
    """As DVC names it, after the split."""
    return f"columns.{name}.acc"


def column_of(key: str) -> str | None:
    """Undo `column_key`. None for the key of another score."""
    name = key.removeprefix("columns.").removesuffix(".acc")
    return name if column_key(name) == key else None
