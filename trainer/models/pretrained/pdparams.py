"""Reading a .pdparams file, which is a pickle, without running anything that it names.

The few names that a saved state dict uses are answered with inert stand-ins, never with NumPy's
own functions. Any other name ends the read.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ..tensors import Tensors, from_bfloat16

_NAME_TABLE = "StructuredToParameterName@@"
_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "b1")


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if code not in _TYPES:
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}")
        self.code, self.order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


class _Array:
    def __init__(self, *_: object) -> None:
        self.value: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        data = data.encode("latin1") if isinstance(data, str) else data
        flat = np.frombuffer(data, dtype.order + dtype.code)
        flat = from_bfloat16(flat) if dtype.code == "u2" else flat  # as Paddle stores bfloat16
        self.value = flat.reshape(shape, order="F" if fortran else "C")


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy._core.multiarray._reconstruct": _Array,
            "numpy.ndarray": None,
            "numpy.dtype": _Dtype,
            "collections.OrderedDict": OrderedDict,
            "builtins.tuple": tuple,
            "__builtin__.tuple": tuple,
            "_codecs.encode": lambda text, _: text,
        }
        if f"{module}.{name}" not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return stand_ins[f"{module}.{name}"]


def read_pdparams(path: Path) -> Tensors:
    with path.open("rb") as file:
        try:
            saved = _Reader(file, encoding="latin1").load()
            return {str(k): _tensor(k, value) for k, value in saved.items() if k != _NAME_TABLE}
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(
                f"{path} is not a plain state dict ({error}). Nothing in it was run. "
                "Save it again with paddle.save(model.state_dict(), path)."
            ) from None


def _tensor(name: object, value: Any) -> np.ndarray:
    array = value[-1] if isinstance(value, tuple) else value  # a Tensor is (its name, its array)
    if not isinstance(array, _Array) or array.value is None:
        raise pickle.UnpicklingError(f"{name!r} is not a tensor")
    return array.value
