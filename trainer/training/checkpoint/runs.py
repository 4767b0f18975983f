"""Run folders under runs/: which one a run gets, and how old ones are thinned."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ...core.files import write_json

# A stage whose dvc was killed stops by itself within about this time, and then is resumed.
_PATIENCE_SECONDS = 10.0


@contextmanager
def claim_run(runs: Path, fingerprint: str, patience: float = _PATIENCE_SECONDS) -> Iterator[Path]:
    """An unfinished run of this fingerprint that no live process holds, or else a new one."""
    deadline = time.monotonic() + patience
    for number in count(1):
        folder = runs / f"{fingerprint[:12]}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, deadline - time.monotonic()) as held:
            if held and not _finished(folder):
                name = os.environ.get("DVC_EXP_NAME", "workspace")
                write_json(folder / "run.json", {"name": name, "finished": False})
                yield folder
                return


def mark_finished(folder: Path) -> None:
    about = json.loads((folder / "run.json").read_bytes())
    write_json(folder / "run.json", about | {"finished": True})


def thin_runs(runs: Path, keep: int, spare: Path | None = None) -> None:
    """Delete all checkpoints but those of the newest `keep` finished and `keep` unfinished runs.

    Counted apart, so that a queue of experiments cannot push out one that waits to be resumed.
    """
    holders = [path.parent for path in runs.glob("*/run.json")]
    holders = [folder for folder in holders if (folder / "checkpoints").is_dir()]
    holders.sort(key=lambda folder: (folder / "run.json").stat().st_mtime_ns, reverse=True)
    for finished in (True, False):
        for folder in [run for run in holders if _finished(run) == finished][keep:]:
            if spare and spare.resolve().is_relative_to(folder.resolve()):
                continue
            with _locked(folder, 0) as held:
                if held:
                    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


@contextmanager
def _locked(folder: Path, seconds: float) -> Iterator[bool]:
    """Whether the run's lock was had. The kernel drops it when its holder ends, however it ends."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "lock", timeout=max(seconds, 0)))
        except Timeout:
            held = False
        else:
            held = True
        yield held


def _finished(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "run.json").read_bytes())["finished"])
    except (FileNotFoundError, ValueError, KeyError):
        return False
