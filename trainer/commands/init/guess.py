"""Guessing the `data` section from a folder, for `oarlock init --data`."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

from ...core.errors import UserError, listed
from ...core.labels import SPLITS
from ...core.params import parse_section
from ...data.images.decode import BadImage, read_photo
from ...data.images.walk import Tree, walk
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.labels.columns import Labelling, describe
from ...ingest.labels.locate import split_folder
from ...ingest.labels.read import read_tree
from ...ingest.labels.sources import split_in_name
from ...ingest.listing import Listing
from ...ingest.tables.table import OWN_READER
from .roles import GROUP_WORDS, Hints, guess_roles
from .survey import Survey, label_files, survey, with_init_hint

_VAL = re.compile(r"(?i)(?<![a-z])val(id|idation)?(?![a-z])")


@dataclass(frozen=True)
class Guess:
    params: dict[str, Any]  # the whole `data` section
    rows: int  # whose image was found
    typical_size: tuple[int, int]  # height, width
    notes: list[str]
    val_size: int = 0  # images, or groups where there are any; for a made val, as expected


def guess_data(folder: Path, hints: Hints | None = None) -> Guess:
    """A label file that names the folder's images wins over class folders."""
    hints, notes = hints or Hints(), list[str]()
    try:
        _params({"encoding": hints.encoding})
        return _guess(walk(folder), hints, notes)
    except UserError as error:
        raise UserError("\n".join([*notes, str(with_init_hint(error))])) from None


def _guess(tree: Tree, hints: Hints, notes: list[str]) -> Guess:
    found, audit = survey(tree, hints), Audit()
    notes += [f"Not read: {why}" for why in list(found.unread.values())[:1]]
    if len(found.unread) > 1:
        notes.append(f"Not read either: {listed(list(found.unread)[1:], 3)}. --labels says why.")
    notes += found.notes
    if found.candidates:
        chosen = _from_tables(found, hints, notes)
    else:
        chosen = _from_folders(tree, hints, notes)
    chosen |= {"path": str(tree.root), "encoding": hints.encoding}
    listing, labelling = read_tree(tree, _params(chosen), audit)
    if hints.labels is None:
        _stop_at_unread(found, chosen)
        _stop_at_unlabelled_train(listing, tree)
    notes += listing.notes + _on_labels(labelling, audit)
    split = chosen["split"]
    if hints.group is None and not split["group"] and (group := _group_in_paths(listing)):
        split["group"] = group
        notes.append(f"The group is {group} in the paths; --group none splits image by image.")
    spare = sorted(set(found.names) - set(listing.files))
    if spare and "names" not in chosen and listing.format != "cub":
        notes.append(f"If {listed(spare, 2)} names the classes, set data.names to it.")
    params = _params(chosen)
    section = params.model_dump()
    section["bad_rows"] = _bad_rows(listing, labelling, audit, hints, notes)
    size = _typical_size(listing)
    return Guess(section, len(listing.entries), size, notes, _val_size(listing, params))


def _params(section: dict[str, Any]) -> DataParams:
    return parse_section({"data": section}, "data", DataParams, file=None)


def _from_folders(tree: Tree, hints: Hints, notes: list[str]) -> dict[str, Any]:
    if hints.columns:
        raise UserError(
            f"No label file in {tree.root} has {listed(map(repr, hints.columns))}, and class "
            "folders have no columns. Name the file with --labels."
        )
    notes.append("The classes come from the folders.")
    return {"split": {"column": hints.default_split, "group": hints.group or None}}


def _from_tables(found: Survey, hints: Hints, notes: list[str]) -> dict[str, Any]:
    best = found.candidates[0]
    roles = guess_roles(best.table, best.image, hints)
    columns = list(best.table.columns) if roles.every_attribute else roles.attributes
    labels, used = label_files(found, [best.image, *roles.label, *columns], hints)
    names = [one.name for one in used]
    notes.append(f"Labels from {listed(names)} ({best.table.format}); images from '{best.image}'.")
    if unused := [other.name for other in found.candidates if other.name not in names]:
        notes.append(f"Also found, and not used: {listed(unused)}. --labels chooses.")
    notes += roles.notes
    if not (roles.label or roles.attributes or roles.every_attribute):
        raise UserError(
            f"No column of {best.name} looks like labels. Name one with --label or --attributes, "
            f"or take class folders with --labels none. {OWN_READER}"
        )
    chosen = {"labels": labels, "image": best.image, **roles.params(hints)}
    lists = {*found.unread, *(one.name for one in found.candidates)}
    naming = [name for name in found.names if name not in lists]
    if best.table.format == "paddleclas" and len(naming) == 1:
        chosen["names"] = naming[0]
        notes.append(f"Names from {naming[0]}.")
    return chosen


def _stop_at_unread(found: Survey, chosen: dict[str, Any]) -> None:
    """Class folders, or a made split, must not stand in for a label file that was not read."""
    if found.candidates:
        used = [chosen["labels"]] if isinstance(chosen["labels"], str) else chosen["labels"]
        stops = [] if any(map(_VAL.search, used)) else list(filter(_VAL.search, found.unread))
        hint = "name the files to use with --labels"
    else:
        stops = [name for name in found.unread if name.count("/") < 2]
        hint = "take the classes from the folders with --labels none"
    if stops:
        raise UserError(f"{listed(stops, 3)} may hold labels. Fix it, or {hint}. {OWN_READER}")


def _stop_at_unlabelled_train(listing: Listing, tree: Tree) -> None:
    """A list for val alone, beside class folders for train, must not become the whole data."""
    named = {split_in_name(name) for name in listing.files}
    used = {split_folder(entry.file or "") for entry in listing.entries}
    if named and named <= {"val", "test"} and "train" not in used:
        for name in tree.images:
            if split_folder(name) == "train":
                raise UserError(
                    f"{listed(listing.files)} labels no training image, such as {name}. List "
                    f"those too, or take class folders with --labels none. {OWN_READER}"
                )


def _on_labels(labelling: Labelling, audit: Audit) -> list[str]:
    lines = describe(labelling.space)
    lines += [f"Check: {found.detail}." for found in audit.found["doubtful_column"][:5]]
    if unused := [found.image for found in audit.found["unused_image"]]:
        lines.append(f"{len(unused):,} images have no label, and are unused: {listed(unused, 2)}.")
    if audit.questions:
        lines += ["prepare will stop until this is settled in params.yaml:", *audit.questions[:5]]
    return lines


def _group_in_paths(listing: Listing) -> str | None:
    """Such as train/patient007/front.jpg, where patients have several images and are no class."""
    classes = len(listing.classes.texts) if listing.classes else 0
    for word in GROUP_WORDS.split("|"):
        pattern = rf"{word}[_-]?\d+"
        if listing.entries and re.search(pattern, listing.entries[0].name, re.IGNORECASE):
            found = [re.search(pattern, entry.name, re.IGNORECASE) for entry in listing.entries]
            groups = {match[0] for match in found if match}
            if all(found) and max(10, 2 * classes) <= len(groups) < len(found):
                return f"/{pattern}/"
    return None


def _bad_rows(
    listing: Listing, labelling: Labelling, audit: Audit, hints: Hints, notes: list[str]
) -> str:
    """`skip` is for a catalogue that lists more photos than are here, so that none is lost."""
    for row, fault in labelling.faults.items():
        audit.flag("bad_label", listing.entries[row], fault)
    bad, counts = audit.count("bad"), audit.counts()
    if not bad:
        return "stop"
    missing, rows = counts["missing_file"], len(listing.entries) - len(labelling.faults) + bad
    # While a photo is unused, a missing or ragged row may be meant for it.
    if missing and bad == missing + counts["ragged_row"] and not counts["unused_image"]:
        notes.append(f"{missing:,} rows list a photo that is not there, so bad_rows is skip:")
        notes += audit.lines("bad")
        return "skip"
    lines = [f"{bad:,} of {rows:,} rows cannot be used:", *audit.lines("bad")]
    if bad - missing > 0.1 * rows and not hints.labels:
        hint = "Fix them, or use init's options. With --labels, the project is written anyway."
        raise UserError("\n".join(lines), hint=hint)
    notes += [*lines, "prepare stops until they are fixed, or data.bad_rows is skip."]
    return "stop"


def _val_size(listing: Listing, params: DataParams) -> int:
    units: dict[str, set[str]] = {split: set() for split in SPLITS}
    pattern = params.split.group_pattern
    for entry in listing.entries:
        in_path = pattern.search(entry.name) if pattern else None
        units[entry.split or "train"].add(in_path[0] if in_path else entry.group or entry.name)
    return len(units["val"]) or int(params.split.val * len(units["train"]))


def _typical_size(listing: Listing) -> tuple[int, int]:
    shapes, faults = [], []
    for source in listing.sample(16):
        try:
            shapes.append(read_photo(source, {"size": None})[0].shape)
        except BadImage as error:
            faults.append(str(error))
    if not shapes:
        such = f" {faults[0]}" if faults else " Check data.image."
        raise UserError(f"None of the images that were tried in {listing.root} can be read.{such}")
    return median_low(shape[0] for shape in shapes), median_low(shape[1] for shape in shapes)
