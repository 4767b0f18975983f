"""model.json: all that a model folder says about itself. No Paddle."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.files import read_versioned, write_json
from ..core.labels import LabelSpace
from .preprocessing import Preprocessing

VERSION = 1
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PARAMS_FILE = "params.yaml"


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


def write_card(folder: Path, card: Card) -> None:
    about = {
        "format_version": VERSION,
        "architecture": asdict(card.architecture),
        "labels": card.space.to_json(),
        "view": asdict(card.preprocessing),
        "pack": card.pack,
        "origin": card.origin,
        "frozen": card.frozen,
        "decisions": card.decisions,
    }
    write_json(folder / CARD_FILE, about)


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
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / CARD_FILE} is damaged ({error!r}).") from None
