"""Changing the text of a params.yaml. Only the values that change are touched.

A library that parses and dumps the whole file loses track of comments, and with some layouts
writes invalid YAML. So the parser only says where each value stands.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import UserError
from ...core.params import flatten
from ...core.paths import ROOT
from ...core.yaml12 import dump_inline, load_yaml

Edit = tuple[int, int, str]  # the start and end of some text, and what replaces it

# Their keys are the user's, or follow a type.
_FREE_MAPPINGS = ("args", "aux", "metrics", "kinds", "values", "one_of")
_TEMPLATE_LINE = re.compile(r"(?m)^( *)(\w+):.*?(?: (# .*))?$")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


def overlay(base: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with these nested values set. A mapping such as `args` is replaced whole."""
    merged = dict(base)
    for key, value in values.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = overlay(base[key], value) if nested and key not in _FREE_MAPPINGS else value
    return merged


def changed_values(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A line to print for each key whose value differs."""
    old, new = flatten(before), flatten(after)
    keys = [key for key in old | new if not _is_same(old.get(key), new.get(key))]
    return [f"  {key}: {dump_inline(old.get(key))} -> {dump_inline(new.get(key))}" for key in keys]


def rewritten(file: Path, params: Mapping[str, Any]) -> str:
    """The file's text, changed to hold exactly `params`, and read back to see that it does."""
    text = file.read_bytes().decode(errors="surrogateescape")  # load_yaml names a wrong encoding
    before = load_yaml(text, str(file))
    edits = _Document(text).edits(yaml.compose(text, _Composer), before, params, "")
    for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    with suppress(UserError):
        if _is_same(load_yaml(text, str(file)), params):
            return text
    raise UserError(
        "its layout cannot be edited safely, so nothing was changed.",
        key=str(file),
        hint="Write out any anchors (&name) and merges (<<), and run this again.",
    )


class _Document:
    def __init__(self, text: str) -> None:
        self.text, self.comments = text, _template_comments()
        self.newline = "\r\n" if "\r\n" in text else "\n"

    def edits(self, node: Any, old: Any, new: Mapping[str, Any], prefix: str) -> Iterator[Edit]:
        """For a mapping that has keys, and is to lose none."""
        pairs = {key.value: (key, value) for key, value in node.value}
        first = node.value[0][0].start_mark
        end = None  # of the value that a new key is to follow
        for name, wanted in new.items():
            if name in pairs:
                key, value = pairs[name]
                yield from self._changed(key, value, old[name], wanted, prefix + name)
                end = self._end(value)
            elif name in old and _is_same(old[name], wanted):
                continue  # a merge key gives it
            elif node.flow_style:
                yield first.index, first.index, f"{dump_inline(name)}: {dump_inline(wanted)}, "
            else:
                gap = self.newline + " " * first.column
                lines = gap.join(self._lines(name, wanted, prefix + name, first.column))
                at = first.index if end is None else self._line_end(end)
                yield at, at, lines + gap if end is None else gap + lines

    def _changed(self, key: Any, value: Any, old: Any, new: Any, path: str) -> Iterator[Edit]:
        if _is_same(old, new):  # an equal value keeps its spelling
            return
        nested = isinstance(value, yaml.MappingNode) and isinstance(new, Mapping)
        if nested and old and old.keys() <= new.keys():
            yield from self.edits(value, old, new, f"{path}.")
            return
        start, end, written = key.end_mark.index, self._end(value), f": {dump_inline(new)}"
        if comment := re.match(r":( +#[^\r\n]*)", self.text[start:end]):  # above a block
            end = end if self.text[end:].lstrip(" ")[:1] != "#" else self._line_end(end)
            written += comment[1]
        elif spaces := re.match(" +(?=#)", self.text[end:]):  # the comment keeps its column
            end += spaces.end()
            written = f"{written} ".ljust(0 if "\n" in self.text[start:end] else end - start)
        yield start, end, written

    def _lines(self, name: str, value: Any, path: str, column: int) -> Iterator[str]:
        """A new key, in block style."""
        nested = isinstance(value, Mapping) and value and name not in _FREE_MAPPINGS
        line = f"{dump_inline(name)}:" + ("" if nested else f" {dump_inline(value)}")
        yield f"{line:{max(0, 27 - column)}} {self.comments.get(path, '')}".rstrip()
        for key in value if nested else ():
            for line in self._lines(key, value[key], f"{path}.{key}", column + 2):
                yield f"  {line}"

    def _end(self, node: Any) -> int:
        """Where a value's text ends. A block's own mark lies beyond the comments that follow it."""
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            last = node.value[-1]
            return self._end(last[1] if isinstance(node, yaml.MappingNode) else last)
        return len(self.text[: node.end_mark.index].rstrip(" \r\n"))

    def _line_end(self, index: int) -> int:
        return index + len(_REST_OF_LINE.findall(self.text, index)[0])


class _Composer(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias stays where it is written, and is not followed to its anchor."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()
        return yaml.ScalarNode("alias", event.anchor, event.start_mark, event.end_mark)


def _template_comments() -> dict[str, str]:
    """For new keys: the comment on each line of Oarlock's own params.yaml, by dotted key."""
    comments, path = {}, list[str]()
    for indent, key, comment in _TEMPLATE_LINE.findall((ROOT / "params.yaml").read_text("utf-8")):
        path[len(indent) // 2 :] = [key]
        comments[".".join(path)] = comment
    return comments


def _is_same(one: Any, other: Any) -> bool:
    """Equal, where 1 does not equal `true` as it does in Python."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_is_same(one[key], other[key]) for key in one)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
