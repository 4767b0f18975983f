"""An exponential moving average of the weights, BatchNorm statistics included."""

from collections.abc import Iterator
from contextlib import contextmanager

from .parameters import Parameters


class Ema:
    def __init__(self, live: Parameters, decay: float) -> None:
        self._live, self._decay = live, decay
        self.values = live.read().clone()

    def update(self, applied: int) -> None:
        """`applied` counts the updates before this one that were not skipped."""
        # The decay grows to its setting, so that a short run's average is not its initial weights.
        decay = min(self._decay, (1 + applied) / (10 + applied))
        self._live.blend_into(self.values, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Let the network run on the averaged weights."""
        raw = self._live.read().clone()
        self._live.write(self.values)
        try:
            yield
        finally:
            self._live.write(raw)
