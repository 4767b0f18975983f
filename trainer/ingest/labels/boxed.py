"""Placing a row's box in its photo, for prepare; and a detector's boxes, for predict."""

import posixpath
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...core.boxes import Box, Drawn
from ...core.errors import UserError
from ...data.images.decode import BadImage, upright_size
from ...data.images.walk import Tree, walk
from ..boxes.columns import box_columns, is_track_column, with_boxes
from ..boxes.files import frame_number
from ..boxes.read import box_tables
from ..config import BoxParams, DataParams
from ..tables import cells
from ..tables.read import has_table_suffix, read_table
from ..tables.table import Row, Table
from .locate import BadRow, Locator

_PHOTO_COLUMNS = ("image", "file_name", "file", "path", "image_path", "image_name", "image_id")


def check_row(row: Row, finding: str) -> None:
    """What needs no photo: a region to ignore is counted even where its frame is absent."""
    if row.fault:
        raise BadRow(finding, row.fault)
    if row.box and (why := row.box.skip or row.box.fault):
        raise BadRow("skipped_box" if row.box.skip else "bad_box", why)


class BoxPlacer:
    """Raises BadRow for a box that is no sample."""

    def __init__(self, root: Path) -> None:
        self._size_of = cache(lambda file: upright_size(root / file))

    def fields(self, drawn: Drawn | None, photo: str | bytes, name: str) -> dict[str, Any]:
        """For a listing's entry. `photo` is a file in the root, or its bytes."""
        if drawn is None:
            return {}
        try:
            size = upright_size(photo) if isinstance(photo, bytes) else self._size_of(photo)
        except BadImage as error:
            raise BadRow("unreadable_file", error.reason) from None
        # Fractions survive a resize, but not a turn.
        (width, height), stated = size, drawn.size or size
        if stated != size and (not drawn.relative or stated == (height, width)):
            was = "before its EXIF rotation, " if stated == (height, width) else ""
            detail = "it was drawn {}on {} x {} pixels, and the photo has {} x {}"
            raise BadRow("bad_box", detail.format(was, *stated, *size))
        scales = size * 2 if drawn.relative else (1,) * 4
        box = Box.of(*(corner * scale for corner, scale in zip(drawn.corners, scales, strict=True)))
        if fault := box.fault(*size):
            raise BadRow("skipped_box" if box.is_empty else "bad_box", fault)
        if not drawn.track and drawn.frame is None:
            return {"box": box}
        video = drawn.video or posixpath.dirname(name) or "."
        frame = frame_number(name) if drawn.frame is None else drawn.frame
        track = drawn.track and f"{video}/{drawn.track}"
        return {"box": box, "video": video, "track": track, "frame": frame}


class FoundBox(NamedTuple):
    file: str
    box: Box
    cells: dict[str, str]  # the file's other columns; a track is unique across videos


@dataclass
class FoundBoxes:
    boxes: list[FoundBox] = field(default_factory=list)
    bad: list[str] = field(default_factory=list)  # each with its place and its cause
    skipped: int = 0  # crowds, ignored regions and boxes with no area
    notes: list[str] = field(default_factory=list)


def find_boxes(path: Path, tree: Tree, box: BoxParams | None = None) -> FoundBoxes:
    """The boxes that a file, or a folder of files, gives in these photos. It needs no labels."""
    locator, placer, found, videos = Locator(tree, None), BoxPlacer(tree.root), FoundBoxes(), []
    for table in _tables(path, tree, box or BoxParams()):
        found.notes += table.notes
        image = next((p for p in map(table.find, _PHOTO_COLUMNS) if p is not None), None)
        image = table.column("image", "--boxes") if image is None else image
        for row in table.rows():
            texts = dict(zip(table.columns, map(cells.text, row.cells), strict=False))
            written = texts.pop(table.columns[image], "")
            try:
                check_row(row, "bad_box")
                if row.box is None:
                    raise BadRow("bad_box", "it has no box")
                file = locator.find(written, "", None)
                fields = placer.fields(row.box, file, file)
            except BadRow as problem:
                if problem.finding == "skipped_box":
                    found.skipped += 1
                else:
                    found.bad.append(f"{written} ({table.place(row.line)}): {problem.detail}")
                continue
            texts |= {name: row.box.track for name in texts if is_track_column(name)}
            found.boxes.append(FoundBox(file, fields["box"], texts))
            videos.append(fields.get("video", ""))
    if len(set(videos) - {""}) > 1:
        for one, video in zip(found.boxes, videos, strict=True):
            for name in filter(is_track_column, one.cells):
                if one.cells[name] and "/" not in one.cells[name]:
                    one.cells[name] = f"{video}/{one.cells[name]}"
    return found


def _tables(path: Path, tree: Tree, box: BoxParams) -> list[Table]:
    path, root = path.resolve(), tree.root.resolve()
    inside = filter(has_table_suffix, walk(path).others) if path.is_dir() else [""]
    files = [path / name for name in inside]
    names = [(f.relative_to(root) if f.is_relative_to(root) else f).as_posix() for f in files]
    wanted = box.model_copy(update={"format": "xyxy"})  # boxes, though the photos have tags too
    if tables := box_tables(tree, names, DataParams(box=wanted)):
        return tables
    if path.is_dir():
        raise UserError(f"{path} holds no YOLO, VOC, CVAT, COCO or MOT file with a box.")
    table = read_table(path, _PHOTO_COLUMNS)
    if not (columns := box.columns or box_columns(table)):
        raise UserError(f"{path} has no columns such as x0, y0, x1, y1.", key="data.box.columns")
    return [with_boxes(table, DataParams(box=box.model_copy(update={"columns": columns})))]
