"""A label table's one-hot columns, vectors and ticks, as the plain columns that prepare makes."""

from dataclasses import replace

from ..core.errors import UserError
from ..ingest.labels import tags
from ..ingest.labels.from_tables import one_hot_class
from ..ingest.labels.kinds import guessed_kind
from ..ingest.labels.locate import BadRow
from ..ingest.listing import Column
from ..tables import cells
from .sheet import Sheet


def with_plain_columns(sheet: Sheet, label: str | None) -> tuple[Sheet, str | None]:
    """Also the class column's name. Give it every split, since a kind is told from all rows."""
    table, columns = sheet.table, list[tuple[str, list[object]]]()
    one_hot: dict[str, int] = {}
    if label and "," in label and table.find(label) is None:
        one_hot = {name.strip(): table.column(name, "--label") for name in label.split(",")}
        label = "label"
        columns.append((label, _classes(sheet, one_hot)))
    for position, name in enumerate(table.columns):
        if position not in one_hot.values():
            is_class = cells.column_key(name) == cells.column_key(label or "label")
            columns += _plain(name, sheet.texts(position), is_class) or [
                (name, sheet.cells(position))
            ]
    rows = [replace(r, cells=[c[n] for _, c in columns]) for n, r in enumerate(sheet.rows)]
    return Sheet(replace(table, columns=tuple(name for name, _ in columns)), rows), label


def _classes(sheet: Sheet, one_hot: dict[str, int]) -> list[object]:
    classes: list[object] = []
    for row in sheet.rows:
        try:
            classes.append(one_hot_class(row, one_hot, cells.UNKNOWN_WORDS))
        except BadRow as fault:
            raise UserError(f"{sheet.table.place(row.line)}: {fault.args[1]}.") from None
    return classes


def _plain(name: str, texts: list[str], is_class: bool) -> list[tuple[str, list[object]]]:
    """Nothing for a column that is plain already."""
    column = Column(name)
    for text in texts:
        column.append(text)
    if is_class and any(map(tags.is_list, column.texts)):
        single = {text: tags.one_label(text) for text in column.texts}
        if None not in single.values():
            return [(name, [single[text] for text in texts])]
    kind = guessed_kind(column, cells.UNKNOWN_WORDS)
    if kind == "ticks" and not is_class:
        return [(name, [int(bool(t)) if not t or cells.is_tick(t) else t for t in texts])]
    if kind != "vector":
        return []
    vectors = {t: [] if cells.is_unknown(t) else tags.items_in(t) for t in column.texts}
    widths = {len(vector) for vector in vectors.values()} - {0}
    if len(widths) > 1:
        raise UserError(
            f"The vectors under '{name}' have from {min(widths)} to {max(widths)} places."
        )
    return [
        (f"{name}_{place}", [vectors[text][place] if vectors[text] else "" for text in texts])
        for place in range(max(widths))
    ]
