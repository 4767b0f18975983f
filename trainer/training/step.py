"""One update: its micro-batches, one all-reduce, one wait for the device, one step."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from ..core.errors import UserError
from ..core.labels import UNKNOWN
from ..data.loader import Batch, Purpose, Update, random_for
from ..runtime.device import Prefetch, upload
from ..runtime.precision import autocast
from ..runtime.process_group import ProcessGroup
from ..runtime.sync_batch_norm import SyncBatchNorm, syncs_batch_norm
from .config import TrainParams
from .objective import Objective
from .parameters import fill, flattened
from .state import TrainState

_MOST_SKIPS_IN_A_ROW = 100


class StopFlags(NamedTuple):
    """What one process wants done after an update. All act if any asks."""

    stop: bool = False
    checkpoint: bool = False


class StepResult(NamedTuple):
    terms: np.ndarray  # each loss term's mean over the update
    labelled: np.ndarray  # the images behind each of those means
    logits: np.ndarray  # of this process's images, flattened
    gradient_norm: float  # before clipping
    gradient_means: dict[str, float]  # mean |gradient| a parameter, where asked for
    loss_scale: float  # 0 without a scaler
    skipped: bool
    flags: StopFlags


class _Staged(NamedTuple):
    """An update on its way to the device."""

    update: Update
    labelled: np.ndarray
    uploads: list[Prefetch]  # each micro-batch's inputs and targets


class Stepper:
    def __init__(
        self,
        state: TrainState,
        model: nn.Layer,
        objective: Objective,
        labels: np.ndarray,
        params: TrainParams,
        group: ProcessGroup,
    ) -> None:
        """`model` maps a batch's inputs to a list of logits. `state` holds its parameters.

        `labels` are those of the whole pack.
        """
        self._state, self._objective, self._params, self._group = state, objective, params, group
        self._labels = labels
        syncs = syncs_batch_norm(params.sync_batch_norm, group.world_size)
        self._sync = SyncBatchNorm(model, group) if syncs else None
        self._model = group.wrap(model)
        self._next: _Staged | None = None
        self._check_once = cache(state.parameters.check)
        self._on_device = cache(lambda flags: upload(np.array(flags, np.float32)))

    def step(
        self,
        update: Update,
        upcoming: Update | None,
        lr: float,
        flags: StopFlags,
        detail: bool = False,
    ) -> StepResult:
        """`upcoming` is uploaded while `update` runs; `detail` asks for `gradient_means`."""
        state, parameters = self._state, self._state.parameters
        staged = self._next if self._next and self._next.update is update else self._stage(update)
        terms, logits = self._accumulate(staged)
        summed = self._exchange([terms, self._on_device(flags)])
        scaling = state.scaler.unscale(state.optimizer)
        norm = parameters.grad_norm()
        means = [_mean_grad(p) for p in parameters.trained.values()] if detail else []
        self._next = self._stage(upcoming) if upcoming else None
        # The update's one wait for the device: all that the host needs comes in one array.
        fetched = paddle.concat([*summed, scaling, norm, *means, *logits]).numpy()
        count = len(staged.labelled)
        terms, scalars, logit_values = np.split(fetched, [count, count + 5 + len(means)])
        stop, checkpoint, overflowed, scale, norm, *means = scalars.tolist()
        self._check(terms, norm, skipped := bool(overflowed))
        self._apply(lr, norm, skipped)
        named = dict(zip(parameters.trained, means, strict=False))
        flags = StopFlags(stop > 0, checkpoint > 0)
        return StepResult(terms, staged.labelled, logit_values, norm, named, scale, skipped, flags)

    def _stage(self, update: Update) -> _Staged:
        labelled = self._objective.labelled(self._labels[update.rows])
        batches = [batch if len(batch.labels) else _blanks(batch) for batch in update.batches]
        uploads = [Prefetch([b.inputs, self._objective.targets(b, labelled)]) for b in batches]
        return _Staged(update, labelled, uploads)

    def _accumulate(self, staged: _Staged) -> tuple[Tensor, list[Tensor]]:
        """Add up the gradients. Gives this process's part of the terms, and its logits."""
        state, group = self._state, self._group
        # Dropout follows from the update's number, so a resume needs no generator's state.
        rng = random_for(Purpose.NETWORK, self._params.seed, state.progress.update, group.rank)
        paddle.seed(int(rng.integers(1, 2**31)))
        parts, logits = [], []
        for number, batch in enumerate(staged.update.batches):
            inputs, targets = staged.uploads[number].tensors()
            with group.micro_batch(self._model, last=number == len(staged.uploads) - 1):
                if len(batch.labels):
                    terms, outputs = self._forward_backward(inputs, targets)
                    logits.append(outputs.astype("float32").flatten())
                else:
                    terms = self._empty_micro_batch(inputs, targets)
            parts.append(terms)
        state.parameters.average_grads(group)
        self._check_once()
        return sum(parts[1:], parts[0]), logits

    def _forward_backward(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(self._params.amp):
            outputs = self._model(inputs)
        if self._params.to_static:
            self._state.parameters.after_compiling()
        terms = self._objective.terms(outputs, targets)
        # Processes average their gradients, and these parts are meant to be added.
        self._state.scaler.scale(self._objective.combine(terms) * self._group.world_size).backward()
        return terms.detach(), outputs[0].detach()

    def _empty_micro_batch(self, blanks: Tensor, targets: Tensor) -> Tensor:
        """A micro-batch that leaves no trace of its images in BatchNorm's statistics."""
        if self._sync:
            with self._sync.leaving_out():
                return self._forward_backward(blanks, targets)[0]
        before = [one.clone() for one in self._state.parameters.statistics]
        terms, _ = self._forward_backward(blanks, targets)
        for value, tensor in zip(before, self._state.parameters.statistics, strict=True):
            paddle.assign(value, tensor.detach())
        return terms

    def _exchange(self, sums: list[Tensor]) -> list[Tensor]:
        """Add `sums` over the processes, and average their BatchNorm statistics, in one message."""
        size, statistics = self._group.world_size, self._state.parameters.statistics
        if size == 1:
            return sums  # unjoined, which spares the host an operation
        added = paddle.zeros([sum(one.shape[0] for one in sums)])
        total = self._group.all_reduce(flattened([*sums, *(one / size for one in statistics)]))
        fill([added, *statistics], total)
        return [added]

    def _check(self, terms: np.ndarray, gradient_norm: float, overflowed: bool) -> None:
        progress = self._state.progress
        place = f"at update {progress.update + 1}, in epoch {progress.epoch + 1}"
        hint = "Lower train.lr, add warm-up, or set train.clip_norm."
        if not np.isfinite(terms).all():
            named = zip(self._objective.names, terms, strict=True)
            values = ", ".join(f"{name} {value:g}" for name, value in named)
            if self._state.scaler.enabled:
                hint += " If float16 overflowed, try train.amp.dtype: bfloat16."
            raise UserError(f"The loss is not finite {place} ({values}). {hint}")
        if not overflowed and not math.isfinite(gradient_norm):
            raise UserError(f"The gradient is not finite {place}. {hint}")
        if overflowed and progress.skipped_in_a_row + 1 >= _MOST_SKIPS_IN_A_ROW:
            raise UserError(
                f"{_MOST_SKIPS_IN_A_ROW} updates in a row overflowed, the last {place}. "
                "Lower train.amp.loss_scale, or use train.amp.dtype: bfloat16."
            )

    def _apply(self, lr: float, gradient_norm: float, overflowed: bool) -> None:
        state, progress, limit = self._state, self._state.progress, self._params.clip_norm
        if limit and not overflowed and gradient_norm > limit:
            state.parameters.scale_grads(limit / gradient_norm)
        state.optimizer.set_lr(lr)
        # The optimizer names its state at its first step; the guard makes those names repeat.
        with paddle.utils.unique_name.guard():
            state.scaler.step(state.optimizer, overflowed)
        if state.ema and not overflowed:
            state.ema.update(progress.update - progress.skipped)
        state.parameters.zero_grads()


def _mean_grad(parameter: Tensor) -> Tensor:
    return paddle.zeros([1]) if parameter.grad is None else parameter.grad.abs().mean().reshape([1])


def _blanks(empty: Batch) -> Batch:
    """A process with no image must still join the exchange, so it runs unlabelled blanks."""
    inputs = np.zeros((2, *empty.inputs.shape[1:]), empty.inputs.dtype)
    return Batch(inputs, np.full((2, empty.labels.shape[1]), UNKNOWN, np.int32))
