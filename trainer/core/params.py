"""Reading params.yaml. Each section's schema stands beside the code that uses it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from .errors import UserError, nearest
from .plugins import is_plugin
from .yaml12 import read_yaml

Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# With forward slashes, so that a path typed on Windows is never taken for a Hugging Face id.
ProjectPath = Annotated[str, AfterValidator(lambda path: path.replace("\\", "/"))]
_MAPPING = "a mapping of keys"
_KINDS = {"model_type": _MAPPING, "dict_type": _MAPPING, "int_type": "a whole number"}


def refuse(key: str, message: str) -> PydanticCustomError:
    """What a section's validator raises to blame `key`, a path below that section."""
    return PydanticCustomError("refused", "{message}", {"message": message, "key": key})


class Section(BaseModel):
    """A frozen mapping of params that takes no unknown key and coerces no type."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, raw: Any) -> Any:
        for key in raw if isinstance(raw, dict) else ():
            if key not in cls.model_fields:
                raise refuse(str(key), f"no such key. {nearest(str(key), cls.model_fields)}")
        return raw


class ComponentConfig(Section):
    """A built-in name or a user's `module:callable`, with its arguments."""

    built_in: ClassVar[Mapping[str, type[Section]]] = {}  # name: the schema of its args

    type: str
    args: dict[str, Any] = {}

    @model_validator(mode="after")
    def _known_type(self) -> "ComponentConfig":
        if is_plugin(self.type):
            return self
        if self.type not in self.built_in:
            hint = nearest(self.type, self.built_in) if self.built_in else "Write module:callable."
            raise refuse("type", f"'{self.type}' is not built in. {hint}")
        try:
            self.built_in[self.type].model_validate(self.args)
        except ValidationError as error:
            key, message = next(_problems(error, self.args))
            raise refuse(f"args.{key}", f"{message} (with type {self.type})") from None
        return self

    @property
    def full_args(self) -> dict[str, Any]:
        """The arguments, with the defaults of a built-in type filled in."""
        if is_plugin(self.type):
            return dict(self.args)
        return self.built_in[self.type].model_validate(self.args).model_dump()


class MetricConfig(ComponentConfig):
    """A user's metric."""

    higher_is_better: bool = True


S = TypeVar("S", bound=Section)


def read_params(path: Path = Path("params.yaml")) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no {path} here. Run this in the project's folder.")
    raw = read_yaml(path)
    if not isinstance(raw, dict):
        raise UserError(f"{path} must hold sections such as 'data:' and 'train:'.")
    return raw


def parse_section(
    params: Mapping[str, Any], name: str, schema: type[S], file: str | None = "params.yaml"
) -> S:
    """Validate one section of the params in `file`. An absent section takes its defaults."""
    raw = {} if params.get(name) is None else params[name]
    try:
        return schema.model_validate(raw)
    except ValidationError as error:
        place = f"{file}: " if file else ""
        lines = [
            f"{place}{f'{name}.{key}'.rstrip('.')}: {message}"
            for key, message in _problems(error, raw)
        ]
        raise UserError("\n".join(lines)) from None


def flatten(value: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested params under dotted keys, as `dvc exp run -S` names them."""
    flat: dict[str, Any] = {}
    for key, item in value.items():
        if isinstance(item, Mapping) and item:
            flat.update(flatten(item, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = item
    return flat


def _problems(error: ValidationError, raw: Any) -> Iterator[tuple[str, str]]:
    """One (key, message) for each faulty key. The branches of a union share a line."""
    by_key: dict[str, list[ErrorDetails]] = {}
    for detail in error.errors():
        by_key.setdefault(_key(detail, raw), []).append(detail)
    for key, details in by_key.items():
        first = details[0]
        if first["type"] == "refused":
            yield key, first["msg"]
        elif first["type"] == "missing":
            yield key, "this key is required."
        else:
            texts = (_KINDS.get(detail["type"], detail["msg"]) for detail in details)
            plain = (t.removeprefix("Input should be ").replace("a valid ", "a ") for t in texts)
            yield key, f"got {first['input']!r}; expected {' or '.join(dict.fromkeys(plain))}."


def _key(detail: ErrorDetails, raw: Any) -> str:
    # Pydantic puts the names of union branches among the keys; keep the steps that the input has.
    steps = []
    for step in detail["loc"]:
        in_list = isinstance(raw, list) and isinstance(step, int)
        if in_list or (isinstance(raw, dict) and step in raw):
            raw = raw[step]
            steps.append(step)
    if detail["type"] == "missing":
        steps.append(detail["loc"][-1])
    if detail["type"] == "refused":
        steps.append(detail["ctx"]["key"])
    return ".".join(str(step) for step in steps if step != "")
