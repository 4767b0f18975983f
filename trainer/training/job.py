"""The train stage's entry: one process, or a supervised team. Importing it loads no Paddle."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.threads import core_count
from ..distributed.supervisor import supervise
from ..models.config import ModelParams
from ..models.pretrained.find import find_pretrained
from ..runtime.config import RuntimeParams
from ..runtime.startup import load_paddle
from ..runtime.stopping import StopRequest
from .config import TrainParams


@dataclass(frozen=True)
class Job:
    model: ModelParams
    train: TrainParams
    runtime: RuntimeParams
    data: Path = Path("artifacts/data")
    out: Path = Path("artifacts/model")
    metrics: Path = Path("metrics")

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


def run_job(job: Job, stop: StopRequest | None = None) -> None:
    if job.train.processes % job.runtime.nodes:
        raise UserError(
            f"params.yaml: train.processes: it counts the processes of all machines, so it must "
            f"be a multiple of runtime.nodes, {job.runtime.nodes}."
        )
    if job.train.processes > 1:
        if job.model.pretrained and not job.model.local_weights:
            find_pretrained(job.model)  # downloads once, for all processes
        supervise(f"{__package__}.worker", job.to_json(), job.local_processes, job.runtime)
        return
    stop = stop or StopRequest()
    load_paddle(job.threads)
    from ..runtime.process_group import ProcessGroup
    from ..runtime.reservation import using_free_device
    from .train import train

    with using_free_device(job.train.device, "train.device"):
        train(job, ProcessGroup(), stop)
