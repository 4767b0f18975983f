"""The learning rate, as a function of the fractional epoch and of the validation history."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

from ...core.errors import UserError
from ...core.plugins import bind_plugin, is_plugin
from ..config import TrainParams


@dataclass(frozen=True)
class Moment:
    """Where a run stands. A schedule maps one to a rate, and so has no state of its own."""

    epoch: float  # fractional, from 0
    epochs: int
    warmup_epochs: float
    peak: float  # `lr`, or the scaled `base_lr`
    val_losses: Sequence[float]  # one for each finished epoch
    val_scores: Sequence[float]  # likewise, by `select_by`, signed so that higher is better


def cosine(now: Moment, min_lr: float) -> float:
    done = (now.epoch - now.warmup_epochs) / ((now.epochs - now.warmup_epochs) or 1)
    return min_lr + (now.peak - min_lr) * (1 + math.cos(math.pi * done)) / 2


def multistep(now: Moment, milestones: list[float], gamma: float) -> float:
    return now.peak * gamma ** sum(now.epoch >= milestone for milestone in milestones)


def plateau(now: Moment, patience: int, factor: float, min_lr: float, watch: str) -> float:
    """Cut the rate whenever more than `patience` epochs in a row bring no new best."""
    lr, best, stale = now.peak, -math.inf, 0
    scores = [-loss for loss in now.val_losses] if watch == "loss" else now.val_scores
    for score in scores:
        best, stale = (score, 0) if score > best else (best, stale + 1)
        if stale > patience:
            lr, stale = max(lr * factor, min_lr), 0
    return lr


def constant(now: Moment) -> float:
    return now.peak


_SCHEDULES: dict[str, Callable[..., float]] = {
    schedule.__name__: schedule for schedule in (cosine, multistep, plateau, constant)
}


class Schedule:
    def __init__(self, params: TrainParams) -> None:
        self._params = params
        name, args = params.schedule.type, params.schedule.full_args
        self._lr = (
            bind_plugin(name, args, "train.schedule", "now")
            if is_plugin(name)
            else partial(_SCHEDULES[name], **args)
        )

    def lr(
        self, epoch: float, val_losses: Sequence[float] = (), val_scores: Sequence[float] = ()
    ) -> float:
        peak, warmup = self._params.peak_lr, self._params.schedule.warmup_epochs
        if epoch < warmup:
            return peak * epoch / warmup
        now = Moment(epoch, self._params.epochs, warmup, peak, val_losses, val_scores)
        lr = self._lr(now)
        if not isinstance(lr, Real) or not 0 <= float(lr) < math.inf:
            raise UserError(
                f"train.schedule: {self._params.schedule.type} gave {lr!r} at epoch {epoch:g}. "
                "A schedule returns the rate, a number from 0 up."
            )
        return float(lr)
