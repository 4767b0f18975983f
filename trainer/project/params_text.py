"""Changing the text of a params.yaml, with its comments and layout kept."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

_FREE_MAPPINGS = ("args", "aux", "metrics")  # set whole, since their keys follow a type


def with_values(text: str, values: Mapping[str, Any]) -> str:
    """`text` with these nested values set."""
    document = _yaml().load(text)
    _set(document, values)
    return _dump(document)


def with_new_keys(text: str, template: str, values: Mapping[str, Any]) -> tuple[str, list[str]]:
    """`text` with the template's keys that it lacks, and those keys.

    Each takes its comment from the template and its value from `values`, which are the params in
    force: the template's own value suits the sample, and might change the user's results.
    """
    document = _yaml().load(text)
    added = list(_add(document, _yaml().load(template), values))
    return _dump(document) if added else text, added


def _set(section: CommentedMap, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        nested = isinstance(value, Mapping) and isinstance(section.get(key), CommentedMap)
        if nested and key not in _FREE_MAPPINGS:
            _set(section[key], value)
        elif key not in section or not _is_same(section[key], value):
            section[key] = _inline(value)


def _is_same(old: Any, new: Any) -> bool:
    """An equal value keeps its spelling. To Python, 1 equals True."""
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _add(section: CommentedMap, template: CommentedMap, values: Mapping[str, Any]) -> Iterator[str]:
    keys = list(template)
    for number, key in enumerate(keys):
        if key not in values:  # an entry of a free mapping, such as `args`
            continue
        nested = isinstance(template[key], CommentedMap) and isinstance(values[key], Mapping)
        if key not in section:
            earlier = [list(section).index(other) for other in keys[:number] if other in section]
            block = nested and not template[key].fa.flow_style()
            value = CommentedMap() if block else _inline(values[key])
            if block:
                list(_add(value, template[key], values[key]))
            section.insert(earlier[-1] + 1 if earlier else 0, key, value)
            _copy_comment(template, section, key)
            yield key
        elif nested and isinstance(section[key], CommentedMap):
            if not section[key] and not template[key].fa.flow_style():
                section[key].fa.set_block_style()
            yield from (f"{key}.{name}" for name in _add(section[key], template[key], values[key]))


def _copy_comment(template: CommentedMap, section: CommentedMap, key: str) -> None:
    token = template.ca.items.get(key, [None] * 3)[2]
    if token and token.value.startswith("#") and not section.fa.flow_style():
        section.yaml_add_eol_comment(token.value.splitlines()[0], key, token.column)


def _inline(value: Any) -> Any:
    if not isinstance(value, Mapping | list | tuple):
        return value
    node = CommentedMap(value) if isinstance(value, Mapping) else CommentedSeq(value)
    node.fa.set_flow_style()
    return node


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 100_000, True
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _dump(document: CommentedMap) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()
