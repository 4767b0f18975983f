"""PA-100K's annotation.mat."""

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
from .table import Row, Table

_COMPRESSED = 15  # MATLAB's miCOMPRESSED
_Parts = dict[str, tuple[list[str], np.ndarray]]  # split: image names, and their labels


def read_pa100k(path: Path) -> Table:
    # SciPy's reader can crash the process on a damaged file, so it gets a process of its own.
    with ProcessPoolExecutor(1) as pool:
        try:
            attributes, parts = pool.submit(_load, path).result()
        except UserError:
            raise
        except Exception:
            raise UserError(
                f"{path} is damaged, or is not a MATLAB file of version 5 to 7. "
                "Fetch it again, or save it with -v7."
            ) from None

    def rows() -> Iterator[Row]:
        line = 0
        for split, (names, labels) in parts.items():
            for name, row in zip(names, labels, strict=True):
                line += 1
                yield Row(line, [name, split, *row.tolist()])

    return Table(path, "pa100k", ("image", "split", *attributes), rows, "row")


def _load(path: Path) -> tuple[list[str], _Parts]:
    from scipy.io import loadmat

    faulthandler.disable()
    warnings.simplefilter("ignore")
    if _inflates_too_far(path):
        raise UserError(f"{path} inflates to over {limits.WORKBOOK_BYTES:,} bytes, the limit.")
    content = loadmat(str(path), appendmat=False)

    def variable(name: str) -> Any:
        if name not in content:
            raise UserError(f"{path} has no variable '{name}', which PA-100K's annotations have.")
        return content[name]

    attributes, parts = _texts(variable("attributes")), {}
    for split in SPLITS:
        if split == "train" or {f"{split}_images_name", f"{split}_label"} & set(content):
            names, labels = _texts(variable(f"{split}_images_name")), variable(f"{split}_label")
            if (names or labels.size) and labels.shape != (len(names), len(attributes)):
                raise UserError(
                    f"{path}: {split}_label has the shape {labels.shape}, for {len(names):,} "
                    f"images and {len(attributes)} attributes."
                )
            parts[split] = names, labels.astype(np.float32)[: len(names)]
    return attributes, parts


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
