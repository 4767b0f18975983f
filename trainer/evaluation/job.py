"""The evaluate stage: run the model in this process or in supervised ones, and score it."""

import json
import math
import os
from typing import TYPE_CHECKING

from ..core import paths
from ..core.errors import UserError
from ..data.pack import Pack
from ..inference.load import load_model
from ..runtime.config import AmpParams, RuntimeParams
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle
from ..runtime.workers import Assignment, supervise, working
from .assess import assess, assist
from .config import EvaluateParams
from .selective import can_reject

if TYPE_CHECKING:
    from ..runtime.process_group import ProcessGroup

_FEWEST_BATCHES = 4  # of a process: less is not worth starting it for


def run_evaluation(params: EvaluateParams, runtime: RuntimeParams, processes: int = 1) -> None:
    """At most so many `processes` run the model. The outputs are the same with any number."""
    load_paddle()
    from ..runtime.device import allowed_gpus
    from ..runtime.process_group import ProcessGroup
    from ..runtime.reservation import using_free_device

    pack, gpus = Pack(paths.DATA), allowed_gpus(params.device, "evaluate.device")
    images = max(len(pack.rows(split)) for split in ("val", "test"))
    useful = math.ceil(images / (_FEWEST_BATCHES * params.batch_size))
    if (count := min(processes, useful, len(gpus) or processes)) > 1:
        print(f"{count} processes run the model. The progress is the first one's.", flush=True)
        # Each takes as many threads as one would, since they decide the order of a sum.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        payload = [params.model_dump(), runtime.model_dump(), int(os.environ["OMP_NUM_THREADS"])]
        supervise(__name__, json.dumps(payload), count, RuntimeParams())
        return
    with using_free_device(params.device, "evaluate.device"):
        _evaluate(params, runtime, pack, ProcessGroup())


def _evaluate(
    params: EvaluateParams, runtime: RuntimeParams, pack: Pack, group: "ProcessGroup"
) -> None:
    from ..runtime.device import on_gpu, set_repeatable

    forbid_tf32()
    set_repeatable(True)
    if params.amp.level != "O0" and not on_gpu():
        print("evaluate.amp needs a GPU; a CPU follows evaluate.cpu_dtype.")
    loaded = load_model(paths.MODEL, exports=False, fast_layers=False)
    loaded.network.cpu_dtype = params.cpu_dtype
    model = loaded.over(
        pack,
        params.batch_size,
        runtime.loader_threads(on_gpu()),
        amp=AmpParams(level=params.amp.level, dtype=params.amp.dtype),
        cache_gb=runtime.cache_gb,
        keeps_features=can_reject(params.reject, pack),
        group=group,
    )
    try:
        if group.is_main:
            assess(params, loaded.config, pack, model.logits, model)
        else:
            assist(model)
    except MemoryError:
        raise UserError("Out of memory.", hint="Lower evaluate.batch_size.") from None


def _work(assignment: Assignment) -> None:
    section, runtime, threads = json.loads(assignment.payload)
    load_paddle(threads)
    from ..runtime.process_group import join_group

    params = EvaluateParams(**section)
    with join_group(params.device, assignment, key="evaluate.device") as group:
        _evaluate(params, RuntimeParams(**runtime), Pack(paths.DATA), group)


if __name__ == "__main__":
    with working() as given:
        _work(given)
