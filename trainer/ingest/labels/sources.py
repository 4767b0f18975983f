"""The label files that the params name, and which of their columns plays which role."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ...core.errors import UserError, listed, nearest
from ...data.images.walk import Tree, refuse_links
from ..config import DataParams
from ..tables import cells
from ..tables.names import read_names
from ..tables.read import has_table_suffix, read_table
from ..tables.records import read_with_plugin
from ..tables.table import Table, TextFile

_BETWEEN_WORDS = r"[\W\d_]+|(?<=[a-z])(?=[A-Z])"
LIST_FORMATS = ("paddleclas", "pa100k", "celeba")  # their columns are not the user's to name
UNLABELLED = re.compile(r"(?i)unlabell?ed|no_label")  # Roboflow names a column or a folder so
_BOOKKEEPING = re.compile(
    r"(annotator|labell?er|reviewer|worker|annotation|assignment|hit|task|datarow)id"
    r"|annotators?|labell?er|reviewer|leadtime|agreement|worktimeinseconds|secondstolabel"
    r"|(created|updated|completed|labell?ed|annotated|reviewed)(at|by)|wascancelled"
)


@dataclass(frozen=True)
class Source:
    """One label table, and the position of the columns with each role."""

    table: Table
    name: str  # in data.path
    file_split: str | None  # of all its rows
    image: int
    label: list[int]  # no class, its column, or one-hot columns
    attributes: dict[str, int]
    split: int | None
    group: int | None
    slices: list[int]
    unlabelled: int | None  # a yes/no column that marks the rows with no labels
    checksums: dict[int, int] = field(default_factory=dict)  # of the embedded images taken, by row


def open_sources(tree: Tree, params: DataParams) -> list[Source]:
    """Each has the same attributes, in the same order."""
    if params.reader:
        table = read_with_plugin(params.reader, tree.root)
        return [_source(table, params.reader.type, None, params)]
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
    sources = []
    for name, file_split in files:
        table = read_table(tree.root / name, expect, params.format, params.encoding, columns)
        sources.append(_source(table, name, file_split, params))
    return [_aligned(source, sources[0]) for source in sources]


def _aligned(source: Source, first: Source) -> Source:
    order = list(map(cells.column_key, first.attributes))
    own = {cells.column_key(name): (name, p) for name, p in source.attributes.items()}
    unpaired = set(order) ^ set(own)
    odd = [n for n in (*first.attributes, *source.attributes) if cells.column_key(n) in unpaired]
    if bool(source.label) != bool(first.label):
        odd.append("the class")
    if (source.split is None) != (first.split is None) and not source.file_split:
        odd.append("the split")
    if odd:
        raise UserError(
            f"{first.table.path} and {source.table.path} differ in their columns: only one has "
            f"{listed(odd)}. Give both the same, or list data.attributes."
        )
    return replace(source, attributes=dict(own[key] for key in order))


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


def _source(table: Table, path: str, file_split: str | None, params: DataParams) -> Source:
    is_list = table.format in LIST_FORMATS
    image = 0 if is_list else _image_column(table, params.image)
    label: list[int] = []
    unlabelled = unlabelled_column(table)
    split = group = None
    if is_list and table.columns == ("image", "label") and table.format == "paddleclas":
        label = [1]
    elif not (is_list and params.label == "label"):
        label = [table.column(name, "data.label") for name in params.label_columns]
        label = [p for p in label if p != unlabelled or len(label) < 3]
    if params.split.column == "split":
        split = table.find("split")
    elif params.split.column:
        split = table.column(params.split.column, "data.split.column")
    if params.split.group and not params.split.group_pattern:
        group = table.column(params.split.group, "data.split.group")
    slices = [table.column(name, "data.slices") for name in params.slices]
    if params.attributes == "all" or (is_list and not label and not params.attributes):
        taken = {image, *label, split, group, table.find("split"), *slices}
        kept = set(table.columns) - bookkeeping(table)
        names = [n for p, n in enumerate(table.columns) if p not in taken and n in kept]
    else:
        names = params.attributes
    attributes = {name: table.column(name, "data.attributes") for name in names}
    attributes = {name: p for name, p in attributes.items() if p != unlabelled}
    if not label and not attributes:
        raise UserError("data.label is null and there are no data.attributes: nothing to learn.")
    positions = [image, *attributes.values(), *label]
    if len(set(positions)) < len(positions):
        twice = next(table.columns[p] for p in positions if positions.count(p) > 1)
        raise UserError(f"data.image, data.label and data.attributes name '{twice}' twice.")
    known = set(map(cells.column_key, attributes))
    class_key = cells.column_key(params.class_name)
    for name, kind in params.kinds.items():
        key = cells.column_key(name)
        if key not in known and (key, kind) != (class_key, "values"):
            raise UserError(f"data.kinds: '{name}' is no attribute. {nearest(name, attributes)}")
    return Source(
        table, path, file_split, image, label, attributes, split, group, slices, unlabelled
    )


def unlabelled_column(table: Table) -> int | None:
    return next((p for p, name in enumerate(table.columns) if UNLABELLED.fullmatch(name)), None)


def is_row_number(column: str) -> bool:
    """A column with no name, or the index that pandas writes."""
    return not column or column.startswith(("Unnamed: ", "__index_level_"))


def bookkeeping(table: Table) -> set[str]:
    """The columns that a tool adds for itself, which are never labels."""
    tools = {name for name in table.columns if _BOOKKEEPING.fullmatch(cells.column_key(name))}
    ids = {name for name in table.columns if tools and name == "id"}  # Label Studio's task
    return tools | ids | set(filter(is_row_number, table.columns))


def _image_column(table: Table, name: str) -> int:
    if table.find(name) is None:
        if name == "image" and table.find("file_name") is not None:  # Hugging Face's name for it
            name = "file_name"
        elif any(re.search(r"(?i)\.(jpe?g|png)\b", cell) for cell in table.columns):
            raise UserError(
                f"{table.path} has no header. Add a first line that names the columns, such as "
                f"'{name},label'. A list of lines like 'a.jpg 3' or 'a.jpg 0,1,1' needs none."
            )
    return table.column(name, "data.image")
