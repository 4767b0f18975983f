"""The evaluate stage: run the saved model, and hand its logits to `assess`."""

import os
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from ..core.errors import UserError
from ..pack.reader import Pack
from ..runtime.config import AmpParams, RuntimeParams
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle
from .assess import DATA, MODEL, assess
from .config import EvaluateParams
from .sharing import SharedModel

if TYPE_CHECKING:
    from ..inference.saved import PackModel


def run_evaluation(params: EvaluateParams, runtime: RuntimeParams, processes: int = 1) -> None:
    """At most so many `processes` run the model. The outputs are the same with any number."""
    if processes > 1:  # each takes every core, so its idle threads must not spin
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    load_paddle()
    from ..runtime.device import allowed_gpus, using
    from ..runtime.reservation import reserve_devices

    count = min(processes, len(allowed_gpus(params.device, "evaluate.device")) or processes)
    with (
        reserve_devices(params.device, "evaluate.device", count) as devices,
        using(devices[0]),
        closing(SharedModel(partial(_load, params, runtime), devices[1:])) as model,
    ):
        try:
            assess(params, model.own.card, model.own.pack, model.logits, model)
        except MemoryError:
            raise UserError("Out of memory. Lower evaluate.batch_size.") from None


def _load(params: EvaluateParams, runtime: RuntimeParams) -> "PackModel":
    from ..inference.saved import PackModel
    from ..models.store import load_model
    from ..runtime.device import on_gpu, set_repeatable

    forbid_tf32()
    set_repeatable(True)
    if params.amp.level != "O0" and not on_gpu():
        print("evaluate.amp needs a GPU; a CPU follows evaluate.cpu_dtype.")
    amp = AmpParams(level=params.amp.level, dtype=params.amp.dtype)
    pack = Pack(DATA)
    card, network = load_model(MODEL)
    network.cpu_dtype = params.cpu_dtype
    workers, rejects = runtime.loader_threads(on_gpu()), params.reject is not None
    return PackModel(
        card, network, pack, params.batch_size, workers, amp, runtime.cache_gb, rejects
    )
