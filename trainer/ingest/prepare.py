"""From the user's files to a pack and its audit."""

from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.splits import SPLITS
from ..pack.writer import Contents, PackWriter
from .audit.dataset_checks import check_dataset, without_dropped, without_look_alikes
from .audit.pixel_checks import check_pixels
from .audit.verdicts import bad_rows, check_learnable, summary
from .config import DataParams
from .curation import sheet
from .curation.corrections import Corrected, correct, read_corrections
from .curation.pins import pinned_splits, read_pins
from .dataset import Dataset
from .duplicates import find_copies
from .findings import Audit
from .labels.read import read_listing
from .listing import Listing
from .packing import Packer
from .split.assign import choose_splits, without_unlabelled_leaks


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
    listing, corrected, pins = _read_curated(params, curation, audit)
    with atomic_folder(out) as folder:
        writer = PackWriter(folder, params.pack_settings(), len(listing.entries))
        packer = Packer(writer, listing, cache_gb)
        rows = _usable_rows(listing, corrected, packer, audit)
        if not len(rows) or (params.bad_rows == "stop" and audit.count("bad")):
            raise bad_rows(audit, len(rows), out / "audit.csv")
        copies = find_copies(
            packer.digests[rows], packer.thumbnails[rows], lambda n: writer.image(rows[n])
        )
        entries, labelling = [listing.entries[row] for row in rows], corrected.labelling
        check_pixels(entries, packer.facts[rows], params, audit)
        data = Dataset(rows, entries, labelling.space, labelling.labels[rows], copies, pins[rows])
        data = without_dropped(without_look_alikes(data, audit), params, audit)
        check_learnable(data, audit)
        splits, origin = choose_splits(data, params.split, listing.split_source, audit)
        data, splits = without_unlabelled_leaks(data, splits, audit)
        check_dataset(data, splits, params, audit)
        writer.finish(data.rows, _contents(data, splits, listing, params))
        audit.write(folder / "audit.csv")
    counts = {split: int((splits == side).sum()) for side, split in enumerate(SPLITS)}
    counts["skipped"] = audit.count("bad", "dropped")
    if corrected.count:
        counts["corrections"] = corrected.count
    found = audit.counts()
    copied = {f"{kind}s": found.pop(kind, 0) for kind in ("duplicate", "near_duplicate")}
    write_json(metrics, {**counts, **copied, "audit": found})
    print(listed((f"{name} {count:,}" for name, count in counts.items())) + f". {origin}")
    print("\n".join(summary(data.space, counts, audit, out / "audit.csv")))


def _read_curated(
    params: DataParams, curation: Path | None, audit: Audit
) -> tuple[Listing, Corrected, np.ndarray]:
    """The listing, its labels after the corrections, and each entry's pin."""
    corrections = read_corrections(curation / sheet.CORRECTIONS) if curation else []
    pins = read_pins(curation / sheet.PINS) if curation else []
    if curation and (unread := sheet.unread_tables(curation)):
        print(f"Not read: {listed(unread)}. Only {sheet.CORRECTIONS} and {sheet.PINS} count there.")
    listing, labelling = read_listing(params, audit)
    corrected = correct(corrections, listing, labelling, params, audit)
    if listing.entries and len(corrected.left_out) == len(listing.entries):
        raise UserError(f"{sheet.CORRECTIONS} leaves every image out. Delete some of its lines.")
    return listing, corrected, pinned_splits(pins, [entry.name for entry in listing.entries])


def _usable_rows(
    listing: Listing, corrected: Corrected, packer: Packer, audit: Audit
) -> np.ndarray:
    failed = packer.write_images() if listing.entries else {}
    usable = np.ones(len(listing.entries), bool)
    for row, place in sorted(corrected.left_out.items()):
        audit.add("left_out", "dropped", listing.entries[row].name, place, "as decided there")
        usable[row] = False
    for finding, faults in (("unreadable_file", failed), ("bad_label", corrected.labelling.faults)):
        for row, detail in sorted(faults.items()):
            if usable[row]:
                entry = listing.entries[row]
                audit.add(finding, "bad", entry.name, entry.place, detail)
                usable[row] = False
    return np.flatnonzero(usable)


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
