"""Parameter groups, and the optimizer over them."""

from dataclasses import dataclass
from typing import Any

import paddle

from trainer.models.network import Network
from trainer.training.config import OptimizerParams
from trainer.training.fused import Fused


@dataclass(frozen=True)
class Group:
    rate_scale: float
    decays: bool
    parameters: dict[str, paddle.Tensor]


def group_parameters(network: Network, params: OptimizerParams) -> list[Group]:
    """The trained parameters, by rate and by whether they take weight decay."""
    groups: dict[tuple[float, bool], dict[str, paddle.Tensor]] = {}
    for name, parameter in network.named_parameters():
        if not parameter.stop_gradient:
            scale = params.backbone_lr_scale if name.startswith("backbone.") else 1.0
            decays = len(parameter.shape) > 1  # biases and norms have one dimension
            groups.setdefault((scale, decays), {})[name] = parameter
    return [Group(scale, decays, members) for (scale, decays), members in groups.items()]


def build_optimizer(
    params: OptimizerParams, groups: list[Group], fused: Fused
) -> paddle.optimizer.Optimizer:
    args = params.full_args
    decay = float(args.pop("weight_decay", 0))
    described: list[dict[str, Any]] = [
        {
            "params": [fused.group_parameter(index)],
            "learning_rate": group.rate_scale,  # to Paddle, a group's rate is a multiplier
            "weight_decay": decay if group.decays else 0.0,
        }
        for index, group in enumerate(groups)
    ]
    return getattr(paddle.optimizer, params.type)(learning_rate=0.0, parameters=described, **args)
