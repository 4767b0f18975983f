"""The label files that the params name, and which of their columns plays which role."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from ...core.errors import UserError, listed, nearest
from ...data.images.walk import Tree
from ..boxes.columns import with_boxes
from ..boxes.read import box_tables
from ..config import DataParams, SplitFiles
from ..tables import cells
from ..tables.names import read_names
from ..tables.read import read_table
from ..tables.records import is_labelme, read_labelme, read_with_plugin
from ..tables.table import Row, Table, TextFile, path_table
from .files import matching
from .joins import Join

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

    table: Table  # with the join's columns, for which its rows have no cells yet
    join: Join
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
    tables, keyed = [], []
    for name, split, table in _tables(tree, params):
        if not params.key or (table.find(params.image), table.find("file_name")) != (None, None):
            tables.append((name, split, table))
        else:
            keyed.append(_with_split(table, split))
    if params.key and not keyed:
        raise UserError(
            f"data.key: it joins a table with no column '{params.image}' (data.image), and "
            "data.labels has none such. Set it to null, or add the table of people or tracks."
        )
    if not tables:
        paths = path_table(tree.root, ("image",), [[name] for name in tree.images])
        name = keyed[0].path.relative_to(tree.root).as_posix() if keyed else ""
        tables.append((name, None, paths))
    sources = [as_source(Join(t, keyed, tree, params), n, split, params) for n, split, t in tables]
    return [_aligned(source, sources[0]) for source in sources]


def _tables(tree: Tree, params: DataParams) -> Iterator[tuple[str, str | None, Table]]:
    """Each label file's name, the split of all its rows, and its table."""
    if params.reader:
        table = read_with_plugin(params.reader, tree.root)
        yield params.reader.type, None, with_boxes(table, params)
        return
    files: list[tuple[str, str | None]] = []
    if isinstance(params.labels, SplitFiles):
        for split, pattern in params.labels.model_dump(exclude_none=True).items():
            files += [(n, split) for n in matching(tree, params, pattern, f"data.labels.{split}")]
    elif params.labels:
        globs = [params.labels] if isinstance(params.labels, str) else params.labels
        names = [name for glob in globs for name in matching(tree, params, glob, "data.labels")]
        splits = {name: split_in_name(name) for name in names}
        by_split = all(splits.values()) and len(set(splits.values())) > 1
        files = [(name, split if by_split else None) for name, split in splits.items()]
    if files and (params.format == "labelme" or is_labelme(tree.root / files[0][0])):
        for side in dict.fromkeys(side for _, side in files):
            names = [name for name, own in files if own == side]
            yield "LabelMe", side, read_labelme(tree.root, names, params.encoding)
        return
    named = [] if params.attributes == "all" else params.attributes
    roles = (params.image, *params.label_columns, params.split.column, params.split.group)
    expect = [name for name in (*roles, params.key, *named) if name]
    given = label_names(tree, params)
    columns = list(given.values()) if given else None
    boxed = {t.path: t for t in box_tables(tree, [name for name, _ in files], params) or ()}
    format = "auto" if boxed else params.format  # of a table of tracks beside them
    for name, side in files:
        if (path := tree.root / name) in boxed:
            yield name, side, boxed[path]
        else:
            table = read_table(path, expect, format, params.encoding, columns)
            yield name, side, with_boxes(table, params)


def _with_split(table: Table, split: str | None) -> Table:
    if split is None or table.find("split") is not None:
        return table
    rows = [Row(row.line, [*row.cells, split], row.fault) for row in table.rows()]
    return replace(table, columns=(*table.columns, "split"), rows=lambda: iter(rows))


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


def as_source(join: Join, path: str, file_split: str | None, params: DataParams) -> Source:
    table = join.table
    is_list = table.format in LIST_FORMATS
    image = 0 if is_list or join.of_paths else _image_column(table, params.image)
    label: list[int] = []
    unlabelled = unlabelled_column(table)
    split = group = None
    if (
        is_list
        and table.columns[: join.width] == ("image", "label")
        and table.format == "paddleclas"
    ):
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
    key = table.find(params.key) if params.key else None
    if not params.split.group and key not in label:
        group = key
    slices = [table.column(name, "data.slices") for name in params.slices]
    if params.attributes == "all" or (is_list and not label and not params.attributes):
        taken = {image, *label, split, group, key, table.find("split"), *slices}
        kept = set(table.columns) - bookkeeping(table)
        names = [n for p, n in enumerate(table.columns) if p not in taken and n in kept]
    else:
        names = [name for name in params.attributes if name not in params.one_of]
    for name in (*params.values, *(n for members in params.one_of.values() for n in members)):
        if table.find(name) not in (None, *map(table.find, names)):
            names.append(name)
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
        own = cells.column_key(name)
        if own not in known and (own, kind) != (class_key, "values"):
            raise UserError(f"data.kinds: '{name}' is no attribute. {nearest(name, attributes)}")
    return Source(
        table, join, path, file_split, image, label, attributes, split, group, slices, unlabelled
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
    return tools | ids | set(table.incidental) | set(filter(is_row_number, table.columns))


def _image_column(table: Table, name: str) -> int:
    if table.format == "market1501":
        raise UserError(f"data.format: {table.path} labels people. Set it to market1501.")
    if name == "image" and table.find(name) is None and table.find("file_name") is not None:
        name = "file_name"  # Hugging Face's name for it
    return table.column(name, "data.image")
