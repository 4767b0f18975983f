"""The simulated device's counters and switches, from inside a process that has loaded it."""

import ctypes
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Counts(NamedTuple):
    blocking_uploads: int
    async_uploads: int
    downloads: int
    kernels: int


class Probe:
    def __init__(self, folder):
        self._library = ctypes.CDLL(str(Path(folder) / "libsimulated.so"))

    def counts(self):
        return Counts(*(ctypes.c_long * 4).in_dll(self._library, "simulated_counts"))

    def since(self, before):
        return Counts(*(now - then for now, then in zip(self.counts(), before, strict=True)))

    def faulty(self):
        """Within this block, operators give zeros."""
        return self._setting("simulated_faulty", 1)

    def with_free_memory(self, size):
        """Within this block, the device has `size` bytes more than Paddle already holds."""
        held = ctypes.c_long.in_dll(self._library, "simulated_bytes").value
        return self._setting("simulated_capacity", held + size)

    @contextmanager
    def _setting(self, name, value):
        variable = ctypes.c_long.in_dll(self._library, name)
        before, variable.value = variable.value, value
        try:
            yield
        finally:
            variable.value = before
