"""One step of a search, in a process of its own: it can be timed out, and frees its memory.

It runs in the copy of the project, and never looks at test.
"""

import json
import os
import shutil
import sys
import threading
import time
import timeit
from bisect import bisect
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ...core import paths
from ...core.errors import plain_errors
from ...core.files import write_json
from ...core.process import kill_tree, own_the_process
from ...data.pack import Pack
from ...metrics.predictions import PredictionsFile
from ...runtime.config import runs_folder
from ...runtime.startup import load_paddle
from ..params_check import checked_params
from .choice import judge

_TIMED_SECONDS, _ROUNDS, _TIMED_IMAGES = 0.1, 5, 8


def reproduce(stage: str, add: list[str]) -> dict[str, Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repo:
            for folder in add:
                repo.add(folder)
            repo.reproduce(None if stage == "all" else [stage])
    except DvcException as error:
        sys.exit(str(error))
    if stage != "all" or not (file := paths.EVAL / "val.parquet").is_file():
        return {}
    logits = np.concatenate(list(PredictionsFile(file, str(file)).blocks("logits")))
    return judge(Pack(paths.DATA), logits)


def train(splits: str, out: str) -> dict[str, Any]:
    """Train and score on other splits than the pack's: a sample, or a fold."""
    from ...inference.load import load_model
    from ...training.job import Job
    from ...training.launch import run_job

    params, pack = checked_params(), Pack(paths.DATA, Path(splits))
    runtime = params.runtime.model_copy(update={"keep_runs": sys.maxsize})
    files = {"out": Path(out), "metrics": Path(out).parent, "splits": Path(splits)}
    job = Job(params.model, params.train, runtime, **files)
    load_paddle(job.threads)
    from ...runtime.reservation import using_free_device

    epoch_seconds = run_job(job)
    for file in runs_folder().glob("*/run.json"):  # it is no run for `board` or `resume_from`
        if json.loads(file.read_bytes())["name"] == os.environ["DVC_EXP_NAME"]:
            shutil.rmtree(file.parent, ignore_errors=True)
    with using_free_device(params.train.device, "train.device"):
        model = load_model(job.out, exports=False)
        on_pack = model.over(pack, params.train.batch_size, job.workers, cache_gb=runtime.cache_gb)
        images = np.zeros((_TIMED_IMAGES, *model.network.size, 3), np.uint8)
        an_image = min(timeit.repeat(lambda: model.logits(images), number=1, repeat=2)) / len(
            images
        )
        timing = {"epoch_seconds": epoch_seconds, "an_image": an_image}
        return judge(pack, on_pack.logits("val")) | timing


def latency(sizes: list[list[int]], limit: float) -> dict[str, Any]:
    """The largest of these rising sizes within `limit`, or else the first, and its milliseconds."""
    load_paddle()
    from ...inference.network_model import NetworkModel
    from ...models.model_folder import ModelConfig
    from ...models.pretrained_weights import find_pretrained
    from ...models.store import start_network
    from ...runtime.cpu_kernels.fast_layers import speed_up
    from ...runtime.cpu_kernels.onednn import has_bfloat16
    from ...runtime.device import on_gpu
    from ...runtime.reservation import using_free_device

    own = checked_params()
    sizes = sizes or [own.model.image_size]

    @cache
    def milliseconds(place: int) -> float:
        params = own.model.model_copy(update={"image_size": sizes[place]})
        start, features = find_pretrained(params), params.features
        config = ModelConfig(
            start.architecture,
            Pack(paths.DATA).space,
            start.preprocessing,
            {},
            features="layers" if features == "auto" else features,
        )
        network = start_network(config, start, 0)
        speed_up(network, fixed=True)
        loaded, image = NetworkModel(config, network), np.zeros((1, *sizes[place], 3), np.uint8)
        medians = []
        for _ in range(_ROUNDS):  # the quickest round is the one that other programs left alone
            times = [time.perf_counter()]
            while len(times) < 4 or times[-1] < times[0] + _TIMED_SECONDS:
                loaded.logits(image)
                times.append(time.perf_counter())
            medians.append(np.median(np.diff(times)))
        return round(1000 * float(min(medians)), 2)

    with using_free_device(own.evaluate.device, "evaluate.device"):
        place = max(bisect(range(len(sizes)), limit, key=milliseconds) - 1, 0)
        bfloat16 = not on_gpu() and has_bfloat16()
        return {"size": sizes[place], "ms": milliseconds(place), "bfloat16": bfloat16}


def _end_with(search: int) -> None:
    psutil.Process(search).wait()
    kill_tree(os.getpid())


if __name__ == "__main__":
    own_the_process()
    threading.Thread(target=_end_with, args=[int(sys.argv[2])], daemon=True).start()
    order = json.loads((file := Path(sys.argv[1])).read_bytes())
    with plain_errors():
        work: Any = {"reproduce": reproduce, "train": train, "latency": latency}[order.pop("do")]
        write_json(file, work(**order))
