"""Bringing a project's params.yaml and dvc.yaml up to date, with the user's edits kept."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ...core.errors import UserError
from ...core.params import flatten, read_params
from ...core.yaml12 import load_yaml
from ...ingest.config import DataParams
from ...ingest.tables.table import NotText, TextFile
from ..pipeline.check import parse_params
from .params_text import changed_values, overlay, rewritten

# What an absent key meant up to version 2, where it now means something else.
_VERSION_2_DEFAULTS = {
    "data": {"encoding": "auto"},
    "train": {"augment": {"flip": 0.0}, "amp": {"channels_last": False}},
    "evaluate": {"temperature": 1.0, "reject": None},
}
_VERSION_3_NOTES = (
    "data.split.leaks: drop is new. Copies and group mates of val and test images leave train; "
    "`keep` trains on them, as before.",
    "data.pixel_range: auto now takes the range of images deeper than 8 bits from train's pixels.",
    "attr_f1 and the other instance scores now count an image with no attribute, true or "
    "predicted, as right. attr_f1_strict and the like are the scores as before.",
    "predict's `decision` is now blank, and no longer `accept`, where no accept threshold was "
    "fitted. evaluate.accept.precision fits one.",
)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")


def migrated_params(project: Path, version: int) -> tuple[bytes, list[str]]:
    """The new params.yaml of a project in that format, and lines that say what changes."""
    file = project / "params.yaml"
    raw = {name: one for name, one in read_params(file).items() if one is not None}
    params = before = overlay(_VERSION_2_DEFAULTS, raw) if version < 3 else raw
    old, notes = flatten(before), []
    if version < 3 and old.get("data.encoding") == "auto":
        params = overlay(params, {"data": {"encoding": "utf-8"}})
    if version < 3 and old.get("train.augment.flip") == 0.5:
        params = overlay(params, {"train": {"augment": {"flip": "auto"}}})
    parsed = parse_params(params, project)
    if version < 3:
        _check_utf_8(project, parsed.data if old.get("data.encoding") == "auto" else None)
        notes = ["Defaults that change:", *changed_values(before, params)]
        notes += [f"  {note}" for note in _VERSION_3_NOTES]
    # `dvc exp run -S` refuses a key that params.yaml lacks, so every key is written.
    params = overlay({name: one.model_dump() for name, one in vars(parsed).items()}, params)
    if added := [key for key in flatten(params) if key not in flatten(raw)]:
        notes.append(f"New in params.yaml: {', '.join(added)}")
    return rewritten(file, params).encode(), notes


def _check_utf_8(project: Path, data: DataParams | None) -> None:
    """The files whose encoding was guessed up to version 2: curation's, and those of `data`."""
    for file in project.glob("curation/*.csv"):
        try:
            TextFile(file).read(-1)
        except NotText as error:
            raise error.replace(hint="Save it as UTF-8.") from None
    if data is None:
        return
    labels = [data.labels] if isinstance(data.labels, str) else dict(data.labels or {}).values()
    folder = project / data.path
    for name in filter(None, [*labels, data.names]):
        for file in folder.glob(name) if "*" in name else [folder / name]:
            if file.suffix.lower() in _TEXT_SUFFIXES and file.is_file():
                TextFile(file).read(-1)


def merged_pipeline(text: str, template: str) -> str:
    """`text` without Oarlock's dependencies on trainer/, and with what only `template` has."""
    before = load_yaml(text, "dvc.yaml")
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 100_000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    own, new = yaml.load(text), yaml.load(template)
    stages = own.setdefault("stages", {})
    if "params" not in stages:  # the others depend on it; any other stage may have been removed
        stages.insert(0, "params", new["stages"]["params"])
    for name in (name for name in new["stages"] if name in stages):
        _merge_stage(stages[name], new["stages"][name])
    for key in new:
        own.setdefault(key, new[key])
    merged = io.StringIO()
    yaml.dump(own, merged)
    if load_yaml(merged.getvalue(), "dvc.yaml, once merged") != own:
        raise UserError("dvc.yaml has a layout that cannot be merged with this version's.")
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
