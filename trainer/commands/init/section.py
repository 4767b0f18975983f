"""The `data` keys that read a surveyed folder: its label files, and the role of each column."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...core.errors import UserError, listed
from ...ingest.boxes.columns import box_columns, on_whole_photos, repeats_photos, with_boxes
from ...ingest.config import BoxParams, DataParams
from ...ingest.labels.locate import BadRow
from ...ingest.labels.sources import Join, bookkeeping
from ...ingest.tables import cells
from ...ingest.tables.pattern import Pattern
from ...ingest.tables.table import OWN_READER, Row, Table, path_table
from .roles import Hints, Roles, is_id, named
from .survey import Candidate, Survey


def choose_section(found: Survey, notes: list[str]) -> dict[str, Any]:
    hints = found.hints
    section: dict[str, Any] = {
        "path": str(found.tree.root),
        "pattern": hints.pattern,
        "exclude": list(hints.exclude),
        "encoding": hints.encoding,
        "classes": list(hints.classes or ()) or None,
        "split": {"column": hints.default_split, "group": hints.group or None},
    }
    market = [name for name, table in found.unrelated.items() if table.format == "market1501"]
    if market and not found.candidates:
        section |= _from_market(found, market[0], hints, notes)
    elif found.candidates or hints.pattern:
        section |= _from_tables(found, hints, notes)
    elif hints.labels:
        raise UserError(
            f"--labels: {listed(found.unrelated)} labels no image here. If it labels people or "
            "tracks, name the part of the path that says whose an image is: --pattern {person}_{}."
        )
    elif hints.classes or (hints.attributes and hints.attributes != ("all",)):
        section["values"] = _declared(hints.attributes or ())
        section["label"] = "label" if hints.classes else None
    elif hints.columns:
        raise UserError(
            f"No label file in {found.tree.root} has {listed(map(repr, hints.columns))}, and class "
            "folders have no columns. Name the file with --labels, or give a --pattern."
        )
    return section


def label_globs(section: dict[str, Any]) -> list[str]:
    labels = section.get("labels") or []
    if isinstance(labels, dict):
        return list(labels.values())
    return [labels] if isinstance(labels, str) else labels


def _declared(attributes: Sequence[str]) -> dict[str, list[str]]:
    """Attributes that are yet to be labelled: `hat` or `hat=`, and `colour=red|blue`."""
    parts = (written.partition("=") for written in attributes)
    return {name: values.split("|") if values else [] for name, _, values in parts}


def _from_market(found: Survey, name: str, hints: Hints, notes: list[str]) -> dict[str, Any]:
    """The format implies the pattern, the key and the slice."""
    notes.append(f"Labels by person from {name} (market1501); `camera` is a slice.")
    above = (n.rpartition("bounding_box_")[0] for n in found.tree.images if "bounding_box_" in n)
    return {
        "labels": name,
        "format": "market1501",
        "image_folder": None if hints.pattern else next(above, "").rpartition("/")[0] or None,
        "label": next(iter(hints.label or ()), None),
        "attributes": [] if hints.attributes == ("all",) else list(hints.attributes or ()),
    }


def _from_tables(found: Survey, hints: Hints, notes: list[str]) -> dict[str, Any]:
    paths = path_table(found.tree.root, ("image",), [[name] for name in found.tree.images])
    best = found.candidates[0] if found.candidates else Candidate("", paths, "image", 1)
    box: dict[str, Any] = {"columns": None, "format": hints.box_format}
    corners = None if best.has_boxes else box_columns(best.table)
    if corners and _labels_photos_too(best, corners, hints):
        notes.append(f"{on_whole_photos(corners)} Or give init a --box-format.")
        best = replace(best, table=replace(best.table, incidental=tuple(corners)))
    elif corners:
        box["columns"] = corners
        table = with_boxes(best.table, DataParams(box=BoxParams.model_validate(box)))
        best = replace(best, table=table, has_boxes=True)
    own = [*best.table.columns, *Pattern(hints.pattern or "{}").columns]
    ids = (name for name in own if is_id(name) and name != best.image)
    key = hints.key or next(filter(found.keyed, ids), None)
    keyed = found.keyed(key) if key else {}
    table = _joined(found, best, key, [*keyed.values()]) if hints.pattern or keyed else best.table
    # Without its `=`, a name that the table lacks is taken for a slip.
    new = tuple(n for n in hints.attributes or () if "=" in n and table.find(n) is None)
    read = hints.attributes and tuple(name for name in hints.attributes if name not in new)
    roles = Roles(table, best.image, replace(hints, key=key, attributes=read), best.has_boxes)
    values = _declared(new)
    chosen = {"values": values, "image": best.image, "key": key, "box": box, **roles.params()}
    if found.candidates:
        columns = best.table.columns if roles.every_attribute else roles.label + roles.attributes
        columns = [name for name in columns if name in best.table.columns]
        chosen["labels"] = found.label_files([best.image, *columns])
        names = listed(label_globs(chosen))
        notes.append(f"Labels from {names} ({best.table.format}); images from '{best.image}'.")
    if keyed:
        chosen["labels"] = [*label_globs(chosen), *keyed]
        notes.append(f"Labels by '{key}' from {listed(keyed)}.")
    notes += roles.notes
    if not (roles.label or roles.attributes or roles.every_attribute or hints.classes or values):
        raise UserError(
            f"No column of {best.name or hints.pattern} looks like labels. Name one with --label "
            f"or --attributes, or take class folders with --labels none. {OWN_READER}"
        )
    if hints.classes:
        chosen |= {"label": chosen["label"] or "label", "unlabelled": "." if best.name else None}
    lists = {*found.unread, *(one.name for one in found.candidates)}
    naming = [name for name in found.names if name not in lists]
    if best.table.format == "paddleclas" and len(naming) == 1:
        chosen["names"] = naming[0]
        notes.append(f"Names from {naming[0]}.")
    return chosen


def _labels_photos_too(best: Candidate, corners: list[str], hints: Hints) -> bool:
    """Whether a column of boxes only stands beside the labels of whole photos."""
    table = best.table
    if len(corners) > 1 or hints.box_format != "auto":
        return False
    if repeats_photos(table, DataParams(image=best.image)) and not bookkeeping(table):
        return False  # with a tool's columns, there may be a row an annotator
    rows = table.head()
    columns = (one for one in zip(table.columns, *rows, strict=True) if one[0] not in corners)
    plain = [name for name, *own in columns if list not in map(type, map(cells.parsed, own))]
    asked = (*(hints.label or ()), *(hints.attributes or ()))
    if told := [name for name in asked if name != "all" and "=" not in name]:
        return all(named(plain, [name]) for name in told)
    roles = Roles(table, best.image, Hints(), has_boxes=False)
    return bool(set(plain).intersection(roles.label + roles.attributes))


def _joined(found: Survey, best: Candidate, key: str | None, keyed: list[Table]) -> Table:
    """Its rows with the columns of their paths and their people, as prepare will see them."""
    params = DataParams.model_construct(pattern=found.hints.pattern, key=key)
    join = Join(best.table, keyed, found.tree, params)

    def rows() -> Iterator[Row]:
        for row, file in found.located(best):
            with suppress(BadRow):
                yield replace(row, cells=join.cells(row.cells, file))

    return replace(join.table, rows=rows)
