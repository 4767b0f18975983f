"""Which column of a table plays which part. Columns are matched by name, in each table anew."""

import re
from dataclasses import dataclass

from ...core.errors import UserError, nearest
from ...tables import cells
from ...tables.table import Table
from ..config import DataParams

LIST_FORMATS = ("paddleclas", "pa100k", "celeba")  # their columns are not the user's to name
UNLABELLED = re.compile(r"(?i)unlabell?ed|no_label")  # Roboflow names a column or a folder so
_BOOKKEEPING = re.compile(
    r"(annotator|labell?er|reviewer|worker|annotation|assignment|hit|task|datarow)id"
    r"|annotators?|labell?er|reviewer|leadtime|agreement|worktimeinseconds|secondstolabel"
    r"|(created|updated|completed|labell?ed|annotated|reviewed)(at|by)|wascancelled"
)


@dataclass(frozen=True)
class Layout:
    image: int
    label: list[int]  # no class, its column, or one-hot columns
    attributes: dict[str, int]
    split: int | None
    group: int | None
    slices: list[int]
    unlabelled: int | None  # a yes/no column that marks the rows with no labels


def find_layout(table: Table, params: DataParams) -> Layout:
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
    for name, kind in params.kinds.items():
        is_class = kind == "values" and cells.column_key(name) == cells.column_key(
            params.class_name
        )
        if not is_class and cells.column_key(name) not in known:
            raise UserError(f"data.kinds: '{name}' is no attribute. {nearest(name, attributes)}")
    return Layout(image, label, attributes, split, group, slices, unlabelled)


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
