"""Writing a deployable model, and refusing one that disagrees with the trained model."""

import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_file, read_versioned, write_json
from ..decisions.rules import Decisions
from ..inference.loop import infer
from ..models.card import Card
from ..models.store import load_model
from ..runtime.device import using
from . import graph

VERSION = 1
ABOUT_FILE = "export.json"
TOLERANCE = 1e-4  # of a probability
_GRAPH_FILES = ("model.onnx", "inference.json", "inference.pdmodel", "inference.pdiparams")


@using("cpu")
def export_model(model: Path, kind: str, out: Path, images: np.ndarray) -> float:
    """Export, try it on uint8 [images, height, width, 3], and give the largest difference."""
    _check_free(out)
    card, network = load_model(model)
    # Batches of two sizes show that the batch dimension is free.
    images = images if len(images) > 2 else np.concatenate([images] * 3)
    batches = [images[:1], images[1:]]
    logits = np.concatenate(list(infer(network, batches)))
    expected = replace(Decisions.of(card), postprocess=None).probabilities(card.space, logits)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        run = {"paddle": graph.write_paddle, "onnx": graph.write_onnx}[kind](card, network, draft)
        difference = float(np.abs(np.concatenate([run(b) for b in batches]) - expected).max())
        if not difference <= TOLERANCE:
            raise UserError(
                f"The {kind} export disagrees with the trained model: probabilities differ by up "
                f"to {difference:.2g}, and {TOLERANCE:g} is allowed. Nothing was written. "
                "Try the other --format."
            )
        files = sorted(file.name for file in draft.iterdir())
        for name in files:
            with atomic_file(out / name) as target:
                shutil.copyfile(draft / name, target)
    for name in set(_GRAPH_FILES) - set(files):  # an earlier export's, which no longer fit
        (out / name).unlink(missing_ok=True)
    write_json(out / ABOUT_FILE, _about(card, kind, files))
    return difference


def _check_free(out: Path) -> None:
    """Only an earlier export is replaced."""
    if (out / ABOUT_FILE).exists():
        read_versioned(out / ABOUT_FILE, "model export", VERSION)
    elif taken := [name for name in _GRAPH_FILES if (out / name).exists()]:
        raise UserError(f"{out} has {listed(taken)}, not written by export. Choose another --out.")


def _about(card: Card, kind: str, files: list[str]) -> dict[str, Any]:
    space, preprocessing = card.space, card.preprocessing
    return {
        "format_version": VERSION,
        "format": kind,
        "files": files,
        "input": {
            "name": graph.INPUT,
            "dtype": "uint8",
            "shape": [None, preprocessing.height, preprocessing.width, 3],
            "channels": "RGB",
            "pack": card.pack,
            "view": asdict(preprocessing),
        },
        "outputs": [*space.classes, *space.attribute_names],
        "labels": space.to_json(),
        "decisions": Decisions.of(card).to_json(space),
    }
