"""The schema of the `runtime` section, and of the params that choose device and precision."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from ..core.cache import DEFAULT_GB
from ..core.params import Count, NonNegative, Positive, Section, Whole, refuse
from ..core.paths import real_project
from ..core.process import core_count

CpuDtype = Literal["float32", "bfloat16"]
DeviceName = Literal["auto", "cpu", "gpu"]


class AmpParams(Section):
    level: Literal["O0", "O1", "O2"] = "O0"
    dtype: Literal["float16", "bfloat16"] = "float16"
    loss_scale: Positive = 65536.0
    dynamic_scale: bool = True
    validation: bool = False
    channels_last: bool = True


class RuntimeParams(Section):
    """Nothing here can change a result, so no stage depends on it."""

    workers: Whole | Literal["auto"] = "auto"
    log_every: Count = 20
    checkpoint_seconds: Positive = 300
    keep_runs: Count = 5
    cache_gb: NonNegative = DEFAULT_GB
    profile: bool = False
    nodes: Count = 1
    node_rank: Whole = 0
    master: Annotated[str, Field(pattern=r"^[\w.-]+:\d{2,5}$")] | None = None

    @model_validator(mode="after")
    def _machines_can_meet(self) -> "RuntimeParams":
        if self.node_rank >= self.nodes:
            raise refuse("node_rank", f"it counts from 0, and runtime.nodes is {self.nodes}.")
        if self.nodes > 1 and self.master is None:
            raise refuse("master", "several machines need the first one's address, as HOST:PORT.")
        return self

    def loader_threads(self, on_gpu: bool, processes: int = 1) -> int:
        if self.workers != "auto":
            return self.workers
        return max(1, min(8, core_count() // processes - 1)) if on_gpu else 1


def runs_folder() -> Path:
    return real_project() / "runs"
