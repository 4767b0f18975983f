"""A user's `module:callable` as a family. Its signature is the schema of its args."""

from typing import Any

from ....core.params import Section
from ....core.plugins import bind_plugin, load_plugin
from ...tensors import Tensors
from .spec import Args, Blueprint, Config, Family


def plugin_family(name: str) -> Family:
    """Imports the user's module, and so Paddle too. Ask `supplies` before reading weights."""
    found: Any = load_plugin(name, "model.type")

    def read_config(config: Config) -> tuple[str, Args] | None:
        args = found.read_config(config)
        return None if args is None else (name, dict(args))

    def convert(tensors: Tensors, blueprint: Blueprint) -> Tensors:
        return dict(found.convert(tensors, blueprint.args))

    def build(blueprint: Blueprint) -> Any:
        return bind_plugin(name, blueprint.args, "model")()

    return Family(name, Section, {}, build, read_config, convert)


def supplies(name: str, part: str) -> bool:
    """Whether the callable has `read_config` or `convert`."""
    return callable(getattr(load_plugin(name, "model.type"), part, None))
