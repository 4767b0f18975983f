"""A file in curation/, which may have been through a spreadsheet, and the images that it names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...core.errors import UserError
from ...core.files import files_under, write_csv
from ...core.plugins import stage_dependencies
from ...images.walk import Tree
from ...tables import cells
from ...tables.read import has_table_suffix, read_table
from ..labels.locate import BadRow, Locator

FOLDER = Path("curation")
CORRECTIONS, PINS = "corrections.csv", "split.csv"


@dataclass(frozen=True)
class Line:
    place: str
    cells: dict[str, str]  # by column, with any that the user added


def read_sheet(path: Path, columns: Sequence[str]) -> list[Line]:
    """Its lines. An absent or empty file has none."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    table = read_table(path, columns)
    names = [name or f"column {n}" for n, name in enumerate(table.columns, 1)]
    for name in columns:
        if (position := table.find(name)) is None:
            raise UserError(
                f"{path} has no column '{name}'. Its first line must be {','.join(columns)}."
            )
        names[position] = name
    lines = []
    for row in table.rows():
        place = f"{path.as_posix()} {table.unit} {row.line}"
        if row.fault:
            raise UserError(f"{place} has {row.fault}.")
        lines.append(Line(place, dict(zip(names, map(cells.text, row.cells), strict=True))))
    return lines


def write_sheet(path: Path, columns: Sequence[str], lines: Iterable[Line]) -> None:
    rows = [line.cells for line in lines]
    write_csv(path, list(dict.fromkeys([*columns, *(name for row in rows for name in row)])), rows)


def unread_tables(folder: Path) -> list[str]:
    """Such as corrections.xlsx, which its author may take to be in force."""
    tables = filter(has_table_suffix, files_under(folder))
    return [file.as_posix() for file in tables if file not in (folder / CORRECTIONS, folder / PINS)]


def next_step(project: Path) -> str:
    """What to tell someone who has just changed curation/."""
    if project / FOLDER in stage_dependencies("prepare", project):
        return "Next: run `dvc repro`, and commit curation/."
    return "This project's prepare does not depend on curation/ yet. Run `oarlock upgrade`."


class Images:
    """Finds an image by its name in the pack, or as a label file may name it."""

    def __init__(self, names: Sequence[str]) -> None:
        self.rows = {name: row for row, name in enumerate(names)}

    def find(self, cell: str) -> int:
        """Raises BadRow where no image fits, or several do."""
        try:
            return self.rows[cell if cell in self.rows else self._locator.find(cell, "", None)]
        except BadRow as misfit:  # data.image_folder, which it offers, is no mend here
            raise BadRow(misfit.args[0], misfit.args[1].partition(", or set")[0]) from None

    @cached_property
    def _locator(self) -> Locator:
        return Locator(Tree(FOLDER, list(self.rows)), None)
