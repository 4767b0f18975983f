"""Reading a label file of any format as a table."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError
from .delimited import read_delimited
from .label_lists import is_cub, list_format, read_celeba, read_cub, read_paddleclas, read_paths
from .mappings import read_cvat, read_json, read_json_lines
from .pa100k import read_pa100k
from .parquet import read_parquet
from .table import Table, TextFile
from .workbook import read_workbook

_SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat"}
    | {".jsonl", ".ndjson", ".json", ".xml"}
)
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"MATLAB ": "pa100k", b"<?xml": "cvat"}
_TEXT_READERS = {
    "json": read_json,
    "jsonl": read_json_lines,
    "celeba": read_celeba,
    "cub": read_cub,
    "paths": read_paths,
}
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
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise UserError(f"{path} is empty.")
    for signature, problem in _REFUSED.items():
        if start.startswith(signature):
            raise UserError(f"{path} {problem}.")
    if format == "auto":
        format = next((f for mark, f in _SIGNATURES.items() if start.startswith(mark)), format)
    if format == "parquet":
        return read_parquet(path)
    if format == "xlsx":
        return read_workbook(path, expect)
    if format == "pa100k":
        return read_pa100k(path)
    if format == "cvat" or (format == "auto" and path.suffix.lower() == ".xml"):
        return read_cvat(path)
    text = TextFile(path, encoding)
    if format == "auto":
        format = _text_format(text)
    if format in _TEXT_READERS:
        return _TEXT_READERS[format](text)
    if format == "paddleclas":
        return read_paddleclas(text, names)
    return read_delimited(text, expect)


def _text_format(text: TextFile) -> str:
    start, suffix = text.read(100).lstrip(), text.path.suffix.lower()
    if suffix == ".json" or re.match(r"\[\s*\{", start):
        return "json"
    if start.startswith('{"') or suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    return "cub" if is_cub(text) else list_format(text) or "csv"
