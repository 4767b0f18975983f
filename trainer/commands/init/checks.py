"""Checking a guess before it is written: what speaks against it, and how else the folder reads."""

import re
from typing import Any, NamedTuple

from ...core.errors import UserError, listed
from ...ingest.audit import Audit
from ...ingest.labels.sources import split_in_name
from ...ingest.listing import Listing
from ...ingest.tables.table import OWN_READER
from .paths import likely_patterns, mask_globs
from .roles import SEXES, Hints, named
from .section import label_globs
from .survey import Survey

Options = dict[str, Any]  # of init, by their names in Hints
_VAL = re.compile(r"(?i)(?<![a-z])val(id|idation)?(?![a-z])")


class Ambiguity(NamedTuple):
    why: str
    readings: list[Options]  # the likeliest first
    by_size: bool = False  # the likeliest is the one that uses most images


def find_ambiguity(listing: Listing, found: Survey, audit: Audit, hints: Hints) -> Ambiguity | None:
    """What the options say outright is not doubted."""
    tree, used = found.tree, sorted({entry.file for entry in listing.entries if entry.file})
    if hints.pattern or not used:
        return None
    masks = mask_globs(tree.root, tree.images if audit.found["ambiguous_file"] else used)
    if masks and not hints.exclude:
        readings = [
            {"exclude": tuple(masks)},
            *other_readings(found, hints),
            {"pattern": "{label}/{}"},
        ]
        return Ambiguity(f"Masks lie among the photos, as {listed(masks)}.", readings)
    if hints.classes or (hints.attributes and not listing.files):
        return None
    if not listing.files:
        why, patterns = likely_patterns(tree.root, used)
        if why:
            return Ambiguity(why, [{"pattern": pattern} for pattern in patterns])
    if hints.labels is not None:
        return None
    source = listed(listing.files, 3) or "The class folders"
    unused = sorted(name for name in set(tree.images) - set(used) if split_in_name(name) != "test")
    trains = [name for name in unused if split_in_name(name) == "train"]
    if trains and "train" not in map(split_in_name, [*used, *listing.files]):
        why = f"{source} labels no training image, such as {trains[0]}. {OWN_READER}"
        return Ambiguity(why, other_readings(found, hints), by_size=True)
    if len(unused) > (1 if len(found.candidates) > len(listing.files) else 3) * len(used):
        why = f"{source} gives labels to only {len(used):,} of {len(tree.images):,} images."
        return Ambiguity(why, other_readings(found, hints), by_size=True)
    only_sex = listing.files and all(named([column.name], SEXES) for column in listing.columns)
    if only_sex and not (hints.label or hints.attributes) and likely_patterns(tree.root, used)[1]:
        why = f"{source} gives only people's sex, and the paths may hold the classes."
        return Ambiguity(why, other_readings(found, hints))
    return None


def other_readings(found: Survey, hints: Hints) -> list[Options]:
    """Every other way to read the folder that the options leave open."""
    if hints.pattern or hints.labels:
        return []
    why, patterns = likely_patterns(found.tree.root, found.tree.images)
    tables = [] if hints.labels == () else found.candidates[:3]
    return [
        *[{"labels": ()}] * (bool(tables) and not why),
        *({"pattern": pattern} for pattern in patterns),
        *({"labels": (one.name,)} for one in tables),
    ]


def stop_at_unread(found: Survey, section: dict[str, Any]) -> None:
    """Class folders, or a made split, must not stand in for a label file that was not read."""
    if used := label_globs(section):
        stops = [] if any(map(_VAL.search, used)) else list(filter(_VAL.search, found.unread))
        hint = "name the files to use with --labels"
    else:
        stops = [name for name in found.unread if name.count("/") < 2]
        hint = "take the classes from the folders with --labels none"
    if stops:
        raise UserError(f"{listed(stops, 3)} may hold labels. Fix it, or {hint}. {OWN_READER}")
