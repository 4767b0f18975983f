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
from ...data.images.walk import walk
from ...ingest.audit import Audit
from ...ingest.config import DataParams
from ...ingest.labels.columns import Labelling, describe
from ...ingest.labels.read import read_tree
from ...ingest.labels.sources import split_in_name
from ...ingest.listing import Listing
from ...ingest.tables.table import OWN_READER
from .paths import likely_patterns, mask_globs
from .roles import GROUP_WORDS, SEXES, Hints, named
from .section import choose_section, label_globs
from .survey import Survey, table_files, with_init_hint

Offer = tuple[str, Any]  # an option of init, by its name in Hints, and its value
_VAL = re.compile(r"(?i)(?<![a-z])val(id|idation)?(?![a-z])")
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
    outputs: int = 0  # of the head


def guess_data(folder: Path, hints: Hints | None = None) -> Guess:
    """A label file that names the folder's images wins over class folders."""
    hints, notes = hints or Hints(), list[str]()
    told = {"encoding": hints.encoding, "pattern": hints.pattern}
    try:
        _params(told | {"box": {"format": hints.box_format}})  # refuses a bad option
        return _guess(Survey(walk(folder), hints), notes)
    except UserError as error:
        raise UserError("\n".join([*notes, str(with_init_hint(error))])) from None


def _guess(found: Survey, notes: list[str]) -> Guess:
    notes += [f"Not read: {why}" for why in list(found.unread.values())[:1]]
    if len(found.unread) > 1:
        notes.append(f"Not read either: {listed(list(found.unread)[1:], 3)}. --labels says why.")
    try:
        reading = _Reading(found, notes)
    except UserError as error:
        if error.key == "data.box.format":  # which no other reading of the folder answers
            raise
        raise _choice(found, str(with_init_hint(error)), _others(found), by_size=True) from None
    hints, chosen, listing = found.hints, reading.section, reading.listing
    if hints.labels is None:
        reading.stop_at_unread()
    if not hints.pattern:
        reading.stop_if_ambiguous()
    if not (chosen.get("labels") or hints.pattern or hints.classes or hints.attributes):
        notes.append("The classes come from the folders.")
    notes += reading.on_unused_files() + listing.notes + reading.on_labels()
    notes += _examples(listing, reading.labelling)
    if hints.group is None and not chosen["split"]["group"] and (group := _group_in_paths(listing)):
        chosen["split"]["group"] = group
        notes.append(f"The group is {group} in the paths; --group none splits image by image.")
    params = _params(chosen | {"bad_rows": reading.bad_rows(notes)})
    size, val_size = _typical_size(listing), _val_size(listing, params)
    rows, space = len(listing.entries), reading.labelling.space
    has_attributes = bool(space.attributes)
    return Guess(params.model_dump(), rows, size, notes, val_size, has_attributes, space.width)


def _params(section: dict[str, Any]) -> DataParams:
    return parse_section({"data": section}, "data", DataParams, file=None)


class _Reading:
    """The folder as prepare would read it with the guessed section."""

    def __init__(self, found: Survey, notes: list[str]) -> None:
        self.found, self.section = found, choose_section(found, notes)
        self._read()
        if found.lists and found.hints.split is None and not self.listing.split_source:
            self.section["split"]["lists"], files = found.lists, listed(found.lists.values())
            notes.append(f"The split is from {files}; --split none makes one.")
            self._read()

    def _read(self) -> None:
        self.audit, params = Audit(), _params(self.section)
        self.listing, self.labelling = read_tree(self.found.whole_tree, params, self.audit)

    def stop_at_unread(self) -> None:
        """Class folders, or a made split, must not stand in for a label file that was not read."""
        unread = self.found.unread
        if used := label_globs(self.section):
            stops = [] if any(map(_VAL.search, used)) else list(filter(_VAL.search, unread))
            hint = "name the files to use with --labels"
        else:
            stops = [name for name in unread if name.count("/") < 2]
            hint = "take the classes from the folders with --labels none"
        if stops:
            raise UserError(f"{listed(stops, 3)} may hold labels. Fix it, or {hint}. {OWN_READER}")

    def stop_if_ambiguous(self) -> None:
        """What the options say outright is not doubted."""
        found, files = self.found, self.listing.files
        hints, tree = found.hints, found.tree
        used = sorted({entry.file for entry in self.listing.entries if entry.file})
        looked_at = tree.images if self.audit.found["ambiguous_file"] else used
        if used and not hints.exclude and (masks := mask_globs(tree.root, looked_at)):
            offers = [("exclude", tuple(masks)), *_others(found), ("pattern", "{label}/{}")]
            raise _choice(found, f"Masks lie among the photos, as {listed(masks)}.", offers)
        if not used or hints.classes or (hints.attributes and not files):
            return
        if max(found.key_patterns.values(), default=0) > (1.2 * len(used) if files else 0):
            keyed = "A table has a row for each id in the images' paths, as for people or tracks."
            offers = [*(("pattern", one) for one in found.key_patterns), ("labels", ())]
            offers += [("image", self.section["image"])] if files else []
            raise _choice(found, keyed, offers, by_size=True)
        why, patterns = (None, []) if files else likely_patterns(tree.root, used)
        if why:
            raise _choice(found, why, [("pattern", pattern) for pattern in patterns])
        if hints.labels is not None:
            return
        source = listed(files, 3) or "The class folders"
        unused = sorted(n for n in set(tree.images) - set(used) if split_in_name(n) != "test")
        trains = [name for name in unused if split_in_name(name) == "train"]
        if trains and "train" not in map(split_in_name, [*used, *files]):
            why = f"{source} labels no training image, such as {trains[0]}. {OWN_READER}"
        elif len(unused) > (1 if len(found.candidates) > len(files) else 3) * len(used):
            why = f"{source} gives labels to only {len(used):,} of {len(tree.images):,} images."
        if why:
            raise _choice(found, why, _others(found), by_size=True)
        only_sex = files and all(named([column.name], SEXES) for column in self.listing.columns)
        is_told = hints.label or hints.attributes
        if only_sex and not is_told and likely_patterns(tree.root, used)[1]:
            why = f"{source} gives only people's sex, and the paths may hold the classes."
            raise _choice(found, why, _others(found))

    def on_unused_files(self) -> list[str]:
        found, section = self.found, self.section
        used = [*label_globs(section), *section["split"].get("lists", {}).values(), *found.unread]
        used += [section["names"]] if "names" in section else []
        if self.listing.format in ("voc", "yolo"):  # these find their classes and splits themselves
            used += ["*ImageSets/*", *found.names]
        unused = table_files(found.tree)
        unused = [n for n in unused if not any(n == glob or fnmatchcase(n, glob) for glob in used)]
        rivals = [one.name for one in found.candidates if one.name not in used]
        rest = [name for name in unused if name not in rivals + found.names]
        kinds = {
            "Also labels images here, and not used: {}. --labels chooses.": rivals,
            "If {} names the classes, set data.names to it.": sorted({*found.names} & {*unused}),
            "Not used: {}. --labels takes any.": rest,
        }
        return [line.format(listed(names)) for line, names in kinds.items() if names]

    def on_labels(self) -> list[str]:
        lines, audit = describe(self.labelling.space), self.audit
        if len(self.labelling.space.classes) == self.labelling.space.width == 1:
            lines.append("One class leaves nothing to learn. Add a table of attributes by track,")
            lines.append("  or declare some to label, as in --attributes hat=,bag=")
        lines += [f"Check: {found.detail}." for found in audit.found["doubtful_column"][:5]]
        for finding, why in _UNUSED.items():
            if unused := [found.image for found in audit.found[finding]]:
                lines.append(f"{len(unused):,} {why}, and are unused: {listed(unused, 2)}.")
        if offers := _exclusive_columns(self.labelling):
            lines.append("No image has two of these. To learn each list as one attribute, set")
            lines.append(f"  data.one_of: {dump_inline(offers)}")
        if questions := audit.questions[:5]:
            lines += ["prepare will stop until this is settled in params.yaml:", *questions]
        return lines

    def bad_rows(self, notes: list[str]) -> str:
        """`skip` is for a catalogue that lists more photos than are here, so that none is lost."""
        audit, entries, faults = self.audit, self.listing.entries, self.labelling.faults
        for row, fault in faults.items():
            audit.flag("bad_label", entries[row], fault)
        bad, counts = audit.count("bad"), audit.counts()
        missing, rows = counts["missing_file"], len(entries) - len(faults) + bad
        # While a photo is unused, a missing or ragged row may be meant for it.
        if missing and bad == missing + counts["ragged_row"] and not counts["unused_image"]:
            notes.append(f"{missing:,} rows list a photo that is not there, so bad_rows is skip:")
            notes += audit.lines("bad")
            return "skip"
        lines = [f"{bad:,} of {rows:,} rows cannot be used:", *audit.lines("bad")]
        if bad - missing > 0.1 * rows and not self.found.hints.labels:
            hint = "Fix them, or use init's options. With --labels, the project is written anyway."
            raise UserError("\n".join(lines), hint=hint)
        if bad:
            notes += [*lines, "prepare stops until they are fixed, or data.bad_rows is skip."]
        return "stop"


def _others(found: Survey) -> list[Offer]:
    """Every other way to read the folder that the options leave open."""
    keyed: list[Offer] = [("pattern", pattern) for pattern in found.key_patterns]
    if found.hints.pattern or found.hints.labels:
        return keyed
    why, patterns = likely_patterns(found.tree.root, found.tree.images)
    tables = [] if found.hints.labels == () else found.candidates[:3]
    folders: list[Offer] = [("labels", ())] if tables and not why else []
    files: list[Offer] = [("labels", (table.name,)) for table in tables]
    return keyed + folders + [("pattern", pattern) for pattern in patterns] + files


def _choice(found: Survey, why: str, offers: list[Offer], by_size: bool = False) -> UserError:
    """An error with a command for each offer that works: in order, or the most images first."""
    commands: dict[tuple[int, str], list[str]] = {}
    for name, value in offers:
        values = [value] if isinstance(value, str) else value or ["none"]
        words = [word for one in values for word in (f"--{name}", one)]
        with suppress(UserError):
            reading = _Reading(Survey(found.whole_tree, replace(found.hints, **{name: value})), [])
            if count := len({entry.file or entry.name for entry in reading.listing.entries}):
                commands.setdefault((count, ". ".join(describe(reading.labelling.space))), words)
    lines = [why, "Run the command that reads it as you mean it:"] if commands else [why]
    for count, labels in sorted(commands, key=lambda pair: -pair[0] * by_size)[:3]:
        lines.append(f"  {shell_words(*found.hints.command, *commands[count, labels])}")
        lines.append(f"      {count:,} images. {labels}")
    hint = "If photos are yet to be labelled, give --classes a,b,c."
    return UserError("\n".join(lines), hint=None if found.hints.labels else hint)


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


def _val_size(listing: Listing, params: DataParams) -> int:
    units: dict[str, set[str]] = {split: set() for split in SPLITS}
    pattern = params.split.group_pattern
    for entry in listing.entries:
        in_path = pattern.search(entry.name) if pattern else None
        units[entry.split or "train"].add(in_path[0] if in_path else entry.group or entry.name)
    return len(units["val"]) or int(params.split.val * len(units["train"]))


def _typical_size(listing: Listing) -> tuple[int, int]:
    shapes, faults = [], []
    for source, _ in listing.photos(16):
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
