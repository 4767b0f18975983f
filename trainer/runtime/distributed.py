"""A team of several processes, on Paddle's distributed engine: NCCL for GPUs, gloo for CPUs."""

import os
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import distributed, nn

from trainer.runtime.config import DeviceName
from trainer.runtime.device import on_gpu, select_device
from trainer.runtime.team import Team
from trainer.runtime.worker import Assignment


class ParallelTeam(Team):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def wrap(self, model: nn.Layer) -> nn.Layer:
        return paddle.DataParallel(model)

    def passing(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else model.no_sync()

    def add(self, tensor: paddle.Tensor) -> paddle.Tensor:
        distributed.all_reduce(tensor)  # a sum: gloo has no average
        return tensor

    def add_arrays(self, array: np.ndarray) -> np.ndarray:
        return self.add(paddle.to_tensor(array)).numpy()

    def share(self, data: bytes) -> bytes:
        # As tensors, because Paddle's object collectives would unpickle what the network sends.
        length = int(self.add_arrays(np.array([len(data) * self.leads], np.int64))[0])
        if length == 0:
            return b""
        padded = (data if self.leads else b"").ljust(length + -length % 4, b"\0")
        tensor = paddle.to_tensor(np.frombuffer(padded, np.int32))
        distributed.broadcast(tensor, src=0)
        return bytes(tensor.numpy().tobytes()[:length])


def join_team(device: DeviceName, assignment: Assignment) -> Team:
    """Choose this process's device, and meet the others."""
    # The last local process's GPU is asked for first, so that all refuse alike if it is absent.
    select_device(device, "train.device", assignment.local_size - 1)
    select_device(device, "train.device", assignment.local_rank)
    os.environ["PADDLE_DISTRI_BACKEND"] = "nccl" if on_gpu() else "gloo"
    os.environ["FLAGS_selected_gpus"] = str(assignment.local_rank)  # noqa: SIM112
    distributed.init_parallel_env()
    return ParallelTeam()
