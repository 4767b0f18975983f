"""A worker chooses its device and meets the others."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import paddle
from paddle import distributed

from ..core.files import write_text
from ..runtime import cuda
from ..runtime.config import DeviceName
from ..runtime.device import activate, on_cuda, on_gpu
from ..runtime.process_group import ProcessGroup
from ..runtime.reservation import reserve_devices
from .parallel import DistributedGroup
from .shared_memory import SharedMemoryGroup
from .worker import MEMORY_VARIABLE, Assignment

_BACKENDS = {"cpu": "gloo", cuda.KIND: "nccl", "xpu": "bkcl"}  # any plug-in's device has xccl


@contextmanager
def join_group(
    device: DeviceName, assignment: Assignment, key: str = "train.device"
) -> Iterator[ProcessGroup]:
    """Take this process's device, and meet the others. `key` is the param of `device`."""
    with _own_device(device, assignment, key) as own:
        activate(own)
        if on_cuda():
            cuda.require_nccl()
        kind, _, index = own.partition(":")
        os.environ["PADDLE_DISTRI_BACKEND"] = _BACKENDS.get(kind, "xccl")
        if on_gpu():
            os.environ[f"FLAGS_selected_{kind}s"] = index
        _connect_to_store()
        distributed.init_parallel_env()
        if MEMORY_VARIABLE in os.environ and not on_gpu():
            yield SharedMemoryGroup(int(os.environ[MEMORY_VARIABLE]))
        else:
            yield DistributedGroup()


def _connect_to_store() -> None:
    """Paddle connects once, and rank 0 would then open a store of its own, on every interface."""
    rank, os.environ["PADDLE_TRAINER_ID"] = os.environ["PADDLE_TRAINER_ID"], "1"
    paddle.base.core.create_or_get_global_tcp_store()
    os.environ["PADDLE_TRAINER_ID"] = rank


@contextmanager
def _own_device(device: DeviceName, assignment: Assignment, key: str) -> Iterator[str]:
    """A machine's first process reserves for all. If it fails, the supervisor ends the others."""
    listing = assignment.folder / "devices"
    if assignment.local_rank == 0:
        with reserve_devices(device, key, assignment.local_size) as devices:
            write_text(listing, " ".join(devices))
            yield devices[0]
    else:
        while not listing.exists():
            time.sleep(0.02)
        yield listing.read_text().split()[assignment.local_rank]
