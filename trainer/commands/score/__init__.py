"""`oarlock score`: a table of predictions against a table of labels."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from ...core.errors import UserError, listed
from ...data.images.decode import IMAGE_SUFFIXES
from ...ingest.labels.locate import as_path
from ...ingest.tables import cells
from ...ingest.tables.table import is_encoding
from .scorer import Scorer, Sheet, note, probability


@click.command()
@click.argument("labels", type=click.Path(path_type=Path))
@click.argument("predictions", type=click.Path(path_type=Path))
@click.option("--threshold", default="0.5", help="0.5 by default; `predicted` takes predict's own.")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="Rows of LABELS to score, by its `split` column. Without it: test, if there is one.",
)
@click.option("--image", metavar="COLUMN", default="image", help="The image column of LABELS.")
@click.option("--label", metavar="COLUMN", help="The class column of LABELS, or one-hot a,b,c.")
@click.option("--encoding", metavar="NAME", default="utf-8", help="Of LABELS, such as cp949.")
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
    if not is_encoding(encoding):
        raise UserError(f"--encoding: '{encoding}' is no encoding. Try utf-8, gbk or cp1252.")
    truth, given = Sheet.read(labels, image, skip_missing, encoding), Sheet.read(predictions)
    pairs = _pairs(truth, _split_rows(truth, split), given, image, skip_missing)
    paired = Sheet(given.table, [given.rows[row] for row in pairs.values()])
    scorer = Scorer(truth, list(pairs), paired, minus_one, [image, label or "label"])
    if not (scores := scorer.class_scores(label) | scorer.attribute_scores(level)):
        raise UserError(
            f"Nothing can be scored. {labels} has the columns {listed(truth.table.columns, 8)}; "
            f"{predictions} has {listed(given.table.columns, 8)}. Give them the same names."
        )
    print(json.dumps({"n": len(pairs), **scores}, indent=2))


def _split_rows(labels: Sheet, split: str | None) -> Sequence[int]:
    if split == "all" or (split is None and labels.table.find("split") is None):
        return range(len(labels.rows))
    names = list(map(cells.split_name, labels.texts(labels.table.column("split", "--split"))))
    if split is None and "test" not in names:
        return range(len(names))
    if split is None and set(names) != {"test"}:
        note("Scoring the test split; --split chooses another.")
    return [row for row, name in enumerate(names) if name == (split or "test")]


def _pairs(
    labels: Sheet, rows: Sequence[int], given: Sheet, image: str, skip_missing: bool
) -> dict[int, int]:
    """For each of these rows of the labels, the row of its prediction."""
    if not rows:
        raise UserError(f"{labels.table.path} has no row to score. Check --split.")
    names = labels.texts(labels.table.column(image, "--image"))
    own, error = given.table.find(image), given.table.find("error")
    predicted = given.texts(given.table.column("image", "PREDICTIONS") if own is None else own)
    failed = given.texts(error) if error is not None and given.from_predict else None
    found = zip(rows, pair_images([names[row] for row in rows], predicted), strict=True)
    pairs = {row: at for row, at in found if at is not None and not (failed and failed[at])}
    missing = [names[row] for row in rows if row not in pairs]
    if not pairs:
        raise UserError(
            f"The tables share no image. {labels.table.path} has {listed(missing, 2)}; "
            f"{given.table.path} has {listed(predicted, 2) or 'none'}. Check --split and --image."
        )
    if missing:
        fact = f"{len(missing):,} of {len(rows):,} images have no prediction: {listed(missing, 3)}."
        if not skip_missing:
            raise UserError(fact, hint="Predict them, or add --skip-missing to score the rest.")
        note(fact)
    return pairs


def pair_images(labelled: Sequence[str], predicted: Sequence[str]) -> list[int | None]:
    """For each labelled name, the position of its prediction.

    predict writes a path as it was given, while a label table has the end of that path, or only a
    file's stem. So either name may be the end of the other. An ambiguous match is refused.
    """
    whole, ends, stems = (defaultdict[str, list[int]](list) for _ in range(3))
    for position, name in enumerate(predicted):
        tails = _tails(name)
        whole[tails[0]].append(position)
        for tail in tails:
            ends[tail].append(position)
            stems[_stem(tail)].append(position)
    pairs: list[int | None] = []
    owners: dict[int, str] = {}
    for name in labelled:
        tails = _tails(name)
        tries = [(index, tails[0]) for index in (whole, ends, stems)]
        tries += [(whole, key) for tail in tails for key in (tail, _stem(tail))]
        fits = next((index[key] for index, key in tries if key in index), [])
        if len(fits) > 1:
            raise UserError(
                f"The labelled image '{name}' fits {len(fits):,} predictions: "
                f"{listed((predicted[i] for i in fits), 3)}. Keep one, or give longer paths."
            )
        if fits and owners.setdefault(fits[0], tails[0]) != tails[0]:
            raise UserError(
                f"The prediction for '{predicted[fits[0]]}' fits both '{owners[fits[0]]}' and "
                f"'{name}'. Give longer paths."
            )
        pairs.append(fits[0] if fits else None)
    return pairs


def _tails(name: str) -> list[str]:
    """`a/b/c` gives `a/b/c`, `b/c` and `c`."""
    parts = as_path(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _stem(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else name
