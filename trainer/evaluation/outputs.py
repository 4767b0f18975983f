"""What evaluate writes and prints."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import save

from ..core import paths
from ..core.console import printable
from ..core.errors import listed
from ..core.files import atomic_folder, csv_line, write_csv, write_json, write_text
from ..core.params import flatten
from ..data.pack.reader import Pack
from ..inference.ood import MahalanobisOOD
from ..metrics.answers import (
    CAM_FILE,
    CAMS_PER_GALLERY,
    cam_key,
    columns_of,
    confident_mistakes,
    galleries_of,
)
from ..metrics.eval_prediction import EvalPrediction, column_of, outcome_of
from ..metrics.predictions import TRAINED_FILE, Predictions, write_trained
from ..metrics.scores import (
    ATTRIBUTE_COLUMNS,
    CLASS_COLUMNS,
    attribute_table,
    class_table,
    confusion,
    count,
)
from ..models.model_folder import ModelConfig, read_trained_on, write_model_config

if TYPE_CHECKING:
    from ..inference.network_model import PackModel

DETAILS_VERSION = 2  # 1 also has `few_units` and `rare_attributes`
_ATTRIBUTES_PRINTED = 8


def write_release(card: ModelConfig, ood: MahalanobisOOD | None) -> None:
    """The model folder, with the decisions in `card`."""
    with atomic_folder(paths.RELEASE) as draft:
        for file in paths.MODEL.iterdir():
            shutil.copyfile(file, draft / file.name)  # not copy2: DVC may have made it read-only
        if ood:
            ood.write(draft)
        write_model_config(draft, card)  # last, for its checksums of the other files


def write_eval(
    folder: Path,
    pack: Pack,
    splits: Mapping[str, Predictions],
    details: dict[str, Any],
    heat_maps: dict[str, np.ndarray],
) -> None:
    """All that goes beside the predictions."""
    # The model's own record covers a teacher's images too. An older model has none.
    if (trained := read_trained_on(paths.MODEL)) is None:
        trained = pack.image_digests[pack.rows("train")]
    write_trained(folder / TRAINED_FILE, trained)
    if heat_maps:
        (folder / CAM_FILE).write_bytes(save(heat_maps))
    write_json(folder / "details.json", {"format_version": DETAILS_VERSION, **details})
    for split, predictions in splits.items():
        outcome = outcome_of(predictions)
        if outcome.space.classes:
            write_csv(folder / f"{split}-classes.csv", CLASS_COLUMNS, class_table(outcome))
        if outcome.space.attributes:
            table = attribute_table(outcome)
            write_csv(folder / f"{split}-attributes.csv", ATTRIBUTE_COLUMNS, table)


def mistake_heat_maps(
    model: "PackModel", splits: Mapping[str, Predictions]
) -> tuple[dict[str, np.ndarray], str | None]:
    """The maps of the mistakes that the report may show, or a note on why there are none."""
    spans = {column.attribute: column.span for column in columns_of(model.pack.space)}
    keys, rows, asked = [], [], []
    for split, predictions in splits.items():
        part, in_pack = predictions.limited(predictions.scored), model.pack.rows(split)
        answers = part.answers
        for columns in galleries_of(part.space).values():
            for row, column in confident_mistakes(answers, part.labels, columns, CAMS_PER_GALLERY):
                keys.append(cam_key(split, row, column))
                rows.append(int(in_pack[row]))
                value = int(answers.values[row, column.span.column])
                asked.append((spans[column.attribute], value))
    maps = model.heat_maps(rows, asked)
    return ({}, maps) if isinstance(maps, str) else (dict(zip(keys, maps, strict=True)), None)


def write_confusion(splits: Mapping[str, Predictions]) -> None:
    """The non-empty cells of test, or else of val."""
    split = "test" if "test" in splits else "val"
    cells = _cells(outcome_of(splits[split])) if splits else []
    # `dvc plots show` fails on a table with no rows.
    rows = [(split, _inert(a), _inert(b), n) for a, b, n in cells] or [("none", "none", "none", 0)]
    header = ("split", "actual", "predicted", "count")
    write_text(paths.CONFUSION, "".join(map(csv_line, [header, *rows])))


def _inert(name: str) -> str:
    """`dvc plots` pastes its data into a script element, which `</script>` or `<!--` would break.

    A word joiner is invisible, and after it `<` opens no tag.
    """
    return re.sub(r"<(?=[A-Za-z/!?])", "<\N{WORD JOINER}", printable(name))


def _cells(outcome: EvalPrediction) -> list[tuple[str, str, int]]:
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


def print_scores(metrics: dict[str, dict[str, Any]], details: dict[str, Any]) -> None:
    if not metrics:
        print("Val and test are empty, so there is nothing to score.")
    for split, scores in metrics.items():
        print(f"{split}: {scores['n']:,} images, loss {scores['loss']:.4f}")
        flat = flatten(scores)
        columns = [name for name in flat if column_of(name)]
        hidden = ["n", "loss", *(columns if "acc1" in flat and len(columns) == 1 else ())]
        width = max(14, *map(len, flat)) + 1
        for name, value in flat.items():
            ends = details[split]["intervals"].get(name)
            spread = f"  (95%: {ends['low']:.2f} to {ends['high']:.2f})" if ends else ""
            if name not in hidden:
                print(f"  {name:<{width}}{value:7.{2 if ends else 4}f}{spread}")
        _print_accepted(details[split].get("accept", []))
        if names := details[split]["unscorable"]:
            print(f"  Left out of ma and map, with no positive or no negative: {listed(names)}.")
        for column, found in details[split]["slices"].items():
            if rows := found["values"]:
                print(printable(f"  Weakest {column}: {_slice(rows[0])}"))


def _slice(row: dict[str, Any]) -> str:
    name, one = next(iter(row["scores"].items()))
    ends = f"(95%: {one['low']:.2f} to {one['high']:.2f})"
    return f"{row['value'] or '(unknown)'}, n = {row['n']:,}, {name} {one['score']:.2f}  {ends}"


def _print_accepted(rows: list[dict[str, Any]]) -> None:
    """Of the attributes. The class is among the metrics."""
    rows = [row for row in rows if row["attribute"] and "precision" in row]
    for row in rows[:_ATTRIBUTES_PRINTED]:
        text = "  Accepted for {attribute}: {coverage:.2f}%, at precision {precision:.2f}"
        print(printable(text.format(**row)))
    if len(rows) > _ATTRIBUTES_PRINTED:
        print(f"  The report has {len(rows) - _ATTRIBUTES_PRINTED:,} more attributes.")
