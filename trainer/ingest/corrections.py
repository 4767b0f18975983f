"""The label matrix while curation/ changes it, and the lines of curation/corrections.csv."""

import difflib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, nearest
from ..core.labels import UNKNOWN, Attribute, LabelSpace
from .config import DataParams
from .curation import Line, read_sheet
from .labels.columns import Labelling
from .labels.kinds import label_key
from .listing import Listing
from .tables import cells

COLUMNS = ("image", "column", "old", "new")


class Stale(Exception):
    """Why a line no longer fits the data."""


def read_corrections(path: Path) -> list[Line]:
    lines = read_sheet(path, COLUMNS)
    for line in lines:
        image, column, _, new = (line.cells[name] for name in COLUMNS)
        if not column and (new or not image):
            raise UserError(
                f"{line.place}: its column is blank. Name the one to change (label, for class "
                "folders); or, to leave an image out, give the image alone, as in a.jpg,,,"
            )
    return lines


class LabelColumn:
    """One column of the label matrix, while it is corrected."""

    def __init__(
        self, about: Attribute, given: np.ndarray, params: DataParams, coded: tuple[str, str] | None
    ) -> None:
        """`coded` spells no and yes."""
        self.name, self.values, self.codes = about.name, list(about.values), given.astype(np.int32)
        self.added: list[str] = []
        self._params, self._unknown = params, params.unknown_keys
        self._given, self._relabelled = given, set[int]()
        # A spreadsheet saves the class 007 as 7.
        self._by_key = {v.lstrip("0") or "0": n for n, v in enumerate(self.values) if v.isdigit()}
        self._by_key |= {self._key(text): code for code, text in enumerate(coded or self.values)}
        self._no_yes = coded or ("0", "1")

    def relabel(self, row: int, old: str, new: str) -> bool:
        """Whether it changed anything."""
        now = int(self.codes[row])
        # After a merge, the label as the user's own file has it fits too.
        if self.code(old) not in (now, now if row in self._relabelled else self._given[row]):
            if self.code(new) == now:
                raise Stale(f"its {self.name} is {self._words(now)} already")
            was = f"'{old}'" if old else "unknown"
            raise Stale(f"its {self.name} is {self._words(now)}, not {was}")
        self.codes[row] = self.new_code(new)
        self._relabelled.add(row)
        return bool(self.codes[row] != now)

    def merge(self, old: str, new: str, labelled: np.ndarray) -> bool:
        """`labelled` is false for the images of data.unlabelled, whose blanks stay blank."""
        code = self.code(old)
        rows = np.flatnonzero((self.codes == code) & (labelled | (code != UNKNOWN)))
        if code is None or not len(rows):
            raise Stale(f"no image's {self.name} is " + (f"'{old}'" if old else "unknown"))
        if self.values and code != UNKNOWN and self.code(new) == code:
            self.values[code] = cells.value(new)  # another spelling
        self.codes[rows] = self.new_code(new)
        return True

    def rename(self, old: str, new: str) -> None:
        """For good: `old` means `new` from here on. Where `new` exists, that is a merge."""
        code, target = self.new_code(old), self.code(new)
        if not self.values or code == UNKNOWN:
            raise UserError(f"'{old}' is no class or value that could be renamed.")
        if target in (None, code):
            self.values[code], self._by_key[self._key(new)] = cells.value(new), code
        else:
            self.codes[self.codes == code] = target
            self._by_key |= {key: target for key, own in self._by_key.items() if own == code}

    def follow(self, old: str, new: str) -> None:
        """Retire a name that a correction merged away, so that no later label revives it."""
        code = self.code(old)
        if self.values and code != UNKNOWN and not (self.codes == code).any():
            self.rename(old, new)

    @property
    def choices(self) -> list[int]:
        """The codes that a new label may have."""
        return sorted(set(self._by_key.values()) - {UNKNOWN}) or [0, 1]

    @property
    def identity(self) -> tuple[str, ...]:
        """It changes whenever a code changes its meaning."""
        return self.name, *(f"{code} {self.text(code)}" for code in self.choices)

    def text(self, code: int) -> str:
        """As a curation file has it."""
        return "" if code == UNKNOWN else (self.values or self._no_yes)[code]

    def _key(self, text: str) -> str:
        return label_key(cells.value(text), self._params.match_case)

    def code(self, text: str) -> int | None:
        if self._key(text) in self._by_key:
            return self._by_key[self._key(text)]
        if not self.values and (answer := cells.yes_no(text)) is not None:
            return int(answer)
        if not self.values and cells.key(text) == "-1" and self._params.minus_one == "absent":
            return 0
        return UNKNOWN if cells.is_unknown(text, self._unknown) else None

    def new_code(self, text: str) -> int:
        if (code := self.code(text)) is not None:
            return code
        if not self.values:
            hint = f"Write 1, 0 or nothing for '{text}'."
            raise UserError(f"'{self.name}' is a yes/no column.", hint=hint)
        self._by_key[self._key(text)] = len(self.values)
        self.values.append(cells.value(text))
        self.added.append(f"{self.name}={self.values[-1]}")
        return len(self.values) - 1

    def _words(self, code: int) -> str:
        return "unknown" if code == UNKNOWN else f"'{self.text(code)}'"


class LabelMatrix:
    def __init__(self, listing: Listing, labelling: Labelling, params: DataParams) -> None:
        self._labelling, self._params, space = labelling, params, labelling.space
        name = listing.classes.name if listing.classes else ""
        self._all = [Attribute(name, space.classes), *space.attributes]
        named = list(enumerate(one.name for one in self._all))[0 if space.classes else 1 :]
        self.names = [name for _, name in named]
        self._exact = {name: number for number, name in reversed(named)}
        self._loose = {"label": 0} if space.classes else {}
        self._loose |= {cells.column_key(name): number for name, number in self._exact.items()}
        self._unread = set(map(cells.column_key, listing.unread))
        self.changed: dict[int, LabelColumn] = {}

    def find(self, name: str) -> LabelColumn:
        number = self._exact.get(name, self._loose.get(cells.column_key(name)))
        if number is None:
            # A column that is not learnt just now keeps its lines. A typing slip would lose them.
            key = cells.column_key(name)
            if key not in self._unread and difflib.get_close_matches(key, self._loose, cutoff=0.8):
                raise UserError(f"there is no column '{name}'.", hint=nearest(name, self._exact))
            raise Stale(f"there is no label column '{name}'")
        if number not in self.changed:
            about, given = self._all[number], self._labelling.labels[:, number]
            coded = self._labelling.coded.get(about.name)
            self.changed[number] = LabelColumn(about, given, self._params, coded)
        return self.changed[number]

    def labelling(self) -> Labelling:
        """With values in the order that they would have, had the user's file been edited."""
        every, codes = list(self._all), {}
        for number, column in self.changed.items():
            values = sorted(column.values, key=cells.natural)
            places = {value: place for place, value in enumerate(values)}
            recoded = [places[value] for value in column.values] or [0, 1]
            codes[number] = np.array([*recoded, UNKNOWN])[column.codes]
            every[number] = Attribute(column.name, tuple(values))
        space = LabelSpace(every[0].values, tuple(every[1:]))
        labels = self._labelling.labels.astype(
            space.packed_dtype
        )  # new values may need a wider one
        for number, own in codes.items():
            labels[:, number] = own
        return replace(self._labelling, space=space, labels=labels)
