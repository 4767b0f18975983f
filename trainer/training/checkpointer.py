"""When and how a running job writes its checkpoints."""

import time
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import UserError, explain
from ..runtime.process_group import ProcessGroup
from .checkpoint.store import Checkpoints, Snapshot
from .logs.monitor import Monitor
from .meter import Meter
from .state import TrainState


@dataclass
class Checkpointer:
    checkpoints: Checkpoints | None  # only the main process has them
    seconds: float
    inputs: dict[str, Any]  # what `resume_from` compares
    state: TrainState
    meter: Meter
    monitor: Monitor
    group: ProcessGroup
    _last: float = field(default_factory=time.monotonic)

    def is_due(self) -> bool:
        return self.checkpoints is not None and time.monotonic() - self._last >= self.seconds

    def save(self) -> None:
        """Collective. All processes hold the same state, so only the main one writes."""
        self.meter.gather()
        if self.checkpoints:
            snapshot = self.state.snapshot()
            extra = {"inputs": self.inputs, "events_bytes": self.monitor.events_length()}
            try:
                self.checkpoints.add(Snapshot(snapshot.about | extra, snapshot.tensors))
            except OSError as error:
                raise UserError(
                    f"{explain(error)} The last good checkpoint is kept, and the run will carry "
                    "on from it."
                ) from None
        self.group.barrier()  # nobody leaves until it is on disk
        self._last = time.monotonic()
