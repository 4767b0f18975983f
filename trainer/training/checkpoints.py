"""Checkpoints, and the folders under runs/ that hold them: which one a run gets and resumes from.

A checkpoint is a folder of safetensors and JSON, written whole and checked when read.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from safetensors.numpy import load, save

from ..core.errors import UserError, explain
from ..core.files import atomic_folder, check_version, file_digest, value_digest, write_json
from ..core.params import flatten
from ..core.paths import real_project
from ..models.tensors import Tensors
from ..runtime.config import runs_folder
from ..runtime.identity import code_digest

VERSION = 1
_STATE = "state.json"
# A stage whose dvc was killed stops by itself within about this time, and then is resumed.
_PATIENCE_SECONDS = 10.0
# What a saved state cannot be carried across. All else may change under `resume_from`.
_FIXED = re.compile(
    r"(data|weights|teacher|model)\b|train\.(batch_size|accum_steps|processes|fast_paths|select_by"
    r"|optimizer\.type|distill\.teacher)\b"
)
_ABSENT_IN_OLDER_RUNS = {
    "model.interpolation": "bilinear",
    "train.fast_paths": True,
    "train.distill.teacher": None,
}


class Damaged(UserError):
    """A checkpoint's files are not those that were written."""


class Snapshot(NamedTuple):
    """A run's state on the host."""

    about: dict[str, Any]
    tensors: dict[str, Tensors]  # model, optimizer, and where they exist ema and best

    def write(self, folder: Path) -> None:
        checksums = {}
        for kind, tensors in self.tensors.items():
            (folder / f"{kind}.safetensors").write_bytes(data := save(tensors))
            checksums[kind] = hashlib.sha256(data).hexdigest()
        state = {"format_version": VERSION, "about": self.about, "tensors": checksums}
        (folder / _STATE).write_text(json.dumps(state | {"sha256": value_digest(state)}, indent=1))


def read_checkpoint(folder: Path) -> Snapshot:
    try:
        state = json.loads((folder / _STATE).read_bytes())
        check_version(state["format_version"], VERSION, f"The checkpoint {folder}")
        if state.pop("sha256") != value_digest(state):
            raise ValueError(f"{_STATE} does not match its checksum")
        tensors = {}
        for kind, checksum in state["tensors"].items():
            data = (folder / f"{kind}.safetensors").read_bytes()
            if hashlib.sha256(data).hexdigest() != checksum:
                raise ValueError(f"{kind}.safetensors does not match its checksum")
            tensors[kind] = load(data)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(f"The checkpoint {folder} is damaged: {error}.") from None
    return Snapshot(state["about"], tensors)


class Checkpoints:
    """One run's checkpoints, numbered in the order written. None is ever overwritten."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"
        self.last_added = time.monotonic()

    def _all(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.glob("[0-9]" * 6), reverse=True)

    def add(self, snapshot: Snapshot) -> None:
        number = int(self._all()[0].name) + 1 if self._all() else 1
        try:
            with atomic_folder(self._folder / f"{number:06}") as draft:
                snapshot.write(draft)
        except OSError as error:
            hint = "The last good checkpoint is kept, and the run will carry on from it."
            raise UserError(explain(error) or str(error), hint=hint) from None
        self.keep(2)  # the one before is what a damaged checkpoint falls back to
        self.last_added = time.monotonic()

    def latest(self, warn: Callable[[str], None]) -> tuple[Path, Snapshot] | None:
        """The newest checkpoint that is whole."""
        for folder in self._all():
            try:
                return folder, read_checkpoint(folder)
            except Damaged as error:
                warn(f"{error} Passing over it.")
                # Out of the numbering, so that it cannot push the good one out of `keep`.
                shutil.rmtree(self._folder / "damaged", ignore_errors=True)
                folder.rename(self._folder / "damaged")
        return None

    def keep(self, count: int) -> None:
        for folder in self._all()[count:]:
            shutil.rmtree(folder)


@contextmanager
def run_folder(inputs: dict[str, Any], named: Path | None, keep_runs: int) -> Iterator[Path]:
    """This run's folder, held while the block runs. If that ends well, the run is finished."""
    runs, name = runs_folder(), os.environ.get("DVC_EXP_NAME", "workspace")
    with claim_run(runs, fingerprint(inputs, named)) as folder:
        write_json(folder / "run.json", {"name": name, "finished": False})
        _thin(runs, keep_runs, spare=named)
        yield folder
        write_json(folder / "run.json", {"name": name, "finished": True})
        Checkpoints(folder).keep(1)
        _thin(runs, keep_runs, spare=named)


@contextmanager
def claim_run(runs: Path, fingerprint: str, patience: float = _PATIENCE_SECONDS) -> Iterator[Path]:
    """An unfinished run of this fingerprint that no live process holds, or else a new one."""
    deadline = time.monotonic() + patience
    for number in count(1):
        folder = runs / f"{fingerprint[:12]}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        try:  # the kernel drops the lock when its holder ends, however it ends
            held = FileLock(folder / "lock").acquire(max(deadline - time.monotonic(), 0))
        except Timeout:
            continue
        with held:
            if not _finished(folder):
                yield folder
                return


def _thin(runs: Path, keep: int, spare: Path | None) -> None:
    """Delete all checkpoints but those of the newest `keep` finished and `keep` unfinished runs.

    Counted apart, so that a queue of experiments cannot push out one that waits to be resumed.
    """
    holders = [f.parent for f in runs.glob("*/run.json") if f.with_name("checkpoints").is_dir()]
    holders.sort(key=lambda folder: (folder / "run.json").stat().st_mtime_ns, reverse=True)
    for finished in (True, False):
        for folder in [run for run in holders if _finished(run) == finished][keep:]:
            if not (spare and spare.resolve().is_relative_to(folder.resolve())):
                with suppress(Timeout), FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def _finished(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "run.json").read_bytes())["finished"])
    except (FileNotFoundError, ValueError, KeyError):
        return False


def named_checkpoint(resume_from: str | None) -> Path | None:
    """The checkpoint folder that `train.resume_from` means: itself, or a run's newest."""
    if resume_from is None:
        return None
    path = real_project() / resume_from
    for folder in (path, *sorted(path.glob("checkpoints/[0-9]*"), reverse=True)):
        if (folder / _STATE).is_file():
            return folder
    raise UserError(
        f"train.resume_from: there is no checkpoint in {resume_from}. Name a folder under runs/; "
        "only the newest runtime.keep_runs of them keep their checkpoints."
    )


def fingerprint(inputs: dict[str, Any], named: Path | None) -> str:
    """`inputs` holds the `model` and `train` params, and digests of the data and the weights."""
    return value_digest([inputs, code_digest(), named and file_digest(named / _STATE)])


def starting_point(
    run: Path, named: Path | None, inputs: dict[str, Any], say: Callable[[str], None]
) -> Snapshot | None:
    if found := Checkpoints(run).latest(say):
        folder, snapshot = found
    elif named:
        folder, snapshot = named, read_checkpoint(named)
        _check_continues(snapshot, inputs)
        snapshot.about["events_bytes"] = 0
    else:
        return None
    epochs, updates = (snapshot.about["progress"][key] for key in ("epoch", "position"))
    say(f"Resuming from {folder}: {epochs} epochs and {updates} updates are done.")
    return snapshot


def _check_continues(snapshot: Snapshot, inputs: dict[str, Any]) -> None:
    before, now = _ABSENT_IN_OLDER_RUNS | flatten(snapshot.about["inputs"]), flatten(inputs)
    changed = [
        f"{key} (was {before[key]!r})" if "." in key else key  # the others are digests
        for key in before
        if key in now and _FIXED.match(key) and before[key] != now[key]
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
