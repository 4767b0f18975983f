"""Tables whose rows are mappings: JSON Lines, and what a user's own reader yields."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from ..core import limits
from ..core.errors import UserError
from ..core.params import Part
from ..core.plugins import bind_plugin
from . import cells
from .table import Row, Table
from .textfile import TextFile

_Items = Iterator[tuple[int, Mapping[object, object] | str]]  # numbered; text is a fault
_column_key = lru_cache(maxsize=limits.COLUMNS)(cells.column_key)


def read_json_lines(file: TextFile) -> Table:
    def items() -> _Items:
        for line, words in file.numbered():
            try:
                item = json.loads(words, object_pairs_hook=without_repeats)
            except (ValueError, RecursionError) as error:
                yield line, f"not valid JSON ({getattr(error, 'msg', error)})"
            else:
                yield line, item if isinstance(item, dict) else "not a JSON object"

    empty = "is not JSON Lines, which has one whole {...} on each line"
    return from_mappings(file.path, "jsonl", items, "line", empty)


def read_with_plugin(reader: Part, folder: Path) -> Table:
    read = bind_plugin(reader.type, reader.args, "data.reader", "folder")

    def items() -> _Items:
        found = read(folder)
        for number, item in enumerate(found if isinstance(found, Iterable) else [found], 1):
            if not isinstance(item, Mapping):
                raise UserError(
                    f"data.reader: {reader.type} gave {type(item).__name__} as row {number}. "
                    "It must yield one dict an image, such as {'image': 'a.jpg', 'label': 'cat'}."
                )
            yield number, item

    empty = f"(data.reader) gave no rows for {folder}"
    return from_mappings(Path(reader.type), "reader", items, "row", empty)


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    item = dict(pairs)
    if len(item) < len(pairs):
        raise ValueError("a key is repeated")
    return item


def from_mappings(
    path: Path, format: str, items: Callable[[], _Items], unit: str, empty: str = "gave no rows"
) -> Table:
    """A table with a column for every key that any row has."""
    columns: dict[str, str] = {}
    for line, item in items():
        for name in () if isinstance(item, str) else item:
            columns.setdefault(_column_key(name), cells.text(name))
        if len(columns) > limits.COLUMNS:
            raise UserError(f"{path} has over {limits.COLUMNS:,} keys, the limit, by row {line}.")
    if not columns:
        raise UserError(f"{path} {empty}.")

    def rows() -> Iterator[Row]:
        for line, item in items():
            if isinstance(item, str):
                yield Row(line, (), item)
                continue
            by_key = {_column_key(name): cell for name, cell in item.items()}
            fault = "two keys differ only in case or spacing" if len(by_key) < len(item) else None
            yield Row(line, [by_key.get(key) for key in columns], fault)

    return Table(path, format, tuple(columns.values()), rows, unit)
