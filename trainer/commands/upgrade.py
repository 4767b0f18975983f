"""`oarlock upgrade`. The whole change is worked out before any of it is made."""

import io
import re
from pathlib import Path
from typing import Any

import click
from packaging.version import Version
from ruamel.yaml import YAML

from ..core.code import source_files, text_digest
from ..core.console import printable
from ..core.errors import UserError, listed
from ..core.params import flatten, read_params
from ..core.paths import ROOT, find_project
from ..core.yaml12 import load_yaml
from ..ingest.tables.table import NotText, TextFile
from ..version import __version__
from .init.section import label_globs
from .params_check import parse_params
from .project import files
from .project.params_text import changed_values, overlay, rewritten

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
    "Frames of a clip and augmented copies of a photo now stay on one side of a made split, so "
    "the split may change. Run `oarlock pin` with the older Oarlock to keep it.",
    "Files that .dvcignore hides are no longer read.",
    "A column of only 1 and 2 is now one yes/no attribute, with 2 for yes. The kind `values` in "
    "data.kinds reads it as before.",
    "A fourth band that is nowhere opaque is no longer taken for transparency; see data.bands.",
    "With attributes, train.select_by: auto is now the val loss, and no longer the mean of acc1 "
    "and ma. Their probabilities are calibrated whatever loss trained them.",
    "attr_f1 and the other instance scores now count an image with no attribute, true or "
    "predicted, as right. attr_f1_strict and the like are the scores as before.",
    "predict's `decision` is now blank, and no longer `accept`, where no accept threshold was "
    "fitted. evaluate.accept.precision fits one.",
    "Images are now resized as the starting weights were trained, which is mostly bicubic. "
    "model.interpolation: bilinear trains as before; train.resume_from needs it for an old run.",
)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
_IMPORTS_COPY = re.compile(rb"^\s*(from|import)\s+(trainer|stages\.check)\b", re.MULTILINE)
_NAMES_COPY = re.compile(rb"^[^#\n]*(?<![\w./-])trainer[./]", re.MULTILINE)


@click.command()
@click.option("--dry-run", is_flag=True, help="Say which files would change, and change nothing.")
def upgrade(dry_run: bool) -> None:
    """Move the project to the installed version. Files that you edited stay."""
    project = find_project()
    if project is None or not (records := files.read_records(project)):
        raise UserError(
            f"There is no {files.RECORD_FILE} here or above. Run this in a project that "
            "`oarlock init` wrote; a clone of Oarlock itself is updated with `git pull`."
        )
    if Version(records[0].oarlock) > Version(__version__):
        message = f"The project has Oarlock {records[0].oarlock}, and {__version__} is installed."
        raise UserError(message, hint="Install the newer one.")
    changes, notes = _plan(project, records)
    fates: dict[str, list[str]] = {"Added": [], "Updated": [], "Removed": []}
    for name, content in changes.items():
        there = (project / name).exists()
        fates["Removed" if content is None else "Updated" if there else "Added"].append(name)
    # Before the change: once it is made, a second run has nothing to tell.
    for line in [f"{fate}: {listed(names, 10)}" for fate, names in fates.items() if names] + notes:
        print(printable(line), flush=True)
    if dry_run:
        print("Nothing was changed.")
    elif changes:
        files.apply_changes(project, changes)
        print(f"The project now has Oarlock {__version__}. Commit it, and run `dvc repro`.")
    else:
        print(f"Nothing to change for Oarlock {__version__}.")


def _plan(project: Path, records: list[files.Record]) -> tuple[files.Changes, list[str]]:
    """The files to change, in order, and what to tell the user."""
    new, wanted, kept = files.maintained_files(), files.Changes(), []
    # Version 1 recorded the sample too, which is data, and may be in use.
    written = {k: v for r in records for k, v in r.files.items() if "data/sample/" not in k}
    for name in sorted({*new, *written}):
        file, digest = project / name, _digest(new.get(name))
        is_plain = not file.is_symlink() and not file.is_dir()
        if name.startswith(".oarlock/") or (is_plain and _digest(file) == written.get(name)):
            wanted[name] = new.get(name)
        elif name == "dvc.yaml":
            wanted[name] = _merged_pipeline(file.read_text("utf-8"), new[name].decode()).encode()
        elif digest not in (_digest(file), written.get(name)):
            kept.append(name)
    version = records[0].format_version
    try:
        wanted["params.yaml"], notes = migrated_params(project, version)
    except UserError as error:
        hint = f"{error.hint or 'Fix that.'} Then upgrade again: nothing was changed."
        raise error.replace(hint=hint) from None
    if version == 1:
        _check_needs_no_copy(project, wanted, kept)
        file = project / ".dvcignore"
        lines = file.read_bytes().splitlines() if file.is_file() else []
        lines += [one for one in (ROOT / file.name).read_bytes().splitlines() if one not in lines]
        wanted[file.name] = b"\n".join([*lines, b""])
    if kept:
        notes.append(f"Left as edited, though this version changes them: {listed(kept, 20)}")
    # The records go last. Until then the old one holds, so a killed upgrade can be run again.
    wanted |= files.requirements_file(project)
    wanted |= {files.RECORD_FILE: files.record_bytes(new), files.FIRST_RECORD_FILE: None}
    return {n: one for n, one in wanted.items() if _digest(project / n) != _digest(one)}, notes


def _digest(content: Path | bytes | None) -> str | None:
    """None for a file that is absent."""
    if isinstance(content, Path):
        content = content.read_bytes() if content.is_file() else None
    return None if content is None else text_digest(content)


def migrated_params(project: Path, version: int) -> tuple[bytes, list[str]]:
    """The new params.yaml of a project in that format, and lines that say what changes."""
    file = project / "params.yaml"
    raw = {name: one for name, one in read_params(file).items() if one is not None}
    params, notes = _from_version_2(project, raw) if version < 3 else (raw, [])
    # `dvc exp run -S` refuses a key that params.yaml lacks, so every key is written.
    params = overlay(parse_params(params, project).model_dump(), params)
    if added := [key for key in flatten(params) if key not in flatten(raw)]:
        notes.append(f"New in params.yaml: {', '.join(added)}")
    return rewritten(file, params).encode(), notes


def _from_version_2(project: Path, raw: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Up to version 2, the encoding of curation files was guessed, and with `auto` of labels."""
    for file in project.glob("curation/*.csv"):
        try:
            TextFile(file).read(-1)
        except NotText as error:
            raise error.replace(hint="Save it as UTF-8.") from None
    params = before = overlay(_VERSION_2_DEFAULTS, raw)
    if flatten(before).get("train.augment.flip") == 0.5:
        params = overlay(params, {"train": {"augment": {"flip": "auto"}}})
    if flatten(before).get("data.encoding") == "auto":
        params = overlay(params, {"data": {"encoding": "utf-8"}})
        data = parse_params(params, project).data
        for name in filter(None, [*label_globs(data.model_dump()), data.names]):
            folder = project / data.path
            for file in folder.glob(name) if "*" in name else [folder / name]:
                if file.suffix.lower() in _TEXT_SUFFIXES and file.is_file():
                    TextFile(file).read(-1)  # it raises unless this is UTF-8
    notes = [*changed_values(before, params), *(f"  {note}" for note in _VERSION_3_NOTES)]
    return params, ["Defaults that change:", *notes]


def _merged_pipeline(text: str, template: str) -> str:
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


def _check_needs_no_copy(project: Path, wanted: files.Changes, edited: list[str]) -> None:
    """A version 1 project loses its copy of trainer/, so nothing may still need that."""
    faults = []
    folders = (project / name for name in ("trainer", "stages", "plugins"))
    for file in [*project.glob("*.py"), *(f for folder in folders for f in source_files(folder))]:
        name = file.relative_to(project).as_posix()
        if name in wanted:
            continue
        if name.startswith("trainer/") or (name.startswith("stages/") and name in edited):
            faults.append(f"{name} was edited or added")
        elif _IMPORTS_COPY.search(file.read_bytes()):
            faults.append(f"{name} imports the project's copy of Oarlock")
    for name in ("dvc.yaml", "params.yaml"):
        if _NAMES_COPY.search(wanted[name] or b""):
            faults.append(f"{name} names something in trainer/")
    if faults:
        raise UserError(
            "A project now uses the installed package, and this one needs its own trainer/:\n"
            + "".join(f"  {fault}\n" for fault in faults)
            + "Nothing was changed, and `dvc repro` goes on running that copy. To upgrade, move "
            "your changes into plugins/ (report templates into plugins/report/templates/), put "
            "those files back as `oarlock init` wrote them, and run this again."
        )
