"""Running a job on Ray Data. Workers only answer; the caller keeps the journal and the table."""

import json
import logging
import os
import secrets
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from ..core.errors import UserError, explain, listed
from ..core.files import scratch_folder
from ..core.process import core_count, own_the_process
from ..inference.manifest import is_export
from ..runtime.config import DeviceName
from .inputs import Entry, is_uri
from .job import Answered, Engine, answer
from .predictor import Predictor
from .table import Table

_TASK_SAMPLES = 256  # what a dead worker loses
_TASKS_A_WORKER = 32  # in one data set: the whole list in one would grow with the photos
_RETRIES = 5
_held = ExitStack()  # a worker's copy of the model, for as long as it lives


@contextmanager
def ray_engine(
    model: Path, table: Table, device: DeviceName, size: int, paths: Iterable[str], at: str | None
) -> Iterator[Engine]:
    """`size` is a batch's, `paths` are what each worker must see, and `at` is Ray's address."""
    ray = _start(at)
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", "`ray_remote_args`")  # max_retries has no other way in
        on_gpus = device != "cpu" and "GPU" in ray.cluster_resources() and not is_export(model)
        if device == "gpu" and not on_gpus:
            raise UserError("it needs a model folder, and a GPU in Ray.", key="--device gpu")
        files = ray.put({f.name: f.read_bytes() for f in model.iterdir() if f.is_file()})
        local = tuple(str(Path(path).absolute()) for path in paths if not is_uri(path))
        work = partial(_work, table=table, setup=(files, local, device if on_gpus else "cpu", size))

        def engine(photos: Iterable[Entry]) -> Iterator[Answered]:
            tasks = _tasks(photos)
            while True:
                workers = int(ray.cluster_resources().get("GPU" if on_gpus else "CPU", 1))
                if not (wave := list(islice(tasks, _TASKS_A_WORKER * workers))):
                    return
                items = [{"photos": json.dumps(task)} for task in wave]
                # max_calls=0: Ray would start a new process for each task that has a GPU.
                answers = ray.data.from_items(items, override_num_blocks=len(items)).map(
                    work, num_cpus=1, num_gpus=int(on_gpus), max_retries=_RETRIES, max_calls=0
                )
                for one in answers.iter_rows():
                    if one["error"]:
                        raise UserError(one["error"], key="A Ray worker")
                    for photo, rows in json.loads(one["rows"]):
                        yield Entry(*photo), rows

        yield engine
    except ray.exceptions.RayError as error:
        hint = "Each machine needs this version of Oarlock. Run it again to carry on."
        raise UserError(f"Ray stopped the job: {error}", hint=hint) from None
    finally:
        ray.shutdown()


def _start(address: str | None) -> Any:
    if not find_spec("ray"):
        install = f'{sys.executable} -m pip install "ray[data]"'
        raise UserError(f"--engine ray needs the ray extra. Run\n  {install}")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        # Despite its name, this binds every server to loopback on Linux too. The token keeps out
        # the machine's other users. Ray reads both as it is imported.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    from unittest.mock import patch

    import ray.data

    own: dict[str, Any] = {} if address else {"num_cpus": core_count(), "include_dashboard": False}
    try:
        # Even with no dashboard and no usage reporting, a new Ray starts the dashboard's process,
        # which asks the clouds' metadata servers where it runs. No option leaves it out.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
    except Exception as error:  # Ray raises a bare one for a timeout
        failure = f"Could not join {address}" if address else "Ray did not start"
        raise UserError(f"{failure}: {error}") from None
    return ray


def _tasks(photos: Iterable[Entry]) -> Iterator[list[Entry]]:
    task, samples = [], 0
    for photo in photos:
        task.append(photo)
        samples += len(photo.boxes or [None])
        if samples >= _TASK_SAMPLES:
            yield task
            task, samples = [], 0
    if task:
        yield task


def _work(item: dict[str, str], table: Table, setup: tuple[Any, ...]) -> dict[str, str]:
    try:
        photos = (Entry(*photo) for photo in json.loads(item["photos"]))
        return {"rows": json.dumps(list(answer(_worker(*setup), table, photos))), "error": ""}
    except Exception as error:
        if message := explain(error):
            return {"rows": "", "error": message}
        raise


@cache
def _worker(files: Any, paths: tuple[str, ...], device: DeviceName, batch_size: int) -> Predictor:
    import ray

    if absent := [path for path in paths if not Path(path).exists()]:
        hint = "Mount the photos at one path on every machine, or use an object store."
        raise UserError(f"its machine has no {listed(absent)}.", hint=hint)
    own_the_process()
    folder = _held.enter_context(scratch_folder(Path(tempfile.gettempdir())))
    for name, content in ray.get(files).items():
        (folder / name).write_bytes(content)
    return Predictor(folder, device=device, batch_size=batch_size)
