"""What a training run is asked to do. No Paddle."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..core import paths
from ..core.errors import UserError
from ..core.process import compute_threads
from ..models.config import ModelParams
from ..runtime.config import RuntimeParams
from .config import TrainParams


@dataclass(frozen=True)
class Job:
    model: ModelParams
    train: TrainParams
    runtime: RuntimeParams
    data: Path = paths.DATA
    out: Path = paths.MODEL
    metrics: Path = paths.TRAIN_METRICS.parent
    splits: Path | None = None  # as `Pack` takes it

    def __post_init__(self) -> None:
        if self.train.optimizer.decays_by_count and self.model.freeze is not True:
            raise UserError(
                "params.yaml: train.optimizer.args.weight_decay: auto is for a head alone, with "
                "model.freeze: true. `oarlock recipe finetune` has settings that train a backbone."
            )

    @property
    def local_processes(self) -> int:
        return self.train.processes // self.runtime.nodes

    @property
    def threads(self) -> int:
        if self.train.threads == "auto":
            if self.model.type == "convnet" and math.prod(self.model.image_size) <= 32 * 32:
                return 1  # on such small products, threads gain little, and stall on a busy machine
            return compute_threads(self.local_processes)
        return self.train.threads

    @property
    def workers(self) -> int:
        """The loader's threads. Ask only once the device is chosen."""
        from ..runtime.device import on_gpu

        return self.runtime.loader_threads(on_gpu(), self.local_processes)
