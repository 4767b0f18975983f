"""From the rows of label tables to a listing."""

import hashlib
import posixpath
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from ...core import limits
from ...core.errors import UserError, listed
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..listing import Entry, Listing, TextColumn
from ..tables import cells
from ..tables.table import OWN_READER, Row
from .locate import BadRow, Locator, as_path
from .sources import Layout, Source, find_layout, image_folder, open_sources
from .tags import Nested, cell_text, list_as_text


@dataclass(frozen=True)
class _Part:
    """One table, and the checksums of the embedded images that were taken from it, by row."""

    source: Source
    layout: Layout
    checksums: dict[int, int]


def list_tables(tree: Tree, params: DataParams, audit: Audit) -> Listing:
    parts = _matched(
        [_Part(s, find_layout(s.table, params), {}) for s in open_sources(tree, params)]
    )
    first = parts[0]
    classes = TextColumn(params.class_name) if first.layout.label else None
    listing = Listing(tree.root, classes, [TextColumn(name) for name in first.layout.attributes])
    listing.format = first.source.table.format
    listing.files = [part.source.name for part in parts]
    read = {first.layout.image, *first.layout.label, *first.layout.attributes.values()}
    listing.unread = [c for p, c in enumerate(first.source.table.columns) if p not in read]
    listing.embedded = lambda: _embedded(parts)
    if any(part.layout.split is not None for part in parts):
        listing.split_source = f"the column '{params.split.column}'"
    elif first.source.split:
        listing.split_source = "the label files"
    locator = Locator(tree, image_folder(tree, params))
    if former := locator.former_folder(_written(parts)):
        listing.notes.append(f"Every path starts with '{former}', which is left out to find it.")
    for part in parts:
        listing.notes += part.source.table.notes
        _add_rows(listing, part, locator, former, params.unknown_keys, audit)
    if not listing.entries and audit.count("bad"):
        such = f", such as {listed(tree.images, 2)}" if tree.images else ""
        listing.notes.append(f"{tree.root} holds {len(tree.images):,} images{such}.")
    _pool_tags(listing, params)
    return listing


def _matched(parts: list[_Part]) -> list[_Part]:
    """The parts, with each one's attributes in the first one's order."""
    first = parts[0]
    order = list(map(cells.column_key, first.layout.attributes))
    matched = []
    for part in parts:
        own = {cells.column_key(n): (n, p) for n, p in part.layout.attributes.items()}
        both = [*first.layout.attributes, *part.layout.attributes]
        odd = [name for name in both if cells.column_key(name) in set(order) ^ set(own)]
        if bool(part.layout.label) != bool(first.layout.label):
            odd.append("the class")
        if (part.layout.split is None) != (first.layout.split is None) and not part.source.split:
            odd.append("the split")
        if odd:
            raise UserError(
                f"{first.source.table.path} and {part.source.table.path} differ in their columns: "
                f"only one has {listed(odd)}. Give both the same, or list data.attributes."
            )
        layout = replace(part.layout, attributes=dict(own[key] for key in order))
        matched.append(replace(part, layout=layout))
    return matched


def _written(parts: list[_Part]) -> Iterator[tuple[str, str]]:
    """Each row's path, and its table's folder. It ends at an embedded image."""
    for part in parts:
        for row in part.source.table.rows():
            written, data = _image(row, part.layout)
            if data is not None:
                return
            if written and not row.fault:
                yield written, posixpath.dirname(part.source.name)


def _add_rows(
    listing: Listing,
    part: _Part,
    locator: Locator,
    former: str,
    unknown: Container[str],
    audit: Audit,
) -> None:
    source, layout = part.source, part.layout
    columns = [*([listing.classes] if listing.classes else []), *listing.attributes]
    one_hot = {source.table.columns[p]: p for p in layout.label if len(layout.label) > 1}
    positions = [*([] if one_hot else layout.label), *layout.attributes.values()]
    for number, row in enumerate(source.table.rows()):
        place = f"{source.name} {source.table.unit} {row.line}"
        written, data = _image(row, layout)
        try:
            if row.fault:
                raise BadRow("ragged_row", row.fault)
            split = source.split if layout.split is None else _split(row, layout.split, source)
            texts = [""] * len(columns)
            if not _is_unlabelled(row, layout):
                texts = [one_hot_class(row, one_hot, unknown)] if one_hot else []
                texts += [_label(row.cells[position]) for position in positions]
            if data is None and not written:
                raise BadRow("missing_file", "the image's cell is blank")
            beside = posixpath.dirname(source.name)
            path = as_path(written).removeprefix(former) if former else written
            file = locator.find(path, beside, split) if data is None else None
        except BadRow as problem:
            audit.add(problem.finding, problem.detail, written, place)
            continue
        if data is not None:
            part.checksums[number] = zlib.crc32(data)
            written = _embedded_name(written, data)
        group = "" if layout.group is None else row.cells[layout.group]
        group = "" if cells.is_unknown(group, unknown) else cells.key(group)
        name = listing.unique(cells.text(file or written))
        values = [row.cells[position] for position in layout.slices]
        slices = tuple("" if cells.is_unknown(v, unknown) else cells.value(v) for v in values)
        listing.entries.append(Entry(name, place, file, split, group, slices))
        for column, text in zip(columns, texts, strict=True):
            column.append(text)
        if len(listing.entries) * len(columns) > limits.LABEL_CELLS:
            raise UserError(f"{place}: the limit is {limits.LABEL_CELLS:,} label cells.")


def _is_unlabelled(row: Row, layout: Layout) -> bool:
    """Roboflow writes such a row as a 1 under Unlabeled, and 0 under every label."""
    if layout.unlabelled is None or not cells.yes_no(row.cells[layout.unlabelled]):
        return False
    positions = (*layout.label, *layout.attributes.values())
    return all(cells.yes_no(row.cells[position]) is False for position in positions)


def _image(row: Row, layout: Layout) -> tuple[str, bytes | None]:
    """The name in a row's image cell, and the bytes if it holds them."""
    cell = row.cells[layout.image] if layout.image < len(row.cells) else None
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


def _split(row: Row, position: int, source: Source) -> str:
    cell, column = row.cells[position], source.table.columns[position]
    split = cells.split_in_cell(cell, column) if cells.text(cell) else source.split
    if split is None:
        raise BadRow(
            "bad_split",
            f"its split is '{cells.text(cell)[:60]}'; fix it, or set data.split.column to null",
        )
    return split


def one_hot_class(row: Row, columns: dict[str, int], unknown: Container[str]) -> str:
    """The name of the one column that says yes."""
    known = {
        n: row.cells[p] for n, p in columns.items() if not cells.is_unknown(row.cells[p], unknown)
    }
    marked = [name for name, cell in known.items() if cells.yes_no(cell) is not False]
    if known and (len(marked) != 1 or not cells.is_tick(known[marked[0]])):
        found = listed(f"{name}={cells.text(known[name])[:20]}" for name in marked) or "no 1"
        raise BadRow("bad_label", f"the class's columns need exactly one 1, and have {found}")
    return "".join(marked)


def _label(cell: object) -> str:
    try:
        text = cell_text(cell)
    except Nested:
        raise BadRow(
            "bad_label", f"a cell holds more than a list of labels. {OWN_READER}"
        ) from None
    if len(text) > limits.CELL_CHARACTERS:
        raise BadRow(
            "bad_label", f"a cell is over the limit of {limits.CELL_CHARACTERS:,} characters"
        )
    return text


def _embedded(parts: list[_Part]) -> Iterator[bytes]:
    for part in parts:
        rows = enumerate(part.source.table.rows())
        for wanted, checksum in part.checksums.items():
            row = next((row for number, row in rows if number == wanted), None)
            data = _image(row, part.layout)[1] if row else None
            if data is None or zlib.crc32(data) != checksum:
                raise UserError(
                    f"{part.source.table.path} gave other images when it was read again. It must "
                    "give the same rows in the same order each time."
                )
            yield data


def _pool_tags(listing: Listing, params: DataParams) -> None:
    """Make the `pooled` columns one of lists, and one entry of rows that differ only in them."""
    keys = {cells.column_key(name) for name, kind in params.kinds.items() if kind == "pooled"}
    spread = [column for column in listing.attributes if cells.column_key(column.name) in keys]
    if not spread:
        return
    rest = [c for c in (listing.classes, *listing.attributes) if c and c not in spread]
    tags, others = [c.cells for c in spread], [c.cells for c in rest]
    images: dict[object, list[int]] = {}
    for row, entry in enumerate(listing.entries):
        key = (entry.file or entry.name, entry.split, *(other[row] for other in others))
        images.setdefault(key, []).append(row)
    pool, kept = TextColumn(spread[0].name), [TextColumn(c.name) for c in rest]
    unknown = params.unknown_keys
    for rows in images.values():
        found = {column[row] for column in tags for row in rows}
        known = sorted(tag for tag in found if not cells.is_unknown(tag, unknown))
        pool.append(list_as_text(known) if known or found == {""} else "")
        for column, other in zip(kept, others, strict=True):
            column.append(other[rows[0]])
    listing.notes.append(
        f"The tags in {listed(repr(column.name) for column in spread)} are pooled, from "
        f"{len(listing.entries):,} rows for {len(images):,} images."
    )
    listing.entries = [listing.entries[rows[0]] for rows in images.values()]
    listing.classes = kept.pop(0) if listing.classes else None
    listing.attributes = [*kept, pool]
