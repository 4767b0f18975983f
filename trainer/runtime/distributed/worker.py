"""A supervised process's side of the arrangement. No Paddle.

Supervisor and workers share a private folder. It holds `started` once the loop runs, `stop` once
the supervisor wants it to end, and a `failure-*` file for each worker that failed.
"""

import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import Interrupted, explain
from ..stopping import StopRequest

FOLDER_VARIABLE = "OARLOCK_WORKERS_FOLDER"
PARENT_VARIABLE = "OARLOCK_PARENT"
MEMORY_VARIABLE = "OARLOCK_SHARED_MEMORY"
_PR_SET_PDEATHSIG = 1


class _SupervisedStop(StopRequest):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    @contextmanager
    def deferred(self) -> Iterator[None]:
        with super().deferred():
            (self._folder / "started").touch()
            yield

    def is_set(self) -> bool:
        return super().is_set() or (self._folder / "stop").exists()


@dataclass(frozen=True)
class Assignment:
    payload: str
    stop: StopRequest
    folder: Path
    local_rank: int
    local_size: int


@contextmanager
def working() -> Iterator[Assignment]:
    """Encloses a worker's whole life. A failure goes to the supervisor, which shows only one."""
    if sys.platform == "linux":  # end with the supervisor, even after `kill -9`
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(os.environ[PARENT_VARIABLE]):  # it has ended already
        os._exit(1)
    folder = Path(os.environ[FOLDER_VARIABLE])
    local = (int(os.environ[f"PADDLE_LOCAL_{key}"]) for key in ("RANK", "SIZE"))
    code, rank = 0, os.environ["PADDLE_TRAINER_ID"]
    if rank != "0":  # or every note would be shown once for each process
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    try:
        yield Assignment(
            (folder / "payload").read_text("utf-8"), _SupervisedStop(folder), folder, *local
        )
    except BaseException as error:
        code = 1
        message = explain(error) or f"Process {rank} failed.\n{traceback.format_exc()}"
        kind = "stopped" if isinstance(error, Interrupted) else "error"
        draft = folder / f"draft-{rank}"
        draft.write_text(message, "utf-8", "backslashreplace")
        draft.rename(folder / f"failure-{time.time_ns()}.{kind}")
    sys.stdout.flush()
    os._exit(code)  # a normal exit can hang while Paddle waits for peers that are gone
