"""Sharing a machine's GPUs between a project's jobs, such as those of `dvc exp run --jobs`.

A job holds a lock file in runs/devices/ for each of its GPUs. The system lets go of it however the
job ends.
"""

import platform
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import BaseFileLock, FileLock, Timeout

from ..core.errors import UserError
from . import cuda
from .config import DeviceName, runs_folder
from .device import allowed_gpus, using

_POLL_SECONDS = 0.2


@contextmanager
def using_free_device(name: DeviceName, key: str) -> Iterator[None]:
    """Within this block the current device is the CPU, or a GPU that no other job holds."""
    with reserve_devices(name, key, 1) as (device,), using(device):
        yield


@contextmanager
def reserve_devices(name: DeviceName, key: str, count: int) -> Iterator[list[str]]:
    """Paddle's name for a device for each of `count` processes. Waits until enough are free."""
    gpus = allowed_gpus(name, key)
    if 0 < len(gpus) < count:
        raise UserError(
            f"train.processes needs a GPU for each process, and Paddle sees {len(gpus)} here."
        )
    with ExitStack() as held:
        yield _take(gpus, count, held) if gpus else ["cpu"] * count


def _take(gpus: tuple[str, ...], count: int, held: ExitStack) -> list[str]:
    locks = {gpu: _lock(cuda.physical_name(gpu)) for gpu in gpus}
    told = False
    while True:
        # One job tries at a time, and takes all or none, so no two can each hold half of a pair.
        with _lock("turn"), ExitStack() as attempt:
            taken = []
            for gpu, lock in locks.items():
                with suppress(Timeout):
                    attempt.enter_context(lock.acquire(blocking=False))
                    taken.append(gpu)
                if len(taken) == count:
                    held.push(attempt.pop_all())
                    return taken
        if not told:
            print(f"Waiting for a free GPU: other jobs hold {len(gpus) - len(taken)}.", flush=True)
            told = True
        time.sleep(_POLL_SECONDS)


def _lock(name: str) -> BaseFileLock:
    folder = runs_folder() / "devices"
    folder.mkdir(parents=True, exist_ok=True)
    # Machines may share a disk, and a MIG card's name may hold slashes.
    return FileLock(folder / re.sub(r"[^\w.-]", "_", f"{platform.node()}-{name}.lock"))
