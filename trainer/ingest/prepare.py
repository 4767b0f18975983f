"""From the user's files to a pack and its audit."""

from pathlib import Path

import numpy as np

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_json
from ..core.labels import UNKNOWN, LabelSpace
from ..core.splits import SPLITS
from ..images.walk import walk
from ..pack.writer import PackWriter
from .audit.dataset_checks import check_dataset, without_dropped, without_look_alikes
from .config import DataParams
from .dataset import Dataset
from .duplicates import find_copies
from .findings import Audit
from .labels.columns import Labelling, read_labels
from .labels.folders import list_folders
from .labels.from_tables import list_tables
from .labels.sources import label_names
from .listing import Listing
from .packing import Packer
from .split.assign import choose_splits, take_split_folders


def prepare(params: DataParams, out: Path, metrics: Path) -> None:
    """Write the pack and audit.csv to the folder `out`, and the counts to the file `metrics`."""
    if out.resolve().is_relative_to(Path(params.path).resolve()):
        raise UserError(f"data.path: {params.path} holds {out}. Give the data its own folder.")
    audit = Audit()
    listing, labelling = _read(params, audit)
    with atomic_folder(out) as folder:
        writer = PackWriter(folder, params.pack.model_dump(), len(listing.entries))
        packer = Packer(writer, listing)
        rows = _usable_rows(listing, labelling, packer, audit)
        if not len(rows) or (params.bad_rows == "stop" and audit.count("bad")):
            raise _bad_rows(audit, len(rows), out / "audit.csv")
        copies = find_copies(
            packer.digests[rows], packer.thumbnails[rows], lambda n: writer.image(rows[n])
        )
        entries = [listing.entries[row] for row in rows]
        data = Dataset(rows, entries, labelling.space, labelling.labels[rows], copies)
        data = without_dropped(without_look_alikes(data, audit), params, audit)
        _check_learnable(data, audit)
        splits, origin = choose_splits(data, params.split, listing.split_source)
        check_dataset(data, splits, params, audit)
        names = [entry.name for entry in data.entries]
        writer.finish(data.rows, names, data.space, data.labels, splits, data.groups())
        audit.write(folder / "audit.csv")
    counts = {split: int((splits == side).sum()) for side, split in enumerate(SPLITS)}
    counts["skipped"] = audit.count("bad", "dropped")
    found = audit.counts()
    copied = {f"{kind}s": found.pop(kind, 0) for kind in ("duplicate", "near_duplicate")}
    write_json(metrics, {**counts, **copied, "audit": found})
    print(listed((f"{name} {count:,}" for name, count in counts.items())) + f". {origin}")
    print("\n".join(_summary(data.space, counts, audit, out / "audit.csv")))


def _read(params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    """All that needs no image decoded, so that a slip in the labels is told at once."""
    root = Path(params.path)
    if not root.is_dir():
        mend = "Name its folder here, and the file in data.labels." if root.exists() else ""
        raise UserError(f"data.path: {root} is not a folder. {mend}".strip())
    tree = walk(root)
    read = list_tables if params.labels or params.reader else list_folders
    listing = read(tree, params, audit)
    take_split_folders(listing)
    names = label_names(tree, params)
    if listing.format == "paddleclas" and listing.attributes:
        names = None  # they named its columns
    labelling = read_labels(listing, params, names, audit)
    for note in listing.notes:
        print(note)
    return listing, labelling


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


def _bad_rows(audit: Audit, usable: int, path: Path) -> UserError:
    """The error that stops the stage. The audit is written, so that it can list every row."""
    bad = audit.count("bad")
    if not bad:
        return UserError("data.labels: there are no rows below the header.")
    audit.write(path)
    mend = "Mend them, or set data.bad_rows: skip." if usable else "Check data.path and data.image."
    head = f"{bad:,} of {bad + usable:,} rows cannot be used."
    return UserError("\n".join([head, *audit.lines("bad", 3), f"{path} lists them all. {mend}"]))


def _check_learnable(data: Dataset, audit: Audit) -> None:
    if not data.entries:
        raise UserError("data.duplicates and data.rare_classes drop every image. Keep more.")
    if (data.labels == UNKNOWN).all():
        raise UserError("Every label is unknown. Check data.label and data.attributes.")
    if len(data.space.classes) == 1 and not data.space.attributes:
        why = audit.lines("bad", 1) + audit.lines("dropped", 1)
        head = f"data.label: every usable image has the class '{data.space.classes[0]}'"
        raise UserError("\n".join([f"{head}, and a classifier needs two.", *why]))


def _summary(space: LabelSpace, counts: dict[str, int], audit: Audit, path: Path) -> list[str]:
    lines = []
    if space.classes:
        lines.append(f"Classes ({len(space.classes):,}): {listed(space.classes)}")
    if space.attributes:
        kinds = (
            f"{a.name} ({len(a.values)} values)" if a.values else a.name for a in space.attributes
        )
        lines.append(f"Attributes ({len(space.attributes):,}): {listed(kinds, 8)}")
    if not counts["test"]:
        lines.append("There is no test split, so there will be no test scores.")
    for title, found in (
        ("Skipped:", audit.lines("bad", 1)),
        ("Dropped:", audit.lines("dropped", 1)),
        ("Warnings:", audit.lines("warning", 1)),
        ("Left alone:", audit.lines("note", 1)),
    ):
        lines += [title, *found] if found else []
    return [
        *lines,
        f"All findings are in {path}." if audit.findings else "The audit found nothing.",
    ]
