"""Markdown in which a user's text stays text."""

import re
from collections.abc import Sequence

from ..core.console import printable


def literal(text: str) -> str:
    """A code span, in which Markdown, HTML and @mentions do nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " if "`" in text else ""
    return f"{fence}{gap}{printable(' '.join(text.split())) or ' '}{gap}{fence}"


def table(rows: Sequence[Sequence[str]], sides: str) -> str:
    """The first row is the head. `sides` has < or > for each column."""
    rule = ["---" if side == "<" else "---:" for side in sides]
    # A bar ends a cell even inside a code span.
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (rows[0], rule, *rows[1:]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
