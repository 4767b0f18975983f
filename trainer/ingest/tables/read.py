"""Reading a label file of any format as a table."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ...core.errors import UserError
from .label_lists import is_cub, list_format, read_celeba, read_cub, read_paddleclas, read_paths
from .matlab import read_matlab
from .records import read_cvat, read_json, read_json_lines, read_parquet
from .spreadsheets import read_delimited, read_workbook
from .table import Table, TextFile

_SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat"}
    | {".jsonl", ".ndjson", ".json", ".xml"}
)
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
    with path.open("rb") as file:
        start = file.read(32)
    if not start:
        raise UserError(f"{path} is empty.")
    for signature, problem in _REFUSED.items():
        if start.startswith(signature):
            raise UserError(f"{path} {problem}.")
    text = TextFile(path, encoding)
    readers: dict[str, Callable[[], Table]] = {
        "csv": lambda: read_delimited(text, expect),
        "xlsx": lambda: read_workbook(path, expect),
        "json": lambda: read_json(text),
        "jsonl": lambda: read_json_lines(text),
        "parquet": lambda: read_parquet(path),
        "cvat": lambda: read_cvat(path),
        "paddleclas": lambda: read_paddleclas(text, names),
        "paths": lambda: read_paths(text),
        "pa100k": lambda: read_matlab(path),
        "market1501": lambda: read_matlab(path),
        "fiftyone": lambda: read_json(text),
        "celeba": lambda: read_celeba(text),
        "cub": lambda: read_cub(text),
    }
    return readers[_format(text, start) if format == "auto" else format]()


def _format(text: TextFile, first_bytes: bytes) -> str:
    for signature, format in _SIGNATURES.items():
        if first_bytes.startswith(signature):
            return format
    if (suffix := text.path.suffix.lower()) == ".xml":
        return "cvat"
    start = text.read(100).lstrip()
    if suffix == ".json" or re.match(r"\[\s*\{", start):
        return "json"
    if start.startswith('{"') or suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    return "cub" if is_cub(text) else list_format(text) or "csv"
