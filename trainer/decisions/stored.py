"""The schema of `decisions`, in model.json and export.json. Version 1 has no accept or reject."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ..core.errors import UserError, listed
from ..core.files import check_version
from ..core.labels import LabelSpace
from ..core.params import Count, Positive, Section, Share
from .triage import Accept, Reject

VERSION = 2
Schema = TypeVar("Schema", bound=BaseModel)


class _Postprocess(Section):
    type: str
    args: dict[str, Any]


class StoredDecisions(Section):
    format_version: Count
    thresholds: dict[str, Share]
    temperature: dict[str, Positive]
    postprocess: _Postprocess | None
    accept: Accept | None
    reject: Reject | None


def read_decisions(
    about: Any, space: LabelSpace, terms: Iterable[str], file: str
) -> StoredDecisions:
    """`terms` are those that need a temperature. `file` is where `about` stood, for messages."""
    version = about.get("format_version") if isinstance(about, dict) else None
    if isinstance(version, int):
        check_version(version, VERSION, f"`decisions` in {file}")
    if version == 1:  # which has neither
        about = {"accept": None, "reject": None} | about
    stored = validated(StoredDecisions, about, file, "decisions")
    binary = (one.name for one in space.attributes if not one.values)
    _require_keys(stored.thresholds, binary, file, "thresholds")
    _require_keys(stored.temperature, terms, file, "temperature")
    if stored.accept:
        names = (one.name for one in space.attributes)
        _require_keys(stored.accept.attributes, names, file, "accept.attributes")
    return stored


def _require_keys(given: Mapping[str, Any], wanted: Iterable[str], file: str, key: str) -> None:
    if odd := sorted(given.keys() ^ set(wanted)):
        raise damaged(file, f"decisions.{key}", f"it and the labels disagree on {listed(odd)}")


def validated(schema: type[Schema], value: Any, file: str, *above: str) -> Schema:
    """`above` are the keys under which `value` stands in its JSON file."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        steps = (*above, *first["loc"], first.get("ctx", {}).get("key"))
        key = ".".join(str(step) for step in steps if step is not None)
        raise damaged(file, key, first["msg"].rstrip(".?")) from None


def damaged(file: str, key: str, fault: str) -> UserError:
    return UserError(
        f"{file} is damaged at {key}: {fault}.", hint="Fix it, or copy the folder again."
    )
