"""The evaluate stage: run the saved model, and hand its logits to `assess`."""

from ..core.errors import UserError
from ..pack.reader import Pack
from ..runtime.config import AmpParams, RuntimeParams
from ..runtime.cuda import forbid_tf32
from ..runtime.startup import load_paddle
from .assess import DATA, MODEL, assess
from .config import EvaluateParams


def run_evaluation(params: EvaluateParams, runtime: RuntimeParams) -> None:
    load_paddle()
    from ..runtime.reservation import using_free_device

    forbid_tf32()
    with using_free_device(params.device, "evaluate.device"):
        _evaluate(params, runtime)


def _evaluate(params: EvaluateParams, runtime: RuntimeParams) -> None:
    from ..inference.saved import PackModel
    from ..models.store import load_model
    from ..runtime.device import on_gpu, set_repeatable

    set_repeatable(True)
    if params.amp.level != "O0" and not on_gpu():
        print("evaluate.amp needs a GPU; a CPU follows evaluate.cpu_dtype.")
    amp = AmpParams(level=params.amp.level, dtype=params.amp.dtype)
    pack = Pack(DATA)
    card, network = load_model(MODEL)
    network.cpu_dtype = params.cpu_dtype
    workers, rejects = runtime.loader_threads(on_gpu()), params.reject is not None
    model = PackModel(
        card, network, pack, params.batch_size, workers, amp, runtime.cache_gb, rejects
    )
    try:
        assess(params, card, pack, model.logits, model)
    except MemoryError:
        raise UserError("Out of memory. Lower evaluate.batch_size.") from None
