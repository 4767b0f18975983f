"""Boxes within one cell: four numbers, an object with them, or a list of a photo's boxes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from ...core.boxes import Drawn
from ..tables import cells
from ..tables.table import Row, Table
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


def _is_box_name(name: str) -> bool:
    return bool(_BOX.fullmatch(cells.column_key(name)))


def nested_box_column(table: Table) -> str | None:
    """The column whose cells hold boxes. Bare numbers count only under a name such as `bbox`."""
    for row in table.head():
        for name, cell in zip(table.columns[:_LOOKED_AT], row, strict=False):
            for one in _items(name, cell):
                is_box = not one.box.fault if one.box else numbers(one.values)
                if is_box and (one.names or one.fields or _is_box_name(name)):
                    return name
    return None


def spread(table: Table, place: int) -> tuple[Table, Sequence[str]]:
    """A row for each box in that column, which starts with its four values; and their names.

    The row's other cells go to each of its boxes, but lists with an item for each are dealt out.
    """
    name, forms, fields = table.columns[place], Counter[Sequence[str]](), dict[str, None]()
    lists, uneven, count, most = set[int](), Counter[int](), 0, 0
    for row in (row for row in table.rows() if not row.fault):
        items = _items(name, row.cells[place])
        forms.update(one.names for one in items if one.names or not one.box)
        fields |= dict.fromkeys(chain.from_iterable(one.fields for one in items))
        count, most = count + bool(items), max(most, len(items))
        for p, cell in enumerate(map(cells.parsed, row.cells) if items else ()):
            lists |= {p} if isinstance(cell, list) and p != place else set()
            uneven[p] += len(_listed(cell)) not in (0, len(items))
    names, lists = max(forms, key=forms.__getitem__, default=()), lists if most > 1 else set()
    unread = {p for p in lists if uneven[p] > count / 10}  # a few uneven rows are slips
    rest = [p for p in range(len(table.columns)) if p != place and p not in unread]

    def boxes(row: Row) -> Iterator[Row]:
        items = _items(name, row.cells[place])
        dealt = {p: _listed(cells.parsed(row.cells[p])) for p in lists - unread if items}
        odd = [table.columns[p] for p in dealt if len(dealt[p]) not in (0, len(items))]
        dealt = {p: own if own and not odd else [None] * len(items) for p, own in dealt.items()}
        for number, one in enumerate(items or [_Item()]):
            own = [dealt[p][number] if p in dealt else row.cells[p] for p in rest]
            box = one.box
            if odd:
                box = Drawn(fault=f"'{odd[0]}' does not have one item for each box")
            elif not box and any(map(cells.text, one.values)) and one.names != names:
                box = Drawn(fault="it is not written as the other boxes are")
            yield Row(row.line, [*one.values, *own, *map(one.fields.get, fields)], box=box)

    def rows() -> Iterator[Row]:
        return chain.from_iterable([row] if row.fault else boxes(row) for row in table.rows())

    notes = (
        f"The column '{table.columns[p]}' is not read: {uneven[p]:,} rows lack one item for "
        "each box. From Label Studio, export JSON, which says which box an answer is about."
        for p in sorted(unread)
    )
    kept = [table.columns[p] for p in rest]
    taken = set(map(cells.column_key, kept))
    added = [f"{name}.{key}" if cells.column_key(key) in taken else key for key in fields]
    columns = (*[""] * 4, *kept, *added)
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
            each = {key: own for key, own in cell.items() if isinstance(own, list)}
            objects = zip(*each.values(), strict=True)
            cell = [cell | dict(zip(each, one, strict=True)) for one in objects]
        found = cell if _holds_boxes(cell) else _listed([cell] if isinstance(cell, list) else cell)
        return [_item(column, one) for one in found]
    except (LookupError, TypeError, ValueError):
        return [_Item(box=Drawn(fault=f"its cell in '{column}' holds no box that can be read"))]


def _holds_boxes(cell: object) -> bool:
    return isinstance(cell, list) and all(isinstance(one, list | dict) for one in cell)


def _box_key(cell: dict[Any, Any]) -> str | None:
    return next(filter(_is_box_name, cell), None)


def _item(column: str, one: Any) -> _Item:
    if not isinstance(one, dict):
        a, b, c, d = _NUMBERS.findall(one) if isinstance(one, str) else one
        return _Item((a, b, c, d))
    fields = {cells.text(key): value for key, value in one.items()}
    if "original_width" in one and ("width" in one or "points" in one):
        labels = one.get("rectanglelabels") or one.get("polygonlabels") or [None]
        label = {column: labels[0] if len(labels) == 1 else labels}
        box = label_studio_region(one, photo=one)
        return _Item(names=REGION, fields=label, box=box)
    if key := _box_key(fields):
        inner = _item(column, fields.pop(key))
        return inner._replace(fields={**inner.fields, **fields})
    names = tuple(corner_names(fields) or ())
    a, b, c, d = map(fields.pop, names)
    return _Item((a, b, c, d), names, fields)
