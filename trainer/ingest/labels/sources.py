"""The label files that the params name, the columns that they are joined with, and their roles."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from ...core.errors import UserError, listed, nearest
from ...data.images.walk import Tree
from ..boxes.columns import with_boxes
from ..boxes.read import box_tables
from ..config import DataParams, SplitFiles
from ..tables import cells
from ..tables.names import read_names
from ..tables.pattern import Pattern
from ..tables.read import read_table
from ..tables.records import is_labelme, read_labelme, read_with_plugin
from ..tables.table import Row, Table, TextFile, path_table
from .files import image_folder, matching
from .locate import BadRow

_BETWEEN_WORDS = r"[\W\d_]+|(?<=[a-z])(?=[A-Z])"
LIST_FORMATS = ("paddleclas", "pa100k", "celeba")  # their columns are not the user's to name
UNLABELLED = re.compile(r"(?i)unlabell?ed|no_label")  # Roboflow names a column or a folder so
_BOOKKEEPING = re.compile(
    r"(annotator|labell?er|reviewer|worker|annotation|assignment|hit|task|datarow)id"
    r"|annotators?|labell?er|reviewer|leadtime|agreement|worktimeinseconds|secondstolabel"
    r"|(created|updated|completed|labell?ed|annotated|reviewed)(at|by)|wascancelled"
)


class Join:
    """A table of images, widened by data.pattern and by the `keyed` tables of people or tracks.

    Of two columns with one name, the first counts. Declared labels that none has are blank.
    """

    def __init__(self, table: Table, keyed: list[Table], tree: Tree, params: DataParams) -> None:
        self.width, self.of_paths = len(table.columns), table.format == "folders"
        self._keyed, self._key, self._pattern = keyed, params.key or "", None
        if params.pattern:
            self._pattern = Pattern(params.pattern, image_folder(tree, params))
            table = _widened(table, self._pattern.columns)
        if keyed:
            if (position := table.find(self._key)) is None:
                raise UserError(
                    f"data.key: nothing gives an image its '{self._key}'. Name that part of its "
                    f'path in data.pattern, as in "{{{self._key}}}_{{}}".'
                )
            self._position, self._rows = position, _by_key(tuple(keyed), self._key)
            columns = _widened(table, keyed[0].columns).columns
            named = keyed[0] if self.of_paths else table  # in messages
            notes = (*table.notes, *keyed[0].notes)
            table = replace(named, columns=columns, rows=table.rows, notes=notes)
        declared = [*[params.class_name] * bool(params.classes), *params.values]
        self.table, self._blanks = _widened(table, declared), [""] * len(declared)

    def cells(self, own: Sequence[object], file: str) -> Sequence[object]:
        """A cell for each column of `table`."""
        if self._pattern:
            if (parts := self._pattern.match(file)) is None:
                raise BadRow("bad_label", "its path does not fit data.pattern")
            own = [*own, *parts]
        if not self._keyed:
            return [*own, *self._blanks]
        if (row := self._rows.get(cells.code(own[self._position]))) is None:
            # Market-1501's junk persons have no row, nor has any photo that is yet to be labelled.
            finding = "unused_image" if self.of_paths else "bad_label"
            whose = f"{self._key} '{cells.text(own[self._position])[:60]}'"
            raise BadRow(finding, f"{self._keyed[0].path.name} has no row for the {whose}")
        return [*own, *row, *self._blanks]


def _widened(table: Table, more: Sequence[str]) -> Table:
    taken = set(map(cells.column_key, table.columns))
    more = ["" if cells.column_key(name) in taken else name for name in more]
    return replace(table, columns=(*table.columns, *more))


@lru_cache(maxsize=1)  # boxes may come in a table for each photo
def _by_key(tables: tuple[Table, ...], key: str) -> dict[str, list[object]]:
    """Each row's cells, in the order of the first table's columns."""
    rows: dict[str, list[object]] = {}
    for table in tables:
        position = table.column(key, "data.key")
        order = [table.column(n, "data.labels") if n else position for n in tables[0].columns]
        for row in table.rows():
            if row.fault:
                raise UserError(f"{table.place(row.line)}: {row.fault}.")
            own, name = [row.cells[p] for p in order], cells.code(row.cells[position])
            earlier = rows.setdefault(name, own) if name else own
            if list(map(cells.code, earlier)) != list(map(cells.code, own)):
                why = f"the {key} '{name[:60]}' has an earlier row with other cells."
                raise UserError(why, key=table.place(row.line), hint="Keep one of them.")
    return rows


class Source:
    """One label table, and the position of the columns with each role.

    `name` is its file in data.path, and `file_split` the split of all its rows.
    """

    def __init__(self, join: Join, name: str, file_split: str | None, params: DataParams) -> None:
        self.join, self.name, self.file_split = join, name, file_split
        self.table = table = join.table  # with the join's columns, for which its rows have no cells
        self.checksums: dict[int, int] = {}  # of the embedded images taken, by row
        self.unlabelled = unlabelled_column(table)
        is_list = table.format in LIST_FORMATS
        self.image = 0 if is_list or join.of_paths else _image_column(table, params.image)
        names = [] if is_list and params.label == "label" else params.label_columns
        if table.format == "paddleclas" and table.columns[: join.width] == ("image", "label"):
            names = ["label"]
        label = [table.column(name, "data.label") for name in names]  # several are one-hot
        self.label = [p for p in label if p != self.unlabelled or len(label) < 3]
        split = params.split
        self.split = table.find("split") if split.column else None
        if split.column and split.column != "split":
            self.split = table.column(split.column, "data.split.column")
        key = table.find(params.key) if params.key else None
        self.group = None if split.group or key in self.label else key
        if split.group and not split.group_pattern:
            self.group = table.column(split.group, "data.split.group")
        self.slices = [table.column(name, "data.slices") for name in params.slices]
        names = [name for name in params.attributes if name not in params.one_of]
        if params.attributes == "all" or (is_list and not label and not params.attributes):
            taken = {self.image, *label, self.split, self.group, key, table.find("split")}
            free = set(table.columns) - bookkeeping(table)
            taken.update(self.slices)
            names = [n for p, n in enumerate(table.columns) if p not in taken and n in free]
        for more in chain(params.values, *params.one_of.values()):
            if table.find(more) not in (None, *map(table.find, names)):
                names.append(more)
        found = {name: table.column(name, "data.attributes") for name in names}
        self.attributes = {name: p for name, p in found.items() if p != self.unlabelled}
        self._check(params)

    def _check(self, params: DataParams) -> None:
        if not self.label and not self.attributes:
            raise UserError("data.label is null and data.attributes is empty: nothing to learn.")
        uses = Counter([self.image, *self.attributes.values(), *self.label])
        if twice := listed(self.table.columns[p] for p in uses if uses[p] > 1):
            raise UserError(f"data.image, data.label and data.attributes name '{twice}' twice.")
        known = set(map(cells.column_key, self.attributes))
        for name, kind in params.kinds.items():
            is_class = cells.column_key(name) == cells.column_key(params.class_name)
            if cells.column_key(name) not in known and not (is_class and kind == "values"):
                hint = nearest(name, self.attributes)
                raise UserError(f"data.kinds: '{name}' is no attribute. {hint}")

    def align(self, first: "Source") -> None:
        """Put the attributes in the order of another table's."""
        theirs, own = ({cells.column_key(n): n for n in one.attributes} for one in (first, self))
        odd = [name for key, name in (theirs | own).items() if (key in own) != (key in theirs)]
        if bool(self.label) != bool(first.label):
            odd.append("the class")
        if (self.split is None) != (first.split is None) and not self.file_split:
            odd.append("the split")
        if odd:
            raise UserError(
                f"{first.table.path} and {self.table.path} differ in their columns: only one has "
                f"{listed(odd)}. Give both the same, or list data.attributes."
            )
        self.attributes = {own[key]: self.attributes[own[key]] for key in theirs}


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
        name = keyed[0].path.relative_to(tree.root).as_posix() if keyed else ""
        tables = [(name, None, path_table(tree.root, ("image",), [[n] for n in tree.images]))]
    sources = [Source(Join(t, keyed, tree, params), n, split, params) for n, split, t in tables]
    for source in sources[1:]:
        source.align(sources[0])
    return sources


def _files(tree: Tree, params: DataParams) -> list[tuple[str, str | None]]:
    """The files in data.labels, each with the split of all its rows."""
    if isinstance(params.labels, SplitFiles):
        sides = params.labels.model_dump(exclude_none=True)
        found = {side: matching(tree, params, sides[side], f"data.labels.{side}") for side in sides}
        return [(name, side) for side, names in found.items() for name in names]
    written = [params.labels] if isinstance(params.labels, str) else params.labels or []
    names = (name for glob in written for name in matching(tree, params, glob, "data.labels"))
    splits = {name: split_in_name(name) for name in names}
    by_split = all(splits.values()) and len(set(splits.values())) > 1
    return [(name, split if by_split else None) for name, split in splits.items()]


def _tables(tree: Tree, params: DataParams) -> Iterator[tuple[str, str | None, Table]]:
    """Each label file's name, the split of all its rows, and its table."""
    if reader := params.reader:
        yield reader.type, None, with_boxes(read_with_plugin(reader, tree.root), params)
    if not (files := _files(tree, params)):
        return
    if params.format == "labelme" or is_labelme(tree.root / files[0][0]):
        for side in dict.fromkeys(side for _, side in files):
            names = [name for name, own in files if own == side]
            yield "LabelMe", side, read_labelme(tree.root, names, params.encoding)
        return
    roles = (params.image, params.key, params.split.column, params.split.group)
    expect = [*filter(None, roles), *params.named_columns]
    names = list(label_names(tree, params).values())
    boxed = {t.path: t for t in box_tables(tree, [name for name, _ in files], params) or ()}
    format = "auto" if boxed else params.format  # of a table of tracks beside them
    for name, side in files:
        if not (table := boxed.get(path := tree.root / name)):
            table = with_boxes(read_table(path, expect, format, params.encoding, names), params)
        yield name, side, table


def _with_split(table: Table, split: str | None) -> Table:
    if split is None or table.find("split") is not None:
        return table
    rows = [Row(row.line, [*row.cells, split], row.fault) for row in table.rows()]
    return replace(table, columns=(*table.columns, "split"), rows=lambda: iter(rows))


def label_names(tree: Tree, params: DataParams, classes: Collection[str] = ()) -> dict[str, str]:
    """What the file in data.names says, if there is one."""
    if params.names is None:
        return {}
    name = matching(tree, params, params.names, "data.names")[0]
    return read_names(TextFile(tree.root / name, params.encoding), classes)


def split_in_name(path: str) -> str | None:
    """The split in a name such as data/train-00000-of-00002.parquet or val_list.txt."""
    for part in reversed(path.split("/")):
        splits = {cells.split_name(word) for word in re.split(_BETWEEN_WORDS, part)} - {None}
        if splits:
            return splits.pop() if len(splits) == 1 else None
    return None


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
