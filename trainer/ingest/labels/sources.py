"""The label files that the params name, opened as tables."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ...core.errors import UserError, nearest
from ...images.walk import Tree, refuse_links
from ...tables import cells
from ...tables.mappings import read_with_plugin
from ...tables.names import read_names
from ...tables.read import has_table_suffix, read_table
from ...tables.table import Table
from ...tables.textfile import TextFile
from ..config import DataParams

_BETWEEN_WORDS = r"[\W\d_]+|(?<=[a-z])(?=[A-Z])"


@dataclass(frozen=True)
class Source:
    table: Table
    name: str  # in data.path
    split: str | None = None  # of all its rows


def open_sources(tree: Tree, params: DataParams) -> list[Source]:
    if params.reader:
        return [Source(read_with_plugin(params.reader, tree.root), params.reader.type)]
    files: list[tuple[str, str | None]] = []
    if isinstance(params.labels, str):
        names = matching(tree, params, params.labels, "data.labels")
        splits = [split_in_name(name) for name in names]
        by_split = all(splits) and len(set(splits)) > 1
        files = [(n, split if by_split else None) for n, split in zip(names, splits, strict=True)]
    elif params.labels:
        for split, pattern in params.labels.model_dump(exclude_none=True).items():
            files += [(n, split) for n in matching(tree, params, pattern, f"data.labels.{split}")]
    named = [] if params.attributes == "all" else params.attributes
    wanted = (params.image, *params.label_columns, params.split.column, params.split.group, *named)
    expect = [name for name in wanted if name]
    given = label_names(tree, params)
    columns = list(given.values()) if given else None
    return [
        Source(read_table(tree.root / n, expect, params.format, params.encoding, columns), n, split)
        for n, split in files
    ]


def label_names(
    tree: Tree, params: DataParams, classes: Collection[str] = ()
) -> dict[str, str] | None:
    """What the file in data.names says."""
    if params.names is None:
        return None
    name = matching(tree, params, params.names, "data.names")[0]
    return read_names(TextFile(tree.root / name, params.encoding), classes)


def split_in_name(path: str) -> str | None:
    """The split in a name such as data/train-00000-of-00002.parquet or val_list.txt."""
    for part in reversed(path.split("/")):
        splits = {cells.split_name(word) for word in re.split(_BETWEEN_WORDS, part)} - {None}
        if splits:
            return splits.pop() if len(splits) == 1 else None
    return None


def within(root: Path, written: str, key: str) -> str:
    """A param's path, relative to data.path."""
    name = posixpath.normpath(written.replace("\\", "/"))
    for base in (root.absolute(), root.resolve()):
        if Path(name).is_relative_to(base):
            return Path(name).relative_to(base).as_posix()
    if Path(name).anchor or name.split("/")[0] == "..":
        raise UserError(
            f"{key}: {written} is outside data.path, so DVC would not see it change. Move it "
            f"into {root}, or set data.path to a folder above both labels and images."
        )
    return name


def image_folder(tree: Tree, params: DataParams) -> str | None:
    """data.image_folder, relative to data.path. None for all of it."""
    folder = within(tree.root, params.image_folder or ".", "data.image_folder")
    if not (tree.root / folder).is_dir():
        raise UserError(f"data.image_folder: there is no folder {folder} in {tree.root}.")
    return None if folder == "." else folder


def matching(tree: Tree, params: DataParams, pattern: str, key: str) -> list[str]:
    name = within(tree.root, pattern, key)
    is_file = (tree.root / name).is_file()
    found = [name] if is_file else [other for other in tree.others if fnmatchcase(other, name)]
    if not found:
        tables = list(filter(has_table_suffix, tree.others))
        hint = f" {nearest(name, tables[:1000])}" if tables else ""
        if key in ("data.labels", "--labels"):
            hint += f" For class folders, set it to {'none' if key == '--labels' else 'null'}."
        raise UserError(f"{key}: there is no file {name} in {tree.root}.{hint}")
    if not params.follow_links:
        refuse_links(tree, found)
    return sorted(found, key=cells.natural)
