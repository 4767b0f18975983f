"""`oarlock doctor --speed`: the real update, timed at each precision and layout."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from timeit import timeit

import numpy as np

from ...core.errors import UserError
from ...data.loader import Update
from ...data.pack import Pack
from ...runtime.cuda import UnsupportedPrecision
from ...runtime.device import on_gpu
from ...runtime.process_group import ProcessGroup
from ...training.data_source import DataSource
from ...training.job import Job
from ...training.objective import Objective
from ...training.setup import start_model
from ...training.state import TrainState
from ...training.step import Stepper, StopFlags
from .trial import Trial

_WARM_UP, _TIMED = 3, 10  # updates; in the first ones cuDNN chooses its algorithms


def speed_report(pack: Path, model: str, side: int, batch_size: int) -> Iterator[str]:
    """Its lines, as they are measured."""
    yield f"Training {model} at {side} px, {batch_size} images a batch, without the loader:"
    mixed = product(("O1", "O2"), ("float16", "bfloat16"), (False, True)) if on_gpu() else ()
    shape, speeds = {"type": model, "args": {}, "image_size": [side, side]}, {}
    for level, dtype, last in [("O0", "float16", False), *mixed]:
        precision, params = "float32", f"train.amp.level: {level}"
        if level != "O0":
            precision = f"{level} {dtype}"
            params += f", train.amp.dtype: {dtype}, train.amp.channels_last: {str(last).lower()}"
        title = f"  {precision:13}{'NHWC' if last else 'NCHW'}"
        # A low loss scale, since a skipped update is quicker.
        amp = {"level": level, "dtype": dtype, "channels_last": last, "loss_scale": 256}
        train = {"batch_size": batch_size, "accum_steps": 1, "lr": 1e-4, "amp": amp}
        try:
            if speed := images_per_second(Trial(pack, pack.parent, train, shape).job()):
                speeds[params] = speed
                yield f"{title}  {speed:9,.1f} images/s"
        except UnsupportedPrecision:
            yield f"{title}  not on this card"
        except MemoryError:
            yield f"{title}  out of memory"
    if not speeds:
        raise UserError("Out of memory at every precision. Lower --batch-size or --image-size.")
    yield f"For the fastest, set {max(speeds, key=speeds.__getitem__)}"


def images_per_second(job: Job) -> float | None:
    """None where the job asks for NHWC, and its model would not take it."""
    pack = Pack(job.data)
    config, network = start_model(job, pack)
    if job.train.amp.channels_last and network.layout != "NHWC":
        return None
    source = DataSource(job, config, network, pack, ProcessGroup())
    state = TrainState(network, job.train, [])
    state.train_mode()
    objective = Objective(job.train.loss, pack.space, pack.labels)
    stepper = Stepper(state, source.model, objective, pack.labels, job.train, ProcessGroup())
    rows = np.resize(pack.rows("train"), job.train.batch_size)
    update = Update(rows, [source.make_batch(0, rows)])
    step = partial(stepper.step, update, update, job.train.peak_lr, StopFlags())
    timeit(step, number=_WARM_UP)
    # Each step waits for the device, so the host's clock is right.
    return len(rows) * _TIMED / timeit(step, number=_TIMED)
