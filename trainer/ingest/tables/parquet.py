"""Parquet, including the class names that Hugging Face data sets keep in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from . import cells
from .names import told_apart
from .table import Row, Table

_BATCH_BYTES = 1 << 24


def read_parquet(path: Path) -> Table:
    with _opened(path) as file:
        schema = file.schema_arrow
        columns = tuple(map(cells.text, schema.names))
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = features.get("info", {}).get("features", {})
        names = [_class_names(features.get(name)) for name in schema.names]

    def rows() -> Iterator[Row]:
        with _opened(path) as file:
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
def _opened(path: Path) -> Iterator[Any]:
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
