"""A detector's boxes for the photos that predict was given, and one answer for each track."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from ..core.console import say
from ..core.errors import UserError, listed
from ..data.images.walk import Tree
from ..inference.manifest import Manifest
from ..inference.model import Outputs
from ..ingest.config import BoxParams
from ..ingest.labels.boxed import find_boxes
from ..metrics.eval_prediction import to_probabilities
from .inputs import Entry, Listing
from .job import SUMMED
from .predictor import decide
from .table import BOX_COLUMNS, CELL_PREFIX, Row, Table


def with_boxes(
    listing: Listing, file: Path, box_format: str, box_columns: str | None
) -> tuple[list[Entry], tuple[str, ...]]:
    """The photos that have boxes in `file`, with them, and the detector's other columns."""
    photos = [photo for photo in listing if not photo.error]
    if any(photo.store for photo in photos):
        raise UserError("--boxes needs the photos on a disk. Mount the store, or copy them.")
    root = Path(os.path.commonpath([Path(photo.path).parent for photo in photos]))
    by_file = {Path(photo.path).relative_to(root).as_posix(): photo for photo in photos}
    options = {"format": box_format, "columns": box_columns and box_columns.split(",")}
    try:
        found = find_boxes(file, Tree(root, sorted(by_file)), BoxParams.model_validate(options))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{first['msg'].rstrip('.')}.", key=f"--box-{first['loc'][0]}") from None
    except UserError as error:
        raise error.replace(key=error.key and error.key.replace("data.box.", "--box-")) from None
    if not found.boxes:
        raise UserError(f"{file} has no usable box in these photos. {listed(found.bad, 3)}")
    names = tuple(dict.fromkeys(name for one in found.boxes for name in one.cells))
    boxes, cells = defaultdict(list), defaultdict(list)
    for one in found.boxes:
        boxes[one.file].append(one.box)
        cells[one.file].append({CELL_PREFIX + name: one.cells.get(name) or None for name in names})
    say(
        *found.notes,
        *(f"Left out: {why}" for why in found.bad[:3]),
        f"Boxes: {len(found.boxes):,}, in {len(boxes):,} of {len(photos):,} photos. "
        f"Skipped: {found.skipped:,}. Unusable: {len(found.bad):,}.",
    )
    placed = [by_file[f]._replace(boxes=boxes[f], cells=cells[f]) for f in by_file if f in boxes]
    return placed, names


def pooled_rows(rows: Iterable[Row], table: Table, manifest: Manifest) -> Iterator[Row]:
    """A row for each value of `table.pool`, and for each box with none, in order of first sight."""
    groups: dict[str | int, tuple[Row, dict[str, Any]]] = {}  # the first box, and the sums
    for number, row in enumerate(rows):
        first = {name: row[name] for name in ("image", *BOX_COLUMNS, "error")}
        value = first[table.pool_column] = row[f"{CELL_PREFIX}{table.pool}"]
        _, sums = groups.setdefault(value or number, (first, defaultdict(int)))
        if not row["error"]:
            terms = row[SUMMED] | {"boxes": 1, "embedding": row.get("embedding") or 0}
            for name, term in terms.items():
                sums[name] += np.array(term)
    # The thresholds for accepting were fitted on single boxes, so they promise nothing here.
    space, decisions = manifest.space, manifest.decisions
    plain = replace(decisions, triage=replace(decisions.triage, accept=None))
    for first, sums in groups.values():
        if size := int(sums["boxes"]):
            logits = decisions.pooled_logits(space, sums["logits"][None], np.array([size]))
            distance = np.array([np.inf if 2 * sums["rejected"] > size else 0])
            features = np.array([sums["embedding"] / size], np.float32)
            outputs = Outputs(to_probabilities(space, logits), distance, features)
            [one] = decide(replace(manifest, decisions=plain), outputs)
            first = table.row(one) | first | {"error": None}
        yield first | {"boxes": size}
