"""oarlock export: a model folder to Paddle inference or ONNX files."""

import sys
from pathlib import Path
from typing import TypeVar

import click
import numpy as np
import pyarrow.parquet as pq

from ..core.errors import UserError, plain_errors
from ..decisions.rules import Decisions
from ..models.card import Card, read_card
from ..pack.reader import Pack
from ..runtime.startup import load_paddle
from ..serving.inputs import find_images, model_input
from .predict import note_default_decisions

T = TypeVar("T")
_TRIAL_IMAGES = 16
_SAMPLE = Path(__file__).parents[2] / "data/sample/labels.parquet"


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--format", "kind", type=click.Choice(["paddle", "onnx"]), required=True)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="A folder."
)
@click.option(
    "--images",
    metavar="PATH",
    multiple=True,
    help="Images to check the export on. Without it: the project's data, or else the sample.",
)
@plain_errors()
def export(model: Path, kind: str, out: Path, images: tuple[str, ...]) -> None:
    """Write MODEL for Paddle Inference or ONNX, and check that it gives the same answers."""
    card = read_card(model)
    note_default_decisions(model, card)
    if postprocess := Decisions.of(card).postprocess:
        print(
            f"The post-process {postprocess.name} is Python, and stays outside the export. "
            "Apply it to the output.",
            file=sys.stderr,
        )
    source, inputs = _trial_images(model, card, images)
    load_paddle()
    from ..serving.export import export_model

    difference = export_model(model, kind, out, np.stack(inputs))
    print(
        f"Wrote {out}. Checked on {len(inputs)} of the images in {source}: "
        f"probabilities are within {difference:.1e} of the trained model's."
    )


def _trial_images(model: Path, card: Card, paths: tuple[str, ...]) -> tuple[str, list[np.ndarray]]:
    if paths:
        names = _spread(find_images(paths).images)
        return ", ".join(paths), [model_input(card, name) for name in names]
    for folder in (model.parent / "data", Path("artifacts/data")):
        if (folder / "pack.json").is_file():
            pack = Pack(folder)
            rows = _spread(list(range(len(pack.index))))
            return str(folder), [card.preprocessing(pack.image(row)) for row in rows]
    if not _SAMPLE.is_file():
        raise UserError("The export must be checked on real images. Name some with --images PATH.")
    cells = _spread(pq.read_table(_SAMPLE, columns=["image"])["image"].to_pylist())
    files = [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
    return "Oarlock's sample", [model_input(card, file) for file in files]


def _spread(items: list[T]) -> list[T]:
    return items[:: max(1, len(items) // _TRIAL_IMAGES)][:_TRIAL_IMAGES]
