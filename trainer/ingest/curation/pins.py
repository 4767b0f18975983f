"""curation/split.csv: the split of each pinned image."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ...core.labels import SPLITS
from ...data.pack.reader import Pack
from ..dataset import OPEN
from ..tables import cells
from .sheet import Images, Line, read_sheet, write_sheet

_PIN_COLUMNS = ("image", "split")


@dataclass(frozen=True)
class Pinned:
    """What `oarlock pin` did."""

    new: int
    kept: int
    disputed: int  # of those kept: the pack has the image in another split


def read_pins(path: Path) -> list[Line]:
    lines = read_sheet(path, _PIN_COLUMNS)
    for line in lines:
        if not line.cells["image"]:
            raise UserError(f"{line.place}: the image is blank. Name it, or delete the line.")
        if not cells.split_name(line.cells["split"]):
            raise UserError(
                f"{line.place}: the split is '{line.cells['split'][:60]}'. Write train, val or "
                "test, or delete the line."
            )
    return lines


def pinned_splits(lines: list[Line], names: Sequence[str]) -> np.ndarray:
    """For each image, the position in SPLITS of its pin, or OPEN."""
    splits, gone = _match(lines, names)
    # In class folders, a photo is relabelled by moving it. Its pin follows its file name.
    loose = {row: posixpath.basename(names[row]) for row in np.flatnonzero(splits == OPEN)}
    uses = Counter(loose.values())
    for row, name in loose.items():
        if uses[name] == 1 and len(gone.get(name, ())) == 1:
            (splits[row],) = gone[name]
    return splits


def _match(lines: list[Line], names: Sequence[str]) -> tuple[np.ndarray, dict[str, set[int]]]:
    """The split of each image that a line names; and, by file name, those of images now gone."""
    images, splits = Images(names), np.full(len(names), OPEN, np.int32)
    first: dict[int, Line] = {}
    gone: dict[str, set[int]] = {}
    for line in lines:
        image, split = line.cells["image"], SPLITS.index(str(cells.split_name(line.cells["split"])))
        if (row := images.find(line)) is None:
            gone.setdefault(posixpath.basename(image), set()).add(split)
            continue
        if splits[row] not in (OPEN, split):
            raise UserError(
                f"{line.place} pins {names[row]} to {SPLITS[split]}, and {first[row].place} pins "
                f"it to {SPLITS[splits[row]]}. Delete one of them."
            )
        splits[row], first[row] = split, line
    return splits, gone


def write_pins(pack: Pack, path: Path) -> Pinned:
    """Add the pack's images. Lines that are there stay, so an image that returns has its split."""
    lines = read_pins(path)
    names = pack.names[: len(pack.names) - pack.unlabelled]
    pinned, prepared = _match(lines, names)[0], pack.index["split"][: len(names)]
    new = np.flatnonzero(pinned == OPEN)
    lines += [Line("", {"image": names[row], "split": SPLITS[prepared[row]]}) for row in new]
    write_sheet(
        path, _PIN_COLUMNS, sorted(lines, key=lambda line: cells.natural(line.cells["image"]))
    )
    return Pinned(len(new), len(names) - len(new), int((pinned != prepared).sum()) - len(new))
