"""Which of a folder's files hold its labels. Every file that might is used or accounted for."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...core.errors import UserError, listed
from ...core.labels import SPLITS
from ...data.images.decode import IMAGE_SUFFIXES
from ...data.images.walk import Tree
from ...ingest.audit import Audit
from ...ingest.boxes.read import box_tables, recognise
from ...ingest.config import DataParams
from ...ingest.labels.files import excluded, matching, without
from ...ingest.labels.locate import BadRow, Locator, as_path, common_to_paths
from ...ingest.labels.sources import bookkeeping, split_in_name
from ...ingest.tables import cells
from ...ingest.tables.label_lists import SIDE_FILES
from ...ingest.tables.pattern import Pattern
from ...ingest.tables.read import has_table_suffix, read_table
from ...ingest.tables.records import is_labelme, read_labelme
from ...ingest.tables.table import NotText, Table, TextFile
from .roles import CLASS_NAMES, SPLIT_NAMES, Hints, named

_IMAGE_NAMES = ("image", "file_name", "file", "path", "image_path", "image_id", "img", "id")
_IMAGE_FILE = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})\b")
_PROSE = re.compile(r"(?i)readme|licen[cs]e|copying|notice|credits|attribution|citation")
_NAMES_FILE = re.compile(
    r"(?i)(label_?(list|names)|labels|class(es|_?names)|names|attributes|words|synsets?)\.txt$"
    r"|(synset_(words|mapping)|_to_\w+)\.(txt|json)$"
)
_SHEETS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".jsonl", ".ndjson", ".parquet")
# The end of train-00000-of-00002.parquet, part-00000-UUID.parquet, 0000.parquet or train-1.parquet.
_SHARD = re.compile(
    r"(\d{5}-of-\d{5}|(?<![^/_-])0\d\d)[^/]*(?=\.(parquet|csv|jsonl)$)"
    r"|(?<![^/_-])\d{1,4}(?=\.parquet$)"
)
_TRAIN_AND_VAL = re.compile(r"(?i)train(ing)?[\W_]*(and_)?val(id|idation)?")
_MOST_FILES = 40
_SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Candidate:
    name: str  # in the folder; for shards, a pattern
    table: Table
    image: str  # its column
    found: float  # the fraction of its first rows whose image exists
    has_boxes: bool = False


@dataclass
class Survey:
    tree: Tree  # without what is excluded
    locator: Locator
    candidates: list[Candidate] = field(default_factory=list)  # the likeliest first
    unrelated: dict[str, Table] = field(default_factory=dict)  # with no column of images
    lists: dict[str, str] = field(default_factory=dict)  # for data.split.lists
    unread: dict[str, str] = field(default_factory=dict)  # a likely label file: why it was not read
    names: list[str] = field(default_factory=list)  # files that may name the classes


def survey(tree: Tree, hints: Hints) -> Survey:
    tree = without(tree, excluded(tree, DataParams(exclude=list(hints.exclude)), Audit()))
    found = Survey(tree, locator := Locator(tree, None))
    found.names = [name for name in tree.others if _NAMES_FILE.search(name)]
    found.lists = _split_lists(tree, locator, hints)
    in_paths = "label" in Pattern(hints.pattern or "{}").columns
    files = _files(tree) if hints.labels is None and not in_paths else {}
    for written in hints.labels or ():
        names = _matching(tree, written)
        files[names[0] if len(names) == 1 else written] = names[0]
    for glob, name in files.items():
        try:
            table, has_boxes = _table(tree, glob, name, hints)
            if has_boxes:
                found.candidates.append(Candidate(glob, table, "image", 1, has_boxes))
            elif candidate := _candidate(tree, glob, name, table, locator, hints):
                found.candidates.append(candidate)
            else:
                found.unrelated[glob] = table
        except UserError as error:
            if hints.labels:
                raise
            is_likely = name.lower().endswith(_SHEETS) or _mentions_images(tree.root / name)
            if is_likely and name not in found.lists.values():
                found.unread[name] = str(with_init_hint(error))
    if hints.labels is not None:
        return found
    has_celeba = any(one.table.format == "celeba" for one in found.candidates)
    found.candidates.sort(
        key=lambda c: (
            c.table.format == "paths" or (c.table.format == "paddleclas" and has_celeba),
            c.has_boxes and "score" in c.table.columns,  # a detector's output
            not c.has_boxes,
            -round(c.found, 1),
            split_in_name(c.name) not in ("train", None),
            0 if c.has_boxes else -len(c.table.columns),
        )
    )
    return found


def with_init_hint(error: UserError) -> UserError:
    """There is no params.yaml yet, in which to name an encoding or a box format."""
    if error.key == "data.box.format":
        return error.replace(key="--box-format")
    hint = "Save it as UTF-8, or name its encoding with --encoding, such as gbk or cp1252."
    return error.replace(hint=hint) if isinstance(error, NotText) else error


def table_files(tree: Tree) -> list[str]:
    """The files that might hold labels, outermost first."""
    names = sorted(tree.others, key=lambda name: name.count("/"))
    if any(posixpath.basename(name) == "images.txt" for name in names):
        names = [name for name in names if posixpath.basename(name) not in SIDE_FILES]
    return [name for name in names if has_table_suffix(name) and not _PROSE.search(Path(name).stem)]


def _files(tree: Tree) -> dict[str, str]:
    """The files to try, by their glob: of a set, such as shards, only the first."""
    sets = {glob: _matching(tree, glob) for _, glob in recognise(tree)}
    boxes, files = set(chain(*sets.values())), {glob: names[0] for glob, names in sets.items()}
    names = [n for n in table_files(tree) if n not in boxes and "submission" not in n.lower()]
    stems = {Path(name).stem for name in tree.images} if len(names) > 3 else set()
    beside = [name for name in names if Path(name).stem.partition(".")[0] in stems]
    if beside and is_labelme(tree.root / beside[0]):
        files["*.json"] = beside[0]
    for name in sorted(set(names) - set(beside), key=lambda name: (name.count("/"), name)):
        files.setdefault(_SHARD.sub("[0-9]*", name), name)
    return dict(islice(files.items(), _MOST_FILES))


def _split_lists(tree: Tree, locator: Locator, hints: Hints) -> dict[str, str]:
    """Files of image names alone. The shortest name wins, as train.txt over trainval.txt."""
    lists: dict[str, str] = {}
    texts = sorted((name for name in tree.others if name.endswith((".txt", ".csv"))), key=len)
    splits = ((n, split_in_name(_TRAIN_AND_VAL.sub("train", posixpath.basename(n)))) for n in texts)
    for name, split in islice((pair for pair in splits if pair[1]), _MOST_FILES):
        if split and split not in lists:
            with suppress(UserError):
                lines = islice(TextFile(tree.root / name, hints.encoding).numbered(), 200)
                paths: list[str | None] = [line for _, line in lines]
                if _fraction_found(paths, posixpath.dirname(name), locator) >= 0.5:
                    lists[split] = name
    return lists if set(lists) - {"train"} else {}


def _mentions_images(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_IMAGE_FILE.search(file.read(1 << 16).replace(b"\0", b"").decode("latin-1")))
    return False


def _matching(tree: Tree, glob: str) -> list[str]:
    return matching(tree, DataParams(follow_links=True), glob, "--labels")


def _table(tree: Tree, glob: str, name: str, hints: Hints) -> tuple[Table, bool]:
    """The rows of these files, or of shards the first, and whether they are boxes."""
    names = _matching(tree, glob)
    if tables := box_tables(tree, names, DataParams(encoding=hints.encoding)):
        rows = [row for one in tables for row in one.rows() if row.box and not row.box.skip]
        return replace(tables[0], rows=lambda: iter(rows)), True
    if is_labelme(tree.root / name):
        return read_labelme(tree.root, names, hints.encoding), False
    expect = (*hints.columns, *_IMAGE_NAMES, *CLASS_NAMES, *SPLIT_NAMES)
    return read_table(tree.root / name, expect, encoding=hints.encoding), False


def _candidate(
    tree: Tree, glob: str, name: str, table: Table, locator: Locator, hints: Hints
) -> Candidate | None:
    """None for a table that names no image, or nothing else."""
    if table.format == "market1501":
        return None
    rows = [row.cells for row in islice(table.rows(), _SAMPLE_ROWS) if not row.fault]
    rows, beside, tools = rows[:: 1 + len(rows) // 500], posixpath.dirname(name), bookkeeping(table)
    positions = [n for n, column in enumerate(table.columns[:50]) if column not in tools]
    if hints.image and (hints.labels or table.find(hints.image) is not None):
        positions = [table.column(hints.image, "--image")]
    samples = {table.columns[n]: [_written(row[n]) for row in rows] for n in positions}
    fractions = {
        column: _fraction_found(paths, beside, locator) for column, paths in samples.items()
    }
    image = max(fractions, key=lambda c: (fractions[c], bool(named([c], _IMAGE_NAMES))), default="")
    if not fractions.get(image):
        for column, paths in samples.items():
            if paths and paths[0] and (_IMAGE_FILE.search(paths[0]) or _is_image(column, hints)):
                such = f", such as {tree.images[0]}" if tree.images else ""
                raise UserError(
                    f"{name}: no image in its column '{column}' is there, such as "
                    f"{paths[0][:200]}. {common_to_paths(list(filter(None, paths)))}"
                    f"The folder has {len(tree.images):,} images{such}."
                )
        if _mentions_images(table.path):  # so it was not understood
            raise UserError(f"{name}: no column of {listed(table.columns, 8)} names an image here.")
        return None
    folders = {row[1] for row in rows} if table.format == "paths" else None
    if len(table.columns) < 2 or (folders and not (len(folders) > 1 and split_in_name(name))):
        return None
    return Candidate(glob, table, image, fractions[image])


def _is_image(column: str, hints: Hints) -> bool:
    return bool(named([column], [hints.image] if hints.image else _IMAGE_NAMES[:-1]))


def _written(cell: object) -> str | None:
    """None for an embedded image."""
    if isinstance(cell, bytes) or (isinstance(cell, dict) and cell.get("bytes")):
        return None
    return cells.text(cell.get("path") if isinstance(cell, dict) else cell)


def _fraction_found(paths: list[str | None], beside: str, locator: Locator) -> float:
    former = locator.former_folder((path, beside) for path in paths if path)
    found = set[object]()
    for number, path in enumerate(paths):
        try:
            path = as_path(path).removeprefix(former) if path and former else path
            found.add(number if path is None else locator.find(path, beside, None))
        except BadRow as problem:
            if problem.finding == "ambiguous_file":
                found.add(path)
    return len(found) / max(1, len(paths))


def label_files(found: Survey, columns: list[str], hints: Hints) -> Any:
    """data.labels: the likeliest one, and others that have its `columns`."""
    best = found.candidates[0]
    keys = set(map(cells.column_key, columns))
    alike = [
        other
        for other in found.candidates
        if hints.labels
        or (
            keys <= set(map(cells.column_key, other.table.columns))
            and other.table.format == best.table.format
        )
    ]
    # A table for each folder is a part of the labels. One on the same images competes with them.
    sides = SPLITS if split_in_name(best.name) == "train" else [split_in_name(best.name)]
    parts: dict[str, str | None] = {}
    taken: dict[str | None, set[str]] = {}
    for other in alike:
        side = split_in_name(other.name)
        own = _images(other, found.locator) if len(alike) > 1 and side in sides else set()
        is_new = side not in taken or 10 * len(own & taken[side]) < len(own)
        if hints.labels or (side in sides and is_new):
            parts[other.name] = side
            taken.setdefault(side, set()).update(own)
    if {"train"} < set(taken) <= set(SPLITS) and len(taken) == len(parts):
        return {side: name for name, side in parts.items()}
    return sorted(parts, key=cells.natural) if len(parts) > 1 else best.name


def _images(candidate: Candidate, locator: Locator) -> set[str]:
    column, images = candidate.table.columns.index(candidate.image), set()
    for row in candidate.table.rows():
        with suppress(BadRow):
            if not row.fault and (written := _written(row.cells[column])):
                images.add(locator.find(written, posixpath.dirname(candidate.name), None))
    return images
