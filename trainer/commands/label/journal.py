"""One labeller's file in curation/labels/, and the labels as all the files there have them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock

from ...core.console import printable
from ...core.files import csv_line, write_text
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.curation import CORRECTIONS, FOLDER, PINS, write_sheet
from ...ingest.page_labels import COLUMNS, LABELS, VERSION, Curated, Decision, label_files
from .pool import Pool


class Journal:
    def __init__(self, pool: Pool, params: DataParams, labeller: str) -> None:
        self._pool, self._params, self.labeller = pool, params, labeller
        self.file = FOLDER / LABELS / f"{labeller}.csv"
        self._lock = FileLock(Path("runs/label.lock"))
        self._stamps: object = None
        self.curated: Curated
        self.own: list[Decision] = []  # the oldest first
        self._is_plain = False  # whether the file is as `write_sheet` left it, with COLUMNS alone

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Up to date with git, an editor, or another server."""
        with self._lock:
            if (stamps := _stamps()) != self._stamps:
                self._read()
                self._stamps, self._is_plain = stamps, False
            yield

    def write(self, lines: list[dict[str, str]]) -> None:
        """On disk when it returns. The lines share a time, by which `undo` finds them."""
        if not lines:
            return
        time = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        blank = dict.fromkeys(COLUMNS, "") | {"time": time, "version": str(VERSION)}
        cells = (blank | line | {"image": printable(line.get("image", ""))} for line in lines)
        new = [Decision(str(self.file), one, self.labeller) for one in cells]
        if self._is_plain:
            with self.file.open("ab", buffering=0) as file:
                file.write("".join(csv_line(one.cells.values()) for one in new).encode())
                os.fsync(file.fileno())
        else:
            self._rewrite([*self.own, *new])
        if all(one.cells["image"] for one in new):
            self.own += new
            self.curated.decisions += new
            for one in new:
                self.curated.add(one)
        else:
            self._read()
        self._stamps = _stamps()

    def undo(self, time: str) -> list[Decision]:
        """Delete the lines of that time, and give them."""
        if undone := [one for one in self.own if time and one.cells["time"] == time]:
            self._rewrite([one for one in self.own if one.cells["time"] != time])
            self._read()
            self._stamps = _stamps()
        return undone

    def _read(self) -> None:
        pool = self._pool
        self.curated = Curated(pool.listing, pool.labelling, self._params, FOLDER, Audit())
        self.own = [one for one in self.curated.decisions if one.labeller == self.labeller]

    def _rewrite(self, lines: list[Decision]) -> None:
        # Two branches may add to one labeller's file.
        write_text(self.file.with_name(".gitattributes"), "*.csv merge=union\n")
        write_sheet(self.file, COLUMNS, lines)
        self._is_plain = all(len(one.cells) == len(COLUMNS) for one in lines)


def _stamps() -> object:
    files = [FOLDER / CORRECTIONS, FOLDER / PINS, *label_files(FOLDER)]
    return [(f, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.exists()]
