"""From the user's files to a pack and its audit."""

from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.splits import SPLITS
from ..pack.writer import PackWriter
from .audit.dataset_checks import check_dataset, without_dropped, without_look_alikes
from .audit.pixel_checks import check_pixels
from .audit.verdicts import bad_rows, check_learnable, summary
from .config import DataParams
from .dataset import Dataset
from .duplicates import find_copies
from .findings import Audit
from .labels.columns import Labelling
from .labels.read import read_listing
from .listing import Listing
from .packing import Packer
from .split.assign import choose_splits


def prepare(params: DataParams, out: Path, metrics: Path, cache_gb: float = 0) -> None:
    """Write the pack and audit.csv to the folder `out`, and the counts to the file `metrics`."""
    if out.resolve().is_relative_to(Path(params.path).resolve()):
        raise UserError(f"data.path: {params.path} holds {out}. Give the data its own folder.")
    audit = Audit()
    listing, labelling = read_listing(params, audit)
    with atomic_folder(out) as folder:
        writer = PackWriter(folder, params.pack_settings(), len(listing.entries))
        packer = Packer(writer, listing, cache_gb)
        rows = _usable_rows(listing, labelling, packer, audit)
        if not len(rows) or (params.bad_rows == "stop" and audit.count("bad")):
            raise bad_rows(audit, len(rows), out / "audit.csv")
        copies = find_copies(
            packer.digests[rows], packer.thumbnails[rows], lambda n: writer.image(rows[n])
        )
        entries = [listing.entries[row] for row in rows]
        check_pixels(entries, packer.facts[rows], params, audit)
        data = Dataset(rows, entries, labelling.space, labelling.labels[rows], copies)
        data = without_dropped(without_look_alikes(data, audit), params, audit)
        check_learnable(data, audit)
        splits, origin = choose_splits(data, params.split, listing.split_source)
        check_dataset(data, splits, params, audit)
        names = [entry.name for entry in data.entries]
        slices = {n: [e.slices[i] for e in data.entries] for i, n in enumerate(params.slices)}
        column = listing.classes.name if listing.classes else "label"
        writer.finish(
            data.rows, names, data.space, data.labels, splits, data.groups(), slices, column
        )
        audit.write(folder / "audit.csv")
    counts = {split: int((splits == side).sum()) for side, split in enumerate(SPLITS)}
    counts["skipped"] = audit.count("bad", "dropped")
    found = audit.counts()
    copied = {f"{kind}s": found.pop(kind, 0) for kind in ("duplicate", "near_duplicate")}
    write_json(metrics, {**counts, **copied, "audit": found})
    print(listed((f"{name} {count:,}" for name, count in counts.items())) + f". {origin}")
    print("\n".join(summary(data.space, counts, audit, out / "audit.csv")))


def _usable_rows(
    listing: Listing, labelling: Labelling, packer: Packer, audit: Audit
) -> np.ndarray:
    failed = packer.write_images() if listing.entries else {}
    usable = np.ones(len(listing.entries), bool)
    for finding, faults in (("unreadable_file", failed), ("bad_label", labelling.faults)):
        for row, detail in sorted(faults.items()):
            if usable[row]:
                entry = listing.entries[row]
                audit.add(finding, "bad", entry.name, entry.place, detail)
                usable[row] = False
    return np.flatnonzero(usable)
