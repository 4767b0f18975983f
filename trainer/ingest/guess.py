"""Guessing the `data` section from a folder, for `oarlock init --data`."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from ..core.errors import UserError, listed
from ..core.labels import LabelSpace
from ..core.params import parse_section
from ..images.decode import BadImage, read_photo
from ..images.walk import Tree, walk
from ..tables.table import OWN_READER
from .audit.mirrors import mirror_pair
from .audit.pixel_checks import range_misfit
from .audit.verdicts import labels_as_read
from .config import DataParams
from .findings import Audit
from .guessing.files import Survey, label_files, survey
from .guessing.hints import Hints
from .guessing.roles import GROUP_WORDS, guess_roles
from .labels.columns import Labelling
from .labels.kinds import only_one_and_minus_one
from .labels.locate import split_folder
from .labels.read import read_tree
from .labels.sources import split_in_name
from .listing import Listing

__all__ = ["Guess", "Hints", "guess_data"]

_LARGE_SET = 50_000


@dataclass(frozen=True)
class Guess:
    params: dict[str, Any]  # the whole `data` section
    rows: int  # whose image was found
    typical_size: tuple[int, int]  # height, width
    notes: list[str]


def guess_data(folder: Path, hints: Hints | None = None) -> Guess:
    """A label file that names the folder's images wins over class folders."""
    hints, notes = hints or Hints(), list[str]()
    try:
        _params({"encoding": hints.encoding})
        return _guess(walk(folder), hints, notes)
    except UserError as error:
        message = "\n".join([*notes, str(error)])
        raise UserError(
            message.replace("in data.encoding", "in --encoding (data.encoding)")
        ) from None


def _guess(tree: Tree, hints: Hints, notes: list[str]) -> Guess:
    found, audit = survey(tree, hints), Audit()
    notes += [f"Not read: {why}" for why in list(found.unread.values())[:1]]
    if len(found.unread) > 1:
        notes.append(f"Not read either: {listed(list(found.unread)[1:], 3)}. --labels says why.")
    notes += found.notes
    chosen = (_from_tables if found.candidates else _from_folders)(tree, found, hints, notes)
    chosen |= {"path": str(tree.root), "encoding": hints.encoding}
    # The user must settle minus_one, and can do so only once there is a params.yaml.
    trial = _params({**chosen, "minus_one": "unknown"})
    listing, labelling = read_tree(tree, trial, audit)
    if hints.labels is None:
        _stop_at_unread(found, chosen)
        _stop_at_unlabelled_train(listing, tree)
    notes += listing.notes + _on_labels(listing, labelling.space, audit)
    if hints.group is None and not trial.split.group and (group := _group_in_paths(listing)):
        chosen["split"] = {**chosen.get("split", {}), "group": group}
        notes.append(f"The group is {group} in the paths; --group none splits image by image.")
    spare = sorted(set(found.names) - set(listing.files))
    if spare and "names" not in chosen and listing.format != "cub":
        notes.append(f"If {listed(spare, 2)} names the classes, set data.names to it.")
    section = _params(chosen).model_dump()
    section["bad_rows"] = _bad_rows(listing, labelling, audit, hints, notes)
    facts = _sample(listing)
    if misfit := range_misfit(facts, trial):
        notes.append(f"In a sample, {misfit}.")
    size = median_low(facts["height"].tolist()), median_low(facts["width"].tolist())
    if len(listing.entries) > _LARGE_SET and min(size) > 64:
        section["pack"]["format"] = "jpeg"
        notes.append("The set is large, so it is packed as JPEG.")
    return Guess(section, len(listing.entries), size, notes)


def _params(section: dict[str, Any]) -> DataParams:
    try:
        return parse_section({"data": section}, "data", DataParams)
    except UserError as error:
        raise UserError(str(error).replace("params.yaml: ", "")) from None


def _from_folders(tree: Tree, found: Survey, hints: Hints, notes: list[str]) -> dict[str, Any]:
    if hints.columns:
        raise UserError(
            f"No label file in {tree.root} has {listed(map(repr, hints.columns))}, and class "
            "folders have no columns. Name the file with --labels."
        )
    split = {"column": None if hints.split == "" else "split", "group": hints.group or None}
    return {"split": split}


def _from_tables(tree: Tree, found: Survey, hints: Hints, notes: list[str]) -> dict[str, Any]:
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
        wanted = re.compile(r"(?i)(?<![a-z])val(id|idation)?(?![a-z])")
        stops = [
            name for name in found.unread if wanted.search(name) and "val" not in chosen["labels"]
        ]
        mend = "name the files to use with --labels"
    else:
        stops = [name for name in found.unread if name.count("/") < 2]
        mend = "take the classes from the folders with --labels none"
    if stops:
        raise UserError(f"{listed(stops, 3)} may hold labels. Mend it, or {mend}. {OWN_READER}")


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


def _on_labels(listing: Listing, space: LabelSpace, audit: Audit) -> list[str]:
    lines = labels_as_read(space)
    if listing.format == "folders":
        lines[0] += ", from the folders"
    columns = [*filter(None, [listing.classes]), *listing.attributes]
    unclear = [column.name for column in columns if only_one_and_minus_one(column)]
    if unclear and listing.format not in ("folders", "celeba", "paddleclas"):
        lines.append(
            f"Only 1 and -1 stand in {listed(map(repr, unclear), 3)}: set data.minus_one to "
            "absent or unknown."
        )
    if pair := mirror_pair(space):
        lines.append("A flip turns '{}' into '{}': set train.augment.flip to 0.".format(*pair))
    doubts = [one.detail for one in audit.findings if one.finding == "doubtful_column"]
    lines += [f"Check {doubt}." for doubt in doubts[:5]]
    if unused := [one.image for one in audit.findings if one.finding == "unused_image"]:
        lines.append(
            f"{len(unused):,} images have no label, and are not used: {listed(unused, 2)}."
        )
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
    """`skip` is for a catalogue that lists photos which are not there, and for nothing else."""
    for row, fault in labelling.faults.items():
        audit.add("bad_label", "bad", listing.entries[row].name, listing.entries[row].place, fault)
    bad = audit.count("bad")
    if not bad:
        return "stop"
    unused = {Path(one.image).stem for one in audit.findings if one.finding == "unused_image"}
    missing = [one.image for one in audit.findings if one.finding == "missing_file"]
    absent = sum(Path(path.replace("\\", "/")).stem not in unused for path in missing)
    rows = len(listing.entries) - len(labelling.faults) + bad
    if absent and bad - absent <= 0.01 * rows:
        notes.append(f"{absent:,} rows list a photo that is not there, so bad_rows is skip:")
        notes += audit.lines("bad", 1)
        return "skip"
    lines = [f"{bad:,} of {rows:,} rows cannot be used:", *audit.lines("bad", 1)]
    if bad - absent > 0.1 * rows and not hints.labels:
        mend = "Mend them, or choose otherwise with init's options."
        raise UserError(
            "\n".join([*lines, f"{mend} With --labels, the project is written anyway."])
        )
    notes += [*lines, "prepare stops until they are mended, or data.bad_rows is skip."]
    return "stop"


def _sample(listing: Listing) -> np.ndarray:
    """The FACTS of a few images."""
    facts, faults = [], []
    for source in listing.sample(16):
        try:
            facts.append(read_photo(source, {"size": None})[1])
        except BadImage as error:
            faults.append(str(error))
    if not facts:
        such = f" {faults[0]}" if faults else " Check data.image."
        raise UserError(f"None of the images that were tried in {listing.root} can be read.{such}")
    return np.array(facts)
