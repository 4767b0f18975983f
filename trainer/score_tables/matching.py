"""Pairing a label table's rows with a prediction table's, by image."""

import posixpath
import sys
from collections import defaultdict
from collections.abc import Sequence

from ..core.errors import UserError, listed
from ..images.decode import IMAGE_SUFFIXES
from ..ingest.labels.locate import as_path
from ..tables import cells
from .sheet import Sheet


def one_split(sheet: Sheet, split: str | None) -> Sheet:
    if split == "all" or (split is None and sheet.table.find("split") is None):
        return sheet
    names = [cells.split_name(cell) for cell in sheet.cells(sheet.table.column("split", "--split"))]
    if split is None and "test" not in names:
        return sheet
    if split is None and set(names) != {"test"}:
        print("Scoring the test split; --split chooses another.", file=sys.stderr)
    return sheet.only(row for row, name in enumerate(names) if name == (split or "test"))


def paired(truth: Sheet, given: Sheet, image: str, skip_missing: bool) -> tuple[Sheet, Sheet]:
    names = truth.texts(truth.table.column(image, "--image"))
    own = given.table.find(image)
    predicted = given.texts(given.table.column("image", "PREDICTIONS") if own is None else own)
    if not names:
        raise UserError(f"{truth.table.path} has no row to score. Check --split.")
    pairs = pair_images(names, predicted)
    missing = [name for name, pair in zip(names, pairs, strict=True) if pair is None]
    if len(missing) == len(names):
        raise UserError(
            f"The tables share no image. {truth.table.path} has {listed(names, 2)}; "
            f"{given.table.path} has {listed(predicted, 2) or 'none'}. Check --split and --image."
        )
    if missing:
        fact = (
            f"{len(missing):,} of {len(names):,} images have no prediction: {listed(missing, 3)}."
        )
        if not skip_missing:
            raise UserError(f"{fact} Predict them, or add --skip-missing to score the rest.")
        print(fact, file=sys.stderr)
    kept = {row: pair for row, pair in enumerate(pairs) if pair is not None}
    return truth.only(kept), given.only(kept.values())


def pair_images(labelled: Sequence[str], predicted: Sequence[str]) -> list[int | None]:
    """For each labelled name, the position of its prediction.

    predict writes a path as it was given, while a label table has the end of that path, or only a
    file's stem. So either name may be the end of the other. A doubtful match is refused.
    """
    whole, ends = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    stems = defaultdict[str, list[int]](list)
    for position, name in enumerate(predicted):
        tails = _tails(name)
        whole[tails[0]].append(position)
        for tail in tails:
            ends[tail].append(position)
            stems[_stem(tail)].append(position)
    pairs: list[int | None] = []
    owners: dict[int, str] = {}
    for name in labelled:
        tails = _tails(name)
        tries = [(index, tails[0]) for index in (whole, ends, stems)]
        tries += [(whole, key) for tail in tails for key in (tail, _stem(tail))]
        fits = next((index[key] for index, key in tries if key in index), [])
        if len(fits) > 1:
            raise UserError(
                f"The labelled image '{name}' fits {len(fits):,} predictions: "
                f"{listed((predicted[i] for i in fits), 3)}. Keep one, or give longer paths."
            )
        if fits and owners.setdefault(fits[0], tails[0]) != tails[0]:
            raise UserError(
                f"The prediction for '{predicted[fits[0]]}' fits both '{owners[fits[0]]}' and "
                f"'{name}'. Give longer paths."
            )
        pairs.append(fits[0] if fits else None)
    return pairs


def _tails(name: str) -> list[str]:
    """`a/b/c` gives `a/b/c`, `b/c` and `c`."""
    parts = as_path(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _stem(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else name
