"""Parameter groups, and the optimizer over them."""

import re
from dataclasses import dataclass
from typing import Any

import paddle

from ...core.errors import UserError
from ...core.plugins import bind_plugin, is_plugin
from ...cpu_kernels import flat as flat_kernels
from ...models.backbones.build import layers_by_depth
from ...models.network import Network
from ..config import OptimizerParams
from .flat_parameters import FlatParameters
from .parameters import Parameters

_NEVER_DECAYS = re.compile(r"(cls|class)_token|pos(ition)?_embed")


@dataclass(frozen=True)
class Group:
    lr_scale: float
    decays: bool
    parameters: dict[str, paddle.Tensor]


def group_parameters(network: Network, params: OptimizerParams) -> list[Group]:
    """The trained parameters, by rate and by whether they take weight decay."""
    by_depth = _depth_scales(network.backbone, params.layer_decay)
    groups: dict[tuple[float, bool], dict[str, paddle.Tensor]] = {}
    for name, parameter in network.named_parameters():
        if not parameter.stop_gradient:
            scale = params.backbone_lr_scale if name.startswith("backbone.") else 1.0
            scale *= by_depth.get(id(parameter), 1.0)
            # Biases and norms have one dimension.
            decays = len(parameter.shape) > 1 and not _NEVER_DECAYS.search(name)
            groups.setdefault((scale, decays), {})[name] = parameter
    return [Group(scale, decays, members) for (scale, decays), members in groups.items()]


def _depth_scales(backbone: paddle.nn.Layer, decay: float) -> dict[int, float]:
    """Layer decay, by each parameter's id. What follows the last block has the head's rate."""
    depths = layers_by_depth(backbone, "train.optimizer.layer_decay") if decay < 1 else []
    return {
        id(parameter): decay ** (len(depths) - depth)
        for depth, layers in enumerate(depths)
        for layer in layers
        for parameter in layer.parameters()
    }


def build_optimizer(
    params: OptimizerParams, groups: list[Group], parameters: Parameters
) -> paddle.optimizer.Optimizer:
    args, own = params.full_args, is_plugin(params.type)
    # A user's optimizer may work tensor by tensor, as LAMB does, so it gets the real ones.
    flat = parameters if isinstance(parameters, FlatParameters) and not own else None
    described: list[dict[str, Any]] = [
        {
            "params": [flat.group_parameter(index)] if flat else list(group.parameters.values()),
            "learning_rate": group.lr_scale,  # to Paddle, a group's rate is a multiplier
        }
        for index, group in enumerate(groups)
    ]
    if "weight_decay" in args:
        decay = args.pop("weight_decay")
        if type(decay) not in (int, float):
            raise UserError(f"train.optimizer.args.weight_decay: got {decay!r}; expected a number.")
        for entry, group in zip(described, groups, strict=True):
            entry["weight_decay"] = float(decay) if group.decays else 0.0
    args |= {"learning_rate": 0.0, "parameters": described}
    if not own:
        if flat and params.type == "AdamW":
            return flat_kernels.AdamW(**args)
        return getattr(paddle.optimizer, params.type)(**args)
    optimizer = bind_plugin(params.type, args, "train.optimizer")()
    if not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise UserError(
            f"train.optimizer: {params.type} gave a {type(optimizer).__name__}, "
            "not a paddle.optimizer.Optimizer."
        )
    return optimizer
