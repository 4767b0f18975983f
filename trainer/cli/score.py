"""oarlock score: a table of predictions against a table of labels."""

import json
import sys
from pathlib import Path

import click

from ..core.errors import UserError, listed, plain_errors
from ..score_tables.matching import pair_images
from ..score_tables.scorer import Scorer
from ..score_tables.sheet import Sheet, probability
from ..tables import cells


@click.command()
@click.argument("labels", type=click.Path(path_type=Path))
@click.argument("predictions", type=click.Path(path_type=Path))
@click.option(
    "--threshold",
    default="0.5",
    show_default=True,
    help="A number, or `predicted` for the decisions in predict's output.",
)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="Rows of LABELS to score, by its `split` column. Without it: test, if there is one.",
)
@click.option("--image", metavar="COLUMN", default="image", help="The image column of LABELS.")
@click.option("--label", metavar="COLUMN", help="The class column of LABELS, if not `label`.")
@click.option(
    "--minus-one",
    type=click.Choice(["auto", "unknown", "absent"]),
    default="auto",
    help="What -1 means in a yes/no column.",
)
@click.option(
    "--skip-missing", is_flag=True, help="Leave out labels with no prediction, and ragged rows."
)
@plain_errors()
def score(
    labels: Path,
    predictions: Path,
    threshold: str,
    split: str | None,
    image: str,
    label: str | None,
    minus_one: str,
    skip_missing: bool,
) -> None:
    """Print the metrics of PREDICTIONS as JSON.

    PREDICTIONS is predict's output, or any table with an `image` column and probabilities under
    the column names of LABELS.
    """
    level = None if threshold == "predicted" else probability(threshold)
    if level is not None and not 0 <= level <= 1:
        raise UserError(f"--threshold is '{threshold}'; expected 0 to 1, or `predicted`.")
    truth = _one_split(Sheet.read(labels, image, skip_missing), split)
    truth, given = _paired(truth, Sheet.read(predictions, "image"), image, skip_missing)
    scorer = Scorer(truth, given, minus_one, {"image", image, "label", label or "label", "split"})
    scores = scorer.class_scores(label) | scorer.attribute_scores(level)
    for note in scorer.notes:
        print(note, file=sys.stderr)
    if not scores:
        raise UserError(
            f"Nothing can be scored. {labels} has the columns {listed(truth.table.columns, 8)}; "
            f"{predictions} has {listed(given.table.columns, 8)}. Give them the same names."
        )
    print(json.dumps({"n": len(truth.rows), **scores}, indent=2))


def _one_split(sheet: Sheet, split: str | None) -> Sheet:
    if split == "all" or (split is None and sheet.table.find("split") is None):
        return sheet
    names = [cells.split_name(cell) for cell in sheet.cells(sheet.table.column("split", "--split"))]
    if split is None and "test" not in names:
        return sheet
    if split is None and set(names) != {"test"}:
        print("Scoring the test split; --split chooses another.", file=sys.stderr)
    return sheet.only(row for row, name in enumerate(names) if name == (split or "test"))


def _paired(truth: Sheet, given: Sheet, image: str, skip_missing: bool) -> tuple[Sheet, Sheet]:
    names = truth.texts(truth.table.column(image, "--image"))
    own = given.table.find(image)
    predicted = given.texts(given.table.column("image", "PREDICTIONS") if own is None else own)
    if not names:
        raise UserError(f"{truth.table.path} has no row to score. Check --split.")
    pairs = pair_images(names, predicted)
    missing = [name for name, pair in zip(names, pairs, strict=True) if pair is None]
    if len(missing) == len(names):
        raise UserError(
            f"The tables share no image. {truth.table.path} has {listed(names, 2)}; "
            f"{given.table.path} has {listed(predicted, 2) or 'none'}. Check --split and --image."
        )
    if missing:
        fact = (
            f"{len(missing):,} of {len(names):,} images have no prediction: {listed(missing, 3)}."
        )
        if not skip_missing:
            raise UserError(f"{fact} Predict them, or add --skip-missing to score the rest.")
        print(fact, file=sys.stderr)
    kept = {row: pair for row, pair in enumerate(pairs) if pair is not None}
    return truth.only(kept), given.only(kept.values())
