"""Reading a label file of any format as a table."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError
from .label_lists import list_format, read_celeba, read_cub, read_paddleclas, read_paths
from .matlab import read_matlab
from .records import read_cvat, read_json, read_json_lines, read_parquet
from .spreadsheets import read_delimited, read_workbook
from .table import Table, TextFile

_SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat"}
    | {".jsonl", ".ndjson", ".json", ".xml"}
)
_READERS = {
    "json": read_json,
    "fiftyone": read_json,
    "jsonl": read_json_lines,
    "parquet": read_parquet,
    "cvat": read_cvat,
    "paths": read_paths,
    "celeba": read_celeba,
    "cub": read_cub,
    "pa100k": read_matlab,
    "market1501": read_matlab,
}
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"MATLAB ": "pa100k", b"<?xml": "cvat"}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old .xls workbook, or one with a password. Save it as xlsx or CSV",
    b"\x1f\x8b": "is compressed. Unpack it first",
    b"version https://git-lfs": "is only a Git LFS pointer. Run `git lfs pull`",
}


def has_table_suffix(name: str | Path) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES


def read_table(
    path: Path,
    expect: Sequence[str] = ("image",),
    format: str = "auto",
    encoding: str = "utf-8",
    names: Sequence[str] | None = None,
) -> Table:
    """The format is told from the content. Compare cells by the rules of `cells`.

    `expect` holds column names that the table probably has, which mark its header below a title.
    `names` names the attributes of a PaddleClas list.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    with path.open("rb") as raw:
        start = raw.read(32)
    if not start:
        raise UserError(f"{path} is empty.")
    for signature, problem in _REFUSED.items():
        if start.startswith(signature):
            raise UserError(f"{path} {problem}.")
    file = TextFile(path, encoding)
    format = _format(file, start) if format == "auto" else format
    if format in ("csv", "xlsx"):
        return read_delimited(file, expect) if format == "csv" else read_workbook(path, expect)
    return read_paddleclas(file, names) if format == "paddleclas" else _READERS[format](file)


def _format(file: TextFile, first_bytes: bytes) -> str:
    for signature, format in _SIGNATURES.items():
        if first_bytes.startswith(signature):
            return format
    if (suffix := file.path.suffix.lower()) == ".xml":
        return "cvat"
    start = file.read(100).lstrip()
    if suffix == ".json" or re.match(r"\[\s*\{", start):
        return "json"
    if start.startswith('{"') or suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    return list_format(file) or "csv"
