"""The evaluate stage: run the saved model, and hand its logits to `assess`."""

import numpy as np

from trainer.core.errors import UserError
from trainer.data.pack import Pack
from trainer.evaluation.assess import DATA, MODEL, assess
from trainer.evaluation.config import EvaluateParams
from trainer.runtime.config import AmpParams, RuntimeParams
from trainer.runtime.cuda import forbid_tf32
from trainer.runtime.startup import load_paddle


def run_evaluation(params: EvaluateParams, runtime: RuntimeParams) -> None:
    load_paddle()
    from trainer.runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device(params.device, "evaluate.device"):
        _evaluate(params, runtime)


def _evaluate(params: EvaluateParams, runtime: RuntimeParams) -> None:
    from trainer.models.store import load_model
    from trainer.runtime.device import on_gpu, set_repeatable
    from trainer.runtime.saved import pack_logits

    set_repeatable(True)
    if params.amp.level != "O0" and not on_gpu():
        print("evaluate.amp needs a GPU; on the CPU, evaluation runs in float32.")
    amp = AmpParams(level=params.amp.level, dtype=params.amp.dtype)
    pack = Pack(DATA)
    card, network = load_model(MODEL)

    def logits_of(split: str) -> np.ndarray:
        workers = runtime.loader_threads(on_gpu())
        try:
            return pack_logits(card, network, pack, split, params.batch_size, workers, amp)
        except MemoryError:
            raise UserError("Out of memory. Lower evaluate.batch_size.") from None

    assess(params, card, pack, logits_of)
