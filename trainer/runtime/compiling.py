"""`train.to_static`, kept to what Paddle compiles rightly."""

import paddle
from paddle import nn

from ..core.errors import UserError
from .config import AmpParams
from .precision import uses_amp


def check_compilable(amp: AmpParams, syncs_batch_norm: bool) -> None:
    if syncs_batch_norm:
        raise UserError(
            "train.to_static cannot compile the exchange of train.sync_batch_norm. "
            "Set one of them to false."
        )
    if not uses_amp(amp):
        return
    if amp.level == "O2":
        raise UserError(
            "train.to_static cannot keep weights and pixels in float32 at train.amp.level O2. "
            "Choose O1, or set train.to_static: false."
        )
    if amp.dtype == "bfloat16" and paddle.__version__.startswith("2."):
        raise UserError(
            "train.to_static: Paddle 2.6 would compile bfloat16 as float16, with no loss scaling. "
            "Set train.amp.dtype: float16 or train.to_static: false, or install Paddle 3."
        )


def compile_model(model: nn.Layer) -> nn.Layer:
    # On CUDA, Paddle 3 would otherwise hand the graph to CINN, a compiler that no test reaches.
    return paddle.jit.to_static(model, full_graph=True, backend=None)
