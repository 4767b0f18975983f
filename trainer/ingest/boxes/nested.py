"""Boxes within one cell: four numbers, an object with them, or a list of a photo's boxes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from ...core.boxes import Drawn
from ..tables import cells
from ..tables.table import HEAD_ROWS, Row, Table
from .shapes import corner_names, label_studio_region, numbers

_BOX = re.compile("(b|bounding)?box(es)?")
_NUMBERS = re.compile(r"[^\s,;()\[\]]+")
REGION = ("x %", "y %", "width %", "height %")  # Label Studio's
_LOOKED_AT = 50  # columns


class _Item(NamedTuple):
    values: Sequence[Any] = ("",) * 4
    names: Sequence[str] = ()  # of the values, where the cell names them
    fields: Mapping[str, Any] = {}  # what else the cell says of this box
    box: Drawn | None = None  # where the values need no format


def is_box_name(name: str) -> bool:
    return bool(_BOX.fullmatch(cells.column_key(name)))


def nested_box_column(table: Table) -> str | None:
    """The column whose cells hold boxes. Bare numbers count only under a name such as `bbox`."""
    for row in (row for row in islice(table.rows(), HEAD_ROWS) if not row.fault):
        for name, cell in zip(table.columns[:_LOOKED_AT], row.cells, strict=False):
            for one in _items(name, cell):
                is_box = not one.box.fault if one.box else numbers(one.values)
                if is_box and (one.names or one.fields or is_box_name(name)):
                    return name
    return None


def spread(table: Table, place: int) -> tuple[Table, Sequence[str]]:
    """A row for each box in that column, which starts with its four values; and their names.

    A list in another column is dealt out to the boxes, if it always has an item for each.
    """
    name, forms, fields = table.columns[place], Counter[Sequence[str]](), dict[str, None]()
    lists, uneven, most = set[int](), set[int](), 0
    for row in (row for row in table.rows() if not row.fault):
        items = _items(name, row.cells[place])
        forms.update(one.names for one in items if one.names or not one.box)
        fields |= dict.fromkeys(chain.from_iterable(one.fields for one in items))
        most = max(most, len(items))
        for p, cell in enumerate(map(cells.parsed, row.cells) if items else ()):
            lists |= {p} if isinstance(cell, list) else set()
            uneven |= set() if len(_listed(cell)) in (0, len(items)) else {p}
    names = max(forms, key=forms.__getitem__, default=())
    lists = lists - {place} if most > 1 else set()
    taken = set(map(cells.column_key, fields))
    rest = [p for p, column in enumerate(table.columns) if cells.column_key(column) not in taken]
    rest = [p for p in rest if p != place and p not in lists & uneven]

    def boxes(row: Row) -> Iterator[Row]:
        dealt = {p: _listed(cells.parsed(row.cells[p])) for p in lists - uneven}
        for number, one in enumerate(_items(name, row.cells[place]) or [_Item()]):
            own = [dealt[p][number] if dealt.get(p) else row.cells[p] for p in rest]
            if not one.box and any(map(cells.text, one.values)) and one.names != names:
                one = one._replace(box=Drawn(fault="it is not written as the other boxes are"))
            yield Row(row.line, [*one.values, *own, *map(one.fields.get, fields)], box=one.box)

    def rows() -> Iterator[Row]:
        return chain.from_iterable([row] if row.fault else boxes(row) for row in table.rows())

    notes = (
        f"The column '{table.columns[p]}' is not read: it does not have an item for each box. "
        "From Label Studio, export JSON, which says which box an answer is about."
        for p in sorted(lists & uneven)
    )
    columns = (*[""] * 4, *(table.columns[p] for p in rest), *fields)
    return replace(table, columns=columns, rows=rows, notes=(*table.notes, *notes)), names


def _listed(cell: object) -> list[Any]:
    if isinstance(cell, list):
        return cell
    return [] if isinstance(cell, str | float | None) and not cells.text(cell) else [cell]


def _items(column: str, cell: Any) -> list[_Item]:
    cell = cells.parsed(cell)
    try:
        if isinstance(cell, dict) and _holds_boxes(cell.get(_box_key(cell))):
            # Hugging Face keeps a list for each key.
            cell = [dict(zip(cell, one, strict=True)) for one in zip(*cell.values(), strict=True)]
        found = cell if _holds_boxes(cell) else _listed([cell] if isinstance(cell, list) else cell)
        return [_item(column, one) for one in found]
    except (LookupError, TypeError, ValueError):
        return [_Item(box=Drawn(fault=f"its cell in '{column}' holds no box that can be read"))]


def _holds_boxes(cell: object) -> bool:
    return isinstance(cell, list) and all(isinstance(one, list | dict) for one in cell)


def _box_key(cell: dict[Any, Any]) -> str | None:
    return next(filter(is_box_name, cell), None)


def _item(column: str, one: Any) -> _Item:
    if not isinstance(one, dict):
        a, b, c, d = _NUMBERS.findall(one) if isinstance(one, str) else one
        return _Item((a, b, c, d))
    fields = {cells.text(key): value for key, value in one.items()}
    if "original_width" in one and ("width" in one or "points" in one):
        labels = one.get("rectanglelabels") or one.get("polygonlabels") or [None]
        label = {column: labels[0] if len(labels) == 1 else labels}
        box = label_studio_region(one | {"value": one})
        return _Item(names=REGION, fields=label, box=box)
    if key := _box_key(fields):
        inner = _item(column, fields.pop(key))
        return inner._replace(fields={**inner.fields, **fields})
    names = tuple(corner_names(fields) or ())
    a, b, c, d = map(fields.pop, names)
    return _Item((a, b, c, d), names, fields)
