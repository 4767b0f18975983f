"""oarlock predict: image files to a table."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, get_args

import click

from ..core.console import printable, track
from ..core.errors import UserError, listed
from ..core.files import atomic_file
from ..models.card import read_card
from ..runtime.config import DeviceName
from ..serving.inputs import find_images
from ..serving.manifest import is_export, read_manifest
from ..serving.prediction_table import row_writer
from ..serving.predictor import OneImagePredictor, Predictor


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv or .jsonl file. Without it, CSV is printed.",
)
@click.option("--all-classes", is_flag=True, help="Add each class's probability, as class:NAME.")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
@click.option("--batch-size", type=click.IntRange(min=1), default=32, show_default=True)
def predict(
    model: Path,
    paths: tuple[str, ...],
    out: Path | None,
    all_classes: bool,
    device: DeviceName,
    batch_size: int,
) -> None:
    """Label image files, and those under folders, with MODEL: artifacts/release, or an export."""
    suffix = out.suffix.lower() if out else ".csv"
    if suffix not in (".csv", ".jsonl"):
        raise UserError(f"--out is {out}; give it a name that ends in .csv or .jsonl.")
    manifest, found = read_manifest(model), find_images(paths)
    note_default_decisions(model)
    for line in found.closed:
        _say(f"Skipped {line}")
    if found.others:
        _say(f"Not named as images, and left out: {listed(found.others, 3)}.")
    kind = OneImagePredictor if len(found.images) == 1 else Predictor
    predictor = kind(model, device=device, batch_size=batch_size)
    predictions, done = predictor.predict_many(found.images), 0
    with _opened(out) as file:
        write = row_writer(file, suffix, manifest.space, all_classes)
        for one in track(predictions, "Predicting", len(found.images)) if out else predictions:
            if one.error:
                _say(f"Skipped {one.image}: {one.error}.")
            else:
                write(one)
                done += 1
        if not done:
            raise UserError("None of the images could be read.")
    skipped = len(found.images) - done
    if out or skipped:
        unreadable = f" Unreadable: {skipped:,}." if skipped else ""
        _say(f"Images labelled: {done:,}{f', in {out}' if out else ''}.{unreadable}")


def note_default_decisions(folder: Path) -> None:
    if not is_export(folder) and read_card(folder).decisions is None:
        _say(
            f"{folder} comes straight from train, so it uses default thresholds (0.5) and no "
            "temperature. artifacts/release has the ones that evaluate used."
        )


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)


@contextmanager
def _opened(out: Path | None) -> Iterator[TextIO]:
    # backslashreplace: a file's name need not be valid UTF-8.
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield sys.stdout
        return
    with (
        atomic_file(out) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
