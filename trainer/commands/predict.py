"""oarlock predict: image files to a table."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import get_args

import click

from ..core.console import say
from ..core.errors import UserError, nearest
from ..core.files import value_digest
from ..inference.load import load_model
from ..inference.manifest import release_of
from ..inference.model import Model
from ..runtime.config import DeviceName
from ..serving.cluster import ray_engine
from ..serving.inputs import Entry, Listing, is_uri, shown
from ..serving.job import Answered, Engine, answer, journal_in, resumed
from ..serving.predictor import Predictor
from ..serving.table import SUFFIXES, Row, Table, created
from ..version import __version__

_FILE, _FOUND = click.Path(dir_okay=False), click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--out", type=_FILE, help="A .csv, .jsonl or .parquet file. Else CSV is printed.")
@click.option("--all-classes", is_flag=True, help="Add each class's probability, as class:NAME.")
@click.option("--embeddings", is_flag=True, help="Add the backbone's features, as embedding.")
@click.option("--boxes", type=_FOUND, help="A detector's file or folder. Each box gets a row.")
@click.option("--box-format", default="auto", help="xyxy, xywh or cxcywh; _relative for fractions.")
@click.option("--box-columns", metavar="A,B,C,D", help="A table's four box columns, or its one.")
@click.option("--pool", metavar="COLUMN", help="One row for each value, such as each track.")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local")
@click.option("--address", help="A Ray cluster's HOST:PORT. Without it, Ray runs on this machine.")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
@click.option("--batch-size", type=click.IntRange(min=1), default=32, show_default=True)
def predict(
    model: Path,
    paths: tuple[str, ...],
    out: str | None,
    all_classes: bool,
    embeddings: bool,
    boxes: Path | None,
    box_format: str,
    box_columns: str | None,
    pool: str | None,
    engine: str,
    address: str | None,
    device: DeviceName,
    batch_size: int,
) -> None:
    """Label image files, and those under folders, with MODEL: artifacts/release, or an export.

    A PATH, and --out, may be a URI such as s3://bucket/photos. After a stop, the same command
    carries on.
    """
    if (suffix := Path(shown(out)).suffix.lower() if out else ".csv") not in SUFFIXES:
        raise UserError("Give --out a name that ends in .csv, .jsonl or .parquet.")
    if not boxes and (pool or box_columns or box_format != "auto"):
        raise UserError("--pool, --box-format and --box-columns need --boxes FILE.")
    if boxes and out and boxes.resolve() == Path(out).resolve():
        raise UserError("--out would replace the file of --boxes. Give it another name.")
    if address and engine != "ray":
        raise UserError("--address names a Ray cluster. Add --engine ray.")
    if engine == "ray" and not out:
        raise UserError("--engine ray needs --out, such as predictions.parquet.")

    listing = Listing(paths)
    say(*listing.left_out())
    photos: Iterable[Entry] = listing
    cells: tuple[str, ...] = ()
    if boxes:
        from ..serving.boxes import pooled_rows, with_boxes  # prepare's readers load slowly

        photos, cells = with_boxes(listing, boxes, box_format, box_columns)
    if pool and pool not in cells:
        hint = nearest(pool, cells) if cells else None
        raise UserError(f"the boxes have no column '{pool}'.", key="--pool", hint=hint)
    # The fast layers take longer to set up and check than they save on one image.
    folder, many = release_of(model), bool(boxes) or len(list(islice(listing, 2))) > 1
    about = Model(folder) if engine == "ray" else load_model(folder, device, fast_layers=many)
    if embeddings:
        about.require_features()
    table = Table(about.manifest.space, all_classes, bool(boxes), embeddings, cells, pool)

    with ExitStack() as stack:
        journal = stack.enter_context(journal_in(_journal_file(out))) if out else None
        run: Engine = partial(answer, Predictor(about, batch_size=batch_size), table)
        if engine == "ray":
            run = stack.enter_context(ray_engine(folder, table, device, batch_size, paths, address))
        if journal:
            settings = value_digest([__version__, about.digest, table.columns])
            run = partial(resumed, run, journal=journal, settings=settings)
        rows = _counted(run(photos), counts := Counter[str]())
        with created(out) if out else nullcontext(sys.stdout.buffer) as file:
            table.write(pooled_rows(rows, table, about.manifest) if pool else rows, file, suffix)
    if out or counts["bad"]:
        place = f", in {shown(out)}" if out else ""
        rest = f" Unreadable: {counts['bad']:,}." if counts["bad"] else ""
        say(f"{'Boxes' if boxes else 'Images'} labelled: {counts['good']:,}{place}.{rest}")


def _journal_file(out: str) -> Path:
    if is_uri(out):
        return Path(f".{Path(shown(out)).name}.{value_digest(shown(out))[:8]}.progress")
    return Path(out).with_name(f".{Path(out).name}.progress")


def _counted(answers: Iterable[Answered], counts: Counter[str]) -> Iterator[Row]:
    for photo, rows in answers:
        for why in dict.fromkeys(row["error"] for row in rows if row["error"]):
            say(f"Could not read {photo.name}: {why}.")
        counts.update("bad" if row["error"] else "good" for row in rows)
        yield from rows
    if not counts["good"]:
        raise UserError("None of the images could be read.")
