"""From the user's files to a pack and its audit."""

from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import SPLITS
from ..data.pack import Contents
from .audit import Audit
from .config import DataParams
from .corrections import Corrected
from .dataset import (
    TRAIN,
    Dataset,
    check_dataset,
    require_learnable,
    require_scorable,
    without_dropped,
    without_look_alikes,
)
from .families import with_related_grouped
from .labels.columns import describe
from .labels.locate import common_to_paths
from .listing import Listing
from .packing import Packer
from .page_labels import read_curated
from .split import choose_splits


def prepare(
    params: DataParams,
    out: Path,
    metrics: Path,
    curation: Path | None = None,
    cache_gb: float | None = None,
) -> None:
    """Write the pack and audit.csv to the folder `out`, and the counts to the file `metrics`.

    With no `cache_gb`, the project's runs/ is left alone.
    """
    if out.resolve().is_relative_to(Path(params.path).resolve()):
        raise UserError(f"data.path: {params.path} holds {out}. Give the data its own folder.")
    audit = Audit()
    listing, corrected, pins = read_curated(params, curation, audit)
    with atomic_folder(out) as folder:
        packer = Packer(folder, listing, params, cache_gb)
        rows = _usable_rows(listing, corrected, packer.write_images(), audit)
        if not len(rows) or (params.bad_rows == "stop" and audit.count("bad")):
            raise _bad_rows(audit, len(rows), out / "audit.csv")
        entries, labelling = [listing.entries[row] for row in rows], corrected.labelling
        # First on all that may be train: the split needs copies found, and that needs contrast.
        packer.fit_pixel_range(rows[[entry.split in (None, "train") for entry in entries]])
        labels, copies = labelling.labels[rows], packer.copies(rows)
        data = Dataset(rows, entries, labelling.space, labels, copies, pins[rows])
        data = without_dropped(without_look_alikes(data, audit), params, audit)
        require_learnable(data, audit)
        data = with_related_grouped(data, packer.thumbnails)
        data, splits, origin = choose_splits(data, params.split, listing.split_source, audit)
        packer.fit_pixel_range(data.rows[splits == TRAIN])
        require_scorable(data, splits, params.split)
        check_dataset(data, splits, packer.facts[data.rows], params, audit)
        packer.writer.finish(data.rows, _contents(data, splits, listing, params))
        audit.write(folder / "audit.csv")
    counts = {split: int((splits == side).sum()) for side, split in enumerate(SPLITS)}
    counts["skipped"] = audit.count("bad") + audit.count("dropped")
    if corrected.count:
        counts["corrections"] = corrected.count
    found = audit.counts()
    copied = {
        "leaks_dropped": found.pop("dropped_leak", 0),
        "duplicates": found.pop("duplicate", 0),
        "near_duplicates": found.pop("near_duplicate", 0),
    }
    write_json(metrics, {**counts, **copied, "audit": found})
    print(listed((f"{name} {count:,}" for name, count in counts.items())) + f". {origin}")
    print(*describe(data.space), *audit.summary(out / "audit.csv"), sep="\n")


def _usable_rows(
    listing: Listing, corrected: Corrected, unreadable: dict[int, str], audit: Audit
) -> np.ndarray:
    usable = np.ones(len(listing.entries), bool)
    for row, place in sorted(corrected.left_out.items()):
        audit.add("left_out", "as decided there", listing.entries[row].name, place)
        usable[row] = False
    faults = {"unreadable_file": unreadable, "bad_label": corrected.labelling.faults}
    for finding, details in faults.items():
        for row, detail in sorted(details.items()):
            if usable[row]:
                audit.flag(finding, listing.entries[row], detail)
                usable[row] = False
    return np.flatnonzero(usable)


def _bad_rows(audit: Audit, usable: int, path: Path) -> UserError:
    """The error that stops the stage. The audit is written, so that it can list every row."""
    bad = audit.count("bad")
    if not bad:
        return UserError("there are no rows below the header.", key="data.labels")
    audit.write(path)
    hint = "Fix them, or set data.bad_rows: skip." if usable else "Fix the cause above."
    if not usable and (missing := [found.image for found in audit.found["missing_file"]]):
        hint = f"{common_to_paths(missing)}Check data.path and data.image."
    lines = [f"{bad:,} of {bad + usable:,} rows cannot be used.", *audit.lines("bad", 3)]
    return UserError("\n".join(lines), hint=f"{path} lists them all. {hint}")


def _contents(data: Dataset, splits: np.ndarray, listing: Listing, params: DataParams) -> Contents:
    return Contents(
        names=[entry.name for entry in data.entries],
        space=data.space,
        label_column=listing.classes.name if listing.classes else "label",
        labels=data.labels,
        splits=splits,
        groups=data.groups(),
        slices={n: [e.slices[i] for e in data.entries] for i, n in enumerate(params.slices)},
        unlabelled=sum(entry.unlabelled for entry in data.entries),
    )
