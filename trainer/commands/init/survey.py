"""Which of a folder's files hold its labels. Every file that might is used or accounted for."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ...core.errors import UserError, listed
from ...data.images.decode import IMAGE_SUFFIXES
from ...data.images.walk import Tree
from ...ingest.config import DataParams
from ...ingest.labels.locate import BadRow, Locator, as_path, common_to_paths
from ...ingest.labels.sources import bookkeeping, matching, split_in_name
from ...ingest.tables import cells
from ...ingest.tables.label_lists import SIDE_FILES
from ...ingest.tables.read import has_table_suffix, read_table
from ...ingest.tables.table import OWN_READER, NotText, Table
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
_MOST_FILES = 40
_SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Candidate:
    name: str  # in the folder; for shards, a pattern
    table: Table
    image: str  # its column
    found: float  # the fraction of its first rows whose image exists


@dataclass
class Survey:
    candidates: list[Candidate] = field(default_factory=list)  # the likeliest first
    unread: dict[str, str] = field(default_factory=dict)  # a likely label file: why it was not read
    names: list[str] = field(default_factory=list)  # files that may name the classes
    notes: list[str] = field(default_factory=list)


class _Unrelated(UserError):
    """A table that names no image, or nothing else."""


def survey(tree: Tree, hints: Hints) -> Survey:
    found, locator = Survey(), Locator(tree, None)
    found.names = [name for name in tree.others if _NAMES_FILE.search(name)]
    if hints.labels is not None:
        for written in hints.labels:
            files = matching(tree, DataParams(follow_links=True), written, "--labels")
            name = files[0] if len(files) == 1 else written
            found.candidates.append(_candidate(tree, name, files[0], locator, hints))
        return found
    unrelated = []
    for pattern, name in _files(tree, found.notes).items():
        try:
            found.candidates.append(_candidate(tree, pattern, name, locator, hints))
        except UserError as error:
            is_sheet = name.lower().endswith(_SHEETS)
            if not isinstance(error, _Unrelated) and (
                is_sheet or _mentions_images(tree.root / name)
            ):
                found.unread[name] = str(with_init_hint(error))
            elif name not in found.names:
                unrelated.append(name)
    if unrelated:
        found.notes.append(f"Not used, since it labels no image here: {listed(unrelated, 3)}.")
    has_celeba = any(one.table.format == "celeba" for one in found.candidates)
    found.candidates.sort(
        key=lambda c: (
            c.table.format == "paths" or (c.table.format == "paddleclas" and has_celeba),
            -round(c.found, 1),
            split_in_name(c.name) not in ("train", None),
            -len(c.table.columns),
        )
    )
    return found


def with_init_hint(error: UserError) -> UserError:
    """There is no params.yaml yet, in which to name an encoding."""
    hint = "Save it as UTF-8, or name its encoding with --encoding, such as gbk or cp1252."
    return error.replace(hint=hint) if isinstance(error, NotText) else error


def _files(tree: Tree, notes: list[str]) -> dict[str, str]:
    """The files to try, by their pattern: of a set of shards, only the first."""
    names = [
        name
        for name in sorted(tree.others, key=lambda name: name.count("/"))
        if has_table_suffix(name) and not _PROSE.search(Path(name).stem)
    ]
    if any(posixpath.basename(name) == "images.txt" for name in names):
        names = [name for name in names if posixpath.basename(name) not in SIDE_FILES]
    stems = {Path(name).stem for name in tree.images} if len(names) > 3 else set()
    beside = [name for name in names if Path(name).stem.partition(".")[0] in stems]
    examples = [name for name in names if "submission" in name.lower()]
    aside = {*beside, *examples}
    files: dict[str, str] = {}
    for name in names:
        if name not in aside:
            files.setdefault(_SHARD.sub("[0-9]*", name), name)
    if beside:
        notes.append(f"Not used, being a file an image: {listed(beside, 2)}. {OWN_READER}")
    if untried := [*examples, *list(files)[_MOST_FILES:]]:
        notes.append(f"Not tried: {listed(untried, 2)}. --labels takes any of them.")
    return dict(islice(files.items(), _MOST_FILES))


def _mentions_images(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(_IMAGE_FILE.search(file.read(1 << 16).replace(b"\0", b"").decode("latin-1")))
    return False


def _candidate(tree: Tree, pattern: str, name: str, locator: Locator, hints: Hints) -> Candidate:
    expect = (*hints.columns, *_IMAGE_NAMES, *CLASS_NAMES, *SPLIT_NAMES)
    table = read_table(tree.root / name, expect, encoding=hints.encoding)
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
        # Where it mentions some all the same, it was not understood.
        kind = UserError if _mentions_images(table.path) else _Unrelated
        raise kind(f"{name}: no column of {listed(table.columns, 8)} names an image here.")
    if _IMAGE_FILE.search(image) or ("/" in image and _fraction_found([image], beside, locator)):
        raise UserError(
            f"{name} has no header. Add a first line that names the columns, such as image,label."
        )
    folders = {row[1] for row in rows} if table.format == "paths" else None
    if len(table.columns) < 2 or (folders and not (len(folders) > 1 and split_in_name(name))):
        raise _Unrelated(f"{name} lists images, and no labels.")
    return Candidate(pattern, table, image, fractions[image])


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


def label_files(found: Survey, columns: list[str], hints: Hints) -> tuple[Any, list[Candidate]]:
    """data.labels and its files: the likeliest one, and others that have its `columns`."""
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
    by_split: dict[str, Candidate] = {}
    if hints.labels or split_in_name(best.name) == "train":
        for other in alike:
            by_split.setdefault(split_in_name(other.name) or "", other)
    by_split.pop("", None)
    if hints.labels and len(alike) > 1 and (len(by_split) < len(alike) or "train" not in by_split):
        raise UserError("--labels: several files must have train, val and test in their names.")
    if len(by_split) > 1:
        return {split: one.name for split, one in by_split.items()}, list(by_split.values())
    last = f"/{posixpath.basename(best.name)}"
    namesakes = [other for other in found.candidates if other.name.endswith(last)]
    if len(namesakes) > 1 and best in namesakes and all(other in alike for other in namesakes):
        return f"*{last}", namesakes  # a table in each folder
    return best.name, [best]
