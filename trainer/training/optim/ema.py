"""An exponential moving average of the weights, BatchNorm statistics included."""

from collections.abc import Iterator
from contextlib import contextmanager

import paddle

from ...cpu_kernels.flat import move_towards


class Ema:
    def __init__(self, live: paddle.Tensor, decay: float) -> None:
        """`live` is the network's fused buffer."""
        self._live, self._decay = live, decay
        self.values = live.clone()

    def update(self, applied: int) -> None:
        """`applied` counts the updates before this one that were not skipped."""
        # The decay grows to its setting, so that a short run's average is not its initial weights.
        decay = min(self._decay, (1 + applied) / (10 + applied))
        move_towards(self.values, self._live, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Let the network run on the averaged weights."""
        raw = self._live.clone()
        paddle.assign(self.values, self._live)
        try:
            yield
        finally:
            paddle.assign(raw, self._live)
