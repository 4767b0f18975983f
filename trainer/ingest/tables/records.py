"""Records with typed, nested cells: JSON, CVAT's XML, Parquet, and what a user's reader yields."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...core import limits
from ...core.errors import UserError
from ...core.params import ComponentConfig
from ...core.plugins import bind_plugin
from . import cells
from .names import numbered
from .table import OWN_READER, Row, Table, TextFile, parsing

_Items = Iterator[tuple[int, Mapping[Any, Any] | str]]  # numbered; text is a fault
_BATCH_BYTES = 1 << 24
_column_key = lru_cache(maxsize=limits.COLUMNS)(cells.column_key)


def _table(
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

    def row(line: int, item: Mapping[Any, Any] | str) -> Row:
        if isinstance(item, str):
            return Row(line, (), item)
        by_key = {_column_key(name): cell for name, cell in item.items()}
        fault = "two keys differ only in case or spacing" if len(by_key) < len(item) else None
        return Row(line, [by_key.get(key) for key in columns], fault)

    return Table(path, format, tuple(columns.values()), lambda: starmap(row, items()), unit)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(item := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return item


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def read_json_lines(file: TextFile) -> Table:
    def items() -> _Items:
        for line, words in file.numbered():
            try:
                item = _decode(words)
                yield line, item if isinstance(item, dict) else "not a JSON object"
            except (ValueError, RecursionError) as error:
                yield line, f"not valid JSON ({getattr(error, 'msg', error)})"

    empty = "is not JSON Lines, which has one whole {...} on each line"
    return _table(file.path, "jsonl", items, "line", empty)


def read_json(file: TextFile) -> Table:
    """A list of objects, or one object of `image: label`, which FiftyOne keeps under `labels`."""
    with parsing(file.path, "valid JSON"):
        try:
            content = _decode(file.read())
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                return read_json_lines(file)
            raise
    if isinstance(content, dict) and isinstance(content.get("labels"), dict):
        with parsing(file.path, "as FiftyOne exports it"):
            names = numbered(content.get("classes") or ())
            rows = [_fiftyone_row(image, cell, names) for image, cell in content["labels"].items()]
        return _table(file.path, "fiftyone", lambda: enumerate(rows, 1), "item")
    if isinstance(content, dict) and not any(map(_holds_objects, content.values())):
        content = [
            {"image": image, **(cell if isinstance(cell, dict) else {"label": cell})}
            for image, cell in content.items()
        ]
    if not _holds_objects(content):
        raise UserError(f"{file.path} is not a list with an object for each image. {OWN_READER}")
    with parsing(file.path, "as Label Studio exports it", OWN_READER):
        rows = [row for item in content for row in _task_rows(item)]
    return _table(file.path, "json", lambda: enumerate(rows, 1), "item")


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _fiftyone_row(image: str, cell: Any, names: dict[str, str]) -> Any:
    """A label is a class's number or name, an object that holds one, or a list of such."""
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict) and "bounding_box" in item for item in items):
        return "it holds boxes; export them from FiftyOne as COCO"
    try:
        found = [_named(one.get("label") if isinstance(one, dict) else one, names) for one in items]
    except KeyError as error:
        return f"`classes` has no name for {error}"
    more = cell.get("attributes") or {} if isinstance(cell, dict) else {}
    return {"image": image, "label": found if isinstance(cell, list) else found[0], **more}


def _named(cell: object, names: dict[str, str]) -> object:
    """A class's number as its name. Raises KeyError for one that has none."""
    if not names or (isinstance(cell, str) and cell in names.values()):
        return cell
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return None if cells.is_unknown(cell) else names[cells.value(cell)]


def _task_rows(item: Any) -> list[Any]:
    """A Label Studio task gives a row an annotation, as its CSV does. Other objects are a row."""
    if not isinstance(item, dict):
        return ["not a JSON object"]
    if not (isinstance(item.get("data"), dict) and "annotations" in item):
        return [item]
    rows = []
    for annotation in (one for one in item["annotations"] if not one.get("was_cancelled")):
        answers: dict[str, list[Any]] = {}
        for result in annotation["result"]:
            answers.setdefault(result["from_name"], []).append(result["value"])
        rows.append({**item["data"], "annotator": str(annotation.get("completed_by")), **answers})
    return rows or [item["data"]]


def is_labelme(path: Path) -> bool:
    with suppress(UserError), parsing(path, "JSON"):
        is_json = path.suffix.lower() == ".json"
        return is_json and {"flags", "imagePath"} <= {*_decode(TextFile(path).read())}
    return False


def read_labelme(root: Path, names: list[str], encoding: str = "utf-8") -> Table:
    """A row for each file, whose `label` lists the flags that are set. Each is beside its image."""
    rows: list[Any] = []
    for name in names:
        try:
            content = _decode(TextFile(root / name, encoding).read())
            stated = content["imagePath"].replace("\\", "/")  # stale once the pair is renamed
            image = posixpath.splitext(name)[0] + posixpath.splitext(stated)[1]
            if not (root / image).is_file():
                image = posixpath.join(posixpath.dirname(name), stated)
            rows.append({"image": image, "label": content["flags"] or None})
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            rows.append(f"{name} is not as LabelMe saves it; data.exclude can leave it out")
    return _table(root / names[0], "labelme", lambda: enumerate(rows, 1), "file")


def read_cvat(file: TextFile) -> Table:
    """The tags of "CVAT for images". A tag's attributes become columns."""
    with parsing(file.path, "valid XML"):
        images = ElementTree.parse(file.path).findall("image")
    if not (most := max((len(image.findall("tag")) for image in images), default=0)):
        raise UserError(f"{file.path} has no image with a tag, as CVAT exports them. {OWN_READER}")
    by_subset = len({image.get("subset") for image in images}) > 1
    rows = []
    for image in images:
        tags = [tag.get("label") for tag in image.iterfind("tag")]
        row = {"image": image.get("name"), "label": tags if most > 1 else next(iter(tags), None)}
        row |= {str(one.get("name")): one.text for one in image.iterfind("tag/attribute")}
        rows.append({**row, "split": image.get("subset")} if by_subset else row)
    return _table(file.path, "cvat", lambda: enumerate(rows, 1), "image")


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
    return _table(Path(reader.type), "reader", items, "row", empty)


def read_parquet(file: TextFile) -> Table:
    """With the class names that Hugging Face data sets keep in the file's metadata."""
    with _parquet_file(file.path) as parquet:
        schema = parquet.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {})
        names = [_class_names(about.get("features", {}).get(name)) for name in schema.names]
        columns = tuple(map(cells.text, schema.names))
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        row_bytes = max([1, *(g.total_byte_size // max(1, g.num_rows) for g in groups)])

    def rows() -> Iterator[Row]:
        with _parquet_file(file.path) as parquet:
            size = max(1, min(256, _BATCH_BYTES // row_bytes))
            batches = parquet.iter_batches(size, use_threads=False)
            records = (zip(*(c.to_pylist() for c in b.columns), strict=True) for b in batches)
            for line, record in enumerate(chain.from_iterable(records), 1):
                try:
                    yield Row(line, list(map(_named, record, names)))
                except KeyError as error:
                    yield Row(line, record, f"the file's metadata has no name for {error}")

    return Table(file.path, "parquet", columns, rows, "row")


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


def _class_names(feature: Any) -> dict[str, str]:
    """number: name, for a ClassLabel or a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return numbered(feature.get("names") or ())
    return _class_names(feature.get("feature")) if isinstance(feature, dict) else {}
