"""Running a stage in a fork of this process, where it signals itself at a chosen moment.

The imports are paid for once, so a kill costs little more than the stage's own work.
"""

import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trainer
from trainer.commands.stage import stage_command
from trainer.runtime.startup import load_paddle

_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "fcntl.flock"}  # audit events
_UNUSED = ("commands", "serving")


@dataclass(frozen=True)
class Fault:
    """A signal before the stage's nth change to the disk, or after so much CPU time."""

    signal: str
    change: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Ending:
    status: int
    changes: int
    seconds: float
    output: str


def import_stages() -> None:
    load_paddle(threads=1)
    for module in pkgutil.walk_packages(trainer.__path__, "trainer."):
        if module.name.split(".")[1] not in _UNUSED:
            importlib.import_module(module.name)


def run_stage(project: Path, stage: str, fault: Fault | None = None) -> Ending:
    fork = multiprocessing.get_context("fork")
    log, counts = project.with_suffix(".log"), fork.RawArray("d", 2)
    child = fork.Process(target=_child, args=(project, stage, fault, log, counts))
    child.start()
    child.join(300)
    if child.exitcode is None:
        child.kill()
        raise TimeoutError(f"{stage} hangs, given {fault}:\n{log.read_text()}")
    return Ending(child.exitcode, int(counts[0]), counts[1], log.read_text())


def _child(project: Path, stage: str, fault: Fault | None, log: Path, counts: Any) -> None:
    def strike(*_: object) -> None:
        if fault:
            os.kill(os.getpid(), getattr(signal, fault.signal))

    def count_changes(event: str, args: tuple[Any, ...]) -> None:
        if event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            counts[0] += 1
            if fault and counts[0] == fault.change:
                strike()

    os.chdir(project)
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` ignores it
    signal.signal(signal.SIGPROF, strike)
    signal.setitimer(signal.ITIMER_PROF, fault.seconds if fault else 0)
    sys.addaudithook(count_changes)
    stage_command(stage).main([], standalone_mode=False)
    signal.setitimer(signal.ITIMER_PROF, 0)
    counts[1] = time.process_time()
