"""Predicting on many photos, with a journal from which a stopped run carries on."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

from ..core.errors import UserError
from ..core.files import value_digest
from ..runtime.config import DeviceName
from .inputs import Entry
from .predictor import Predictor, Sample
from .table import Row, Table

LOGITS = "logits"  # a row's key beyond the table's columns, for pooling
Answered = tuple[Entry, list[Row]]  # a photo, and a row for it or for each of its boxes
Engine = Callable[[Iterable[Entry]], Iterator[Answered]]
_SECONDS_BETWEEN_SAVES = 1


@dataclass(frozen=True)
class Job:
    table: Table
    device: DeviceName
    batch_size: int
    pools: bool

    def answer(self, predictor: Predictor, photos: Iterable[Entry]) -> Iterator[Answered]:
        """In order and as they come. Every engine runs this."""

        def read(photo: Entry) -> list[Sample]:
            try:
                return predictor.read(photo.source(), photo.boxes, photo.name)
            except OSError as error:
                why = error.strerror or str(error)
                return [Sample(photo.name, box, error=why) for box in photo.boxes or (None,)]

        ahead, behind = tee(photos)
        predictions = predictor.stream(read, ahead)
        for photo in behind:
            rows = []
            for one in islice(predictions, len(photo.boxes or [None])):
                rows.append(self.table.row(one))
                if self.pools and one.logits is not None:
                    rows[-1][LOGITS] = one.logits.tolist()
            yield photo, rows


class Journal:
    """Each finished photo's rows, once. They count only for the same file, boxes and `settings`."""

    def __init__(self, database: sqlite3.Connection, settings: object) -> None:
        self._database, self._settings = database, value_digest(settings)
        self._saved_at = time.monotonic()
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("CREATE TABLE IF NOT EXISTS done (photo PRIMARY KEY, failed, rows)")
        database.execute("DELETE FROM done WHERE failed")  # the cause may have passed

    def _key(self, photo: Entry) -> bytes:
        return bytes.fromhex(value_digest([self._settings, photo.name, photo.stamp, photo.boxes]))

    def has(self, photo: Entry) -> bool:
        query = "SELECT 1 FROM done WHERE photo = ?"
        return self._database.execute(query, [self._key(photo)]).fetchone() is not None

    def rows(self, photo: Entry) -> list[Row]:
        query = "SELECT rows FROM done WHERE photo = ?"
        return list(json.loads(self._database.execute(query, [self._key(photo)]).fetchone()[0]))

    def add(self, photo: Entry, rows: list[Row]) -> None:
        record = self._key(photo), any(row["error"] for row in rows), json.dumps(rows)
        self._database.execute("REPLACE INTO done VALUES (?, ?, ?)", record)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._database.commit()
            self._saved_at = time.monotonic()


@contextmanager
def journal_in(file: Path, settings: object) -> Iterator[Journal]:
    """The file goes once the block succeeds, or if it holds no answer."""
    file.parent.mkdir(parents=True, exist_ok=True)
    is_spent = False
    try:
        with closing(sqlite3.connect(file, timeout=0)) as database:
            journal = Journal(database, settings)
            try:
                yield journal
                is_spent = True
            finally:
                database.commit()
                is_spent |= not database.execute("SELECT 1 FROM done WHERE NOT failed").fetchone()
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise UserError(f"Another predict is writing this table, and holds {file}.") from None
        hint = "Run it again to carry on, or delete that file to start afresh."
        raise UserError(f"Progress could not be kept in {file}: {error}.", hint=hint) from None
    finally:
        if is_spent:
            file.unlink()
