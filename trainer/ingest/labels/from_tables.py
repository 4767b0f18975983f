"""From the rows of label tables to a listing."""

import hashlib
import posixpath
import re
import zlib
from collections.abc import Container, Iterator
from itertools import chain
from typing import Any

from ...core import limits
from ...core.errors import UserError, listed
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..listing import Listing, TextColumn
from ..tables import cells
from ..tables.table import OWN_READER, Row, TextFile
from .boxed import BoxPlacer, check_row
from .files import image_folder, matching
from .locate import BadRow, Locator
from .sources import UNLABELLED, Source, split_in_name
from .tags import Nested, cell_text, list_as_text

_Lists = dict[str | None, set[str]]  # image: the splits whose files in data.split.lists name it


def list_tables(
    tree: Tree, sources: list[Source], left_out: set[str], params: DataParams, audit: Audit
) -> Listing:
    """Rows for the images that are `left_out` are passed over."""
    first, unknown = sources[0], params.unknown_keys
    classes = TextColumn(params.class_name) if first.label else None
    listing = Listing(tree.root, classes, [TextColumn(name) for name in first.attributes])
    listing.format = first.table.format
    listing.files = [source.name for source in sources if source.name]
    read = {first.image, *first.label, *first.attributes.values()}
    listing.unread = [c for p, c in enumerate(first.table.columns) if c and p not in read]
    listing.embedded = lambda: chain.from_iterable(map(_embedded, sources))
    searched = Tree(tree.root) if first.join.of_paths and not params.split.lists else tree
    locator, placer = Locator(searched, image_folder(tree, params), left_out), BoxPlacer(tree.root)
    if lists := _listed_splits(tree, params, locator, audit):
        listing.split_source = "data.split.lists"
    elif any(source.split is not None for source in sources):
        in_paths = listing.format == "folders"
        listing.split_source = "the folders" if in_paths else f"the column '{params.split.column}'"
    elif first.file_split:
        listing.split_source = "the label files"
    if former := locator.former_folder(_written(sources)):
        listing.notes.append(f"Every path starts with '{former}', which is left out to find it.")
    listing.notes += (note for source in sources for note in source.table.notes)
    rest = "train" if lists else None
    rows = ((source, n, row) for source in sources for n, row in enumerate(source.table.rows()))
    for source, number, row in rows:
        place = f"{source.name} {source.table.unit} {row.line}" if row.line else ""
        written, data = _image(row, source)
        file = str(row.cells[0]) if source.join.of_paths else None
        try:
            check_row(row, "ragged_row")
            if data is None and file is None:
                if not written:
                    raise BadRow("missing_file", "the image's cell is blank")
                side = None if lists else _split(row, source)
                file = locator.find(written, posixpath.dirname(source.name), side, former)
            if file in left_out:
                continue
            row = Row(row.line, source.join.cells(row.cells, file or written), box=row.box)
            split = _listed(lists.get(file, set()), params) or _split(row, source)
            texts = _labels(row, source, unknown)
            fields = placer.fields(row.box, data or file or "", file or written)
        except BadRow as problem:
            image = file if problem.finding == "unused_image" else None
            audit.add(problem.finding, problem.detail, image or written, place)
            continue
        if data is not None:
            source.checksums[number] = zlib.crc32(data)
            written = _embedded_name(written, data)
        if source.group is not None:
            fields["group"] = _value(row.cells[source.group], unknown).casefold()
        fields["slices"] = tuple(_value(row.cells[position], unknown) for position in source.slices)
        listing.add(file or written, texts, place=place, file=file, split=split or rest, **fields)
        if len(listing.entries) * len(texts) > limits.LABEL_CELLS:
            raise UserError(f"{place}: the limit is {limits.LABEL_CELLS:,} label cells.")
    _pool_tags(listing, params)
    return listing


def _written(sources: list[Source]) -> Iterator[tuple[str, str]]:
    """Each row's path, and its table's folder. It ends at an embedded image."""
    for source in (source for source in sources if not source.join.of_paths):
        for row in source.table.rows():
            written, data = _image(row, source)
            if data is not None:
                return
            if written and not row.fault:
                yield written, posixpath.dirname(source.name)


def _value(cell: object, unknown: Container[str]) -> str:
    return "" if cells.is_unknown(cell, unknown) else cells.value(cell)


def _image(row: Row, source: Source) -> tuple[str, bytes | None]:
    """The name in a row's image cell, and the bytes if it holds them."""
    cell = row.cells[source.image] if source.image < len(row.cells) else None
    if isinstance(cell, dict):
        data = cell.get("bytes")
        return cells.text(cell.get("path")), data if isinstance(data, bytes) else None
    return ("", bytes(cell)) if isinstance(cell, bytes | bytearray) else (cells.text(cell), None)


def _embedded_name(written: str, data: bytes) -> str:
    """Not the row's number, which changes when rows are added."""
    path = written.replace("\\", "/")
    if path.startswith(("/", "..")) or ":" in path:
        path = posixpath.basename(path)
    return path or hashlib.sha256(data).hexdigest()[:16]


def _split(row: Row, source: Source) -> str | None:
    if source.split is None or source.split >= len(row.cells):
        return source.file_split
    cell, column = cells.text(row.cells[source.split]), source.table.columns[source.split]
    split = cells.split_in_cell(cell, column) if cell else source.file_split
    if split is None and source.split >= source.join.width:
        split = split_in_name(cell)  # a folder such as pets_train
    if split is None:
        detail = f"its split is '{cell[:60]}'; fix it, or set data.split.column to null"
        raise BadRow("bad_split", detail)
    return split


def _listed_splits(tree: Tree, params: DataParams, locator: Locator, audit: Audit) -> _Lists:
    splits: _Lists = {}
    lists = params.split.lists.model_dump(exclude_none=True) if params.split.lists else {}
    for split, written in lists.items():
        for name in matching(tree, params, written, key := f"data.split.lists.{split}"):
            lines, missing = dict(TextFile(tree.root / name, params.encoding).numbered()), {}
            beside = posixpath.dirname(name)
            former = locator.former_folder((line, beside) for line in lines.values())
            for number, line in lines.items():
                try:
                    file = _listed_file(line, former, beside, split, locator)
                    splits.setdefault(file, set()).add(split)
                except BadRow as problem:
                    missing[number] = problem
            if len(missing) == len(lines):
                start = next(iter(lines.values()), "")[:200]
                raise UserError(f"{key}: {name} names no image here. It starts with '{start}'.")
            for number, why in missing.items():
                if number > 1 or re.search(r"\d|\.", lines[number]):  # else it is a header
                    audit.add(why.finding, why.detail, lines[number], f"{name} line {number}")
    return splits


def _listed_file(line: str, former: str, beside: str, split: str, locator: Locator) -> str:
    """A name may have more after it, such as its class."""
    try:
        return locator.find(line, beside, split, former)
    except BadRow:
        if (first := re.split(r"[,;\t]|\s+(?=\S+$)", line)[0].strip('"')) == line:
            raise
        return locator.find(first, beside, split)


def _listed(splits: set[str], params: DataParams) -> str | None:
    if len(splits) > 1:
        raise BadRow("bad_split", f"data.split.lists has it in {' and '.join(sorted(splits))}")
    if not splits and params.split.lists and params.split.lists.train:
        raise BadRow("unused_image", "no file of data.split.lists names it")
    return min(splits, default=None)


def _labels(row: Row, source: Source, unknown: Container[str]) -> list[str]:
    """The row's text in each column of the listing."""
    found = [row.cells[position] for position in (*source.label, *source.attributes.values())]
    if source.table.format == "folders":
        return ["" if UNLABELLED.fullmatch(str(cell)) else cells.text(cell) for cell in found]
    # Roboflow writes a row with no labels as a 1 under Unlabeled, and 0 under every label.
    marked = source.unlabelled is not None and cells.yes_no(row.cells[source.unlabelled])
    if marked and all(cells.yes_no(cell) is False for cell in found):
        return [""] * (bool(source.label) + len(source.attributes))
    if len(source.label) < 2:
        return list(map(_label, found))
    one_hot = {source.table.columns[position]: position for position in source.label}
    return [one_hot_class(row, one_hot, unknown), *map(_label, found[len(source.label) :])]


def one_hot_class(row: Row, columns: dict[str, int], unknown: Container[str]) -> str:
    """The name of the one column that says yes."""
    given = ((name, row.cells[position]) for name, position in columns.items())
    known = {name: cell for name, cell in given if not cells.is_unknown(cell, unknown)}
    marked = [name for name, cell in known.items() if cells.yes_no(cell) is not False]
    if known and (len(marked) != 1 or not cells.is_tick(known[marked[0]])):
        found = listed(f"{name}={cells.text(known[name])[:20]}" for name in marked) or "no 1"
        raise BadRow("bad_label", f"the class's columns need exactly one 1, and have {found}")
    return "".join(marked)


def _label(cell: object) -> str:
    try:
        text = cell_text(cell)
    except Nested:
        detail = f"a cell holds more than a list of labels. {OWN_READER}"
        raise BadRow("bad_label", detail) from None
    if len(text) > limits.CELL_CHARACTERS:
        most = f"{limits.CELL_CHARACTERS:,} characters"
        raise BadRow("bad_label", f"a cell has over {most}, the limit")
    return text


def _embedded(source: Source) -> Iterator[bytes]:
    rows = enumerate(source.table.rows())
    for wanted, checksum in source.checksums.items():
        data = next((_image(row, source)[1] for number, row in rows if number == wanted), None)
        if data is None or zlib.crc32(data) != checksum:
            why = f"{source.table.path} gave other images when it was read again."
            raise UserError(why, hint="It must give the same rows in the same order each time.")
        yield data


def _pool_tags(listing: Listing, params: DataParams) -> None:
    """Make the `pooled` columns one of lists, and one entry of rows that differ only in them."""
    keys = {cells.column_key(name) for name, kind in params.kinds.items() if kind == "pooled"}
    spread = [column for column in listing.attributes if cells.column_key(column.name) in keys]
    if not spread:
        return
    rest = [column for column in listing.columns if column not in spread]
    tags, others = [c.cells for c in spread], [c.cells for c in rest]
    images: dict[tuple[Any, ...], list[int]] = {}
    for row, entry in enumerate(listing.entries):
        key = (*(other[row] for other in others), entry.file or entry.name, entry.box, entry.split)
        images.setdefault(key, []).append(row)
    pool, unknown = TextColumn(spread[0].name), params.unknown_keys
    for rows in images.values():
        found = {column[row] for column in tags for row in rows}
        known = sorted(tag for tag in found if not cells.is_unknown(tag, unknown))
        pool.append(list_as_text(known) if known or found == {""} else "")
    listing.notes.append(
        f"The tags in {listed(repr(column.name) for column in spread)} are pooled, from "
        f"{len(listing.entries):,} rows for {len(images):,} images."
    )
    kept = [TextColumn(c.name, (key[n] for key in images)) for n, c in enumerate(rest)]
    listing.entries = [listing.entries[rows[0]] for rows in images.values()]
    listing.classes = kept.pop(0) if listing.classes else None
    listing.attributes = [*kept, pool]
