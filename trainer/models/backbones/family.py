"""What a family of backbones supplies, and finding the family of a `model.type`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ...core.errors import UserError
from ...core.plugins import bind_plugin, is_plugin, load_plugin
from ..tensors import Tensors
from .conversion import Size
from .registry import MODULES, Args

HubConfig = dict[str, Any]  # a hub model's config.json
# These show in the tensors' shapes, or are read by the family, or matter only in training.
_HARMLESS_TIMM_ARGS = {"num_classes", "in_chans", "img_size", "global_pool", "drop_path_rate"}


@dataclass(frozen=True)
class BackboneConfig:
    """One backbone to build: its `model.type`, all of its args, and the input's size."""

    type: str
    args: Args
    size: Size


@dataclass(frozen=True)
class Family:
    """How to build a kind of backbone, and how to read its pretrained weights.

    `build` gives an nn.Layer from normalised [images, 3, height, width] to [images, features],
    with `blocks` in the order of the forward pass and the method `features_by_depth`, which
    gives [images, width] for several depths, shallowest first, ending in what `forward` gives.
    `features_by_band` likewise gives each horizontal band's at those depths.

    `read_config` gives the type and the args that a config states, or None for another family's.
    Two networks can have tensors of the same names and shapes and yet compute different things,
    so it raises NotImplementedError for a variant that is not known to match.

    `convert` gives a file's tensors, already in Paddle's layout, the backbone's own names.
    `resize` fits an earlier model's tensors, trained at another size, to the config's.
    """

    name: str
    build: Callable[[BackboneConfig], Any]
    read_config: Callable[[HubConfig], tuple[str, Args] | None] | None = None
    convert: Callable[[Tensors, BackboneConfig], Tensors] | None = None
    resize: Callable[[Tensors, BackboneConfig, Size], Tensors] | None = None
    check_size: Callable[[BackboneConfig], None] | None = None


def family_of(kind: str) -> Family:
    """It imports the family's module, and so Paddle."""
    if kind in MODULES:
        return import_module(f".{MODULES[kind]}", __package__).FAMILY
    if not is_plugin(kind):
        raise UserError(f"This Oarlock has no backbone '{kind}'.", hint="Install a newer one.")
    found: Any = load_plugin(kind, "model.type")

    def read_config(config: HubConfig) -> tuple[str, Args] | None:
        args = found.read_config(config)
        return None if args is None else (kind, dict(args))

    def convert(tensors: Tensors, config: BackboneConfig) -> Tensors:
        return dict(found.convert(tensors, config.args))

    return Family(
        kind,
        lambda config: bind_plugin(kind, config.args, "model")(),
        read_config if callable(getattr(found, "read_config", None)) else None,
        convert if callable(getattr(found, "convert", None)) else None,
    )


def built_in_families() -> list[Family]:
    one_type_each = {module: kind for kind, module in MODULES.items()}
    return [family_of(kind) for kind in one_type_each.values()]


def timm_name(config: HubConfig) -> str:
    """The architecture in a config of timm's, and "" in any other."""
    if unknown := (config.get("model_args") or {}).keys() - _HARMLESS_TIMM_ARGS:
        raise NotImplementedError(f"model_args {sorted(unknown)}")
    return str(config.get("architecture", ""))


def timm_pool(config: HubConfig, *allowed: str) -> str:
    """The pooling that a config of timm's states, or else the first that is `allowed`."""
    pool = (config.get("model_args") or {}).get("global_pool") or config.get("global_pool")
    if pool and pool not in allowed:
        raise NotImplementedError(f"global_pool {pool!r}")
    return pool or allowed[0]


def read_timm_convnet(config: HubConfig, *prefixes: str) -> tuple[str, Args] | None:
    """`read_config` for types that have timm's names, and that average their last maps."""
    name = timm_name(config)
    if name not in MODULES or not name.startswith(prefixes):
        return None
    timm_pool(config, "avg")
    return name, {}


def require(config: HubConfig, **expected: Any) -> None:
    """Refuse a config that sets any of these keys to another value."""
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise NotImplementedError(f"{key} {config[key]!r}")
