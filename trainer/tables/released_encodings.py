"""Until its callers use `TextFile` themselves."""

from pathlib import Path

from .textfile import TextFile


def open_text(path: Path, encoding: str = "utf-8") -> TextFile:
    return TextFile(path, "utf-8" if encoding == "auto" else encoding)
