"""Predicting on many photos, with a journal from which a stopped run carries on."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import tee
from pathlib import Path

from ..core.console import say, track
from ..core.errors import UserError
from ..core.files import value_digest
from .inputs import Entry
from .predictor import Predictor, Sample
from .table import Row, Table

SUMMED = "summed"  # a row's key beyond the table's columns: what pooling adds up
Answered = tuple[Entry, list[Row]]  # a photo, and a row for it or for each of its boxes
Engine = Callable[[Iterable[Entry]], Iterator[Answered]]
_SECONDS_BETWEEN_SAVES = 1


def read_entry(predictor: Predictor, photo: Entry) -> list[Sample]:
    try:
        return predictor.read(photo.source(), photo.boxes, photo.name)
    except OSError as error:
        why = error.strerror or str(error)
        return [Sample(photo.name, box, error=why) for box in photo.boxes or (None,)]


def answer(predictor: Predictor, table: Table, photos: Iterable[Entry]) -> Iterator[Answered]:
    """In order and as they come. Every engine runs this."""
    ahead, behind = tee(photos)
    predictions = predictor.stream(partial(read_entry, predictor), ahead)
    for photo in behind:
        rows = []
        for cells, one in zip(photo.cells or [{}], predictions, strict=False):
            rows.append(row := table.row(one) | cells)
            if table.pool and one.logits is not None:
                row[SUMMED] = {"rejected": one.is_rejected, "logits": one.logits.tolist()}
        yield photo, rows


@contextmanager
def journal_in(file: Path) -> Iterator[sqlite3.Connection]:
    """Each finished photo's rows, once. It goes once the block succeeds, or if it is empty."""
    file.parent.mkdir(parents=True, exist_ok=True)
    is_spent = False
    try:
        with closing(sqlite3.connect(file, timeout=0)) as journal:
            journal.execute("PRAGMA locking_mode = EXCLUSIVE")
            journal.execute("CREATE TABLE IF NOT EXISTS done (photo PRIMARY KEY, failed, rows)")
            journal.execute("DELETE FROM done WHERE failed")  # the cause may have passed
            try:
                yield journal
                is_spent = True
            finally:
                journal.commit()
                is_spent |= not journal.execute("SELECT 1 FROM done WHERE NOT failed").fetchone()
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise UserError(f"Another predict is writing this table, and holds {file}.") from None
        hint = "Run it again to carry on, or delete that file to start afresh."
        raise UserError(f"Progress could not be kept in {file}: {error}.", hint=hint) from None
    finally:
        if is_spent:
            file.unlink()


def resumed(
    engine: Engine, photos: Iterable[Entry], journal: sqlite3.Connection, settings: str
) -> Iterator[Answered]:
    """Answer what the journal lacks, and then give all of it, in order.

    An answer counts only for the same file and boxes, and the same digest of the `settings`.
    """

    def key(photo: Entry) -> bytes:
        identity = [settings, photo.name, photo.stamp, photo.boxes, photo.cells]
        return bytes.fromhex(value_digest(identity))

    def kept(photo: Entry) -> list[tuple[str]]:
        return journal.execute("SELECT rows FROM done WHERE photo = ?", [key(photo)]).fetchall()

    done, saved_at = Counter(bool(kept(photo)) for photo in photos), time.monotonic()
    if done[True]:
        say(f"Carrying on: {done[True]:,} of {done.total():,} images were done.")
    answers = engine(photo for photo in photos if not kept(photo))
    for photo, rows in track(answers, "Predicting", done[False]):
        record = key(photo), any(row["error"] for row in rows), json.dumps(rows)
        journal.execute("REPLACE INTO done VALUES (?, ?, ?)", record)
        if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            journal.commit()
            saved_at = time.monotonic()
    return ((photo, json.loads(kept(photo)[0][0])) for photo in photos)
