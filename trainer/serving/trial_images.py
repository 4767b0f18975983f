"""The real images on which an export is checked."""

from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow.parquet as pq

from ..core.errors import UserError
from ..core.places import ROOT
from ..models.card import Card
from ..pack.reader import Pack
from .inputs import find_images, model_input

T = TypeVar("T")
_TRIAL_IMAGES = 16
_SAMPLE = ROOT / "data/sample/labels.parquet"


def trial_images(model: Path, card: Card, paths: tuple[str, ...]) -> tuple[str, list[np.ndarray]]:
    """Where they come from, and the model's input for each."""
    if paths:
        names = _spread(find_images(paths).images)
        return ", ".join(paths), [model_input(card, name) for name in names]
    for folder in (model.parent / "data", Path("artifacts/data")):
        if (folder / "pack.json").is_file():
            pack = Pack(folder)
            rows = _spread(list(range(len(pack.index))))
            return str(folder), [card.preprocessing(pack.image(row)) for row in rows]
    if not _SAMPLE.is_file():
        raise UserError("The export must be checked on real images. Name some with --images PATH.")
    cells = _spread(pq.read_table(_SAMPLE, columns=["image"])["image"].to_pylist())
    files = [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
    return "Oarlock's sample", [model_input(card, file) for file in files]


def _spread(items: list[T]) -> list[T]:
    return items[:: max(1, len(items) // _TRIAL_IMAGES)][:_TRIAL_IMAGES]
