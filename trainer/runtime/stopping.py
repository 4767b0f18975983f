"""Requests to stop: SIGTERM, Ctrl-C, or the end of the dvc that started this stage."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

_SIGNALS = [n for n in signal.Signals if n.name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK")]


class StopRequest:
    def __init__(self, folder: Path | None = None) -> None:
        """A worker has a `folder`, which it shares with its supervisor."""
        self._folder, self._dvc = folder, _dvc_process()
        self._signalled, self._looked = False, 0.0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this block a signal only sets the request, so that work can be saved first."""

        def note(number: int, frame: object) -> None:
            self._signalled = True

        with ExitStack() as stack:
            for number in _SIGNALS:
                # Under nohup SIGHUP is ignored, and must stay so.
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                    before = signal.signal(number, note)
                    stack.callback(signal.signal, number, before or signal.SIG_DFL)
            if self._folder:
                (self._folder / "started").touch()
            yield

    def is_set(self) -> bool:
        # Killing dvc leaves its stage running, with nobody to record the result.
        if self._dvc and time.monotonic() - self._looked > 0.5:
            self._looked = time.monotonic()
            try:
                ended = not self._dvc.is_running() or self._dvc.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                ended = True
            self._signalled |= ended
        return self._signalled or bool(self._folder and (self._folder / "stop").exists())


def _dvc_process() -> psutil.Process | None:
    with suppress(psutil.Error):
        own = psutil.Process()
        # dvc starts a stage through a shell, and some shells stay in between. So does the
        # python.exe of a virtual environment, which passes its arguments on to the real one.
        for parent in own.parents() if "DVC_STAGE" in os.environ else ():
            program, *arguments = parent.cmdline() or [""]
            if not program.lower().endswith(("sh", "cmd.exe")) and arguments != own.cmdline()[1:]:
                return parent
    return None
