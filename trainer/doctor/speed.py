"""`oarlock doctor --speed`: the real update, timed at each precision and layout."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..data.loader import Update
from ..pack.reader import Pack
from ..runtime.cuda import UnsupportedPrecision
from ..runtime.device import on_gpu
from ..runtime.process_group import ProcessGroup
from ..training.data_source import open_data_source
from ..training.job import Job
from ..training.objective import Objective
from ..training.state import TrainState
from ..training.step import Stepper, StopFlags
from ..training.train import start_model
from .trial import Trial

_WARM_UP, _TIMED = 3, 10  # updates; in the first ones cuDNN chooses its algorithms


@dataclass(frozen=True)
class Variant:
    level: str = "O0"
    dtype: str = "float16"
    channels_last: bool = False

    @property
    def name(self) -> str:
        precision = "float32" if self.level == "O0" else f"{self.level} {self.dtype}"
        return f"{precision:13}{'NHWC' if self.channels_last else 'NCHW'}"

    @property
    def params(self) -> str:
        if self.level == "O0":
            return "train.amp.level: O0"
        return (
            f"train.amp.level: {self.level}, train.amp.dtype: {self.dtype}, "
            f"train.amp.channels_last: {str(self.channels_last).lower()}"
        )


def speed_report(pack: Path, model: str, side: int, batch_size: int) -> Iterator[str]:
    """Its lines, as they are measured."""
    yield f"Training {model} at {side} px, {batch_size} images a batch, without the loader:"
    paces = {}
    for variant in _variants():
        train: dict[str, Any] = {"batch_size": batch_size, "accum_steps": 1, "lr": 1e-4}
        train["amp"] = vars(variant) | {"loss_scale": 256}  # low, since a skipped update is quicker
        shape = {"type": model, "args": {}, "image_size": [side, side]}
        try:
            pace = images_per_second(Trial(pack, pack.parent, train, shape).job())
        except UnsupportedPrecision:
            yield f"  {variant.name}  not on this card"
        except MemoryError:
            yield f"  {variant.name}  out of memory"
        else:
            if pace:
                paces[variant] = pace
                yield f"  {variant.name}  {pace:9,.1f} images/s"
    if not paces:
        raise UserError("Out of memory at every precision. Lower --batch-size or --image-size.")
    yield f"For the fastest, set {max(paces, key=paces.__getitem__).params}"


def _variants() -> list[Variant]:
    mixed = [
        Variant(level, dtype, channels_last)
        for level in ("O1", "O2")
        for dtype in ("float16", "bfloat16")
        for channels_last in (False, True)
    ]
    return [Variant(), *mixed] if on_gpu() else [Variant()]


def images_per_second(job: Job) -> float | None:
    """None where the job asks for NHWC, and its model would not take it."""
    pack = Pack(job.data)
    card, network = start_model(job, pack)
    if job.train.amp.channels_last and network.layout != "NHWC":
        return None
    source = open_data_source(job, card, network, pack, ProcessGroup())
    state = TrainState(network, job.train, [])
    state.train_mode()
    objective = Objective(job.train.loss, pack.space, pack.labels)
    stepper = Stepper(state, source.model, objective, pack.labels, job.train, ProcessGroup())
    rows = np.resize(pack.rows("train"), job.train.batch_size)
    update = Update(rows, [source.make_batch(0, rows)])
    return len(rows) / _seconds(
        lambda: stepper.step(update, update, job.train.peak_lr, StopFlags())
    )


def _seconds(step: Callable[[], object]) -> float:
    """For one step. Each waits for the device, so the host's clock is right."""
    for _ in range(_WARM_UP):
        step()
    start = time.perf_counter()
    for _ in range(_TIMED):
        step()
    return (time.perf_counter() - start) / _TIMED
