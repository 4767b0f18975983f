"""Records with typed, nested cells: JSON, CVAT's XML, Parquet, and what a user's reader yields."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...core import limits
from ...core.errors import UserError
from ...core.params import ComponentConfig
from ...core.plugins import bind_plugin
from . import cells
from .names import told_apart
from .table import OWN_READER, Row, Table, TextFile

_Items = Iterator[tuple[int, Mapping[object, object] | str]]  # numbered; text is a fault
_MOST_BYTES = 1 << 29  # a document is parsed whole, into several times its size
_column_key = lru_cache(maxsize=limits.COLUMNS)(cells.column_key)
_BATCH_BYTES = 1 << 24


def read_json_lines(file: TextFile) -> Table:
    def items() -> _Items:
        for line, words in file.numbered():
            try:
                item = json.loads(words, object_pairs_hook=_without_repeats)
            except (ValueError, RecursionError) as error:
                yield line, f"not valid JSON ({getattr(error, 'msg', error)})"
            else:
                yield line, item if isinstance(item, dict) else "not a JSON object"

    empty = "is not JSON Lines, which has one whole {...} on each line"
    return records_table(file.path, "jsonl", items, "line", empty)


def _document(file: TextFile) -> Any:
    check_size(file.path)
    return json.loads(file.read(_MOST_BYTES), object_pairs_hook=_without_repeats)


def read_json(file: TextFile) -> Table:
    """A list of objects, or one object of `image: label`, which FiftyOne keeps under `labels`."""
    try:
        content = _document(file)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return read_json_lines(file)
        raise UserError(f"{file.path} is not valid JSON: {error}.") from None
    if isinstance(content, dict) and isinstance(content.get("labels"), dict):
        names = told_apart(
            {str(n): cells.text(c) for n, c in enumerate(content.get("classes") or ())}
        )
        rows = [_fiftyone_row(image, cell, names) for image, cell in content["labels"].items()]
        return records_table(file.path, "fiftyone", lambda: enumerate(rows, 1), "item")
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
    return records_table(file.path, "json", lambda: enumerate(rows, 1), "item")


def _fiftyone_row(image: str, cell: Any, names: dict[str, str]) -> Any:
    """A label is a class's number or name, an object that holds one, or a list of such."""
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict) and "bounding_box" in item for item in items):
        return "it holds boxes; export them from FiftyOne as COCO"
    try:
        found = [item.get("label") if isinstance(item, dict) else item for item in items]
        found = [_fiftyone_class(label, names) for label in found]
    except KeyError as error:
        return f"`classes` has no name for {error}"
    more = cell.get("attributes") or {} if isinstance(cell, dict) else {}
    return {"image": image, "label": found if isinstance(cell, list) else found[0], **more}


def _fiftyone_class(label: object, names: dict[str, str]) -> object:
    is_name = not names or (isinstance(label, str) and label in names.values())
    return label if is_name or cells.is_unknown(label) else names[cells.value(label)]


def is_labelme(path: Path) -> bool:
    with suppress(UserError, ValueError, RecursionError, TypeError):
        return path.suffix.lower() == ".json" and {"flags", "imagePath"} <= set(
            _document(TextFile(path))
        )
    return False


def read_labelme(root: Path, names: list[str], encoding: str = "utf-8") -> Table:
    """A row for each file, whose `label` lists the flags that are set. Each is beside its image."""
    rows: list[Any] = []
    for name in names:
        try:
            content = _document(TextFile(root / name, encoding))
            written = posixpath.join(
                posixpath.dirname(name), content["imagePath"].replace("\\", "/")
            )
            # imagePath goes stale when the pair is renamed.
            twin = posixpath.splitext(name)[0] + posixpath.splitext(written)[1]
            image = twin if (root / twin).is_file() else written
            rows.append({"image": image, "label": content["flags"] or None})
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            rows.append(f"{name} is not as LabelMe saves it; data.exclude can leave it out")
    return records_table(root / names[0], "labelme", lambda: enumerate(rows, 1), "file")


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
    check_size(path)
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
    return records_table(path, "cvat", lambda: enumerate(rows, 1), "image")


def check_size(path: Path) -> None:
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} has over {_MOST_BYTES:,} bytes, the limit. Export it as CSV.")


def read_with_plugin(reader: ComponentConfig, folder: Path) -> Table:
    read = bind_plugin(reader.type, reader.args, "data.reader", "folder")

    def items() -> _Items:
        found = read(folder)
        for number, item in enumerate(found if isinstance(found, Iterable) else [found], 1):
            if not isinstance(item, Mapping):
                raise UserError(
                    f"data.reader: {reader.type} gave {type(item).__name__} as row {number}. "
                    "It must yield one dict an image, such as {'image': 'a.jpg', 'label': 'cat'}."
                )
            yield number, item

    empty = f"(data.reader) gave no rows for {folder}"
    return records_table(Path(reader.type), "reader", items, "row", empty)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    item = dict(pairs)
    if len(item) < len(pairs):
        raise ValueError("a key is repeated")
    return item


def records_table(
    path: Path, format: str, items: Callable[[], _Items], unit: str, empty: str = "gave no rows"
) -> Table:
    """A table with a column for every key that any row has."""
    columns: dict[str, str] = {}
    for line, item in items():
        for name in () if isinstance(item, str) else item:
            columns.setdefault(_column_key(name), cells.text(name))
        if len(columns) > limits.COLUMNS:
            raise UserError(f"{path} has over {limits.COLUMNS:,} keys, the limit, by row {line}.")
    if not columns:
        raise UserError(f"{path} {empty}.")

    def rows() -> Iterator[Row]:
        for line, item in items():
            if isinstance(item, str):
                yield Row(line, (), item)
                continue
            by_key = {_column_key(name): cell for name, cell in item.items()}
            fault = "two keys differ only in case or spacing" if len(by_key) < len(item) else None
            yield Row(line, [by_key.get(key) for key in columns], fault)

    return Table(path, format, tuple(columns.values()), rows, unit)


def read_parquet(path: Path) -> Table:
    """With the class names that Hugging Face data sets keep in the file's metadata."""
    with _parquet_file(path) as file:
        schema = file.schema_arrow
        columns = tuple(map(cells.text, schema.names))
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = features.get("info", {}).get("features", {})
        names = [_class_names(features.get(name)) for name in schema.names]

    def rows() -> Iterator[Row]:
        with _parquet_file(path) as file:
            line = 0
            for batch in file.iter_batches(_batch_rows(file.metadata), use_threads=False):
                for record in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    line += 1
                    try:
                        yield Row(line, list(map(_named, record, names)))
                    except KeyError as error:
                        yield Row(line, record, f"the file's metadata has no name for {error}")

    return Table(path, "parquet", columns, rows, "row")


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except MemoryError:
        raise UserError(f"{path} has a cell or a page too large for the memory.") from None
    except Exception as error:  # Arrow raises many kinds on a damaged file
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{path} is damaged, or is no Parquet file ({cause}).") from None


def _batch_rows(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=1)
    return max(1, min(256, _BATCH_BYTES // max(1, row_bytes)))


def _class_names(feature: Any) -> dict[str, str] | None:
    """number: name, for a ClassLabel or a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel" and feature.get("names"):
        return told_apart({str(n): cells.text(name) for n, name in enumerate(feature["names"])})
    return _class_names(feature.get("feature"))


def _named(cell: object, names: dict[str, str] | None) -> object:
    if names is None or not isinstance(cell, int | list):
        return cell
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return None if cell == -1 else names[str(cell)]
