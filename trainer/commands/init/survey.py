"""Which of a folder's files hold its labels. Every file that might is used or accounted for."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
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
from ...ingest.tables.table import NotText, Row, Table, TextFile
from .paths import key_patterns
from .roles import CLASS_NAMES, SPLIT_NAMES, Hints, is_group, is_id, named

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


class Survey:
    def __init__(self, tree: Tree, hints: Hints) -> None:
        left_out = excluded(tree, DataParams(exclude=list(hints.exclude)), Audit())
        self.whole_tree, self.tree, self.hints = tree, without(tree, left_out), hints
        self.locator = Locator(self.tree, None)
        self.candidates: list[Candidate] = []  # the likeliest first
        self.unrelated: dict[str, Table] = {}  # with no column of images
        self.unread: dict[str, str] = {}  # a likely label file: why it was not read
        self.names = list(filter(_NAMES_FILE.search, self.tree.others))  # may name the classes
        self.lists = self._split_lists()  # for data.split.lists
        for written in dict.fromkeys(hints.labels or ()):
            names = _matching(self.tree, written)
            self._read(names[0] if len(names) == 1 else written, names[0])
        if hints.labels is None and "label" not in Pattern(hints.pattern or "{}").columns:
            self._search()
        self._set_keyed_apart()

    def _search(self) -> None:
        for glob, name in _files(self.tree).items():
            try:
                self._read(glob, name)
            except UserError as error:
                path = self.tree.root / name
                is_likely = name.lower().endswith(_SHEETS) or _mentions_images(path)
                if is_likely and name not in self.lists.values():
                    self.unread[name] = str(with_init_hint(error))
        has_celeba = any(one.table.format == "celeba" for one in self.candidates)
        self.candidates.sort(
            key=lambda c: (
                c.table.format == "paths" or (c.table.format == "paddleclas" and has_celeba),
                c.has_boxes and "score" in c.table.columns,  # a detector's output
                not c.has_boxes,
                -round(c.found, 1),
                split_in_name(c.name) not in ("train", None),
                0 if c.has_boxes else -len(c.table.columns),
            )
        )

    def _set_keyed_apart(self) -> None:
        """A table of people or tracks seems to name images where those are numbered too."""
        told = [self.hints.key or "", *filter(is_id, Pattern(self.hints.pattern or "{}").columns)]
        for one in [one for one in self.candidates if not one.has_boxes and not self.hints.image]:
            others = (other for other in self.candidates if other is not one)
            given = (c for o in others for c in o.table.columns if c != o.image and is_group(c))
            key = named(filter(None, one.table.columns), [*told, *given])
            is_weak = one.found <= 0.5 and not named([one.image], _IMAGE_NAMES)
            if key and (key == one.image or is_weak):
                self.candidates.remove(one)
                self.unrelated[one.name] = one.table

    def _split_lists(self) -> dict[str, str]:
        """Files of image names alone. The shortest name wins, as train.txt over trainval.txt."""
        lists: dict[str, str] = {}
        texts = sorted((n for n in self.tree.others if n.endswith((".txt", ".csv"))), key=len)
        sides = (split_in_name(_TRAIN_AND_VAL.sub("train", posixpath.basename(n))) for n in texts)
        pairs = ((name, side) for name, side in zip(texts, sides, strict=True) if side)
        for name, split in islice(pairs, _MOST_FILES):
            with suppress(UserError):
                lines = islice(TextFile(self.tree.root / name, self.hints.encoding).numbered(), 200)
                if split not in lists and self._found([line for _, line in lines], name) >= 0.5:
                    lists[split] = name
        return lists if set(lists) - {"train"} else {}

    def _read(self, glob: str, first: str) -> None:
        """Take in a set of files. Of shards, the `first` stands for all."""
        names, encoding = _matching(self.tree, glob), self.hints.encoding
        label, box = (self.hints.label or ["label"])[0], {"format": self.hints.box_format}
        asked = DataParams.model_validate({"encoding": encoding, "label": label, "box": box})
        if tables := box_tables(self.tree, names, asked):
            rows = [row for one in tables for row in one.rows() if row.box and not row.box.skip]
            table = replace(tables[0], rows=lambda: iter(rows))
            self.candidates.append(Candidate(glob, table, "image", 1, has_boxes=True))
            return
        if is_labelme(path := self.tree.root / first):
            table = read_labelme(self.tree.root, names, encoding)
        else:
            expect = (*self.hints.columns, *_IMAGE_NAMES, *CLASS_NAMES, *SPLIT_NAMES)
            table = read_table(path, expect, encoding=encoding)
        if table.format != "market1501" and (candidate := self._candidate(glob, first, table)):
            self.candidates.append(candidate)
        else:
            self.unrelated[glob] = table

    def _candidate(self, glob: str, name: str, table: Table) -> Candidate | None:
        """None for a table that names no image, or nothing else."""
        rows = table.head(_SAMPLE_ROWS)
        rows, tools, told = rows[:: 1 + len(rows) // 500], bookkeeping(table), self.hints.image
        positions = [n for n, column in enumerate(table.columns[:50]) if column not in tools]
        if told and (self.hints.labels or table.find(told) is not None):
            positions = [table.column(told, "--image")]
        samples = {table.columns[n]: [_written(row[n]) for row in rows] for n in positions}
        found = {column: self._found(paths, name) for column, paths in samples.items()}
        image = max(found, key=lambda c: (found[c], bool(named([c], _IMAGE_NAMES))), default="")
        if found.get(image):
            folders = {row[1] for row in rows} if table.format == "paths" else None
            is_list = folders and not (len(folders) > 1 and split_in_name(name))
            has_labels = len(table.columns) > 1 and not is_list
            return Candidate(glob, table, image, found[image]) if has_labels else None
        usual, images = [told] if told else _IMAGE_NAMES[:-1], self.tree.images
        for column, paths in samples.items():
            if paths and paths[0] and (_IMAGE_FILE.search(paths[0]) or named([column], usual)):
                such = f", such as {images[0]}" if images else ""
                raise UserError(
                    f"{name}: no image in its column '{column}' is there, such as "
                    f"{paths[0][:200]}. {common_to_paths(list(filter(None, paths)))}"
                    f"The folder has {len(images):,} images{such}."
                )
        if _mentions_images(table.path):  # so it was not understood
            raise UserError(f"{name}: no column of {listed(table.columns, 8)} names an image here.")
        return None

    def _found(self, paths: list[str | None], table: str) -> float:
        """The fraction of a table's paths that name an image, each another one."""
        beside, found = posixpath.dirname(table), set[object]()
        former = self.locator.former_folder((path, beside) for path in paths if path)
        for number, path in enumerate(paths):
            try:
                path = as_path(path).removeprefix(former) if path and former else path
                found.add(number if path is None else self.locator.find(path, beside, None))
            except BadRow as problem:
                if problem.finding == "ambiguous_file":
                    found.add(path)
        return len(found) / max(1, len(paths))

    def located(self, candidate: Candidate) -> Iterator[tuple[Row, str]]:
        """The rows whose image is a file here, each with that file."""
        column = candidate.table.columns.index(candidate.image)
        for row in candidate.table.rows():
            with suppress(BadRow):
                if not row.fault and (written := _written(row.cells[column])):
                    yield row, self.locator.find(written, posixpath.dirname(candidate.name), None)

    def label_files(self, columns: list[str]) -> Any:
        """data.labels: the likeliest one, and others that have its `columns`."""
        best, told = self.candidates[0], self.hints.labels
        keys, alike = set(map(cells.column_key, columns)), self.candidates
        if not told:
            alike = [one for one in alike if one.table.format == best.table.format]
            alike = [one for one in alike if keys <= set(map(cells.column_key, one.table.columns))]
        # A table for each folder is a part of the labels. One on the same images competes.
        sides = SPLITS if split_in_name(best.name) == "train" else [split_in_name(best.name)]
        parts: dict[str, str | None] = {}
        taken: dict[str | None, set[str]] = {}
        for other in alike:
            if (side := split_in_name(other.name)) in sides or told:
                own = {file for _, file in self.located(other)} if len(alike) > 1 else set()
                if told or side not in taken or 10 * len(own & taken[side]) < len(own):
                    parts[other.name] = side
                    taken.setdefault(side, set()).update(own)
        if {"train"} < set(taken) <= set(SPLITS) and len(taken) == len(parts):
            return {side: name for name, side in parts.items()}
        return sorted(parts, key=cells.natural) if len(parts) > 1 else best.name

    def keyed(self, key: str) -> dict[str, Table]:
        """The tables of people or tracks that have this column."""
        return {name: one for name, one in self.unrelated.items() if one.find(key) is not None}

    @cached_property
    def key_patterns(self) -> dict[str, int]:
        """Those that would join a table of people or tracks, and how many images each labels."""
        tables = [one.table for one in self.candidates if is_id(one.image)]
        tables += [table for table in self.unrelated.values() if table.format != "market1501"]
        found: dict[str, int] = {}
        for table in () if self.hints.pattern or self.hints.image else tables:
            with suppress(UserError):  # an unrelated table may be damaged
                if (key := next(filter(is_id, table.columns), None)) and _labels_ids(table, key):
                    own = table.columns.index(key)
                    ids = (cells.code(row.cells[own]) for row in table.rows() if not row.fault)
                    found |= key_patterns(self.tree.images, key, ids)
        return found


def _labels_ids(table: Table, key: str) -> bool:
    """It has a row for each id, and labels that repeat, as the names of classes would not."""
    rows = table.head(_SAMPLE_ROWS // 10)
    columns = islice(zip(table.columns, *rows, strict=True), 50)
    counts = {name: len(set(map(cells.code, own))) for name, *own in columns}
    are_labels = any(1 < count <= len(rows) / 2 for count in counts.values())
    return are_labels and counts.get(key, 0) > 0.9 * len(rows)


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


def _mentions_images(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_IMAGE_FILE.search(file.read(1 << 16).replace(b"\0", b"").decode("latin-1")))
    return False


def _matching(tree: Tree, glob: str) -> list[str]:
    return matching(tree, DataParams(follow_links=True), glob, "--labels")


def _written(cell: object) -> str | None:
    """None for an embedded image."""
    if isinstance(cell, bytes) or (isinstance(cell, dict) and cell.get("bytes")):
        return None
    return cells.text(cell.get("path") if isinstance(cell, dict) else cell)
