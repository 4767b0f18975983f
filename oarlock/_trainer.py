"""The pipeline's `trainer` package under a private name, for use inside someone else's program.

That program may well have a `trainer` of its own. So nothing is added to sys.path, and in the
modules loaded from here `import trainer.x` means `oarlock._trainer.x`.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from oarlock._places import code_root

__path__ = [str(code_root() / "trainer")]


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    if level or name.partition(".")[0] != "trainer":
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(__name__ + name.removeprefix("trainer"), fromlist=fromlist)
    return module if fromlist else sys.modules[__name__]


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
