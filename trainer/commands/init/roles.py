"""Which column of a table is the split, the group, the class or an attribute."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.errors import listed
from ...ingest.labels import tags
from ...ingest.labels.sources import LIST_FORMATS, bookkeeping, is_row_number
from ...ingest.tables import cells
from ...ingest.tables.table import Table
from .profile import Profile

CLASS_NAMES = (
    *("label", "class", "class_name", "category", "target", "species", "labels", "label_name"),
    *("choice", "diagnosis", "dx", "breed", "class_id", "label_id", "category_id", "class_index"),
)
SPLIT_NAMES = ("split", "set", "subset", "partition")
SEXES = ("sex", "gender")
GROUP_WORDS = "patient|subject|person|participant|lesion|study|case|slide|video|scene|session|group"
_GROUP = re.compile(
    rf"({GROUP_WORDS}|identity|track|individual|product|item)(id|no|number|name|uid)?"
)
_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](ID|Id)$")
_LABELS = re.compile(r"(?i)(?<![a-z])(labels?|findings?|class(es)?|diagnos[ei]s)(?![a-z])")
_MOST_VALUES = 50  # of a column that is taken as an attribute
_LEAST_GROUPS = 10  # with fewer, a split by group cannot keep its fractions
_MOST_SHOWN = 24


@dataclass(frozen=True)
class Hints:
    """None leaves a part to the guess, and an empty value says that there is none."""

    labels: tuple[str, ...] | None = None  # files; none means class folders
    image: str | None = None
    label: tuple[str, ...] | None = None  # the class column, or one-hot columns
    attributes: tuple[str, ...] | None = None  # columns, or ("all",)
    split: str | None = None
    group: str | None = None
    encoding: str = "utf-8"
    pattern: str | None = None
    exclude: tuple[str, ...] = ()
    key: str | None = None
    box_format: str = "auto"
    classes: tuple[str, ...] | None = None
    command: tuple[str, ...] = ("oarlock", "init")  # as it was typed

    @property
    def columns(self) -> list[str]:
        named = [self.image, *(self.label or ()), *(self.attributes or ()), self.split, self.group]
        return [name for name in named if name and not name.startswith("/")]

    @property
    def default_split(self) -> str | None:
        """data.split.column where no column is the split. A table need not have the default."""
        return None if self.split == "" else "split"


def named(columns: Iterable[str], usual: Sequence[str]) -> str | None:
    by_key = {cells.column_key(column): column for column in columns}
    return next((by_key[key] for key in map(cells.column_key, usual) if key in by_key), None)


def is_id(column: str) -> bool:
    """Such as `person` or `shelf_id`, by which one table may refer to another."""
    is_named = _GROUP.fullmatch(cells.column_key(column)) or _ID.search(column)
    return bool(is_named) and not named([column], CLASS_NAMES) and not re.search("[{}/]", column)


@dataclass
class Roles:
    split: str | None = None
    group: str | None = None
    label: list[str] = field(default_factory=list)  # the class column, or one-hot columns
    attributes: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    slices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    every_attribute: bool = False

    def params(self, hints: Hints) -> dict[str, Any]:
        return {
            "label": self.label if len(self.label) > 1 else next(iter(self.label), None),
            "attributes": "all" if self.every_attribute else self.attributes,
            "kinds": self.kinds,
            "slices": self.slices,
            "split": {"column": self.split or hints.default_split, "group": self.group},
        }


def guess_roles(table: Table, image: str, hints: Hints, has_boxes: bool) -> Roles:
    def given(names: Iterable[str | None], option: str) -> list[str]:
        return [table.columns[table.column(name, option)] for name in names if name]

    roles = Roles(every_attribute=hints.attributes == ("all",))
    roles.label = given(hints.label or (), "--label")
    if not roles.every_attribute:
        roles.attributes = given(hints.attributes or (), "--attributes")
    roles.split = next(iter(given([hints.split], "--split")), None)
    roles.group = hints.group or None
    if roles.group and not roles.group.startswith("/"):
        roles.group = given([roles.group], "--group")[0]
    if table.format in LIST_FORMATS and table.columns != ("image", "label"):
        roles.every_attribute = not roles.attributes
        return roles
    profile = Profile(table, image)
    taken = {
        *roles.label,
        *roles.attributes,
        roles.split,
        roles.group,
        *profile.nested,
        *given([hints.key], "--key"),
    }
    tools = bookkeeping(table)
    free = [c for c in profile.columns if profile.known[c] and c not in taken | tools]
    split = _split_column(profile, free)
    if hints.split is None:
        roles.split = split
    free = [name for name in free if name != split]
    context = list(filter(profile.is_context, free))
    roles.slices = [name for name in context if 1 < profile.distinct[name] <= _MOST_VALUES]
    free = [name for name in free if name not in context]
    groups = _group_columns(profile, free) if len(free) > 1 or roles.label else []
    pooled = _numbered_tags(profile, free) if hints.attributes is None else []
    _choose_labels(profile, [name for name in free if name not in groups + pooled], roles, hints)
    roles.attributes += pooled
    if hints.group is None and not hints.key:  # the key is the group
        _choose_group(profile, groups, roles)
    roles.kinds = {name: "tags" for name in roles.attributes if profile.is_joined(name)}
    roles.kinds |= dict.fromkeys(pooled, "pooled")
    if has_boxes and not hints.label and (roles.attributes or hints.attributes == ()):
        # such as the one class `pedestrian`
        roles.label = [name for name in roles.label if profile.distinct[name] > 1]
    if not (hints.label or has_boxes) and all(map(is_row_number, tools)):  # or a row an annotator
        _pool_rows(profile, roles)
    roles.notes[:0] = _shown(profile, roles, tools, hints.key)
    return roles


def _split_column(profile: Profile, free: list[str]) -> str | None:
    """A column named split is the split whatever it holds, so that a slip in it is told."""
    splits = []
    for name in free:
        known = profile.known[name]
        understood = sum(n for text, n in known.items() if cells.split_in_cell(text, name))
        by_cells = any(map(cells.split_name, known))
        # A yes/no column named train may be about trains, as in Pascal VOC.
        is_flag = cells.column_key(name).startswith("is") or not cells.split_name(name)
        if understood >= 0.8 * sum(known.values()) and (by_cells or is_flag):
            splits.append(name)
    return named(splits, SPLIT_NAMES) or next(iter(splits), None) or named(free, ["split"])


def _group_columns(profile: Profile, free: list[str]) -> list[str]:
    """Ids that several images share."""
    return [
        name
        for name in free
        if 1 < profile.distinct[name] < sum(profile.known[name].values())
        and profile.kinds[name] == "values"
        and not named([name], CLASS_NAMES)
        and (_ID.search(name) or _names_groups(profile, name, _LEAST_GROUPS))
    ]


def _names_groups(profile: Profile, name: str, least: int) -> bool:
    return bool(_GROUP.fullmatch(cells.column_key(name))) and profile.distinct[name] >= least


def _choose_labels(profile: Profile, free: list[str], roles: Roles, hints: Hints) -> None:
    folds = [name for name in free if re.search(r"(?i)(?<![a-z])k?folds?$", name)]
    free = [name for name in free if name not in folds]
    binary = [name for name in free if profile.kinds[name] in ("binary", "ticks")]
    several = [name for name in free if name not in binary and profile.holds_several(name)]
    valued = [name for name in free if name not in binary + several and profile.repeats(name)]
    valued = [name for name in valued if not profile.is_measure(name) and not _ID.search(name)]
    if hints.label is None:
        single = [c for c in free if c not in several or profile.holds_one_in_a_list(c)]
        single = [name for name in single if profile.kinds[name] != "ticks"]
        usual = named(single, CLASS_NAMES)
        worded = [name for name in valued if not named([name], SEXES)]
        worded = [name for name in worded if not profile.is_numbers(name)] or worded
        worded = list(filter(_LABELS.search, worded)) or worded
        are_tags = named(several, CLASS_NAMES) or any(map(_LABELS.search, several))
        if usual or hints.attributes == ("all",):
            roles.label = [usual] if usual else []
        elif profile.is_one_hot(binary):
            roles.label = binary
        elif len(free) == 1 and not roles.attributes:
            is_caption = profile.distinct[free[0]] > max(20, 0.9 * profile.rows)
            roles.label = [] if is_caption else single
        elif worded and len(binary) <= len(valued) and not are_tags:
            roles.label = [max(worded, key=profile.distinct.__getitem__)]
    if hints.attributes is None:
        few = [name for name in valued if profile.distinct[name] <= _MOST_VALUES]
        usable = {*binary, *several, *few} - set(roles.label)
        if len(roles.label) == 1:
            # Such as class_id beside class_name. Codes count up in the order of first appearance.
            codes = profile.columns[roles.label[0]].codes
            alike = (c for c in usable if np.array_equal(profile.columns[c].codes, codes))
            usable -= {name for name in alike if named([name], CLASS_NAMES)}
        roles.attributes = [name for name in free if name in usable]


def _choose_group(profile: Profile, groups: list[str], roles: Roles) -> None:
    classes = profile.distinct[roles.label[0]] if len(roles.label) == 1 else len(roles.label)
    sure = [c for c in groups if _names_groups(profile, c, max(_LEAST_GROUPS, 2 * classes))]
    # The coarsest: a patient's lesions then stay together too.
    roles.group = min(sure, key=profile.distinct.__getitem__, default=None)
    if groups and not roles.group:
        roles.notes.append(
            f"Several images share a value of {listed(map(repr, groups), 3)}. If such images are "
            "alike, --group keeps them on one side of the split."
        )


def _pool_rows(profile: Profile, roles: Roles) -> None:
    """One row for each tag of an image."""
    names = [*roles.label, *roles.attributes]
    if len(names) != 1 or profile.kinds[names[0]] != "values":
        return
    splits = [profile.columns[roles.split].codes] if roles.split else []  # they may share names
    rows = np.stack([profile.images.codes, *splits, profile.columns[names[0]].codes])
    labels = np.unique(np.unique(rows, axis=1)[:-1], axis=1, return_counts=True)[1]
    if (labels > 1).mean() >= 0.1:
        roles.label, roles.attributes, roles.kinds = [], names, {names[0]: "pooled"}


def _numbered_tags(profile: Profile, free: list[str]) -> list[str]:
    """Such as tag1, tag2 and tag3, which share their values and are blank where tags run out."""
    stems: dict[str, list[str]] = {}
    for name in free:
        if profile.kinds[name] == "values" and (stem := re.fullmatch(r"(\D+)\d+", name)):
            stems.setdefault(cells.column_key(stem[1]), []).append(name)
    for first, *rest in stems.values():
        overlap = rest and set(profile.known[first]) & set(profile.known[rest[0]])
        if overlap and "" in profile.columns[rest[-1]].texts and not profile.is_numbers(first):
            return [first, *rest]
    return []


def _shown(profile: Profile, roles: Roles, tools: set[str], key: str | None) -> list[str]:
    """The columns with a few values each, where there is more than one way to read them."""
    if len(profile.columns) == 1 and roles.label:
        return []
    parts: dict[str | None, str] = dict.fromkeys(tools, "a tool's")
    if roles.every_attribute:
        parts = {**dict.fromkeys(profile.columns, "attribute"), **parts}
    parts |= {name: roles.kinds.get(name, "attribute") for name in roles.attributes}
    parts |= dict.fromkeys(roles.label, "class" if len(roles.label) == 1 else "one class")
    parts |= dict.fromkeys(roles.slices, "slice")
    parts |= {roles.split: "split", roles.group: "group", key: "key"}
    names = list(profile.columns)[:_MOST_SHOWN]
    width = min(30, max(map(len, names), default=0))
    lines = ["Columns:"]
    for name in names:
        known = profile.known[name]
        common = sorted(known, key=known.__getitem__, reverse=True)
        values = listed((tags.shown(text)[:24] for text in common), 3) or "(blank)"
        lines.append(f"  {name[:30]:{width}}  {parts.get(name, 'not used'):9}  {values}")
    if len(profile.columns) > len(names):
        lines.append(f"  and {len(profile.columns) - len(names):,} more")
    lines.append(
        "--label, --attributes, --split and --group choose otherwise, and take `none`. "
        "data.slices scores by a column that is not learnt."
    )
    return lines
