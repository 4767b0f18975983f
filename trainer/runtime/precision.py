"""Mixed precision, Paddle's loss scaler, and the precisions that `to_static` compiles rightly."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle

from ..core.errors import UserError
from . import cuda
from .config import AmpParams
from .device import is_repeatable, on_cuda, on_gpu

FLOAT32 = AmpParams()


def uses_amp(params: AmpParams) -> bool:
    return params.level != "O0" and on_gpu()


def autocast(params: AmpParams) -> AbstractContextManager[object]:
    """Run a forward pass at the asked precision.

    Weights always stay in float32 and are cast as they are used, so they are their own master
    copy, and EMA, checkpoints and the saved model are the same at every level. `use_promote=False`
    is what makes O2 cast nearly every operator.
    """
    if not uses_amp(params):
        return nullcontext()
    if on_cuda():
        cuda.require_dtype(params.dtype)
    return paddle.amp.auto_cast(
        custom_black_list=cuda.float32_operators(params.dtype, is_repeatable()),
        level=params.level,
        dtype=params.dtype,
        use_promote=False,
    )


class LossScaler:
    """Paddle's GradScaler, driven so that it never waits for the device. Only float16 needs it."""

    def __init__(self, params: AmpParams) -> None:
        self.enabled = uses_amp(params) and params.dtype == "float16"
        self._scaler = paddle.amp.GradScaler(
            self.enabled, params.loss_scale, use_dynamic_loss_scaling=params.dynamic_scale
        )
        self._unscaled = paddle.zeros([2])

    def scale(self, loss: paddle.Tensor) -> paddle.Tensor:
        return self._scaler.scale(loss)

    def unscale(self, optimizer: paddle.optimizer.Optimizer) -> paddle.Tensor:
        """Unscale the gradients. Gives float32 [2] on the device: overflowed, and the scale."""
        if not self.enabled:
            return self._unscaled
        self._scaler.unscale_(optimizer)
        return paddle.concat([self._scaler._found_inf.astype("float32"), self._scaler._scale])

    def step(self, optimizer: paddle.optimizer.Optimizer, overflowed: bool) -> None:
        """Step unless the gradients overflowed, then adjust the scale."""
        # As a tensor, this flag would be fetched from the device again at each `if` in Paddle.
        self._scaler._found_inf = overflowed
        self._scaler.step(optimizer)
        self._scaler.update()

    def state(self) -> dict[str, Any]:
        state = self._scaler.state_dict()
        if not state:
            return {}
        counts = {key: state[key] for key in ("incr_count", "decr_count")}
        return {"scale": state["scale"].tolist(), **counts}

    def restore(self, state: dict[str, Any]) -> None:
        if self.enabled and state:  # a run in float32 leaves nothing to restore
            self._scaler.load_state_dict(self._scaler.state_dict() | state)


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
