"""SHA-256 checksums of a model folder or an export, in the format of `sha256sum`. No Paddle.

They stand beside the folder's manifest: model.sha256 for model.json, export.sha256 for export.json.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from ..core.code import text_digest
from ..core.errors import UserError
from ..core.files import file_digest, write_text

_LINE = re.compile(rb"([0-9a-f]{64}) [ *]([\w.-]+)")


def write_checksums(manifest: Path, names: Iterable[str]) -> None:
    """Of `manifest` and the named files beside it. Call it once they are all written."""
    files = [manifest.with_name(name) for name in sorted({manifest.name, *names})]
    lines = (f"{_digest(file)}  {file.name}\n" for file in files)
    write_text(manifest.with_suffix(".sha256"), "".join(lines))


def verify_checksums(manifest: Path, *, required: bool, only: str | None = None) -> None:
    """Refuse a folder in which a listed file, or the one named `only`, is changed or missing.

    `required` is false for the format versions that had no checksums.
    """
    listing, again = manifest.with_suffix(".sha256"), "Copy the whole folder again."
    if not listing.is_file():
        if required:
            raise UserError(f"{manifest.parent} lacks {listing.name}.", hint=again)
        return
    lines = [_LINE.fullmatch(line) for line in listing.read_bytes().splitlines() if line]
    if not lines or None in lines:
        raise UserError(f"{listing} is damaged.", hint=again)
    for line in filter(None, lines):
        file = manifest.with_name(line[2].decode())
        if only not in (None, file.name):
            continue
        if not file.is_file():
            raise UserError(f"{manifest.parent} lacks {file.name}.", hint=again)
        if _digest(file) != line[1].decode():
            raise UserError(
                f"{file} is damaged: it does not match its checksum.",
                hint=f"{again} If you edited it on purpose, delete its line in {listing.name}.",
            )


def _digest(file: Path) -> str:
    # git's autocrlf may change the line endings of a text file, which is no damage.
    is_text = file.suffix in (".json", ".yaml")
    return text_digest(file.read_bytes()) if is_text else file_digest(file)
