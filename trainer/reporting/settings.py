"""The params and the data audit, as the page shows them."""

import json
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from ..core.params import flatten

_SEVERITIES = ("bad", "warning", "dropped", "note")
_EXAMPLES = 25
_LONGEST_CELL = 400


@dataclass(frozen=True)
class Finding:
    name: str
    severity: str
    count: int
    examples: list[dict[str, str]]


def without_folders(value: Any) -> Any:
    """Cut every absolute path down to its last part: the page is for sending to others."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        for path in (PurePosixPath(value), PureWindowsPath(value)):
            if path.is_absolute() and path.name:
                return f"\N{HORIZONTAL ELLIPSIS}/{path.name}"
    return value


def param_rows(params: dict[str, Any]) -> dict[str, dict[str, str]]:
    """By section, the text of each dotted key."""
    return {
        section: {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in flatten(without_folders(values)).items()
        }
        for section, values in params.items()
    }


def findings(audit: list[dict[str, str]]) -> list[Finding]:
    """The audit's rows by kind, the gravest first."""
    kinds: dict[tuple[str, str], list[dict[str, str]]] = {}
    for row in audit:
        kinds.setdefault((row["finding"], row["severity"]), []).append(row)
    found = [
        Finding(name.replace("_", " "), severity, len(rows), [*map(_brief, rows[:_EXAMPLES])])
        for (name, severity), rows in kinds.items()
    ]
    return sorted(found, key=lambda one: (*_SEVERITIES, one.severity).index(one.severity))


def _brief(row: dict[str, str]) -> dict[str, str]:
    return {
        key: text
        if len(text) <= _LONGEST_CELL
        else text[:_LONGEST_CELL] + "\N{HORIZONTAL ELLIPSIS}"
        for key, text in without_folders(row).items()
    }
