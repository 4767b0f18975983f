"""What a family of backbones says about itself. No Paddle."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from ....core.errors import UserError
from ....core.params import Section
from ...tensors import Tensors
from .key_conversion import without_head

Args = dict[str, Any]
Config = dict[str, Any]  # a hub model's config.json
Size = tuple[int, int]  # height and width
# These show in the tensors' shapes, or are read by the family, or matter only in training.
_HARMLESS_TIMM_ARGS = {"num_classes", "in_chans", "img_size", "global_pool", "drop_path_rate"}


@dataclass(frozen=True)
class Blueprint:
    """One backbone to build: its `model.type`, all of its args, and the input's size."""

    type: str
    args: Args
    size: Size


@dataclass(frozen=True)
class Family:
    """All that Oarlock knows of a kind of backbone.

    `types` gives each `model.type` its own defaults for the schema `args`.

    `build` gives an nn.Layer from normalised [images, 3, height, width] to [images, features],
    with `blocks` in the order of the forward pass and the method `features_by_depth`.

    `read_config` gives the type and the args that a config states, or None for another family's.
    Two networks can have tensors of the same names and shapes and yet compute different things,
    so it raises NotImplementedError for a variant that is not known to match.

    `convert` gives a file's tensors, already in Paddle's layout, the backbone's own names.
    `resize` fits an earlier model's tensors, trained at another size, to the blueprint's.
    """

    name: str
    args: type[Section]
    types: Mapping[str, Args]
    build: Callable[[Blueprint], Any]
    read_config: Callable[[Config], tuple[str, Args] | None] = lambda config: None
    convert: Callable[[Tensors, Blueprint], Tensors] = lambda tensors, _: without_head(tensors)
    resize: Callable[[Tensors, Blueprint, Size], Tensors] = lambda tensors, _, old: tensors
    check_size: Callable[[Blueprint], None] = lambda blueprint: None


def timm_name(config: Config) -> str:
    """The architecture in a config of timm's, and "" in any other."""
    if unknown := config.get("model_args", {}).keys() - _HARMLESS_TIMM_ARGS:
        raise NotImplementedError(f"model_args {sorted(unknown)}")
    return str(config.get("architecture", ""))


def timm_pool(config: Config) -> str | None:
    return (config | config.get("model_args", {})).get("global_pool")


def pooled_in_timm(config: Config, types: Container[str]) -> tuple[str, Args] | None:
    """`read_config` for a family whose types have timm's names, and which averages its maps."""
    if timm_name(config) not in types:
        return None
    require_average_pool(config)
    return timm_name(config), {}


def require_average_pool(config: Config) -> None:
    if timm_pool(config) not in (None, "avg"):
        raise NotImplementedError(f"global_pool {timm_pool(config)!r}")


def require(config: Config, **expected: Any) -> None:
    """Refuse a config that sets any of these keys to another value."""
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise NotImplementedError(f"{key} {config[key]!r}")


def check_patches(blueprint: Blueprint) -> None:
    size, patch = list(blueprint.size), blueprint.args["patch_size"]
    if min(size) < patch:
        raise UserError(f"model.image_size: {size} is smaller than one patch of {patch} pixels.")
    if any(side % patch for side in size):
        print(
            f"model.image_size: {size} is not a whole number of {patch}-pixel patches, so the "
            f"model sees the top left {[side - side % patch for side in size]} of each image."
        )
