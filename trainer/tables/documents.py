"""Label files that are one document: JSON, with Label Studio's tasks, and CVAT's XML."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..core.errors import UserError
from .mappings import from_mappings, read_json_lines, without_repeats
from .table import OWN_READER, Table
from .textfile import TextFile

_MOST_BYTES = 1 << 29  # a document is parsed whole, into several times its size


def read_json(file: TextFile) -> Table:
    """A list of objects, or one object of `image: label`."""
    _check_size(file.path)
    try:
        content = json.loads(file.read(_MOST_BYTES), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return read_json_lines(file)
        raise UserError(f"{file.path} is not valid JSON: {error}.") from None
    if isinstance(content, dict) and not any(map(_holds_objects, content.values())):
        content = [
            {"image": image, **(cell if isinstance(cell, dict) else {"label": cell})}
            for image, cell in content.items()
        ]
    if not (isinstance(content, list) and _holds_objects(content)):
        raise UserError(f"{file.path} is not a list with an object for each image. {OWN_READER}")
    try:
        rows = [row for item in content for row in _task_rows(item)]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{file.path} is not as Label Studio exports it. {OWN_READER}") from None
    return from_mappings(file.path, "json", lambda: enumerate(rows, 1), "item")


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _task_rows(item: Any) -> list[Any]:
    """A Label Studio task gives a row an annotation, as its CSV does. Other objects are a row."""
    if not isinstance(item, dict):
        return ["not a JSON object"]
    if not (isinstance(item.get("data"), dict) and "annotations" in item):
        return [item]
    rows = []
    for annotation in item["annotations"]:
        if not annotation.get("was_cancelled"):
            answers: dict[str, list[Any]] = {}
            for result in annotation["result"]:
                answers.setdefault(result["from_name"], []).append(result["value"])
            annotator = str(annotation.get("completed_by"))
            rows.append({**item["data"], "annotator": annotator, **answers})
    return rows or [item["data"]]


def read_cvat(path: Path) -> Table:
    """The tags of "CVAT for images". A tag's attributes become columns."""
    _check_size(path)
    try:
        images = list(ElementTree.parse(path).getroot().iterfind("image"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from None
    if not any(image.find("tag") is not None for image in images):
        raise UserError(f"{path} has no image with a tag, as CVAT exports them. {OWN_READER}")
    by_subset = len({image.get("subset") for image in images}) > 1
    several = any(len(image.findall("tag")) > 1 for image in images)
    rows: list[dict[object, object]] = []
    for image in images:
        tags = [tag.get("label") for tag in image.iterfind("tag")]
        label = tags if several else next(iter(tags), None)
        row: dict[object, object] = {"image": image.get("name"), "label": label}
        row |= {str(one.get("name")): one.text for one in image.iterfind("tag/attribute")}
        rows.append({**row, "split": image.get("subset")} if by_subset else row)
    return from_mappings(path, "cvat", lambda: enumerate(rows, 1), "image")


def _check_size(path: Path) -> None:
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} has over {_MOST_BYTES:,} bytes, the limit. Export it as CSV.")
