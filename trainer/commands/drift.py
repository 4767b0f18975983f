"""oarlock drift: whether new, unlabelled photos still resemble val."""

import math
import random
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from ..core.console import printable, say, track
from ..core.errors import UserError
from ..core.files import write_text
from ..inference.drift import FEWEST_PHOTOS, LEAST_EFFECT, SIGNIFICANCE, ColumnShift, Window
from ..report.rendering import picture, render
from ..runtime.config import DeviceName
from ..serving.boxes import with_boxes
from ..serving.inputs import find_images
from ..serving.job import read_entry
from ..serving.predictor import Predictor
from ..serving.table import encodable

DRIFTED = 3  # the exit status
_MOST_PHOTOS, _SHOWN_PHOTOS, _PRINTED_COLUMNS = 2000, 24, 8


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PHOTOS...", nargs=-1, required=True)
@click.option("--out", type=click.Path(path_type=Path), default="drift.html", show_default=True)
@click.option("--boxes", type=click.Path(exists=True, path_type=Path), help="As for predict.")
@click.option("--box-format", default="auto", help="As for predict.")
@click.option("--box-columns", metavar="A,B,C,D", help="As for predict.")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
def drift(model: Path, paths: list[str], out: Path, device: DeviceName, **options: Any) -> None:
    """Say whether PHOTOS still resemble MODEL's val, and write a page. Exits 3 on drift."""
    if out.suffix.lower() != ".html":
        raise UserError(f"--out is {out}; give it a name that ends in .html.")
    listing, unit = find_images(paths), "boxes" if (boxes := options.pop("boxes")) else "photos"
    every = [photo for photo in listing if not photo.error]
    if boxes:
        placed, _ = with_boxes(listing, boxes, **options)
        every = [photo._replace(boxes=[box]) for photo in placed for box in photo.boxes or ()]
    chosen = random.Random(0).sample(every, min(len(every), _MOST_PHOTOS))
    predictor = Predictor(model, device=device)
    window, answered = Window(predictor.model, _MOST_PHOTOS), []
    read = partial(read_entry, predictor)
    predictions = track(predictor.stream(read, chosen), f"Reading {unit}", len(chosen))
    for photo, one in zip(chosen, predictions, strict=True):
        if one.error:
            say(f"Could not read {one.image}: {one.error}.")
        else:
            window.add(one.embedding, one.codes, one.is_rejected)
            answered.append((photo, (one.label, one.decision)))
    if not (result := window.measure()):
        raise UserError(f"Drift needs {FEWEST_PHOTOS} readable {unit}; there are {len(answered)}.")
    lines = [
        f"{len(answered):,} of {len(every):,} {unit}, against {window.val_size:,} of val.",
        f"Features: p = {result.p_value:.3f}, effect {result.effect:.1%}. "
        f"Drift is p up to {SIGNIFICANCE} with an effect from {LEAST_EFFECT:.0%}.",
    ]
    if reject := predictor.manifest.decisions.triage.reject:
        lines.append(f"Rejected: {result.rejected:.1%} (val: about {reject.share:.1%}).")
    columns = sorted(result.columns, key=lambda one: one.chance - one.shift)
    cards = [
        (picture(np.asarray(read(photo)[0].pixels)), encodable(photo.name), *answer)
        for photo, answer in (answered[i] for i in np.argsort(-result.change)[:_SHOWN_PHOTOS])
    ]
    about = {"model": encodable(str(model)), "found": result.found, "lines": lines}
    write_text(out, render("drift", **about, columns=columns, photos=cards))
    verdict = f"Drift: the {unit} differ from val." if result.found else "No drift found."
    lines = [verdict, *lines, *map(_column_line, columns[:_PRINTED_COLUMNS]), f"Wrote {out}."]
    print("\n".join(map(printable, lines)))
    if result.found:
        raise SystemExit(DRIFTED)


def _column_line(one: ColumnShift) -> str:
    shift = f"{one.column}: answers shifted {one.shift:.1%} (chance: {one.chance:.1%})"
    estimate = f"estimated accuracy {one.estimated_accuracy:.1%} (val: {one.val_accuracy:.1%})"
    return f"{shift}." if math.isnan(one.val_accuracy) else f"{shift}; {estimate}."
