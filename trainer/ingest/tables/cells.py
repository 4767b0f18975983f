"""What one cell of a table means, however it was typed or saved."""

import ast
import json
import math
import re
import string
import unicodedata
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from typing import Any

UNKNOWN_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-1")
PARTITIONS = {"0": "train", "1": "val", "2": "test"}  # as CelebA numbers its splits
_YES_NO = {
    **dict.fromkeys(("1", "yes", "y", "true", "t", "是", "wahr", "vrai", *"✓✔√☑✅"), True),
    **dict.fromkeys(("0", "no", "n", "false", "f", "否", "falsch", "faux", *"✗✘☐❌"), False),
}
_SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "trainval", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "privatetest", "测试", "测试集"), "test"),
    **dict.fromkeys(("eval", "evaluation", "publictest"), "val"),
}
_WHOLE = re.compile(r"([+\-\u2212]?)([0-9]+)(?:[.,]0{1,2}|\.0+)?")
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]")  # as numpy.savetxt writes
_NUMPY = re.compile(r"""\[(?:'[^']*'|"[^"]*"|[-+.\d\s]|e(?=[-+])|True|False)+\]""")
_FULL_WIDTH = {ord(c) + 0xFEE0: c for c in string.ascii_letters + string.digits + "-"}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def text(cell: object) -> str:
    """The cell as text, without the space around it. None and NaN are blank."""
    if isinstance(cell, str):
        if cell.isascii():
            return cell.strip()
        sound = cell.encode(errors="backslashreplace").decode()  # a name that is not UTF-8
        return unicodedata.normalize("NFC", sound.translate(_INVISIBLE)).strip()
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, bytes):
        return text(cell.decode(errors="backslashreplace"))
    return str(cell)


def parsed(cell: object) -> Any:
    """The list or object in a cell that writes one as JSON, Python or NumPy does; else the cell."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{", "("):
        cell = cell.strip()
        if _NUMPY.fullmatch(cell) and "\\" not in cell:  # Python would join ['a' 'b'] into 'ab'
            return list(map("".join, re.findall(r"'([^']*)'|\"([^\"]*)\"|(\S+)", cell[1:-1])))
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell)
                break
    return list(cell) if isinstance(cell, tuple) else cell


def value(cell: object) -> str:
    """The cell as a label: single spaces, and 1 for `1.0` or `+1`. Leading zeros stay."""
    words = " ".join(text(cell).translate(_FULL_WIDTH).replace("\0", " ").split())
    if _EXPONENT.fullmatch(words):
        words = text(float(words))
    if whole := _WHOLE.fullmatch(words):
        return ("" if whole[1] in ("", "+") else "-") + whole[2]
    return words


def key(cell: object) -> str:
    """What two spellings of one label have in common."""
    return value(cell).casefold()


def number(cell: object) -> str | None:
    """The cell as a whole number without leading zeros, if it is one."""
    digits = value(cell)
    return digits.lstrip("0") or "0" if digits.isascii() and digits.isdigit() else None


def code(cell: object) -> str:
    """What two spellings of an id have in common: a spreadsheet turns 0002 into 2."""
    return number(cell) or key(cell)


def column_key(name: object) -> str:
    """What two spellings of one column's name have in common."""
    return re.sub(r"[\s_\-]+", "", text(name).translate(_FULL_WIDTH)).casefold()


def is_unknown(cell: object, words: Container[str] = UNKNOWN_WORDS) -> bool:
    """Blank, or one of `words`, which are keys."""
    folded = key(cell)
    return not folded or folded in words


def yes_no(cell: object) -> bool | None:
    """True for 1, yes or true; False for 0, no or false; None for anything else."""
    return _YES_NO.get(key(cell))


def is_tick(cell: object) -> bool:
    """A mark that says yes in a column whose other cells are blank."""
    return yes_no(cell) is True or key(cell) in ("x", "\u00d7", "*", "+", "●")


def flagged_split(column: str) -> str | None:
    """The split that a yes means in a column such as `is_valid` or `is_training_image`."""
    return split_name(re.sub("^(is|in|for)", "", column_key(column)))


def split_in_cell(cell: str, column: str) -> str | None:
    """Like `split_name`, and for the yes or no of `is_valid`, and CelebA's numbered `partition`."""
    if (split := split_name(cell)) is not None:
        return split
    if column_key(column) == "partition":
        return PARTITIONS.get(key(cell))
    flagged, answer = flagged_split(column), yes_no(cell)
    if flagged is None or answer is None:
        return None
    other = "test" if flagged == "train" else "train"
    return flagged if answer else other


@lru_cache(maxsize=4096)
def split_name(name: str) -> str | None:
    """train, val or test, for any usual spelling such as `Validation` or `test_set`."""
    word = re.sub(r"^seg|(sets?|data|dataset|images?|imgs?|split|[0-9]+)$", "", column_key(name))
    return _SPLITS.get(word)


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [part.zfill(30) if odd % 2 else part for odd, part in enumerate(parts)], name
