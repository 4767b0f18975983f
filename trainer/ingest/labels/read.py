"""From the `data` params to a listing and its labels."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.console import printable
from ...core.errors import UserError, listed
from ...core.labels import UNKNOWN
from ...data.images.walk import Tree, refuse_links, walk
from ..audit import Audit
from ..config import DataParams
from ..listing import Listing
from ..tables import cells
from ..tables.read import has_table_suffix
from ..tables.table import OWN_READER
from .columns import Labelling, read_labels
from .files import excluded, hidden_from_dvc, unmatched, within, without
from .folders import class_folders, declared_folders
from .from_tables import list_tables
from .locate import split_folder
from .sources import Join, Source, label_names, open_sources, split_in_name

_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(splits?|partition|k?folds?|subset|setid)(?![a-z])")


def read_listing(params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    """All that needs no image decoded, so that a slip in the labels is told at once."""
    root = Path(params.path)
    if not root.is_dir():
        hint = "Name its folder here, and the file in data.labels." if root.exists() else None
        raise UserError(f"{root} is not a folder.", key="data.path", hint=hint)
    listing, labelling = read_tree(walk(root), params, audit)
    if audit.questions:
        raise UserError("\n".join(audit.questions))
    for note in listing.notes:
        print(printable(note))
    return listing, labelling


def read_tree(tree: Tree, params: DataParams, audit: Audit) -> tuple[Listing, Labelling]:
    hidden = hidden_from_dvc(tree.root, [*tree.images, *tree.others])
    if hidden.issuperset(tree.images) and tree.images:
        raise UserError(f"data.path: .dvcignore hides every image in {tree.root}.")
    tree = without(tree, hidden)
    left_out = excluded(tree, params, audit)
    spare = _unlabelled_images(without(tree, left_out), params)
    left_out |= unmatched(without(tree, {*left_out, *spare}), params, audit)
    tree = without(tree, left_out)
    listing = _list(tree, set(spare), left_out, params, audit)
    if hidden:  # and not in the audit, which must be the same for a colleague who lacks them
        some = listed(sorted(hidden), 2)
        listing.notes.append(f".dvcignore hides {len(hidden):,} files: {some}.")
    if not params.follow_links:
        refuse_links(tree, [*spare, *(entry.file for entry in listing.entries if entry.file)])
    _take_split_folders(listing)
    _note_unused_split(listing, tree, params)
    names = label_names(tree, params, listing.classes.texts if listing.classes else ())
    labelling = read_labels(listing, params, names, audit)
    _check_val_classes(listing, labelling, tree)
    if params.key and not params.split.group:
        _settle_key_groups(listing, labelling)
    labelling = _join_unlabelled(listing, labelling, spare, params)
    if pattern := params.split.group_pattern:
        _take_groups(listing, pattern)
    return listing, labelling


def _list(
    tree: Tree, spare: set[str], left_out: set[str], params: DataParams, audit: Audit
) -> Listing:
    has_table = params.labels or params.reader
    if has_table or params.pattern or (params.values and params.label is None):
        sources = open_sources(tree if has_table else without(tree, spare), params)
    else:
        table = class_folders(without(tree, spare), params, audit)
        split = params.split.model_copy(update={"column": "split"})
        params = params.model_copy(update={"label": "label", "kinds": {}, "split": split})
        sources = [Source(Join(table, [], tree, params), "", None, params)]
    listing = list_tables(tree, sources, left_out, params, audit)
    told = (found.image for found in audit.found["unused_image"])
    used = {*spare, *told, *(entry.file for entry in listing.entries)}
    if any(entry.file for entry in listing.entries):
        why = "no usable row names it" if has_table else "it is in no class folder"
        for name in (name for name in tree.images if name not in used):
            audit.add("unused_image", why, name)
    elif not listing.entries and audit.count("bad"):
        such = f", such as {listed(tree.images, 2)}" if tree.images else ""
        listing.notes.append(f"{tree.root} holds {len(tree.images):,} images{such}.")
    elif not listing.entries and audit.found["unused_image"]:
        raise UserError(f"No image has labels, such as {audit.found['unused_image'][0]}.")
    for name in () if has_table else tree.others:
        audit.add("stray_file", "its suffix is not an image's", name)
    return listing


def _settle_key_groups(listing: Listing, labelling: Labelling) -> None:
    """The key is the group, unless it is little more than the class, as a species' code is."""
    if len({entry.group for entry in listing.entries}) < 2 * len(labelling.space.classes):
        listing.entries = [replace(entry, group="") for entry in listing.entries]
    else:
        listing.notes.append("Images with the same data.key stay on one side of the split.")


def _take_groups(listing: Listing, pattern: re.Pattern[str]) -> None:
    found = [pattern.search(entry.file or entry.name) for entry in listing.entries]
    if found and not any(found):
        why = f"/{pattern.pattern}/ is in no image's path, such as {listing.entries[0].name}."
        raise UserError(why, key="data.split.group")
    groups = (cells.key(match[0]) if match else "" for match in found)
    listing.entries = [replace(e, group=g) for e, g in zip(listing.entries, groups, strict=True)]


def _take_split_folders(listing: Listing) -> None:
    """Where nothing else gives a split and all images lie in split folders, those give it."""
    if listing.split_source:
        return
    splits = [split_folder(entry.file or "") for entry in listing.entries]
    if "train" not in splits or len(set(splits) - {None}) < 2:
        return
    if None in splits:
        listing.notes.append("Not every image lies in a split folder, so those are ignored.")
        return
    listing.entries = [replace(e, split=s) for e, s in zip(listing.entries, splits, strict=True)]
    listing.split_source = "the images' folders"


def _note_unused_split(listing: Listing, tree: Tree, params: DataParams) -> None:
    """`split.column: null` says that the user knows."""
    if listing.split_source or params.split.column is None or not listing.entries:
        return
    columns = (c for c in listing.unread if _SPLIT_WORD.search(c) or cells.flagged_split(c))
    places = [f"the column '{name}'" for name in columns]
    for name in tree.others:
        stem = posixpath.splitext(posixpath.basename(name))[0]
        hinted = _SPLIT_WORD.search(stem) or split_in_name(stem) in ("val", "test")
        if hinted and has_table_suffix(name) and name not in listing.files:
            places.append(name)
    folders = {posixpath.dirname(entry.file or "") for entry in listing.entries}
    by_split = {split_in_name(folder): folder for folder in sorted(folders)}
    if len(by_split) > 1 and None not in by_split:
        places += [f"{folder}/" for folder in by_split.values()]
    if places:
        listing.notes.append(
            f"A new split is made, though {listed(places, 3)} may hold one. A given split needs a "
            "column of train, val and test (data.split.column), lists of names (data.split.lists), "
            "a label file a split (data.labels), or folders with those names."
        )


def _check_val_classes(listing: Listing, labelling: Labelling, tree: Tree) -> None:
    """Every val image would count as wrong, and the best epoch would be chosen by that."""
    rows = zip(listing.entries, labelling.labels[:, 0].tolist(), strict=True)
    found = {(e.split, labelling.space.classes[code]) for e, code in rows if code != UNKNOWN}
    train, val = (sorted(c for split, c in found if split == side) for side in ("train", "val"))
    if not train or not val or set(train) & set(val):
        return
    lists = [name for name in tree.others if split_in_name(name) == "val"]
    hint = "Give both the same names."
    if listing.format == "folders":
        hint = "Sort val's images into folders named as train's, or move val away to have one made."
        hint += f" Its classes may be in {listed(lists, 2)}. {OWN_READER}" if lists else ""
    raise UserError(
        f"data.path: val has no class that train has. By {listing.split_source}, val has "
        f"{listed(map(repr, val), 3)} and train has {listed(map(repr, train), 3)}. {hint}"
    )


def _unlabelled_images(tree: Tree, params: DataParams) -> list[str]:
    if params.unlabelled is None:
        if params.labels or params.reader or params.pattern:
            return []
        if params.classes:
            return [n for n, label in declared_folders(tree.images, params).items() if not label]
        return list(tree.images) if params.values and params.label is None else []
    folder = within(tree.root, params.unlabelled, "data.unlabelled")
    names = [name for name in tree.images if folder == "." or name.startswith(f"{folder}/")]
    if not names:
        raise UserError(f"data.unlabelled: there is no folder {folder} with images in {tree.root}.")
    return names


def _join_unlabelled(
    listing: Listing, labelling: Labelling, names: list[str], params: DataParams
) -> Labelling:
    """Append them to the listing. One that a table labels is there already, and keeps its row."""
    taken = {entry.file for entry in listing.entries}
    names = [name for name in names if name not in taken]
    if not names or not (listing.entries or params.classes or params.values):
        return labelling
    for name in names:
        listing.add(name, (), file=name, slices=("",) * len(params.slices), unlabelled=True)
    listing.notes.append(f"{len(names):,} images without labels join train (data.unlabelled).")
    labels = np.pad(labelling.labels, ((0, len(names)), (0, 0)), constant_values=UNKNOWN)
    return replace(labelling, labels=labels)
