"""Parameter groups, the optimizer over them, and the schedule of its learning rate."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import paddle
from paddle.optimizer import Optimizer

from ..core.errors import UserError
from ..core.plugins import bind_plugin, is_plugin
from ..models.backbones.stack import layers_by_depth
from ..models.network import Network
from ..runtime.cpu_kernels import flat as flat_kernels
from .config import OptimizerParams, TrainParams
from .parameters import FlatParameters, Parameters

# Named parameters, by the scale of their rate and by whether they take weight decay.
Groups = dict[tuple[float, bool], dict[str, paddle.Tensor]]
_NEVER_DECAYS = re.compile(r"(cls|class)_token|pos(ition)?_embed")


def group_parameters(network: Network, params: OptimizerParams) -> Groups:
    """Under layer decay, what follows the last block has the head's rate."""
    decay, groups = params.layer_decay, Groups()
    depths = layers_by_depth(network.backbone, "train.optimizer.layer_decay") if decay < 1 else []
    by_depth = {
        id(parameter): decay ** (len(depths) - depth)
        for depth, layers in enumerate(depths)
        for layer in layers
        for parameter in layer.parameters()
    }
    for name, parameter in network.named_parameters():
        if not parameter.stop_gradient:
            scale = params.backbone_lr_scale if name.startswith("backbone.") else 1.0
            scale *= by_depth.get(id(parameter), 1.0)
            # Biases and norms have one dimension.
            decays = len(parameter.shape) > 1 and not _NEVER_DECAYS.search(name)
            groups.setdefault((scale, decays), {})[name] = parameter
    return groups


def build_optimizer(params: OptimizerParams, groups: Groups, parameters: Parameters) -> Optimizer:
    args, own, described = params.full_args, is_plugin(params.type), []
    # A user's optimizer may work tensor by tensor, as LAMB does, so it gets the real ones.
    flat = parameters if isinstance(parameters, FlatParameters) and not own else None
    if type(decay := args.get("weight_decay", 0)) not in (int, float):
        raise UserError(f"train.optimizer.args.weight_decay: got {decay!r}; expected a number.")
    for index, ((scale, decays), members) in enumerate(groups.items()):
        tensors = [flat.group_parameter(index)] if flat else list(members.values())
        described.append({"params": tensors, "learning_rate": scale})  # to Paddle, a multiplier
        if "weight_decay" in args:
            described[-1]["weight_decay"] = float(decay) if decays else 0.0
    args.pop("weight_decay", None)
    args |= {"learning_rate": 0.0, "parameters": described}
    if not own:
        if flat and params.type == "AdamW":
            return flat_kernels.AdamW(**args)
        return getattr(paddle.optimizer, params.type)(**args)
    optimizer = bind_plugin(params.type, args, "train.optimizer")()
    if not isinstance(optimizer, Optimizer):
        raise UserError(
            f"train.optimizer: {params.type} gave a {type(optimizer).__name__}, "
            "not a paddle.optimizer.Optimizer."
        )
    return optimizer


@dataclass(frozen=True)
class ScheduleState:
    """Where a run stands. A schedule maps one to a rate, and so has no state of its own."""

    epoch: float  # fractional, from 0
    epochs: int
    warmup_epochs: float
    peak: float  # `lr`, or the scaled `base_lr`
    val_losses: Sequence[float]  # one for each finished epoch
    val_scores: Sequence[float]  # likewise, by `select_by`, signed so that higher is better


def cosine(now: ScheduleState, min_lr: float) -> float:
    done = (now.epoch - now.warmup_epochs) / ((now.epochs - now.warmup_epochs) or 1)
    return min_lr + (now.peak - min_lr) * (1 + math.cos(math.pi * done)) / 2


def multistep(now: ScheduleState, milestones: list[float], gamma: float) -> float:
    return now.peak * gamma ** sum(now.epoch >= milestone for milestone in milestones)


def plateau(now: ScheduleState, patience: int, factor: float, min_lr: float, watch: str) -> float:
    """Cut the rate whenever more than `patience` epochs in a row bring no new best."""
    lr, best, stale = now.peak, -math.inf, 0
    scores = [-loss for loss in now.val_losses] if watch == "loss" else now.val_scores
    for score in scores:
        best, stale = (score, 0) if score > best else (best, stale + 1)
        if stale > patience:
            lr, stale = max(lr * factor, min_lr), 0
    return lr


def constant(now: ScheduleState) -> float:
    return now.peak


_SCHEDULES: dict[str, Any] = {one.__name__: one for one in (cosine, multistep, plateau, constant)}


class Schedule:
    def __init__(self, params: TrainParams) -> None:
        self._params = params
        name, args = params.schedule.type, params.schedule.full_args
        own = is_plugin(name) and bind_plugin(name, args, "train.schedule", "now")
        self._lr = own or partial(_SCHEDULES[name], **args)

    def lr(
        self, epoch: float, val_losses: Sequence[float] = (), val_scores: Sequence[float] = ()
    ) -> float:
        peak, warmup = self._params.peak_lr, self._params.schedule.warmup_epochs
        if epoch < warmup:
            return peak * epoch / warmup
        now = ScheduleState(epoch, self._params.epochs, warmup, peak, val_losses, val_scores)
        lr = self._lr(now)
        if not isinstance(lr, Real) or not 0 <= float(lr) < math.inf:
            raise UserError(
                f"train.schedule: {self._params.schedule.type} gave {lr!r} at epoch {epoch:g}. "
                "A schedule returns the rate, a number from 0 up."
            )
        return float(lr)
