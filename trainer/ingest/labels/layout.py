"""Which column of a table plays which part. Columns are matched by name, in each table anew."""

import re
from dataclasses import dataclass

from ...core.errors import UserError, nearest
from ...tables import cells
from ...tables.table import Table
from ..config import DataParams

LIST_FORMATS = ("paddleclas", "pa100k", "celeba")  # their columns are not the user's to name


@dataclass(frozen=True)
class Layout:
    image: int
    label: int | None
    attributes: dict[str, int]
    split: int | None
    group: int | None
    slices: list[int]


def find_layout(table: Table, params: DataParams) -> Layout:
    is_list = table.format in LIST_FORMATS
    image = 0 if is_list else _image_column(table, params.image)
    label = split = group = None
    if is_list and table.columns == ("image", "label") and table.format == "paddleclas":
        label = 1
    elif params.label and not (is_list and params.label == "label"):
        label = table.column(params.label, "data.label")
    if params.split.column == "split":
        split = table.find("split")
    elif params.split.column:
        split = table.column(params.split.column, "data.split.column")
    if params.split.group:
        group = table.column(params.split.group, "data.split.group")
    slices = [table.column(name, "data.slices") for name in params.slices]
    if params.attributes == "all" or (is_list and label is None and not params.attributes):
        taken = {image, label, split, group, table.find("split"), *slices}
        names = [n for p, n in enumerate(table.columns) if p not in taken and not is_row_number(n)]
    else:
        names = params.attributes
    attributes = {name: table.column(name, "data.attributes") for name in names}
    if label is None and not attributes:
        raise UserError("data.label is null and there are no data.attributes: nothing to learn.")
    positions = [image, *attributes.values(), *([] if label is None else [label])]
    if len(set(positions)) < len(positions):
        twice = next(table.columns[p] for p in positions if positions.count(p) > 1)
        raise UserError(f"data.image, data.label and data.attributes name '{twice}' twice.")
    known = set(map(cells.column_key, attributes))
    for name in params.kinds:
        if cells.column_key(name) not in known:
            raise UserError(f"data.kinds: '{name}' is no attribute. {nearest(name, attributes)}")
    return Layout(image, label, attributes, split, group, slices)


def is_row_number(column: str) -> bool:
    """A column with no name, or the index that pandas writes."""
    return not column or column.startswith(("Unnamed: ", "__index_level_"))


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
