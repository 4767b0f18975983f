"""YAML by the 1.2 rules, as DVC reads it.

PyYAML follows 1.1, where `1e-05` is a string, `no` is false, `010` is 8 and a key may repeat.
A stage must see the very values that DVC hashed. DVC's parser, ruamel.yaml, is slower, and would
turn a label such as 2024-05-01 into a date.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:[0-9][0-9_]*|0o[0-7_]+|0x[0-9a-fA-F_]+|0b[01_]+)",
    "float": r"[-+]?(?:(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?"
    r"|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes any string that either YAML version would read as something else."""


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = loader.construct_scalar(node).replace("_", "")
    return int(text, 0 if re.search("[oxb]", text) else 10)


for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _name, re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "int", _integer)


def load_yaml(text: str | bytes, name: str) -> Any:
    """Parse `text`. `name` is the place that an error speaks of."""
    try:
        return yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{name}{line}: {error.problem}.{_unseen_space(text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UserError(f"{name} is not valid YAML ({reason}). Save it as UTF-8.") from None


def _unseen_space(text: str | bytes) -> str:
    """Text pasted from a web page has no-break spaces, which YAML trips over a line or so later."""
    lines = (text.decode(errors="replace") if isinstance(text, bytes) else text).split("\n")
    for number, line in enumerate(lines, 1):
        if re.search(r"(^ *|:)\xa0", line.partition("#")[0]):
            return f" Line {number} has a no-break space: type a plain one in its place."
    return ""


def read_yaml(path: Path) -> Any:
    return load_yaml(path.read_bytes(), str(path))


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def dump_inline(value: Any) -> str:
    """On one line, as it may stand in a block or between braces."""
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": sys.maxsize}
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, **options).strip()[1:-1]
    return text if len(text.splitlines()) == 1 else json.dumps(value)  # PyYAML keeps line breaks
