"""oarlock predict: image files to a table."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from ..core.console import printable, track
from ..core.errors import UserError
from ..core.files import value_digest
from ..inference.load import identify
from ..inference.manifest import release_of
from ..runtime.config import DeviceName
from ..serving.inputs import Entry, Listing, is_uri, shown
from ..serving.job import Answered, Engine, Job, Journal, journal_in
from ..serving.predictor import OneImagePredictor, Predictor
from ..serving.table import SUFFIXES, Row, Table, created
from ..version import __version__

if TYPE_CHECKING:
    from ..serving.boxes import Detections


@dataclass(frozen=True)
class _Options:
    out: str | None
    all_classes: bool
    embeddings: bool
    boxes: Path | None
    box_format: str
    box_columns: str | None
    pool: str | None
    engine: str
    address: str | None
    device: DeviceName
    batch_size: int

    @property
    def suffix(self) -> str:
        return Path(shown(self.out)).suffix.lower() if self.out else ".csv"

    def __post_init__(self) -> None:
        if self.suffix not in SUFFIXES:
            raise UserError("Give --out a name that ends in .csv, .jsonl or .parquet.")
        if not self.boxes and (self.pool or self.box_columns or self.box_format != "auto"):
            raise UserError("--pool, --box-format and --box-columns need --boxes FILE.")
        if self.boxes and self.out and self.boxes.resolve() == Path(self.out).resolve():
            raise UserError("--out would replace the file of --boxes. Give it another name.")
        if self.address and self.engine != "ray":
            raise UserError("--address names a Ray cluster. Add --engine ray.")
        if self.engine == "ray" and not self.out:
            raise UserError("--engine ray needs --out, such as predictions.parquet.")


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(dir_okay=False),
    help="A .csv, .jsonl or .parquet file. Without it, CSV is printed.",
)
@click.option("--all-classes", is_flag=True, help="Add each class's probability, as class:NAME.")
@click.option("--embeddings", is_flag=True, help="Add the backbone's features, as embedding.")
@click.option(
    "--boxes",
    type=click.Path(exists=True, path_type=Path),
    help="A detector's file or folder. Each box gets a row.",
)
@click.option("--box-format", default="auto", help="xyxy, xywh or cxcywh; _relative for fractions.")
@click.option("--box-columns", metavar="A,B,C,D", help="The columns that hold a table's boxes.")
@click.option("--pool", metavar="COLUMN", help="One row for each value, such as each track.")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local")
@click.option("--address", help="A Ray cluster's HOST:PORT. Without it, Ray runs on this machine.")
@click.option("--device", type=click.Choice(get_args(DeviceName)), default="auto")
@click.option("--batch-size", type=click.IntRange(min=1), default=32, show_default=True)
def predict(model: Path, paths: tuple[str, ...], **given: Any) -> None:
    """Label image files, and those under folders, with MODEL: artifacts/release, or an export.

    A PATH, and --out, may be a URI such as s3://bucket/photos. After a stop, the same command
    carries on.
    """
    options, listing = _Options(**given), Listing(paths)
    if listing.others:
        examples = ", ".join(listing.others)
        _say(f"Not named as images, and left out: {listing.other_count:,}, such as {examples}.")
    detections = _detections(options, listing)
    if options.engine == "ray":
        about = identify(release_of(model))
    else:
        is_one = not detections and len(list(islice(listing, 2))) == 1
        kind = OneImagePredictor if is_one else Predictor
        predictor = kind(model, device=options.device, batch_size=options.batch_size)
        about = predictor.model
    if options.embeddings:
        about.require_features()
    table = Table(about.manifest.space, options.all_classes, bool(detections), options.embeddings)
    job = Job(table, options.device, options.batch_size, bool(options.pool))
    table = replace(table, cells=detections.columns if detections else (), pool=options.pool)
    photos = _Photos(listing, detections)
    with ExitStack() as stack:
        if options.out:
            settings = [__version__, about.digest, job.table.columns, job.pools]
            journal = stack.enter_context(journal_in(_journal_file(options.out), settings))
        if options.engine == "ray":
            from ..serving.cluster import ray_engine

            local = [path for path in paths if not is_uri(path)]
            engine = stack.enter_context(ray_engine(job, about.folder, local, options.address))
        else:
            engine = partial(job.answer, predictor)
        answers = _resumed(engine, photos, journal) if options.out else engine(photos)
        counts = Counter[str]()
        rows = _counted(answers, detections, counts)
        if options.pool:
            from ..serving.boxes import pooled_rows

            rows = pooled_rows(rows, table, about.manifest)
        with created(options.out) if options.out else nullcontext(sys.stdout.buffer) as file:
            table.write(rows, file, options.suffix)
    if options.out or counts["bad"]:
        place = f", in {shown(options.out)}" if options.out else ""
        rest = f" Unreadable: {counts['bad']:,}." if counts["bad"] else ""
        _say(f"{'Boxes' if detections else 'Images'} labelled: {counts['good']:,}{place}.{rest}")


@dataclass(frozen=True)
class _Photos:
    listing: Listing
    detections: "Detections | None"

    def __iter__(self) -> Iterator[Entry]:
        return self.detections.placed(self.listing) if self.detections else iter(self.listing)


def _detections(options: _Options, listing: Listing) -> "Detections | None":
    if not options.boxes:
        return None
    from ..serving.boxes import Detections

    detections = Detections(options.boxes, listing, options.box_format, options.box_columns)
    for note in detections.notes:
        _say(note)
    if options.pool:
        detections.require(options.pool)
    return detections


def _journal_file(out: str) -> Path:
    if is_uri(out):
        return Path(f".{Path(shown(out)).name}.{value_digest(shown(out))[:8]}.progress")
    return Path(out).with_name(f".{Path(out).name}.progress")


def _resumed(engine: Engine, photos: Iterable[Entry], journal: Journal) -> Iterator[Answered]:
    """Answer what the journal lacks, and then give all of it, in order."""
    done = Counter(map(journal.has, photos))
    if done[True]:
        _say(f"Carrying on: {done[True]:,} of {done.total():,} images were done.")
    answers = engine(photo for photo in photos if not journal.has(photo))
    for photo, rows in track(answers, "Predicting", done[False]):
        journal.add(photo, rows)
    return ((photo, journal.rows(photo)) for photo in photos)


def _counted(
    answers: Iterable[Answered], detections: "Detections | None", counts: Counter[str]
) -> Iterator[Row]:
    for photo, rows in answers:
        for why in dict.fromkeys(row["error"] for row in rows if row["error"]):
            _say(f"Could not read {photo.name}: {why}.")
        counts.update("bad" if row["error"] else "good" for row in rows)
        yield from detections.described(photo, rows) if detections else rows
    if not counts["good"]:
        raise UserError("None of the images could be read.")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)
