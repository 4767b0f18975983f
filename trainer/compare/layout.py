"""Paragraphs, tables and commands, as plain text for a terminal or Markdown for a pull request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from ..core.console import printable
from ..reporting import markdown


class Name(str):
    """Text that is the user's, or holds some: Markdown shows it in a code span."""


Line = str | tuple[str, ...]  # a tuple's parts are joined


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    sides: str  # < or > for each column


@dataclass(frozen=True)
class Commands:
    title: str
    lines: Sequence[str]


Block = Table | Commands | list[Line]


def as_text(blocks: Iterable[Block]) -> str:
    def lines(block: Block) -> list[str]:
        if isinstance(block, Table):
            return _columns(block) if block.rows else []
        if isinstance(block, Commands):
            return [block.title, *(f"  {line}" for line in block.lines)]
        return ["".join(line) for line in block]

    return "\n\n".join(filter(None, ("\n".join(map(printable, lines(b))) for b in blocks)))


def _columns(table: Table) -> list[str]:
    """Widths are in terminal cells, for wide scripts."""
    indented = [table.head, *([f"  {row[0]}", *row[1:]] for row in table.rows)]
    rows = [list(map(printable, row)) for row in indented]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = zip(row, gaps, table.sides, strict=True)
        lines.append("  ".join(c + gap if side == "<" else gap + c for c, gap, side in cells))
    return [line.rstrip() for line in lines]


def as_markdown(blocks: Iterable[Block]) -> str:
    def marked(part: str) -> str:
        return markdown.literal(part) if isinstance(part, Name) else part

    def text(block: Block) -> str:
        if isinstance(block, Table):
            rows = [list(map(marked, row)) for row in (block.head, *block.rows)]
            return markdown.table(rows, block.sides) if block.rows else ""
        if isinstance(block, Commands):
            # Indented code, which unlike a fence nothing inside can end.
            return f"{block.title}\n\n" + "\n".join(f"    {printable(c)}" for c in block.lines)
        lines = (line if isinstance(line, tuple) else (line,) for line in block)
        return "  \n".join("".join(map(marked, parts)) for parts in lines)

    return "\n\n".join(filter(None, map(text, blocks)))
