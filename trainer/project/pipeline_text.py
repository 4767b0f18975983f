"""Bringing a dvc.yaml that the user has edited up to date, with their edits kept."""

import io
from typing import Any

from ruamel.yaml import YAML

from ..core.code import STAGES
from ..core.yaml12 import load_yaml


def merged_pipeline(text: str, template: str) -> str:
    """`text` without Oarlock's dependencies on trainer/, and with what only `template` has."""
    before = load_yaml(text, "dvc.yaml")
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 100_000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    own, new = yaml.load(text), yaml.load(template)
    for stage in (name for name in STAGES if name in own.get("stages", {})):
        _merge_stage(own["stages"][stage], new["stages"][stage])
    for key in new:
        own.setdefault(key, new[key])
    merged = io.StringIO()
    yaml.dump(own, merged)
    return text if own == before else merged.getvalue()


def _merge_stage(own: dict[str, Any], new: dict[str, Any]) -> None:
    deps = own.get("deps", [])
    for dep in [dep for dep in deps if str(dep).startswith("trainer/")]:
        deps.remove(dep)
    for key in ("deps", "params", "outs", "metrics", "plots"):
        # An output that the user has moved to another of these lists must not stand twice.
        lists = ("outs", "metrics", "plots") if key not in ("deps", "params") else (key,)
        known = {_path(item) for name in lists for item in own.get(name, [])}
        for item in new.get(key, []):
            if _path(item) not in known:
                own.setdefault(key, []).append(item)


def _path(item: Any) -> str:
    """An entry is a path, or a mapping from one to its options."""
    return str(next(iter(item)) if isinstance(item, dict) else item)
