"""oarlock score: a table of predictions against a table of labels."""

import json
import sys
from pathlib import Path

import click

from ..core.console import printable
from ..core.errors import UserError, listed
from ..score_tables.matching import one_split, paired
from ..score_tables.plain_columns import with_plain_columns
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
@click.option(
    "--label",
    metavar="COLUMN",
    help="The class column of LABELS, if not `label`; or one-hot columns a,b,c.",
)
@click.option(
    "--encoding", metavar="NAME", default="auto", help="Of LABELS, such as utf-8 or cp949."
)
@click.option(
    "--minus-one",
    type=click.Choice(["auto", "unknown", "absent"]),
    default="auto",
    help="What -1 means in a yes/no column.",
)
@click.option(
    "--skip-missing", is_flag=True, help="Leave out labels with no prediction, and ragged rows."
)
def score(
    labels: Path,
    predictions: Path,
    threshold: str,
    split: str | None,
    image: str,
    label: str | None,
    encoding: str,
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
    truth, label = with_plain_columns(Sheet.read(labels, image, skip_missing, encoding), label)
    truth, given = paired(
        one_split(truth, split), Sheet.read(predictions, "image"), image, skip_missing
    )
    scorer = Scorer(truth, given, minus_one, {"image", image, "label", label or "label", "split"})
    scores = scorer.class_scores(label) | scorer.attribute_scores(level)
    for note in (*truth.table.notes, *scorer.notes):
        print(printable(note.replace("data.encoding", "--encoding")), file=sys.stderr)
    if not scores:
        raise UserError(
            f"Nothing can be scored. {labels} has the columns {listed(truth.table.columns, 8)}; "
            f"{predictions} has {listed(given.table.columns, 8)}. Give them the same names."
        )
    print(json.dumps({"n": len(truth.rows), **scores}, indent=2))
