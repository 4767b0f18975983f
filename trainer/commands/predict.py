"""oarlock predict: image files to a table."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO, get_args

import click

from ..core.console import printable, track
from ..core.errors import UserError, listed
from ..core.files import atomic_file
from ..runtime.config import DeviceName
from ..serving.inputs import find_images
from ..serving.predictor import OneImagePredictor, Prediction, Predictor
from ..serving.table import Table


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
    found = find_images(paths)
    if found.others:
        _say(f"Not named as images, and left out: {listed(found.others, 3)}.")
    kind = OneImagePredictor if len(found.images) == 1 else Predictor
    predictor = kind(model, device=device, batch_size=batch_size)
    closed = [Prediction(image=error.filename, error=error.strerror) for error in found.closed]
    rows = chain(closed, predictor.predict_many(found.images))
    count, unreadable = len(closed) + len(found.images), 0
    table = Table(predictor.manifest.space, all_classes)
    with _opened(out) as file:
        write = table.writer(file, suffix)
        for one in track(rows, "Predicting", count) if out else rows:
            write(table.row(one))
            if one.error:
                _say(f"Could not read {one.image}: {one.error}.")
                unreadable += 1
        if unreadable == count:
            raise UserError("None of the images could be read.")
    if out or unreadable:
        rest = f" Unreadable: {unreadable:,}." if unreadable else ""
        _say(f"Images labelled: {count - unreadable:,}{f', in {out}' if out else ''}.{rest}")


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
