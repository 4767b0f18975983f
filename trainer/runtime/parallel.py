"""A team of several processes, on Paddle's distributed engine: NCCL for GPUs, gloo for CPUs."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import distributed, nn

from trainer.runtime.team import Team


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
