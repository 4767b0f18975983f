"""oarlock score: a table of predictions against a table of labels."""

import json
import sys
from pathlib import Path

import click

from ..core.errors import UserError, listed, plain_errors
from ..score_tables.matching import one_split, paired
from ..score_tables.scorer import Scorer
from ..score_tables.sheet import Sheet, probability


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
    truth = one_split(Sheet.read(labels, image, skip_missing), split)
    truth, given = paired(truth, Sheet.read(predictions, "image"), image, skip_missing)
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
