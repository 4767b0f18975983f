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
from ..data.pack import Pack
from ..inference.drift import DriftReference
from ..inference.ood import MahalanobisOOD
from ..metrics.answers import CAM_FILE, CAMS_PER_GALLERY, cam_key, columns_of, confident_mistakes
from ..metrics.eval_prediction import EvalPrediction, outcome_of
from ..metrics.predictions import DETAILS_VERSION, TRAINED_FILE, Predictions, write_trained
from ..metrics.scores import (
    ATTRIBUTE_COLUMNS,
    CLASS_COLUMNS,
    COLUMN_ACC,
    COLUMN_BASELINE,
    GATED,
    attribute_table,
    class_table,
    confusion,
    count,
    worth_showing,
)
from ..models.model_folder import ModelConfig, read_trained_on, write_model_config

if TYPE_CHECKING:
    from ..inference.network_model import PackModel

_ATTRIBUTES_PRINTED, _UNLEARNED_PRINTED = 8, 15
_INTERVAL = "(95%: {low:.2f} to {high:.2f})"


def write_release(
    config: ModelConfig, ood: MahalanobisOOD | None, reference: DriftReference | None
) -> None:
    """The model folder, with the decisions in `config`."""
    with atomic_folder(paths.RELEASE) as draft:
        for file in paths.MODEL.iterdir():
            shutil.copyfile(file, draft / file.name)  # not copy2: DVC may have made it read-only
        if ood:
            ood.write(draft)
        if reference:
            reference.write(draft)
        write_model_config(draft, config)  # last, for its checksums of the other files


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
        for row, column in confident_mistakes(part.space, answers, part.labels, CAMS_PER_GALLERY):
            keys.append(cam_key(split, row, column))
            rows.append(int(in_pack[row]))
            asked.append((spans[column.attribute], int(answers.values[row, column.span.column])))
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
    kinds = {"yes": {"yes": counts.tp, "no": counts.fn}, "no": {"yes": counts.fp, "no": counts.tn}}
    return [
        (f"{name}: {actual}", predicted, int(images[i]))
        for i, name in enumerate(outcome.space.attribute_names)
        for actual, row in kinds.items()
        for predicted, images in row.items()
        if images[i]
    ]


def print_scores(metrics: dict[str, dict[str, Any]], details: dict[str, Any]) -> None:
    if not metrics:
        print("Val and test are empty, so there is nothing to score.")
    for split, scores in metrics.items():
        print(f"{split}: {scores['n']:,} images, loss {scores['loss']:.4f}")
        flat = flatten(scores)
        width = max(14, *map(len, worth_showing(flat))) + 1
        for name in worth_showing(flat):
            if ends := details[split]["intervals"].get(name):
                print(f"  {name:<{width}}{flat[name]:7.2f}  {_INTERVAL.format(**ends)}")
            elif name != "loss":
                print(f"  {name:<{width}}{flat[name]:7.4f}")
        if COLUMN_BASELINE in scores:
            print(f"  The constant answer has a {COLUMN_ACC} of {scores[COLUMN_BASELINE]:.2f}.")
        if "pooled.n" in flat:
            keys = [key for key in (*GATED, "map", COLUMN_ACC) if key in scores["pooled"]]
            pooled = ", ".join(f"{key} {scores['pooled'][key]:.2f}" for key in keys)
            print(f"  Pooled over each of {flat['pooled.n']:,} groups: {pooled or 'no score'}")
        _print_accepted(details[split].get("accept", []))
        if names := details[split]["unscorable"]:
            print(f"  Left out of ma and map, with no positive or no negative: {listed(names)}.")
        for column, found in details[split]["slices"].items():
            for row in found["values"][:1]:
                name, one = next(iter(row["scores"].items()))
                weakest = f"Weakest {column}: {row['value'] or '(unknown)'}, n = {row['n']:,}"
                score = f"{name} {one['score']:.2f}  {_INTERVAL.format(**one)}"
                print(printable(f"  {weakest}, {score}"))


def print_unlearned(details: dict[str, Any]) -> None:
    """The columns that do no better than the constant answer on test, or else on val."""
    split = "test" if "test" in details else "val"
    columns = list(details[split]["columns"].values()) if details else []
    rows = [row for row in columns if not row["learned"]]
    if rows:
        count = f"{len(rows):,} of {len(columns):,} columns"
        print(f"Learned nothing (no better than the constant answer on {split}), {count}:")
    for row in rows[:_UNLEARNED_PRINTED]:
        images, groups = row["train_positives"], row["train_positive_groups"]
        positives = f"{images:,}" + (f", from {groups:,} of its groups" if groups < images else "")
        text = "  {title}: {acc:.2f} against {baseline:.2f}; positives in train: ".format(**row)
        print(printable(text + positives))
    if len(rows) > _UNLEARNED_PRINTED:
        print(f"  The report has {len(rows) - _UNLEARNED_PRINTED:,} more.")


def _print_accepted(rows: list[dict[str, Any]]) -> None:
    """Of the attributes. The class is among the metrics."""
    rows = [row for row in rows if row["attribute"] and "precision" in row]
    for row in rows[:_ATTRIBUTES_PRINTED]:
        text = "  Accepted for {attribute}: {coverage:.2f}%, at precision {precision:.2f}"
        print(printable(text.format(**row)))
    if len(rows) > _ATTRIBUTES_PRINTED:
        print(f"  The report has {len(rows) - _ATTRIBUTES_PRINTED:,} more attributes.")
