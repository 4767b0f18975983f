"""Reading a packed data set through a memory map."""

import hashlib
import json
from functools import cached_property
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.files import read_versioned
from ..core.labels import LabelSpace
from ..core.splits import SPLITS
from . import codec, pack_format


class Pack:
    """Images by number, with their labels. Threads may share one."""

    def __init__(self, folder: Path) -> None:
        about = read_versioned(folder / "pack.json", "packed data set", pack_format.VERSION)
        self.folder = folder
        self.space = LabelSpace.from_json(about["labels"])
        self.settings: dict[str, object] = about["pack"]  # predict repeats what these did
        self.digest: str = about["digest"]
        self.index: np.ndarray = np.load(folder / "index.npy")
        self.labels: np.ndarray = np.load(folder / "labels.npy")
        end = (self.index["offset"] + self.index["length"]).max()
        if (folder / "images.bin").stat().st_size < end:
            raise UserError(f"{folder}/images.bin is cut short. Run `dvc repro -f prepare`.")
        self._bytes = np.asarray(np.memmap(folder / "images.bin", np.uint8, mode="r"))

    @cached_property
    def names(self) -> list[str]:
        return list(json.loads((self.folder / "names.json").read_bytes()))

    @cached_property
    def slices(self) -> dict[str, list[str]]:
        """For each column of data.slices, each image's value; blank where it is unknown."""
        file = self.folder / "slices.json"
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}

    @cached_property
    def image_digests(self) -> np.ndarray:
        """uint64 [images]: the same for the same image file, in any pack of any settings."""
        digests = (hashlib.sha256(self.image(row).tobytes()) for row in range(len(self.index)))
        return np.frombuffer(b"".join(digest.digest()[:8] for digest in digests), "<u8")

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.index["split"] == SPLITS.index(split))

    def image(self, row: int) -> np.ndarray:
        """uint8 RGB [height, width, 3]. It may be a view of the file, and then is read-only."""
        offset, length, height, width = self.index.item(row)[:4]
        try:
            return codec.decode(self._bytes[offset : offset + length], height, width, self.settings)
        except ValueError:
            raise UserError(
                f"{self.folder}: the packed image {self.names[row]} is damaged. "
                "Run `dvc repro -f prepare`."
            ) from None
