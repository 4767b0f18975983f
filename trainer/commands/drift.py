"""oarlock drift: whether new, unlabelled photos still resemble val."""

import math
import random
from pathlib import Path
from typing import get_args

import click
import numpy as np

from ..core.console import printable, track
from ..core.errors import UserError
from ..core.files import write_text
from ..inference.drift import FEWEST_PHOTOS, LEAST_EFFECT, SIGNIFICANCE
from ..report.rendering import picture, render
from ..runtime.config import DeviceName
from ..serving.drift import Window
from ..serving.inputs import find_images
from ..serving.predictor import Predictor

DRIFTED = 3  # the exit status
_MOST_PHOTOS, _SHOWN_PHOTOS, _PRINTED_COLUMNS = 2000, 24, 8


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PHOTOS...", nargs=-1, required=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="drift.html")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
def drift(model: Path, paths: tuple[str, ...], out: Path, device: DeviceName) -> None:
    """Say whether PHOTOS still resemble MODEL's val, and write a page. Exits 3 on drift."""
    if out.suffix.lower() != ".html":
        raise UserError(f"--out is {out}; give it a name that ends in .html.")
    every = find_images(paths).images
    chosen = sorted(random.Random(0).sample(every, min(len(every), _MOST_PHOTOS)))
    predictor = Predictor(model, device=device)
    window, answered = Window(predictor.model, _MOST_PHOTOS), []
    for one in track(predictor.predict_many(chosen), "Reading photos", len(chosen)):
        if one.error:
            click.echo(printable(f"Could not read {one.image}: {one.error}."), err=True)
        else:
            window.add(one)
            answered.append((str(one.image), one.label, one.decision))
    if not (measured := window.measure()):
        raise UserError(f"Drift needs {FEWEST_PHOTOS} readable photos; there are {len(answered)}.")
    result, rejected = measured
    reject, kept = predictor.manifest.decisions.triage.reject, len(window.reference.values)
    lines = [
        f"{len(answered):,} of {len(every):,} photos, against {kept:,} of val.",
        f"Features: p = {result.p_value:.3f}, effect {result.effect:.0%}. "
        f"Drift is p up to {SIGNIFICANCE} with an effect from {LEAST_EFFECT:.0%}.",
        f"Rejected: {rejected:.1%}; up to {reject.share:.1%} is usual."
        if reject
        else "The model rejects nothing.",
    ]
    columns = sorted(result.columns, key=lambda one: one.chance - one.shift)
    shown = [answered[i] for i in np.argsort(-result.change, kind="stable")[:_SHOWN_PHOTOS]]
    photos = [
        (picture(predictor.model.preprocess(one[0])), printable(one[0]), *one[1:]) for one in shown
    ]
    page = render(
        "drift", model=model, found=result.found, lines=lines, columns=columns, photos=photos
    )
    write_text(out, page)
    for column in columns[:_PRINTED_COLUMNS]:
        line = f"{column.column}: answers shifted {column.shift:.1%} (chance: {column.chance:.1%})"
        if not math.isnan(column.val_accuracy):
            line += f"; estimated accuracy {column.estimated_accuracy:.1%}"
            line += f" (val: {column.val_accuracy:.1%})"
        lines.append(f"{line}.")
    verdict = "Drift: the photos differ from val." if result.found else "No drift found."
    print(*map(printable, [verdict, *lines, f"Wrote {out}."]), sep="\n")
    if result.found:
        raise SystemExit(DRIFTED)
