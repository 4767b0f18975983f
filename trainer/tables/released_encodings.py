"""Byte-order marks and `encoding: auto`, as the first release read them. Do not extend this."""

import codecs
import re
from itertools import islice
from pathlib import Path

from ..core.errors import UserError
from .textfile import MEND, TextFile

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NAMES = {"gb18030": "GBK", "cp1252": "Windows-1252"}


def open_text(path: Path, encoding: str = "auto") -> TextFile:
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, marked in _MARKS:
        if start.startswith(mark):
            return TextFile(path, marked)
    if encoding != "auto":
        return TextFile(path, encoding)
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) / 8, 4 * min(even, odd)):
        return TextFile(path, "utf-16-le" if odd > even else "utf-16-be")
    if b"\0" in start:
        raise UserError(f"{path} is not text, nor an xlsx, Parquet or .mat file.")
    if _is_utf8(path):
        return TextFile(path, "utf-8")
    legacy = _legacy_encoding(path)
    note = f"{path.name} is not UTF-8, and was read as {_NAMES[legacy]} (data.encoding)."
    return TextFile(path, legacy, (note,))


def _is_utf8(path: Path) -> bool:
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(1 << 20):
                pass
    except UnicodeError:
        return False
    return True


def _legacy_encoding(path: Path) -> str:
    """GBK or Windows-1252, where the bytes are plausible in just one of them.

    Statistical detectors are not used: they need prose, and a label file may hold one accent.
    """
    every = enumerate(TextFile(path, "latin-1").lines(), 1)
    odd = ((n, line[:10_000].encode("latin-1")) for n, line in every if not line.isascii())
    lines = dict(islice(odd, 2000))
    foreign = [number for number, line in lines.items() if _decoded(line, "utf-8") is None]
    place = f"{path} line {foreign[0]}" if foreign else str(path)
    # A short word in GBK can be valid UTF-8 by chance.
    if 2 * len(foreign) <= len(lines) and not _looks_chinese(b"".join(lines[n] for n in foreign)):
        raise UserError(f"{place} is not UTF-8, though other lines are. {MEND}.")
    sample = b"".join(lines.values())
    western, chinese = _looks_western(sample), _looks_chinese(sample)
    if western and chinese:  # the öß of "größe" is also one Chinese character
        chinese = re.search(rb"[A-Za-z][\xdf-\xff]{2}[a-z]", sample) is None
    if western != chinese:
        return "cp1252" if western else "gb18030"
    raise UserError(
        f"{place} is not UTF-8, and its encoding cannot be told. {MEND}, "
        "such as gbk, cp1252, big5, shift_jis or cp1251."
    )


def _decoded(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeError:
        return None


def _looks_chinese(sample: bytes) -> bool:
    """Nearly all Chinese text keeps to GB2312, the common part of GBK."""
    wide = [char for char in _decoded(sample, "gb18030") or "" if not char.isascii()]
    common = len("".join(wide).encode("gb2312", errors="ignore")) // 2
    return bool(wide) and common >= 0.8 * len(wide)


def _looks_western(sample: bytes) -> bool:
    """Accents and signs come alone, or a few together within a word of Latin letters."""
    text = _decoded(sample, "cp1252")
    if text is None or re.search(rb"[\x82\x83\x86-\x89][A-Za-z\xa0-\xff]", sample):  # Shift JIS
        return False
    text = re.sub("[\xa0\u2000-\u2122]", " ", text)  # quotes, dashes, the euro sign
    runs = re.findall(r"([A-Za-z]?)([^\x00-\x7f]+)(?=([A-Za-z]?))", text)
    sound = sum(
        len(run) == 1 or (len(run) <= 3 and _in_one_case(run) and bool(before or after))
        for before, run, after in runs
    )
    return sound >= 0.9 * len(runs)


def _in_one_case(letters: str) -> bool:
    return letters.isalpha() and (letters.islower() or letters.isupper())
