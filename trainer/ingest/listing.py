"""The rows whose image was found, with their labels still as they were written."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from ..core.boxes import Box, parse_id, sample_id
from .tables import cells


class TextColumn:
    """A column of text, held as a number a row, since few of its values differ."""

    def __init__(self, name: str, rows: Iterable[str] = ()) -> None:
        self.name = name
        self.texts: dict[str, int] = {}  # text: its code
        self._codes = array("i", (self.texts.setdefault(t, len(self.texts)) for t in rows))

    def append(self, text: str) -> None:
        self._codes.append(self.texts.setdefault(text, len(self.texts)))

    @property
    def codes(self) -> np.ndarray:
        return np.asarray(self._codes, np.int32)

    @property
    def cells(self) -> list[str]:
        texts = list(self.texts)
        return [texts[code] for code in self._codes]

    @property
    def counts(self) -> list[int]:
        """How many rows hold each text."""
        return list(np.bincount(self.codes, minlength=len(self.texts)).tolist())


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # unique, and the same wherever data.path lies
    place: str = ""  # its line in the label file; blank for class folders
    file: str | None = None  # in data.path; None where the table holds the bytes
    split: str | None = None
    group: str = ""
    slices: tuple[str, ...] = ()  # its value in each column of data.slices
    unlabelled: bool = False  # from data.unlabelled: it has no cell in any column, and no split
    box: Box | None = None  # None for a whole photo
    video: str = ""  # the sequence that a box's photo belongs to, where it has a track or a frame
    track: str = ""  # unique in the listing; blank where there is none
    frame: int | None = None  # its photo's place in the video

    @property
    def photo(self) -> str:
        """The same for all the boxes of one photo."""
        return parse_id(self.name)[0] if self.box else self.name


@dataclass
class Listing:
    root: Path
    classes: TextColumn | None
    attributes: list[TextColumn]
    entries: list[Entry] = field(default_factory=list)
    embedded: Callable[[], Iterator[bytes]] = lambda: iter(())  # of the entries with no file
    format: str = "folders"
    split_source: str = ""  # what gave the entries their splits, in words
    files: list[str] = field(default_factory=list)  # the label files
    unread: list[str] = field(default_factory=list)  # the first one's columns that have no part
    notes: list[str] = field(default_factory=list)
    _uses: dict[str, int] = field(default_factory=dict)

    @property
    def columns(self) -> list[TextColumn]:
        return [self.classes, *self.attributes] if self.classes else self.attributes

    def add(self, name: str, texts: Iterable[str], **fields: Any) -> None:
        """An entry, with its text in each column. A name that is listed again becomes `name#2`."""
        name = unique = sample_id(cells.text(name), fields.get("box"))
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique] = 1
        self.entries.append(Entry(unique, **fields))
        for column, text in zip(self.columns, texts, strict=False):  # an unlabelled one has none
            column.append(text)

    def sources(self) -> Iterator[Path | bytes]:
        """What to decode for each entry. A table's bytes are read anew, and never all held."""
        embedded = self.embedded()
        for entry in self.entries:
            yield next(embedded) if entry.file is None else self.root / entry.file

    def photos(self, count: int | None = None) -> Iterator[tuple[Path | bytes, list[int]]]:
        """Each photo once, with its entries' rows.

        With a `count`, about that many: files from all over the listing, or a table's first bytes.
        """
        rows: dict[str | None, list[int]] = {}
        for row, entry in enumerate(self.entries):
            rows.setdefault(entry.file, []).append(row)
        embedded = zip(self.embedded(), rows.pop(None, ()), strict=False)
        for file in islice(rows, 0, None, max(1, len(rows) // count) if count else 1):
            yield self.root / str(file), rows[file]
        for data, run in islice(groupby(embedded, key=lambda pair: pair[0]), count):
            yield data, [row for _, row in run]
