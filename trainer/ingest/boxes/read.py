"""Telling box files by their content, and reading them as tables."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from ...core.errors import UserError
from ...data.images.walk import Tree
from ..config import DataParams
from ..tables import cells
from ..tables.table import Row, Table, TextFile, parsing
from . import formats
from .columns import in_words, with_tracks
from .files import BoxFiles
from .shapes import Items


class _Format(NamedTuple):
    title: str
    read: Callable[[BoxFiles, str], Items]
    suffix: str
    unit: str
    coordinates: str


_FORMATS = {
    "coco": _Format("COCO", formats.read_coco, ".json", "annotation", "xywh"),
    "cvat": _Format("CVAT", formats.read_cvat, ".xml", "shape", "xyxy"),
    "voc": _Format("Pascal VOC", formats.read_voc, ".xml", "object", "xyxy"),
    "yolo": _Format("YOLO", formats.read_yolo, ".txt", "line", "cxcywh_relative"),
    "mot": _Format("MOT", formats.read_mot, ".txt", "line", "xywh"),
    "json": _Format("Label Studio", formats.read_label_studio, ".json", "task", "xywh_relative"),
}
_NUMBER = r"-?[\d.]+([eE][-+]?\d+)?"
_YOLO = re.compile(rf"(?=.*\.)\d+(\.0+)?([ \t]+{_NUMBER}){{4,}}")
_MOT = re.compile(rf"\d+(\.0+)?(, *{_NUMBER}){{5,9}},?")
_LOOKED_AT = 50  # files of a kind; the first may be those of photos with no box


def box_tables(tree: Tree, names: Sequence[str], params: DataParams) -> list[Table] | None:
    """A table for each box file among these, all with the same columns. None if there is none."""
    is_wanted, format = params.box.format != "auto", str(params.format)
    if format in ("auto", "cvat", "json"):
        format = _sniff(tree, names, params.encoding, is_wanted)
    if format not in _FORMATS:
        return None
    kind = _FORMATS[format]
    names = [name for name in names if name.lower().endswith(kind.suffix)] or names
    files, found = BoxFiles(tree, names, params), {}
    for name in names:
        with parsing(tree.root / name, f"as {kind.title} files are"):
            found[name] = list(kind.read(files, name))
    spelled = _spellings(tuple(row) for items in found.values() for _, row, _ in items)
    columns = tuple(dict.fromkeys(spelled.values()))
    named, own = (set(map(cells.column_key, some)) for some in (params.named_columns, columns))
    if format == "json" and named and not is_wanted and not named & own - files.of_photos:
        return None  # the params name choices that were made for whole photos

    def rows(name: str) -> Iterator[Row]:
        for line, row, box in found[name]:
            by_column = {spelled[key]: cell for key, cell in row.items()}
            yield Row(line, list(map(by_column.get, columns)), box=box)

    tables = [Table(tree.root / n, format, columns, partial(rows, n), kind.unit) for n in names]
    notes = (f"Boxes are read as {kind.title}'s: {in_words(kind.coordinates)}.", *files.notes)
    return list(map(with_tracks, [replace(tables[0], notes=notes), *tables[1:]]))


def _spellings(layouts: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """Each key's column: `HAT` is the `hat` of an earlier box, unless some box has both."""
    distinct, first = dict.fromkeys(chain([("image", "label")], layouts)), dict[str, str]()
    counts = (Counter(map(cells.column_key, keys)) for keys in distinct)
    apart = {key for count in counts for key in count if count[key] > 1}
    keys = ((name, cells.column_key(name)) for name in chain(*distinct))
    return {name: name if key in apart else first.setdefault(key, name) for name, key in keys}


def _sniff(
    tree: Tree, names: Sequence[str], encoding: str = "utf-8", is_wanted: bool = False
) -> str:
    for name in (*names[:_LOOKED_AT], *names[_LOOKED_AT :: 1 + len(names) // _LOOKED_AT]):
        with suppress(UserError, OSError):  # the table's reader says what is wrong with it
            if found := _format_of(TextFile(tree.root / name, encoding), is_wanted):
                return found
    return ""


def _format_of(file: TextFile, is_wanted: bool) -> str | None:
    suffix = file.path.suffix.lower()
    if file.path.match("gt/gt.txt") and file.read(1).isdigit():
        return "mot"  # even if its first line is damaged
    if suffix in (".txt", ".csv"):
        first = next(file.numbered(), (0, ""))[1]
        return "yolo" if _YOLO.fullmatch(first) else "mot" if _MOT.fullmatch(first) else None
    text = file.read() if suffix in (".json", ".xml") else ""
    if suffix == ".xml" and "<bndbox" in text:
        return "voc"
    if suffix == ".xml" and re.search(r"<(box|polygon|mask)\s", text):
        is_tagged = 0 < text.count("<image ") <= 2 * text.count("<tag ")
        return "cvat" if is_wanted or not is_tagged else None
    if '"from_name"' in text:
        return "json" if re.search(r'"type": *"(rectangle|polygon)(labels)?"', text) else None
    is_coco = '"category_id"' in text and re.search('"(bbox|segmentation|categories)"', text)
    return "coco" if is_coco and '"image_id"' in text else None


def recognise(tree: Tree) -> list[tuple[str, str]]:
    """Each set of box files, as its format and a pattern for data.labels; the richest first."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for name in tree.others:
        folder, suffix = posixpath.dirname(name), posixpath.splitext(name)[1]
        is_list = suffix == ".txt" and not formats.is_side_file(name)
        if is_list or suffix.lower() in (".json", ".xml"):
            kinds.setdefault((folder, suffix), []).append(name)
    sets: dict[tuple[str, str], list[str]] = {}
    for (folder, _), names in kinds.items():
        format = _sniff(tree, names)
        if format in ("coco", "cvat", "json", "mot"):  # these lie among files of other kinds
            names = [name for name in names if _sniff(tree, [name]) == format]
        if format and not re.search(r"(?i)(^|/)(dets?|detections|results)(/|$)", folder):
            for name in names:
                sets.setdefault((format, _pattern(name, format, len(names))), []).append(name)
    order = list(_FORMATS)
    found = sorted(sets.items(), key=lambda item: (order.index(item[0][0]), -len(item[1]), item[0]))
    return [(format, names[0] if len(names) == 1 else glob) for (format, glob), names in found]


def _pattern(name: str, format: str, neighbours: int) -> str:
    """What the files of one set share: they differ in their split, their video or their photo."""
    if name.endswith("gt/gt.txt"):
        return "*gt/gt.txt"
    folder, suffix = posixpath.dirname(name), posixpath.splitext(name)[1]
    if format in ("voc", "yolo") or (format != "coco" and neighbours > 1):
        name = posixpath.join(folder, f"*{suffix}")
    parts = re.split(r"([^A-Za-z]+)", name)
    return re.sub(r"\*[/*]*\*", "*", "".join("*" if cells.split_name(p) else p for p in parts))
