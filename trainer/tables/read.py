"""Reading a label file of any format as a table."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UserError
from .delimited import read_delimited
from .label_lists import list_format, read_celeba, read_paddleclas
from .mappings import read_json_lines
from .pa100k import read_pa100k
from .parquet import read_parquet
from .table import Table
from .textfile import TextFile, open_text
from .workbook import read_workbook

TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".ndjson", ".parquet", ".mat"}
)
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"MATLAB ": "pa100k"}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old .xls workbook, or one with a password. Save it as xlsx or CSV",
    b"\x1f\x8b": "is compressed. Unpack it first",
    b"version https://git-lfs": "is only a Git LFS pointer. Run `git lfs pull`",
}


def read_table(
    path: Path,
    expect: Sequence[str] = ("image",),
    format: str = "auto",
    encoding: str = "auto",
    names: Sequence[str] | None = None,
) -> Table:
    """The format is told from the content. Compare cells by the rules of `trainer.tables.cells`.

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
    text = open_text(path, encoding)
    if format == "auto":
        format = _text_format(text)
    if format == "jsonl":
        return read_json_lines(text)
    if format == "celeba":
        return read_celeba(text)
    if format == "paddleclas":
        return read_paddleclas(text, names)
    return read_delimited(text, expect)


def _text_format(text: TextFile) -> str:
    first = next(text.numbered(), (0, ""))[1]
    if first.startswith(('{"', "[{")) or text.path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return "jsonl"
    return list_format(text) or "csv"
