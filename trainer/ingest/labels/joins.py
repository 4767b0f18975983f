"""What a row gains from elsewhere: its path's columns, its person's labels, its listed split."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ...core.errors import UserError
from ...data.images.walk import Tree
from ..audit import Audit
from ..config import DataParams
from ..tables import cells
from ..tables.pattern import Pattern
from ..tables.table import Table, TextFile
from .files import image_folder, matching
from .locate import BadRow, Locator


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


def listed_splits(
    tree: Tree, params: DataParams, locator: Locator, audit: Audit
) -> dict[str, set[str]]:
    """image: the splits whose lists name it, by data.split.lists."""
    splits: dict[str, set[str]] = {}
    lists = params.split.lists.model_dump(exclude_none=True) if params.split.lists else {}
    for split, written in lists.items():
        for name in matching(tree, params, written, key := f"data.split.lists.{split}"):
            lines, missing = dict(TextFile(tree.root / name, params.encoding).numbered()), {}
            beside = posixpath.dirname(name)
            former = locator.former_folder((line, beside) for line in lines.values())
            for number, line in lines.items():
                try:
                    file = _listed_file(line, former, beside, split, locator)
                    splits.setdefault(file, set()).add(split)
                except BadRow as problem:
                    missing[number] = problem
            if len(missing) == len(lines):
                start = next(iter(lines.values()), "")[:200]
                raise UserError(f"{key}: {name} names no image here. It starts with '{start}'.")
            for number, why in missing.items():
                if number > 1 or re.search(r"\d|\.", lines[number]):  # else it is a header
                    audit.add(why.finding, why.detail, lines[number], f"{name} line {number}")
    return splits


def _listed_file(line: str, former: str, beside: str, split: str, locator: Locator) -> str:
    """A name may have more after it, such as its class."""
    try:
        return locator.find(line, beside, split, former)
    except BadRow:
        if (first := re.split(r"[,;\t]|\s+(?=\S+$)", line)[0].strip('"')) == line:
            raise
        return locator.find(first, beside, split)
