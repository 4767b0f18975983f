"""model.json: all that a model folder says about itself. No Paddle."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.files import read_versioned, write_json
from ..core.labels import LabelSpace
from .preprocessing import Preprocessing

VERSION = 2
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PARAMS_FILE = "params.yaml"
TRAINED_ON_FILE = "trained_on.npy"  # sorted `Pack.image_digests`; older folders lack it


@dataclass(frozen=True)
class Architecture:
    """A backbone with every argument resolved, and the pixel statistics that it expects."""

    type: str
    args: dict[str, Any]
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of RGB scaled to 0..1
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Card:
    architecture: Architecture
    space: LabelSpace
    preprocessing: Preprocessing
    pack: dict[str, Any]  # how prepare shrank and stored the images
    origin: dict[str, Any] = field(default_factory=dict)  # of the starting weights
    frozen: bool = False  # whether the whole backbone kept its starting weights
    decisions: dict[str, Any] | None = None  # evaluate adds these, in artifacts/release
    features: str = "last"  # or layers: what `Network.features` gives
    standardized: bool = False  # whether the weights hold a mean and a scale for each feature


def write_card(folder: Path, card: Card) -> None:
    """A model that needs nothing of version 2 is written as version 1, which more can open."""
    view, newer = asdict(card.preprocessing), {}
    other_pixels = card.preprocessing.letterbox or "pixel_range" in card.pack
    if other_pixels or card.features != "last" or card.standardized:
        newer = {"features": card.features, "standardized": card.standardized}
    else:
        del view["letterbox"]
    about = {
        "format_version": VERSION if newer else 1,
        "architecture": asdict(card.architecture),
        "labels": card.space.to_json(),
        "view": view,
        "pack": card.pack,
        "origin": card.origin,
        "frozen": card.frozen,
        "decisions": card.decisions,
    }
    write_json(folder / CARD_FILE, about | newer)


def read_card(folder: Path) -> Card:
    about = read_versioned(folder / CARD_FILE, "model folder", VERSION)
    try:
        shape = about["architecture"]
        return Card(
            Architecture(shape["type"], shape["args"], tuple(shape["mean"]), tuple(shape["std"])),
            LabelSpace.from_json(about["labels"]),
            Preprocessing(**about["view"]),
            about["pack"],
            about["origin"],
            about["frozen"],
            about["decisions"],
            about.get("features", "last"),
            about.get("standardized", False),
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / CARD_FILE} is damaged ({error!r}).") from None


def read_trained_on(folder: Path) -> np.ndarray | None:
    """uint64: the digests of the images that a model has learnt from, if its folder says."""
    file = folder / TRAINED_ON_FILE
    try:
        return np.load(file) if file.is_file() else None
    except (ValueError, EOFError):
        raise UserError(f"{file} is damaged. Copy the model folder again.") from None
