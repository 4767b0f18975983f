"""Guessing the `data` section from a folder, for `oarlock init --data`."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any

from ..core.errors import UserError, listed
from ..images.decode import BadImage, decode
from ..images.walk import Tree, walk
from ..tables import cells
from ..tables.read import TABLE_SUFFIXES, read_table
from ..tables.table import Table
from .config import DataParams
from .findings import Audit
from .labels import tags
from .labels.folders import list_folders
from .labels.from_tables import list_tables
from .labels.layout import LIST_FORMATS, is_row_number
from .labels.locate import BadRow, Locator
from .labels.sources import split_in_name
from .listing import Listing

_IMAGE = ("image", "file_name", "file", "path", "image_path", "image_id", "img", "id")
_CLASS = ("label", "class", "class_name", "category", "target", "species", "labels")
_SPLIT = ("split", "set", "subset", "partition")
_NAMES_FILE = re.compile(r"(label_?(list|names)|labels|class(es|_?names)|names|attributes)\.txt$")
_SAMPLE_ROWS = 5000
_MOST_VALUES = 50  # of a column that is taken as an attribute
_LARGE_SET = 50_000


@dataclass(frozen=True)
class Hints:
    """What the user said in place of a guess."""

    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Guess:
    params: dict[str, Any]  # the whole `data` section
    rows: int  # whose image was found
    typical_size: tuple[int, int]  # height, width
    notes: list[str]


@dataclass(frozen=True)
class _Candidate:
    name: str
    table: Table
    columns: dict[str, list[object]]  # of its first rows, without the image's
    image: str
    found: float  # the share of those rows whose image exists


def guess_data(folder: Path, hints: Hints | None = None) -> Guess:
    """A label file that names the folder's images wins over class folders."""
    tree, notes = walk(folder), list[str]()
    candidates = _candidates(tree, notes)
    if hints and hints.labels:
        candidates = [one for one in candidates if one.name in hints.labels]
        if not candidates:
            raise UserError(f"--labels: {listed(hints.labels)} names no image in {folder}.")
    chosen: dict[str, Any] = {"path": str(folder)}
    if candidates:
        chosen |= _from_tables(tree, candidates, notes)
    params, audit = DataParams.model_validate(chosen), Audit()
    try:
        listing = (list_tables if candidates else list_folders)(tree, params, audit)
    except UserError as error:
        raise UserError("\n".join([*notes, str(error)])) from None
    section = params.model_dump()
    if not candidates and listing.classes:
        notes.append(f"Classes from {len(listing.classes.texts):,} folders.")
    if bad := audit.count("bad"):
        section["bad_rows"] = "skip"
        notes.append(f"{bad:,} rows cannot be used, so bad_rows is skip:")
        notes += audit.lines("bad", 1)
    size = _typical_size(listing)
    if len(listing.entries) > _LARGE_SET and min(size) > 64:
        section["pack"]["format"] = "jpeg"
        notes.append("The set is large, so it is packed as JPEG.")
    return Guess(section, len(listing.entries), size, notes)


def _candidates(tree: Tree, notes: list[str]) -> list[_Candidate]:
    """The label files that name images here, the likeliest first."""
    locator = Locator(tree, None)
    names = [name for name in tree.others if Path(name).suffix.lower() in TABLE_SUFFIXES]
    families: dict[str, str] = {}  # shards, and one file an image, are tried once
    for name in sorted(names, key=lambda name: name.count("/")):
        families.setdefault(_pattern(name), name)
    found: list[_Candidate] = []
    for name in islice(families.values(), 30):
        try:
            table = read_table(tree.root / name, (*_IMAGE, *_CLASS, *_SPLIT))
            found += filter(None, [_candidate(name, table, locator)])
        except UserError as error:
            if not name.lower().endswith(".txt"):
                notes.append(f"Passed over: {error}")
    return sorted(
        found,
        key=lambda c: (
            "submission" in c.name.lower(),
            c.table.format == "paddleclas" and any(o.table.format == "celeba" for o in found),
            -round(c.found, 1),
            split_in_name(c.name) not in ("train", None),
            -len(c.columns),
        ),
    )


def _pattern(name: str) -> str:
    return re.sub(r"\d{5}-of-\d{5}[^/]*(?=\.parquet$)", "*", name)


def _candidate(name: str, table: Table, locator: Locator) -> _Candidate | None:
    columns: dict[str, list[object]] = {c: [] for c in table.columns if not is_row_number(c)}
    for row in islice(table.rows(), _SAMPLE_ROWS):
        for column, cell in () if row.fault else zip(table.columns, row.cells, strict=True):
            holds_image = isinstance(cell, bytes) or (isinstance(cell, dict) and cell.get("bytes"))
            cell = cell.get("path") if isinstance(cell, dict) else cell
            columns.get(column, []).append(b"" if holds_image else cell)

    def share_found(column: str) -> float:
        sample, found = columns[column][:: 1 + len(columns[column]) // 500], set[object]()
        for number, cell in enumerate(sample):
            try:
                beside = posixpath.dirname(name)
                found.add(number if cell == b"" else locator.find(cells.text(cell), beside, None))
            except BadRow as problem:
                found.update([cells.text(cell)] * (problem.args[0] == "ambiguous_file"))
        return len(found) / max(1, len(sample))

    shares = {column: share_found(column) for column in islice(columns, 50)}
    image = max(shares, key=lambda c: (shares[c], _named([c], _IMAGE) is not None), default="")
    if len(columns) < 2 or not shares[image]:
        return None
    del columns[image]
    return _Candidate(name, table, columns, image, shares[image])


def _from_tables(tree: Tree, candidates: list[_Candidate], notes: list[str]) -> dict[str, Any]:
    best = candidates[0]
    labels: Any = _pattern(best.name)
    files: dict[str, str] = {}
    for other in candidates if split_in_name(best.name) == "train" else ():
        split = split_in_name(other.name)
        alike = set(map(cells.column_key, other.columns)) == set(
            map(cells.column_key, best.columns)
        )
        if split and alike and other.table.format == best.table.format:
            files.setdefault(split, _pattern(other.name))
    labels = files if len(files) > 1 else labels
    used = list(files.values()) or [labels]
    notes.append(f"Labels from {listed(used)} ({best.table.format}); images from '{best.image}'.")
    if unused := [other.name for other in candidates if _pattern(other.name) not in used]:
        notes.append(f"Also found, and not used: {listed(unused)}.")
    chosen = {"labels": labels, "image": best.image, **_roles(best, notes)}
    names = [n for n in tree.others if _NAMES_FILE.search(n.lower()) and n not in used + unused]
    if best.table.format == "paddleclas" and len(names) == 1:
        chosen["names"] = names[0]
        notes.append(f"Names from {names[0]}.")
    return chosen


def _roles(best: _Candidate, notes: list[str]) -> dict[str, Any]:
    """The split, class and attribute columns."""
    values = {
        column: {tags.list_as_text(c) if isinstance(c, list) else cells.key(c) for c in sample}
        for column, sample in best.columns.items()
    }
    known = {column: {v for v in values[column] if not cells.is_unknown(v)} for column in values}
    splits = [c for c in known if known[c] and all(map(cells.split_name, known[c]))]
    split = _named(splits, _SPLIT) or next(iter(splits), None)
    rest = [column for column in known if column != split]
    if split:
        notes.append(f"The split from the column '{split}'.")
    chosen: dict[str, Any] = {
        "split": {"column": split or (None if _named(rest, ["split"]) else "split")}
    }
    if best.table.format in LIST_FORMATS and rest != ["label"]:
        notes.append(f"All {len(rest)} attributes, and no class.")
        return {**chosen, "label": None, "attributes": "all"}
    rows = len(next(iter(best.columns.values())))
    binary = [c for c in rest if known[c] and None not in map(cells.yes_no, known[c])]
    tagged = [c for c in rest if c not in binary and _has_few_tags(c, known[c], rows)]
    repeated = [c for c in rest if c not in binary + tagged and 1 < len(known[c]) <= rows / 2]
    worded = [c for c in repeated if not re.search(r"(^|[\W_])id$", c.lower())]
    label = _named([c for c in rest if c not in tagged], _CLASS)
    if label is None and len(rest) == 1 and not tagged:
        label = rest[0]
    elif label is None and len(binary) <= len(worded):
        label = max(worded, key=lambda column: len(known[column]), default=None)
    few = [column for column in worded if len(known[column]) <= _MOST_VALUES]
    attributes = [c for c in rest if c != label and c in binary + tagged + few]
    notes.append(f"The class from the column '{label}'." if label else "No class column.")
    if attributes:
        notes.append(f"Attributes: {listed(attributes, 12)}.")
    if unused := [column for column in rest if column != label and column not in attributes]:
        notes.append(f"Columns not used: {listed(unused)}.")
    if any(
        values[c] >= {"1", "-1"} and known[c] == {"1"} for c in filter(None, [label, *attributes])
    ):
        notes.append("A column holds only 1 and -1: set data.minus_one to absent or unknown.")
    return {**chosen, "label": label, "attributes": attributes}


def _has_few_tags(column: str, texts: set[str], rows: int) -> bool:
    """Free text has commas too, but its pieces do not repeat."""
    if not tags.looks_like_tags(column, texts):
        return False
    between = tags.separator(texts)
    return len({tag for text in texts for tag in tags.tags_in(text, between)}) <= max(10, rows / 5)


def _named(columns: list[str], usual: tuple[str, ...] | list[str]) -> str | None:
    by_key = {cells.column_key(column): column for column in columns}
    return next((by_key[key] for key in map(cells.column_key, usual) if key in by_key), None)


def _typical_size(listing: Listing) -> tuple[int, int]:
    shapes = []
    for source in listing.sample(16):
        with suppress(BadImage):
            shapes.append(decode(source).shape)
    if not shapes:
        raise UserError(f"None of the images that were tried in {listing.root} can be read.")
    return median_low(shape[0] for shape in shapes), median_low(shape[1] for shape in shapes)
