"""oarlock export: a model folder to Paddle inference or ONNX files."""

import sys
from pathlib import Path

import click
import numpy as np

from ..core.errors import plain_errors
from ..decisions.rules import Decisions
from ..models.card import read_card
from ..runtime.startup import load_paddle
from ..serving.trial_images import trial_images
from .predict import note_default_decisions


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
    source, inputs = trial_images(model, card, images)
    load_paddle()
    from ..serving.export import export_model

    difference = export_model(model, kind, out, np.stack(inputs))
    print(
        f"Wrote {out}. Checked on {len(inputs)} of the images in {source}: "
        f"probabilities are within {difference:.1e} of the trained model's."
    )
