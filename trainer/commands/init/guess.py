"""Guessing the `data` section from a folder, for `oarlock init --data`."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import commonprefix
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from ...core.console import shell_words
from ...core.errors import UserError, listed
from ...core.labels import SPLITS, UNKNOWN
from ...core.params import parse_section
from ...core.yaml12 import dump_inline
from ...data.images.decode import BadImage, upright_size
from ...data.images.walk import Tree, walk
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.labels.columns import Labelling, describe
from ...ingest.labels.read import read_tree
from ...ingest.listing import Listing
from .checks import Ambiguity, find_ambiguity, other_readings, stop_at_unread
from .roles import GROUP_WORDS, Hints
from .section import choose_section, label_globs
from .survey import Survey, survey, table_files, with_init_hint

_UNUSED = {
    "unused_image": "images have no label",
    "unmatched_image": "images do not fit the pattern",
    "excluded_file": "files are excluded",
}


@dataclass(frozen=True)
class Guess:
    params: dict[str, Any]  # the whole `data` section
    rows: int  # whose image was found
    typical_size: tuple[int, int]  # height, width
    notes: list[str]
    val_size: int = 0  # images, or groups where there are any; for a made val, as expected
    has_attributes: bool = False


def guess_data(folder: Path, hints: Hints | None = None) -> Guess:
    """A label file that names the folder's images wins over class folders."""
    hints, notes = hints or Hints(), list[str]()
    try:
        _params(
            {
                "encoding": hints.encoding,
                "pattern": hints.pattern,
                "box": {"format": hints.box_format},
            }
        )
        return _guess(walk(folder), hints, notes)
    except UserError as error:
        raise UserError("\n".join([*notes, str(with_init_hint(error))])) from None


def _guess(tree: Tree, hints: Hints, notes: list[str]) -> Guess:
    found = survey(tree, hints)
    notes += [f"Not read: {why}" for why in list(found.unread.values())[:1]]
    if len(found.unread) > 1:
        notes.append(f"Not read either: {listed(list(found.unread)[1:], 3)}. --labels says why.")
    try:
        chosen, listing, labelling, audit = _read(found, tree, hints, notes)
    except UserError as error:
        failure = Ambiguity(str(with_init_hint(error)), other_readings(found, hints), by_size=True)
        raise _stop(failure, tree, hints) from None
    if hints.labels is None:
        stop_at_unread(found, chosen)
    if ambiguity := find_ambiguity(listing, found, audit, hints):
        raise _stop(ambiguity, tree, hints)
    if not (chosen.get("labels") or hints.pattern or hints.classes or hints.attributes):
        notes.append("The classes come from the folders.")
    notes += _on_unused_files(found, chosen, listing)
    notes += listing.notes + _on_labels(labelling, audit) + _examples(listing, labelling)
    split = chosen["split"]
    if hints.group is None and not split["group"] and (group := _group_in_paths(listing)):
        split["group"] = group
        notes.append(f"The group is {group} in the paths; --group none splits image by image.")
    params = _params(chosen)
    section = params.model_dump()
    section["bad_rows"] = _bad_rows(listing, labelling, audit, hints, notes)
    size = _typical_size(listing)
    val_size, has_attributes = _val_size(listing, params), bool(labelling.space.attributes)
    return Guess(section, len(listing.entries), size, notes, val_size, has_attributes)


def _params(section: dict[str, Any]) -> DataParams:
    return parse_section({"data": section}, "data", DataParams, file=None)


def _read(
    found: Survey, tree: Tree, hints: Hints, notes: list[str]
) -> tuple[dict[str, Any], Listing, Labelling, Audit]:
    chosen = choose_section(found, hints, notes)
    listing, labelling = read_tree(tree, _params(chosen), audit := Audit())
    if found.lists and hints.split is None and not listing.split_source:
        chosen["split"]["lists"] = found.lists
        notes.append(f"The split is from {listed(found.lists.values())}; --split none makes one.")
        listing, labelling = read_tree(tree, _params(chosen), audit := Audit())
    return chosen, listing, labelling, audit


def _stop(ambiguity: Ambiguity, tree: Tree, hints: Hints) -> UserError:
    """Each reading is tried first, so that only commands that work are shown."""
    readings: dict[tuple[int, str], list[str]] = {}
    for options in ambiguity.readings:
        with suppress(UserError):
            told = replace(hints, **options)
            _, listing, labelling, _ = _read(survey(tree, told), tree, told, [])
            words = [w for k, value in options.items() for w in _option(f"--{k}", value)]
            count = len({entry.file or entry.name for entry in listing.entries})
            if count:
                readings.setdefault((count, ". ".join(describe(labelling.space))), words)
    lines = [ambiguity.why, *["Run the command that reads it as you mean it:"] * bool(readings)]
    for count, labels in sorted(readings, key=lambda pair: -pair[0] * ambiguity.by_size)[:3]:
        lines.append(f"  {shell_words(*hints.command, *readings[count, labels])}")
        lines.append(f"      {count:,} images. {labels}")
    hint = None if hints.labels else "If photos are yet to be labelled, give --classes a,b,c."
    return UserError("\n".join(lines), hint=hint)


def _option(name: str, value: str | tuple[str, ...]) -> list[str]:
    values = [value] if isinstance(value, str) else value or ["none"]
    return [word for one in values for word in (name, one)]


def _on_unused_files(found: Survey, chosen: dict[str, Any], listing: Listing) -> list[str]:
    used = [*label_globs(chosen), *(chosen["split"].get("lists") or {}).values(), *found.unread]
    used += [chosen["names"]] if "names" in chosen else []
    if listing.format in ("voc", "yolo"):  # these find their classes and splits themselves
        used += ["*ImageSets/*", *found.names]
    unused = table_files(found.tree)
    unused = [n for n in unused if not any(n == glob or fnmatchcase(n, glob) for glob in used)]
    kinds = {
        "Also labels images here, and not used: {}. --labels chooses.": [
            one.name for one in found.candidates if one.name not in used
        ],
        "If {} names the classes, set data.names to it.": sorted({*found.names} & {*unused}),
    }
    told = {name for names in kinds.values() for name in names}
    kinds["Not used: {}. --labels takes any."] = [name for name in unused if name not in told]
    return [line.format(listed(names)) for line, names in kinds.items() if names]


def _on_labels(labelling: Labelling, audit: Audit) -> list[str]:
    lines = describe(labelling.space)
    lines += [f"Check: {found.detail}." for found in audit.found["doubtful_column"][:5]]
    for finding, why in _UNUSED.items():
        if unused := [found.image for found in audit.found[finding]]:
            lines.append(f"{len(unused):,} {why}, and are unused: {listed(unused, 2)}.")
    if offers := _exclusive_columns(labelling):
        lines.append("No image has two of these. To learn each list as one attribute, set")
        lines.append(f"  data.one_of: {dump_inline(offers)}")
    if audit.questions:
        lines += ["prepare will stop until this is settled in params.yaml:", *audit.questions[:5]]
    return lines


def _exclusive_columns(labelling: Labelling) -> dict[str, list[str]]:
    """Yes/no columns that start alike, as upred and upblue do, of which most images have one."""
    starts: dict[str, dict[str, np.ndarray]] = {}
    for place, attribute in enumerate(labelling.space.attributes, 1):
        if not attribute.values:
            has = labelling.labels[:, place] == 1
            starts.setdefault(attribute.name[:2], {})[attribute.name] = has
    offers = {}
    for columns in starts.values():
        members, taken = set(), np.zeros(len(labelling.labels), bool)
        for name in sorted(columns, key=lambda name: columns[name].sum()):
            if not (taken & columns[name]).any():
                members.add(name)
                taken |= columns[name]
        if len(members) > 2 and taken.mean() > 0.7:
            start = commonprefix(sorted(members)).rstrip("_- ")  # noqa: RUF071
            offers[f"{start}_kind"] = [name for name in columns if name in members]
    return offers


def _examples(listing: Listing, labelling: Labelling) -> list[str]:
    lines, space = ["Examples, as read:"], labelling.space
    labelled = np.flatnonzero((labelling.labels != UNKNOWN).any(axis=1))
    for row in labelled[:: 1 + len(labelled) // 3]:
        entry, (label, *codes) = listing.entries[row], labelling.labels[row].tolist()
        labels = [space.classes[label]] if label != UNKNOWN else []
        for attribute, code in zip(space.attributes, codes, strict=True):
            if attribute.values and code != UNKNOWN:
                labels.append(f"{attribute.name}={attribute.values[code]}")
            elif code == 1:
                labels.append(attribute.name)
        split = f" ({entry.split})" if entry.split else ""
        lines.append(f"  {entry.name}{split}: {listed(labels, 8) or 'no attribute'}")
    return lines if len(labelled) else []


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
            shapes.append(upright_size(source)[::-1])
        except BadImage as error:
            faults.append(str(error))
    if not shapes:
        such = f" {faults[0]}" if faults else " Check data.image."
        raise UserError(f"None of the images that were tried in {listing.root} can be read.{such}")
    if boxes := [entry.box for entry in listing.entries if entry.box]:
        shapes = [(box.y1 - box.y0, box.x1 - box.x0) for box in boxes]
    return median_low(shape[0] for shape in shapes), median_low(shape[1] for shape in shapes)
