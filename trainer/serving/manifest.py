"""export.json, and what a model folder and an export have in common. No Paddle.

Version 2 adds `input.any_size`, `input.steps`, `output` and `int8`, and may have version 2 of
`decisions`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.files import read_versioned, write_json
from ..core.labels import LabelSpace
from ..decisions.rules import Decisions
from ..models.card import CARD_FILE, read_card
from ..models.preprocessing import Preprocessing
from .steps import input_steps

VERSION = 2
EXPORT_FILE = "export.json"
INPUT, PROBABILITIES, DISTANCE = "images", "probabilities", "distance"
ONNX_FILE = "model.onnx"
GRAPH_FILES = (ONNX_FILE, "inference.json", "inference.pdmodel", "inference.pdiparams")


@dataclass(frozen=True)
class Manifest:
    """All that it takes to use a model, but for its weights."""

    space: LabelSpace
    preprocessing: Preprocessing
    pack: Mapping[str, Any]
    decisions: Decisions
    format: str | None = None  # onnx or paddle; None for a model folder
    files: tuple[str, ...] = ()
    any_size: bool = False
    int8: bool = False

    @property
    def rejects(self) -> bool:
        return self.decisions.triage.reject_share is not None


def is_export(folder: Path) -> bool:
    """An export that was written into a model folder leaves it a model folder."""
    return (folder / EXPORT_FILE).is_file() and not (folder / CARD_FILE).is_file()


def read_manifest(folder: Path) -> Manifest:
    """Of a model folder or an export."""
    if not is_export(folder):
        if is_export(folder.parent) and folder.is_file():
            raise UserError(f"{folder} is one file of an export. Name its folder, {folder.parent}.")
        card = read_card(folder)
        return Manifest(card.space, card.preprocessing, card.pack, Decisions.of(card))
    about = read_versioned(folder / EXPORT_FILE, "model export", VERSION)
    try:
        space, given = LabelSpace.from_json(about["labels"]), about["input"]
        if about["format"] not in ("onnx", "paddle") or not {*about["files"]} <= {*GRAPH_FILES}:
            raise ValueError("its format or its files are not an export's")
        manifest = Manifest(
            space,
            Preprocessing(**given["view"]),
            dict(given["pack"]),
            Decisions.from_json(space, about["decisions"], EXPORT_FILE),
            about["format"],
            tuple(about["files"]),
            given.get("any_size", False),
            about.get("int8", False),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder / EXPORT_FILE} is damaged ({error!r}).") from None
    if not manifest.files:
        raise UserError(f"The export {folder} was cut short. Run `oarlock export` again.")
    for name in manifest.files:
        if not (folder / name).is_file():
            raise UserError(f"The export {folder} lacks {name}. Copy the whole folder again.")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    space, view = manifest.space, manifest.preprocessing
    sides = [None, None] if manifest.any_size else [view.height, view.width]
    about = {
        "format_version": VERSION,
        "format": manifest.format,
        "files": manifest.files,
        "int8": manifest.int8,
        "input": {
            "name": INPUT,
            "dtype": "uint8",
            "shape": [None, *sides, 3],
            "channels": "RGB",
            "any_size": manifest.any_size,
            "steps": input_steps(manifest.pack, view, manifest.any_size),
            "pack": manifest.pack,
            "view": asdict(view),
        },
        "output": _outputs(manifest),
        "outputs": [*space.classes, *space.attribute_names],
        "labels": space.to_json(),
        "decisions": manifest.decisions.to_json(space),
    }
    write_json(folder / EXPORT_FILE, about)


def _outputs(manifest: Manifest) -> list[dict[str, Any]]:
    rule = (
        "One column for each name in outputs, with the temperature applied. A binary attribute is "
        "yes above its entry in decisions.thresholds; elsewhere the likeliest value wins. An "
        "answer's confidence is its probability, which for no is 1 less that of yes."
    )
    if manifest.decisions.triage.precision is not None:
        rule += (
            " Accept an answer whose confidence is at least its entry in decisions.accept (label "
            "for the class, else under attributes), and review the others. null accepts nothing."
        )
    outputs = [{"name": PROBABILITIES, "shape": [None, manifest.space.width], "rule": rule}]
    if manifest.rejects:
        rule = "Above decisions.reject.distance, reject the photo, whatever its confidences."
        outputs.append({"name": DISTANCE, "shape": [None], "rule": rule})
    return outputs
