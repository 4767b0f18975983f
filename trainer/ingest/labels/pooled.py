"""The kind `pooled`: an image's tags, one a cell, spread over several rows or columns."""

from ...core.errors import listed
from ...tables import cells
from ..config import DataParams
from ..listing import Column, Listing
from .tags import list_as_text


def pool_tags(listing: Listing, params: DataParams) -> None:
    """Make them one column of lists, and one entry of the rows that differ only in them."""
    keys = {cells.column_key(name) for name, kind in params.kinds.items() if kind == "pooled"}
    spread = [column for column in listing.attributes if cells.column_key(column.name) in keys]
    if not spread:
        return
    rest = [c for c in (listing.classes, *listing.attributes) if c and c not in spread]
    tags, others = list(map(_cells, spread)), list(map(_cells, rest))
    images: dict[object, list[int]] = {}
    for row, entry in enumerate(listing.entries):
        key = (entry.file or entry.name, entry.split, *(other[row] for other in others))
        images.setdefault(key, []).append(row)
    pool, kept = Column(spread[0].name), [Column(c.name) for c in rest]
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


def _cells(column: Column) -> list[str]:
    texts = list(column.texts)
    return [texts[code] for code in column.codes.tolist()]
