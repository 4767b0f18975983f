"""Tables with box columns, and the columns that give any box its track, frame and video."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.boxes import Drawn
from ...core.errors import UserError, listed
from ..config import DataParams
from ..tables import cells
from ..tables.table import Row, Table
from .nested import REGION, nested_box_column, spread
from .shapes import (
    LARGEST_FRACTION,
    SKIP_FLAGS,
    corner_names,
    drawn,
    numbers,
    orders_of,
    why_skipped,
)

_ORDERS = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre x, centre y, width, height",
}
_TRACK, _FRAME, _VIDEO = (
    re.compile(f"({words})(id|number|num|no|index|idx|name)?")
    for words in ("track|tracker|tracklet", "frame", "video|sequence|seq|clip")
)
_INCIDENTAL = re.compile(
    f"{_TRACK.pattern}|{_FRAME.pattern}|{_VIDEO.pattern}|score|conf|confidence|keyframe"
    "|occluded|truncated|difficult|pose|rotation|visibility|width|height|area|filesize"
    r"|(old|region|.*\.)?id|regioncount|iscrowd|ignore"
)


def box_columns(table: Table) -> list[str] | None:
    """The four columns whose names say that they are a box, or the one whose cells hold boxes."""
    if names := corner_names(table.columns):
        return names
    return [name] if (name := nested_box_column(table)) else None


def with_boxes(table: Table, params: DataParams) -> Table:
    """The table with a box in each row, in place of its box columns; or as it is, with none."""
    names: Sequence[str] | None = params.box.columns or corner_names(table.columns)
    if not names:
        return table
    places = [table.column(name, "data.box.columns") for name in names]
    if not params.box.columns and params.box.format == "auto" and not repeats_photos(table, params):
        return replace(table, notes=(*table.notes, on_whole_photos(names)))
    subject = f"columns {listed(names)}"
    if len(names) == 1:
        subject, (table, names) = f"boxes in '{names[0]}'", spread(table, places[0])
        places = [0, 1, 2, 3]
    format: str = "xywh_relative" if tuple(names) == REGION else params.box.format
    if format == "auto":
        found = (numbers(row.cells[p] for p in places) for row in table.rows() if not row.fault)
        format = _only_format(f"{subject} of {table.path}", names, [box for box in found if box])
    rest = [place for place in range(len(table.columns)) if place not in places]
    flags = {name: place for place, name in enumerate(table.columns) if name in SKIP_FLAGS}

    def boxed(row: Row) -> Row:
        values = [row.cells[place] for place in places]
        if why := why_skipped({name: row.cells[place] for name, place in flags.items()}):
            box = Drawn(skip=why)
        elif row.box or any(map(cells.text, values)):
            box = row.box or drawn(values, format)
        else:
            box = Drawn(skip="its box is blank")
        return Row(row.line, [row.cells[place] for place in rest], box=box)

    def rows() -> Iterator[Row]:
        return (row if row.fault else boxed(row) for row in table.rows())

    note = f"The {subject} are read as {in_words(format)} (data.box.format)."
    columns = tuple(table.columns[place] for place in rest)
    return with_tracks(replace(table, columns=columns, rows=rows, notes=(*table.notes, note)))


def on_whole_photos(names: Sequence[str]) -> str:
    return f"Whole photos are used. To cut out boxes, set data.box.columns: [{listed(names)}]."


def in_words(format: str) -> str:
    order, _, relative = format.partition("_")
    return f"{_ORDERS[order]}, in {'fractions of the photo' if relative else 'pixels'}"


def repeats_photos(table: Table, params: DataParams) -> bool:
    """Whether photos have several rows, which only boxes or pooled tags explain."""
    if (place := table.find(params.image)) is None or "pooled" in params.kinds.values():
        return False
    photos = [row.cells[place] for row in table.rows() if not row.fault]
    photos = [photo for photo in photos if isinstance(photo, str)]
    return len(set(photos)) < 0.9 * len(photos)


def _only_format(subject: str, names: Sequence[str], boxes: list[list[float]]) -> str:
    """The one format that both the columns' names and their numbers allow."""
    is_relative = all(max(box) <= LARGEST_FRACTION for box in boxes)
    suffix, low, high = ("_relative", -0.01, 1.01) if is_relative else ("", -1, math.inf)
    formats = [order + suffix for order in orders_of(names) or _ORDERS]

    def misfits(format: str) -> int:
        found = (drawn(box, format) for box in boxes)
        return sum(bool(b.fault) or min(b.corners) < low or max(b.corners) > high for b in found)

    # A few boxes past the edge prove nothing: real ones pass it too.
    if len(formats) > 1:
        formats = [f for f in formats if misfits(f) < max(3, len(boxes) / 4)] or formats
    if len(formats) > 1:
        readings = " or ".join(f"{format} ({in_words(format)})" for format in formats)
        message = f"the {subject} could be {readings}."
        raise UserError(message, key="data.box.format", hint="Set it to the one that is meant.")
    return formats[0]


def with_tracks(table: Table) -> Table:
    """Each box with its track, frame and video, where the table has such columns."""
    keys = list(map(cells.column_key, table.columns))
    places = [
        next((place for place, key in enumerate(keys) if role.fullmatch(key)), None)
        for role in (_TRACK, _FRAME, _VIDEO)
    ]

    def tracked(row: Row) -> Row:
        if row.box is None or places == [None] * 3:
            return row
        track, frame, video = ("" if p is None else cells.value(row.cells[p]) for p in places)
        number = int(frame[:18]) if cells.number(frame) else None
        track = "" if cells.is_unknown(track) else track
        return replace(row, box=row.box._replace(track=track, frame=number, video=video))

    incidental = (name for name in table.columns if _INCIDENTAL.fullmatch(cells.column_key(name)))
    return replace(table, rows=lambda: map(tracked, table.rows()), incidental=tuple(incidental))


def is_track_column(name: str) -> bool:
    return bool(_TRACK.fullmatch(cells.column_key(name)))
