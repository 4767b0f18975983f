"""Where a run starts: its fingerprint, its own checkpoints, or the one that `resume_from` names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.files import file_digest, value_digest
from ...core.params import flatten
from ...core.places import real_project
from ...runtime.identity import code_digest
from .store import Checkpoints, Snapshot, read_checkpoint

# What a saved state cannot be carried across. All else may change under `resume_from`.
_FIXED = (
    "data",
    "weights",
    "model",
    "train.batch_size",
    "train.accum_steps",
    "train.processes",
    "train.optimizer.type",
    "train.fast_paths",
    "train.select_by",
    "train.distill.teacher",
    "teacher",
)
_ABSENT_IN_OLDER_RUNS = {"train.fast_paths": True, "train.distill.teacher": None}


def named_checkpoint(resume_from: str | None) -> Path | None:
    """The checkpoint folder that `train.resume_from` means: itself, or a run's newest."""
    if resume_from is None:
        return None
    path = real_project() / resume_from
    for folder in (path, *sorted(path.glob("checkpoints/[0-9]*"), reverse=True)):
        if (folder / "state.json").is_file():
            return folder
    raise UserError(
        f"train.resume_from: there is no checkpoint in {resume_from}. Name a folder under runs/; "
        "only the newest runtime.keep_runs of them keep their checkpoints."
    )


def fingerprint(inputs: dict[str, Any], named: Path | None) -> str:
    """`inputs` holds the `model` and `train` params, and digests of the data and the weights."""
    return value_digest([inputs, code_digest(), named and file_digest(named / "state.json")])


def starting_point(
    run: Path, named: Path | None, inputs: dict[str, Any], say: Callable[[str], None]
) -> Snapshot | None:
    found = Checkpoints(run).latest(say)
    if found is None and named:
        snapshot = read_checkpoint(named)
        _check_continues(snapshot, inputs)
        found = named, Snapshot(snapshot.about | {"events_bytes": 0}, snapshot.tensors)
    if found is None:
        return None
    folder, snapshot = found
    progress = snapshot.about["progress"]
    say(
        f"Resuming from {folder}: {progress['epoch']} epochs and {progress['position']} updates "
        "are done."
    )
    return snapshot


def _check_continues(snapshot: Snapshot, inputs: dict[str, Any]) -> None:
    before, now = _ABSENT_IN_OLDER_RUNS | flatten(snapshot.about["inputs"]), flatten(inputs)
    changed = [
        key if key in ("data", "weights", "teacher") else f"{key} (was {before[key]!r})"
        for key in before
        if key in now
        and before[key] != now[key]
        and any(f"{key}.".startswith(f"{fixed}.") for fixed in _FIXED)
    ]
    if changed:
        raise UserError(
            f"train.resume_from: that run had other {', '.join(changed)}. Put that back; or, to "
            "fine-tune, copy its model folder under data/weights/ and set model.pretrained."
        )
    done = snapshot.about["progress"]["epoch"]
    if done > inputs["train"]["epochs"]:
        raise UserError(
            f"train.resume_from: that run has done {done} epochs. train.epochs counts them too, "
            "so raise it."
        )
