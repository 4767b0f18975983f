"""The files that evaluate writes."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from ..core.console import printable
from ..core.files import atomic_folder, write_csv, write_json
from ..decisions.reject import TrainingFeatures
from ..decisions.rules import Decisions
from ..models.card import Card, write_card
from ..scoring.answers import HEAT_FILE
from ..scoring.attributes import ATTRIBUTE_COLUMNS, attribute_table, count
from ..scoring.classes import CLASS_COLUMNS, class_table, confusion
from ..scoring.outcome import Outcome, outcome_of
from ..scoring.predictions import Predictions
from ..scoring.trained import TRAINED_FILE, write_trained

DETAILS_VERSION = 1


def write_release(
    model: Path, release: Path, card: Card, decisions: Decisions, training: TrainingFeatures | None
) -> None:
    with atomic_folder(release) as draft:
        for file in model.iterdir():
            # Not copy2: DVC may have made the source read-only.
            shutil.copyfile(file, draft / file.name)
        write_card(draft, replace(card, decisions=decisions.to_json(card.space)))
        if training:
            training.write(draft)


def write_eval(
    folder: Path,
    splits: Mapping[str, Predictions],
    details: dict[str, Any],
    trained: np.ndarray,
    heat_maps: dict[str, np.ndarray],
) -> None:
    """All that goes beside the predictions. `trained` holds the digest of each training image."""
    write_trained(folder / TRAINED_FILE, trained)
    if heat_maps:
        (folder / HEAT_FILE).write_bytes(save(heat_maps))
    write_json(folder / "details.json", {"format_version": DETAILS_VERSION, **details})
    for split, predictions in splits.items():
        outcome = outcome_of(predictions)
        if outcome.space.classes:
            write_csv(folder / f"{split}-classes.csv", CLASS_COLUMNS, class_table(outcome))
        if outcome.space.attributes:
            table = attribute_table(outcome)
            write_csv(folder / f"{split}-attributes.csv", ATTRIBUTE_COLUMNS, table)


def write_confusion(path: Path, splits: Mapping[str, Predictions]) -> None:
    """The non-empty cells of test, or else of val."""
    split = "test" if "test" in splits else "val"
    cells = _cells(outcome_of(splits[split])) if splits else []
    # `dvc plots show` fails on a table with no rows.
    rows = [(split, _inert(a), _inert(b), n) for a, b, n in cells] or [("none", "none", "none", 0)]
    columns = ("split", "actual", "predicted", "count")
    write_csv(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))


def _inert(name: str) -> str:
    """`dvc plots` pastes its data into a script element, which `</script>` or `<!--` would break.

    A word joiner is invisible, and after it `<` opens no tag.
    """
    return re.sub(r"<(?=[A-Za-z/!?])", "<\N{WORD JOINER}", printable(name))


def _cells(outcome: Outcome) -> list[tuple[str, str, int]]:
    names = outcome.space.classes
    if names:
        cells = confusion(outcome)
        # A class on one axis alone would push the plot's diagonal askew.
        cells |= {(i, i): 0 for i in {a for a, _ in cells} ^ {b for _, b in cells}}
        return [(names[a], names[b], images) for (a, b), images in sorted(cells.items())]
    counts = count(outcome)
    kinds = [
        ("yes", "yes", counts.tp),
        ("yes", "no", counts.fn),
        ("no", "yes", counts.fp),
        ("no", "no", counts.tn),
    ]
    return [
        (f"{name}: {actual}", predicted, int(images[i]))
        for i, name in enumerate(outcome.space.attribute_names)
        for actual, predicted, images in kinds
        if images[i]
    ]
