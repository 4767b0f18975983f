"""The families, and the one that a `model.type` belongs to. No Paddle."""

from importlib import import_module
from typing import Annotated, Any

from pydantic import create_model

from ....core.errors import UserError
from ....core.params import Section
from ....core.plugins import is_plugin
from .plugin import plugin_family
from .spec import Args, Family

# Each is a module in this folder that has a FAMILY.
_MODULES = [
    "convnet",
    "resnet",
    "vit",
    "mobilenet",
    "mobilenetv3",
    "efficientnet",
    "lcnet",
    "convnext",
    "swin",
    "dinov2_registers",
]
FAMILIES: list[Family] = [import_module(f".{name}", __package__).FAMILY for name in _MODULES]


def family_of(kind: str) -> Family:
    if is_plugin(kind):
        return plugin_family(kind)
    for family in FAMILIES:
        if kind in family.types:
            return family
    raise UserError(f"This Oarlock has no backbone '{kind}'. Install a newer one.")


def _with_defaults(schema: type[Section], defaults: Args) -> type[Section]:
    fields: dict[str, Any] = {}
    for name, value in defaults.items():
        field = schema.model_fields[name]
        fields[name] = (Annotated[(field.annotation, *field.metadata, name)], value)
    return create_model(schema.__name__, __base__=schema, **fields)


# The schema of each type's args.
TYPES = {
    kind: _with_defaults(family.args, defaults)
    for family in FAMILIES
    for kind, defaults in family.types.items()
}
