"""Short digests of the images that a model trained on, so that no test counts one of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..core.errors import UserError
from ..core.files import check_version

_TRAINED_VERSION = 1
TRAINED_FILE = "trained.parquet"
# With a million training images, one new image in a million is taken for one of them. Sorted and
# stored as gaps, a digest takes about three bytes.
_BITS = 40


def _short(digests: np.ndarray) -> np.ndarray:
    return (digests >> np.uint64(64 - _BITS)).astype(np.int64)


def write_trained(path: Path, digests: np.ndarray) -> None:
    """`digests` is uint64 [images], as the pack gives them."""
    about = {"oarlock": str(_TRAINED_VERSION)}
    table = pa.table({"digest": np.unique(_short(digests))}, metadata=about)
    pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")


def read_trained(data: bytes, place: str) -> np.ndarray:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        check_version(int(table.schema.metadata[b"oarlock"]), _TRAINED_VERSION, place)
        return np.asarray(table["digest"].to_numpy())
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        raise UserError(f"{place} is damaged. Run `dvc repro -f evaluate`.") from None


def was_trained_on(digests: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """bool [images], for a pack's digests and what `read_trained` gave."""
    return np.isin(_short(digests), trained)
