"""What a training run is asked to do. No Paddle."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.threads import core_count
from ..models.config import ModelParams
from ..runtime.config import RuntimeParams
from .config import TrainParams


@dataclass(frozen=True)
class Job:
    model: ModelParams
    train: TrainParams
    runtime: RuntimeParams
    data: Path = Path("artifacts/data")
    out: Path = Path("artifacts/model")
    metrics: Path = Path("metrics")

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
            return max(1, core_count() // self.local_processes)
        return self.train.threads

    def to_json(self) -> str:
        sections = [part.model_dump() for part in (self.model, self.train, self.runtime)]
        return json.dumps([*sections, str(self.data), str(self.out), str(self.metrics)])

    @staticmethod
    def from_json(text: str) -> "Job":
        model, train, runtime, *paths = json.loads(text)
        sections = ModelParams(**model), TrainParams(**train), RuntimeParams(**runtime)
        return Job(*sections, *map(Path, paths))
