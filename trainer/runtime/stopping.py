"""Requests to stop: SIGTERM, Ctrl-C, or the end of the dvc that started this stage."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_SIGNALS = [n for n in signal.Signals if n.name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK")]


class StopRequest:
    def __init__(self) -> None:
        self._signalled = False
        self._dvc = _dvc_process()
        self._looked = 0.0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this block a signal only sets the request, so that work can be saved first."""

        def note(number: int, frame: object) -> None:
            self._signalled = True

        # Under nohup SIGHUP is ignored, and must stay so.
        ignored = [
            n for n in _SIGNALS if n.name == "SIGHUP" and signal.getsignal(n) == signal.SIG_IGN
        ]
        before = {n: signal.signal(n, note) for n in _SIGNALS if n not in ignored}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def is_set(self) -> bool:
        # Killing dvc leaves its stage running, with nobody to record the result.
        if self._dvc and time.monotonic() - self._looked > 0.5:
            self._looked = time.monotonic()
            self._signalled |= not _is_alive(self._dvc)
        return self._signalled


def _dvc_process() -> psutil.Process | None:
    if "DVC_STAGE" not in os.environ:
        return None
    try:
        own = psutil.Process()
        # dvc starts a stage through a shell, and some shells stay in between. So does the
        # python.exe of a virtual environment, which passes its arguments on to the real one.
        for parent in own.parents():
            program, *arguments = parent.cmdline() or [""]
            if not program.lower().endswith(("sh", "cmd.exe")) and arguments != own.cmdline()[1:]:
                return parent
        return None
    except psutil.Error:
        return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
