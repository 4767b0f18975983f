"""A worker chooses its device and meets the others."""

import os

from paddle import distributed

from trainer.runtime.config import DeviceName
from trainer.runtime.device import on_gpu, select_device
from trainer.runtime.parallel import ParallelTeam
from trainer.runtime.shared_memory import SharedMemoryTeam
from trainer.runtime.team import Team
from trainer.runtime.worker import MEMORY_VARIABLE, Assignment


def join_team(device: DeviceName, assignment: Assignment) -> Team:
    """Choose this process's device, and meet the others."""
    # The last local process's GPU is asked for first, so that all refuse alike if it is absent.
    select_device(device, "train.device", assignment.local_size - 1)
    select_device(device, "train.device", assignment.local_rank)
    os.environ["PADDLE_DISTRI_BACKEND"] = "nccl" if on_gpu() else "gloo"
    os.environ["FLAGS_selected_gpus"] = str(assignment.local_rank)  # noqa: SIM112
    distributed.init_parallel_env()
    if MEMORY_VARIABLE in os.environ and not on_gpu():
        return SharedMemoryTeam(int(os.environ[MEMORY_VARIABLE]))
    return ParallelTeam()
