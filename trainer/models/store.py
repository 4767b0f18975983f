"""Putting weights into a network, strictly, and the saved model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ..core.errors import UserError, listed
from ..core.files import atomic_folder, write_text
from ..core.labels import LabelSpace
from ..core.params import flatten, read_params
from ..core.plugins import is_plugin, is_projects_own
from ..core.yaml12 import dump_yaml, read_yaml
from .backbones.family import family_of
from .model_folder import (
    PARAMS_FILE,
    TRAINED_ON_FILE,
    WEIGHTS_FILE,
    Architecture,
    ModelConfig,
    read_model_config,
    read_weights,
    write_model_config,
)
from .network import Network
from .pretrained_weights import PretrainedWeights
from .tensors import Tensors, write_tensors


def load_strictly(layer: nn.Layer, tensors: Mapping[str, np.ndarray], source: str) -> None:
    """Paddle's `set_state_dict` only warns of a wrong shape. Here every tensor must fit."""
    own = layer.state_dict()
    faults = {
        "missing": [name for name in own if name not in tensors],
        "unexpected": [name for name in tensors if name not in own],
        "wrong shape": [
            f"{name} is {list(tensors[name].shape)}, not {list(own[name].shape)}"
            for name in own
            if name in tensors and list(tensors[name].shape) != list(own[name].shape)
        ],
    }
    if any(faults.values()):
        lines = [f"  {kind}: {listed(names, 8)}" for kind, names in faults.items() if names]
        raise UserError("\n".join([f"{source} does not fit the model; check model.type.", *lines]))
    for name, tensor in own.items():
        dtype = np.float32 if tensor.dtype == paddle.float32 else tensor.numpy().dtype
        tensor.set_value(np.asarray(tensors[name], dtype, order="C"))


def start_network(config: ModelConfig, pretrained: PretrainedWeights, seed: int) -> Network:
    """The network as training begins. A head that is about to be standardised starts afresh."""
    paddle.seed(seed)
    # Optimizer state is keyed by Paddle's generated names, which count up through a process.
    with paddle.utils.unique_name.guard():
        network = Network(config, blank=pretrained.backbone is not None)
    if pretrained.backbone is not None:
        load_strictly(network.backbone, pretrained.backbone, pretrained.origin["pretrained"])
    if pretrained.head is not None and network.head.standardizer is None:
        _carry_head(network.head, config.space, pretrained.head, pretrained.head_space)
    return network


def _carry_head(head: nn.Linear, space: LabelSpace, old: Tensors, old_space: LabelSpace) -> None:
    """Keep the outputs that an earlier model shares with this one, matched by name."""

    def outputs(labels: LabelSpace) -> dict[tuple[bool, str], int]:
        names = [*labels.classes, *labels.attribute_names]
        return {(i < len(labels.classes), name): i for i, name in enumerate(names)}

    before, tensors = outputs(old_space), weights_of(head)
    if old["weight"].shape[0] != tensors["weight"].shape[0]:
        return  # a user's backbone may give other features at another image size
    if "standardizer.scale" in old:  # a backbone that trains outgrows it, so it is folded in
        weight = old["weight"] * old["standardizer.scale"][:, None]
        shift = (old["standardizer.mean"][:, None] * weight).sum(axis=0)
        old = {"weight": weight, "bias": old["bias"] - shift}
    for output, now in outputs(space).items():
        if output in before:
            for name, tensor in tensors.items():
                tensor[..., now] = old[name][..., before[output]]
    load_strictly(head, tensors, "The earlier head")


def weights_of(layer: nn.Layer) -> Tensors:
    # In training each tensor is a view of one buffer, and numpy() of a view copies and keeps all
    # of that buffer: 25 GB for a ResNet-50. A clone holds only its own values.
    return {name: tensor.detach().clone().numpy() for name, tensor in layer.state_dict().items()}


def save_model(
    folder: Path,
    config: ModelConfig,
    weights: Tensors,
    params: dict[str, Any],
    trained_on: np.ndarray | None = None,
) -> None:
    """`trained_on` holds the digests of the images that the weights have learnt from."""
    with atomic_folder(folder) as draft:
        write_tensors(draft / WEIGHTS_FILE, weights)
        write_text(draft / PARAMS_FILE, dump_yaml(params))
        if trained_on is not None:
            np.save(draft / TRAINED_ON_FILE, np.unique(trained_on).astype("<u8"))
        write_model_config(draft, config)


def load_network(folder: Path) -> tuple[ModelConfig, Network]:
    """A saved model, in evaluation mode, on the current device."""
    config = read_model_config(folder)
    if not _is_trusted(config.architecture, folder):
        raise UserError(
            f"{folder} needs the backbone {config.architecture.type}, and a model folder does not "
            "choose code to run. Run this in a project that defines it under plugins/, or whose "
            "params.yaml has the same model.type and model.args. An exported model needs no code."
        )
    network = Network(config, blank=True)
    load_strictly(network, read_weights(folder), str(folder / WEIGHTS_FILE))
    params = read_yaml(folder / PARAMS_FILE) if (folder / PARAMS_FILE).is_file() else None
    network.fast_paths = flatten(params or {}).get("train.fast_paths", True)
    network.eval()
    return config, network


def _is_trusted(architecture: Architecture, folder: Path) -> bool:
    """A model folder may come from anyone, so the project must vouch for the code it names."""
    name = architecture.type
    if not is_plugin(name):
        return True
    model = read_params().get("model") if Path("params.yaml").is_file() else None
    if isinstance(model, dict) and model.get("type") == name:
        same_args = model.get("args", {}) == architecture.args
        # A backbone that reads hub configs takes its args from the weights' files anyway.
        if same_args or family_of(name).read_config:
            return True
    return is_projects_own(name, str(folder))
