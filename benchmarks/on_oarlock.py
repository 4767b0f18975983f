"""The parts of Oarlock that can only be timed from inside its process."""

import itertools
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.answering import (
    BATCH,
    LEAST_AREA,
    answer,
    cpu_pace,
    labelled_files,
    noise_images,
    pace,
    product_pace,
    square_matrix,
)
from trainer.commands.params_check import checked_params
from trainer.core import paths
from trainer.data.augment import AugmentParams
from trainer.data.loader import Loader, Sampler, augmented_batches, plain_images
from trainer.data.pack import Pack
from trainer.inference.load import load_model
from trainer.ingest.config import DataParams, SplitParams
from trainer.ingest.prepare import prepare
from trainer.models.model_folder import WEIGHTS_FILE, read_weights, write_model_config
from trainer.models.preprocessing import Preprocessing
from trainer.models.tensors import write_tensors
from trainer.runtime.startup import load_paddle
from trainer.runtime.stopping import StopRequest
from trainer.serving.predictor import Predictor
from trainer.training.job import Job
from trainer.training.launch import run_job

_TURN = 6  # updates of the loop, and then as many bare steps


def feed(pack: str, cores: int, seconds: float) -> dict[str, float]:
    """Training's loader, with a thread for each of `cores`."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    packed, augment = Pack(Path(pack)), AugmentParams(resized_crop=LEAST_AREA, flip=0.5)
    sampler = Sampler(np.tile(packed.rows("train"), 20), 0, BATCH)
    make = augmented_batches(packed, Preprocessing(224, 224), augment, 0)
    loader = Loader(sampler, make, workers=cores if cores > 1 else 0)
    updates = itertools.chain.from_iterable(map(loader.updates, itertools.count()))
    return pace((len(update.rows) for update in updates), seconds)


class _Turns(StopRequest):
    """The loop asks this once an update, which is the chance to time it and to take turns."""

    def __init__(self, bare_steps: Callable[[int], None]) -> None:
        super().__init__()
        self._bare_steps, self._asked, self._last = bare_steps, 0, 0.0
        self.loop: list[float] = []
        self.bare: list[float] = []

    def is_set(self) -> bool:
        place, self._asked = self._asked % _TURN, self._asked + 1
        # The first update of a turn is left out: its loader ran ahead during the pause.
        if place != 1 and self._asked > 2:
            self.loop.append(time.perf_counter() - self._last)
        if place == 0:
            self._bare_steps(1)  # likewise
            began = time.perf_counter()
            self._bare_steps(_TURN - 1)
            if self._asked > 1:
                self.bare.append((time.perf_counter() - began) / (_TURN - 1))
        self._last = time.perf_counter()
        return super().is_set()


def overhead(project: str) -> dict[str, float]:
    """Milliseconds for an update of a prepared project's training, and for a bare step."""
    os.chdir(project)
    os.environ["DVC_ROOT"] = project
    params = checked_params()
    job = Job(params.model, params.train, params.runtime)
    load_paddle(job.threads)
    turns = _Turns(_bare_steps(job))
    run_job(job, turns)
    return {"loop": 1000 * mean(turns.loop), "bare": 1000 * mean(turns.bare)}


def _bare_steps(job: Job) -> Callable[[int], None]:
    """Forward, loss, backward and optimizer on one batch, with the same fast paths as the loop."""
    import paddle

    from trainer.runtime.cpu_kernels.fast_layers import speed_up
    from trainer.runtime.device import select_device, set_repeatable
    from trainer.training.setup import start_model
    from trainer.training.state import TrainState

    select_device(job.train.device, "--device")
    set_repeatable(job.train.deterministic)
    pack = Pack(job.data)
    config, network = start_model(job, pack)
    speed_up(network)
    state = TrainState(network, job.train, [])
    state.train_mode()
    state.optimizer.set_lr(1e-5)
    rows = pack.rows("train")[: job.train.batch_size]
    images = paddle.to_tensor(plain_images(pack, config.preprocessing, rows))
    labels = paddle.to_tensor(pack.labels[rows, 0].astype(np.int64))

    def steps(count: int) -> None:
        for _ in range(count):
            paddle.nn.functional.cross_entropy(network(images), labels).backward()
            state.optimizer.step()
            state.parameters.zero_grads()
        network.head.bias.sum().numpy()  # waits for a GPU

    return steps


def predict(model: str, side: int, seconds: float) -> dict[str, float]:
    """`Predictor`, on uint8 arrays of the input's size."""
    predictor = Predictor(model, device="cpu", batch_size=BATCH)
    stream = predictor.predict_many(itertools.cycle(noise_images(BATCH, side)), channels="rgb")
    return pace((len(list(itertools.islice(stream, BATCH))) for _ in itertools.count()), seconds)


def pack_photos(photos: str, out: str) -> dict[str, float]:
    """All of prepare, with no cache."""
    params = DataParams(path=photos, labels="labels.csv", split=SplitParams(val=0, test=0))
    return cpu_pace(photos, lambda: prepare(params, Path(out), Path(f"{out}.json")))


def predict_photos(photos: str, model: str) -> dict[str, float]:
    predictor, files = Predictor(model, device="cpu"), [f for f, _ in labelled_files(photos)]
    predictor.predict(files[0])
    return cpu_pace(photos, lambda: list(predictor.predict_many(files)))


def export(folder: str, side: int, batch: int, seconds: float) -> dict[str, float]:
    """An export or a model folder, with the work that timm's `predict` does around its network."""
    run = load_model(Path(folder), "cpu").probabilities
    images = noise_images(batch, side)
    counts = (len(run(np.stack(images)).tolist()) for _ in itertools.count())
    return pace(counts, seconds)


def latency(model: str) -> dict[str, float]:
    """CPU milliseconds a photo on one thread, in batches of 8: the least of three rounds."""
    os.environ["OMP_NUM_THREADS"] = "1"
    run = partial(load_model(Path(model), "cpu").probabilities, np.stack(noise_images(8, 224)))
    return {"ms": 1000 * min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3)) / 8}


def features(model: str, side: int, seconds: float) -> dict[str, float]:
    """A frozen backbone in bfloat16, as train runs it."""
    load_paddle()
    from trainer.inference.loop import infer
    from trainer.models.store import load_network
    from trainer.runtime.cpu_kernels.fast_layers import speed_up

    _, network = load_network(Path(model))
    network.cpu_dtype = "bfloat16"
    speed_up(network, fixed=True)
    batches = itertools.repeat(np.stack(noise_images(BATCH, side)))
    return pace(map(len, infer(network.features, batches)), seconds)


def random_head(project: str, seed: int) -> dict[str, float]:
    """Spread a model's logits to a standard deviation of 3: equal ones would compress too well."""
    model, pack = Path(project) / paths.MODEL, Pack(Path(project) / paths.DATA)
    loaded = load_model(model, "cpu", exports=False)
    features = loaded.features(plain_images(pack, loaded.config.preprocessing, np.arange(64)))
    weights = read_weights(model)
    head = np.random.default_rng(seed).standard_normal(weights["head.weight"].shape, np.float32)
    head *= 3 / (features @ head).std(axis=0)
    weights |= {"head.weight": head, "head.bias": -(features @ head).mean(axis=0)}
    write_tensors(model / WEIGHTS_FILE, weights)
    write_model_config(model, loaded.config)
    return {}


def machine(gpu: bool) -> dict[str, float]:
    """The best pace of a large float32 matrix product, with Paddle as Oarlock tunes it."""
    load_paddle()
    import paddle

    from trainer.runtime.device import select_device

    select_device("gpu" if gpu else "cpu", "--device")
    return {"gflops": product_pace(paddle.to_tensor(square_matrix(gpu)))}


def gpus() -> dict[str, float]:
    load_paddle()
    from trainer.runtime.device import gpu_count

    return {"count": gpu_count()}


if __name__ == "__main__":
    answer(globals())
