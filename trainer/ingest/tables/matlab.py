"""MATLAB files: PA-100K's annotation.mat and Market-1501's market_attribute.mat."""

import faulthandler
import struct
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ...core import limits
from ...core.errors import UserError
from ...core.labels import SPLITS
from . import cells
from .table import Row, Table, TextFile

_COMPRESSED = 15  # MATLAB's miCOMPRESSED
_Loaded = tuple[str, list[str], list[list[str]], np.ndarray]  # format, columns, texts, numbers
_MARKET_NOTE = (
    "In Market-1501, 2 is read as yes: female (gender), long (hair), short sleeves (up), short "
    "legwear (down), trousers (clothes). age runs from 1, young, to 4, old."
)


def read_matlab(file: TextFile) -> Table:
    # SciPy's reader can crash the process on a damaged file, so it gets a process of its own.
    with ProcessPoolExecutor(1) as pool:
        try:
            format, columns, texts, numbers = pool.submit(_load, file.path).result()
        except UserError:
            raise
        except Exception:
            why = f"{file.path} is damaged, or is not a MATLAB file of version 5 to 7."
            raise UserError(why, hint="Fetch it again, or save it with -v7.") from None

    def rows() -> Iterator[Row]:
        for line, (first, rest) in enumerate(zip(texts, numbers, strict=True), 1):
            yield Row(line, [*first, *rest.tolist()])

    notes = (_MARKET_NOTE,) if format == "market1501" else ()
    return Table(file.path, format, tuple(columns), rows, "row", notes)


def _load(path: Path) -> _Loaded:
    from scipy.io import loadmat

    faulthandler.disable()
    warnings.simplefilter("ignore")
    if _inflates_too_far(path):
        raise UserError(f"{path} inflates to over {limits.WORKBOOK_BYTES:,} bytes, the limit.")
    content = loadmat(str(path), appendmat=False)
    if "market_attribute" in content:
        return _market1501(content["market_attribute"][0, 0])
    return _pa100k(path, content)


def _market1501(content: Any) -> _Loaded:
    """The train and test halves order their fields differently, so they are matched by name."""
    halves = [content[split][0, 0] for split in ("train", "test")]
    names = [name for name in halves[0].dtype.names if name != "image_index"]
    people = [[person] for half in halves for person in _texts(half["image_index"])]
    numbers = np.hstack([[half[name].ravel() for name in names] for half in halves]).T
    is_yes_no = np.array([name != "age" for name in names], int)
    numbers = numbers.reshape(len(people), len(names)) - is_yes_no
    return "market1501", ["person", *names], people, numbers


def _pa100k(path: Path, content: dict[str, Any]) -> _Loaded:
    variables = {split: (f"{split}_images_name", f"{split}_label") for split in SPLITS}
    splits = [split for split in SPLITS if split == "train" or {*variables[split]} & set(content)]
    for name in ("attributes", *(name for split in splits for name in variables[split])):
        if name not in content:
            raise UserError(f"{path} has no variable '{name}', which PA-100K's annotations have.")
    attributes, texts, parts = _texts(content["attributes"]), [], []
    for split in splits:
        names, labels = _texts(content[f"{split}_images_name"]), content[f"{split}_label"]
        if (names or labels.size) and labels.shape != (len(names), len(attributes)):
            counts = f"{len(names):,} images and {len(attributes)} attributes"
            raise UserError(f"{path}: {split}_label has the shape {labels.shape}, for {counts}.")
        texts += [[name, split] for name in names]
        parts.append(labels.astype(np.float32).reshape(len(names), len(attributes)))
    return "pa100k", ["image", "split", *attributes], texts, np.vstack(parts)


def _texts(array: np.ndarray) -> list[str]:
    """The strings of a cell array or a character matrix."""
    return [cells.text("".join(map(str, np.ravel(item)))) for item in array.ravel()]


def _inflates_too_far(path: Path) -> bool:
    total = path.stat().st_size
    with path.open("rb") as file:
        order = "<" if file.read(128)[126:] == b"IM" else ">"
        while total <= limits.WORKBOOK_BYTES and len(tag := file.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            end, inflater = file.tell() + length, zlib.decompressobj()
            while kind == _COMPRESSED and (block := file.read(min(1 << 14, end - file.tell()))):
                total += len(inflater.decompress(block))
                if total > limits.WORKBOOK_BYTES:
                    break
            file.seek(end)
    return total > limits.WORKBOOK_BYTES
