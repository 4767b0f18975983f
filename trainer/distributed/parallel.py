"""A process group, on Paddle's distributed engine: NCCL for GPUs, gloo for CPUs."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import paddle
from paddle import distributed, nn

from ..runtime.process_group import ProcessGroup


class DistributedGroup(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()

    def wrap(self, model: nn.Layer) -> nn.Layer:
        return paddle.DataParallel(model)

    def micro_batch(self, model: nn.Layer, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else model.no_sync()

    def all_reduce(self, tensor: paddle.Tensor) -> paddle.Tensor:
        distributed.all_reduce(tensor)  # a sum: gloo has no average
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        return self.all_reduce(paddle.to_tensor(array)).numpy()

    def broadcast(self, data: bytes) -> bytes:
        # As tensors, because Paddle's object collectives would unpickle what the network sends.
        own = data if self.is_main else b""
        length = int(self.all_reduce_array(np.array([len(own)], np.int64))[0])
        if length == 0:
            return b""
        padded = own.ljust(length + -length % 4, b"\0")
        tensor = paddle.to_tensor(np.frombuffer(padded, np.int32))
        distributed.broadcast(tensor, src=0)
        return bytes(tensor.numpy().tobytes()[:length])
