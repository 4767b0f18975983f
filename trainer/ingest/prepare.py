"""From the user's files to a pack and its audit."""

from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import SPLITS
from ..data.pack import Contents
from .audit import Audit
from .config import DataParams
from .dataset import TRAIN, Dataset, check_dataset, learnable, require_scorable
from .families import with_related_grouped
from .labels.columns import describe
from .labels.locate import common_to_paths
from .labels.read import read_listing
from .packing import Packer
from .page_labels import Curated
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
    listing, labelling = read_listing(params, audit)
    if not (entries := listing.entries):
        raise _bad_rows(audit, 0, out / "audit.csv")
    curated = Curated(listing, labelling, params, curation, audit)
    labelling, usable = curated.settle(), set(range(len(entries))) - set(curated.left_out)
    for row, place in sorted(curated.left_out.items()):
        audit.add("left_out", "as decided there", entries[row].name, place)
    with atomic_folder(out) as folder:
        packer = Packer(folder, listing, params, cache_gb)
        faults = {"unreadable_file": packer.write_images(), "bad_label": labelling.faults}
        for finding, details in faults.items():
            for row in sorted(usable.intersection(details)):
                audit.flag(finding, entries[row], details[row])
                usable.remove(row)
        if not usable or (params.bad_rows == "stop" and audit.count("bad")):
            raise _bad_rows(audit, len(usable), out / "audit.csv")
        # A pack's unlabelled images are its last.
        rows = np.array(sorted(usable, key=lambda row: (entries[row].unlabelled, row)))
        # First on all that may be train: the split needs copies found, and that needs contrast.
        packer.fit_pixel_range(rows[[entries[row].split in (None, "train") for row in rows]])
        data = learnable(packer.dataset(rows, labelling, curated.pins, audit), params)
        data = with_related_grouped(data, packer.thumbnails)
        data, origin = choose_splits(data, params.split, listing.split_source)
        packer.fit_pixel_range(data.rows[data.splits == TRAIN])
        require_scorable(data, params.split)
        check_dataset(data, packer.facts[data.rows], params)
        label_column = listing.classes.name if listing.classes else "label"
        packer.writer.finish(data.rows, _contents(data, label_column, params))
        audit.write(folder / "audit.csv")
    print(f"{_write_counts(data, curated.corrections, metrics)}. {origin}")
    print(*describe(data.space), *audit.summary(out / "audit.csv"), sep="\n")


def _write_counts(data: Dataset, corrections: int, path: Path) -> str:
    """Gives the main ones in words."""
    counts = {split: int((data.splits == side).sum()) for side, split in enumerate(SPLITS)}
    counts["skipped"] = data.audit.count("bad") + data.audit.count("dropped")
    if corrections:
        counts["corrections"] = corrections
    found = data.audit.counts()
    copied = {
        "leaks_dropped": found.pop("dropped_leak", 0),
        "duplicates": found.pop("duplicate", 0),
        "near_duplicates": found.pop("near_duplicate", 0),
    }
    write_json(path, {**counts, **copied, "audit": found})
    return listed(f"{name} {count:,}" for name, count in counts.items())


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


def _contents(data: Dataset, label_column: str, params: DataParams) -> Contents:
    return Contents(
        names=[entry.name for entry in data.entries],
        space=data.space,
        label_column=label_column,
        labels=data.labels,
        splits=data.splits,
        groups=data.groups(),
        slices={n: [e.slices[i] for e in data.entries] for i, n in enumerate(params.slices)},
        unlabelled=sum(entry.unlabelled for entry in data.entries),
    )
