"""Showing DVC's run cache the params that it would overlook.

It drops every key named `size` or `nfiles`, at any depth, before it hashes a stage's inputs
(dvc/stage/cache.py), and would restore a run that was made with another value. So each stage also
depends on a file that holds those values. The report is never taken from the run cache.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.files import write_json
from ..core.params import read_params

_SECTIONS = {"prepare": ["data"], "train": ["model", "train"], "evaluate": ["evaluate"]}


def write_hidden_params() -> None:
    params = read_params()
    for stage, sections in _SECTIONS.items():
        hidden = [pair for name in sections for pair in _hidden(params.get(name), name)]
        write_json(Path(f"artifacts/params/{stage}.json"), dict(sorted(hidden)))


def _hidden(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("size", "nfiles"):
                yield f"{path}.{key}", repr(item)
            else:
                yield from _hidden(item, f"{path}.{key}")
