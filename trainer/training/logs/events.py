"""VisualDL's event file.

The records are VisualDL's own, but are written here and not by its LogWriter, whose thread gives
no way to know how much has reached the file. A checkpoint notes the file's length and a resume
cuts it back to that, so that a resumed run is one curve with no step repeated.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from visualdl.component import base_component as records

FILE = "vdlrecords.oarlock.log"


class Events:
    """Steps are thousandths of an epoch, so that runs of any batch size line up."""

    def __init__(self, run: Path, keep_bytes: int) -> None:
        self._file = (run / FILE).open("ab", buffering=0)
        self._file.truncate(min(keep_bytes, self.length()))

    def length(self) -> int:
        return self._file.seek(0, 2)

    def close(self) -> None:
        self._file.close()

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        now = _now()
        self._write(*(records.scalar(tag, value, step, now) for tag, value in values.items()))

    def images(self, tag: str, images: np.ndarray, step: int) -> None:
        """uint8 [images, height, width, 3], as one grid."""
        self._write(records.image(tag, images, step, _now(), dataformats="NHWC"))

    def hyperparameters(self, name: str, params: Mapping[str, Any], metrics: list[str]) -> None:
        # VisualDL raises on a boolean, and drops lists and nulls.
        plain = {k: v if type(v) in (int, float) else str(v) for k, v in params.items()}
        self._write(records.hparam(name, plain, metrics, _now()))

    def _write(self, *items: Any) -> None:
        encoded = [item.SerializeToString() for item in items]
        self._file.write(b"".join(struct.pack("<Q", len(data)) + data for data in encoded))


def _now() -> int:
    return round(time.time() * 1000)
